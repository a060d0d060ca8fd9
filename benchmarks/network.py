"""What crosses the network: a node's status, and the files of published releases."""

import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.support.index import Index
from tests.support.releases import RELEASES, release_wheel
from tests.support.sshd import Relay, Sshd

from .command_line import LOADER, ROUND_TRIP_SECONDS
from .timing import PATCHBAY, Row, commands, medians

WHOLE_WHEELS_COMMIT = "3985852"  # the last that downloaded every release whole


def one_node(release, scratch, options):
    with Sshd() as sshd, Relay(sshd.port, ROUND_TRIP_SECONDS) as relay:
        sshd.add_host("node", environment={"PATH": f"{release.root}/bin:/usr/bin:/bin"}, Port=relay.port)
        prefix = ["env", f"PATH={sshd.environment['PATH']}"]
        ours = commands([*prefix, PATCHBAY, "status", "--env", release.root, "--on=ssh:node"])
        bare = commands([*prefix, "ssh", "node", "python3", "-c", "pass"])
        work = f"`status` on an SSH node, {ROUND_TRIP_SECONDS * 1000:.0f} ms round trip"
        yield Row(work, "`ssh HOST python3 -c pass`", *medians(ours, bare, 15), 2)


def one_file(release, scratch, options):
    """From the real wheel, through an index on loopback that counts what it sends."""
    wheel = release_wheel(release.version).read_bytes()
    shipped = release.read(LOADER)
    release.write(LOADER, "edited = True\n")
    with pytest.MonkeyPatch.context() as patch, Index(patch) as index:
        patch.setenv("XDG_CACHE_HOME", str(scratch / "cache"))
        index.publish(release.version, content=wheel)
        commands([PATCHBAY, "restore", LOADER, "--fetch", "--env", release.root])()
    assert release.read(LOADER) == shipped and index.sent, "the original did not come from the index"
    yield Row("`restore --fetch`, one file", "the wheel", index.sent / 1e6, len(wheel) / 1e6, 0.01, "MB")


def cold_matrix(release, scratch, options):
    """Through this machine's own package index, once each, from an empty cache."""
    checkout = Path(__file__).parent.parent
    subprocess.run(
        ["git", "archive", "-o", scratch / "old.tar", WHOLE_WHEELS_COMMIT], cwd=checkout, check=True
    )
    with tarfile.open(scratch / "old.tar") as archive:
        archive.extractall(scratch / "old", filter="data")

    def milliseconds(source):
        variables = [f"PYTHONPATH={source}", f"XDG_CACHE_HOME={scratch / 'cache'}"]
        matrix = [sys.executable, "-m", "patchbay", "matrix", "hybrid-loader", "--release", *RELEASES]
        taken = commands(["env", *variables, *matrix])()
        shutil.rmtree(scratch / "cache")
        os.sync()
        return taken

    ours, theirs = milliseconds(checkout / "tui"), milliseconds(scratch / "old/tui")
    work = f"`matrix`, one patch, {len(RELEASES)} releases, empty cache"
    yield Row(work, "the same with whole wheels", ours / 1000, theirs / 1000, 0.1, "s")
