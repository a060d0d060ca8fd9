"""Real users, mounts and full disks."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from patchbay._target.store import history
from tests.support.command import run_patchbay
from tests.support.exports import several
from tests.support.programs import require
from tests.support.venvs import Venv
from tests.support.writes import commit, request, tree, undo, without_store, writer_script

pytestmark = pytest.mark.real

ADA, BOB, TEAM = 4001, 4002, 4100


@pytest.fixture
def venv():
    """Where other users can reach it."""
    if os.geteuid() != 0:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs root")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        yield Venv(Path(folder) / "a venv")


@pytest.fixture
def mount(venv):
    points = []

    def run(*arguments):
        subprocess.run([*require("mount"), *arguments], check=True)
        points.append(arguments[-1])

    yield run
    for point in reversed(points):
        subprocess.run(["umount", point], check=True)


def as_user(uid, venv, files, call="phases.commit(install, request)", groups=()):
    """What the call returns or raises. Python itself may lie where only root can read, so drop root late."""
    body = f"""
import encodings.utf_8_sig, pwd
install = install._replace(python=None)
os.umask(0o077), os.setgroups({list(groups)}), os.setgid({uid}), os.setuid({uid})
try:
    print({call})
except PatchbayError as error:
    print("refused:", error)
"""
    return subprocess.check_output(writer_script(venv, request(venv, files), body), text=True)


def give(folder, uid, gid, folder_mode=0o755):
    for path in [folder, *folder.rglob("*")]:
        os.chown(path, uid, gid)
        path.chmod(folder_mode if path.is_dir() else 0o644)


def test_root_keeps_owners_and_new_files_take_their_folder_s(venv):
    give(venv.site, ADA, TEAM)
    file = venv.site / "vllm/a.py"
    os.chown(file, BOB, BOB)
    file.chmod(0o2750)
    os.setxattr(file, "user.note", b"kept")
    before = tree(venv.site)
    commit(venv, {"vllm/a.py": "a = 2\n", "vllm/new/c.py": ""})
    after = tree(venv.site)
    assert after["vllm/a.py"][:3] == before["vllm/a.py"][:3]
    assert os.getxattr(file, "user.note") == b"kept"
    new = {facts[1:3] for path, facts in after.items() if path not in before and "objects/" not in path}
    assert new == {(ADA, TEAM)}
    undo(venv)
    assert without_store(tree(venv.site)) == before


def test_the_owner_can_undo_what_root_wrote_and_anyone_can_read_it(venv):
    give(venv.site, ADA, ADA)
    before = tree(venv.site)
    commit(venv, {"vllm/a.py": "a = 2\n", "vllm/new/c.py": ""}, {"demo": b"record"})
    assert as_user(BOB, venv, {}, "history.ledger(install)") == f"{history.ledger(venv.install)}\n"
    assert "undo apply demo" in as_user(
        ADA, venv, {}, "phases.commit(install, history.step_request(install, 'undo'))"
    )
    assert without_store(tree(venv.site)) == before


def test_operators_of_one_group_share_the_store(venv):
    give(venv.site, 0, TEAM, 0o2775)
    for uid in (ADA, BOB):
        assert "Entry(" in as_user(uid, venv, {f"vllm/by_{uid}.py": ""}, groups=[TEAM])
    assert [entry.number for entry in history.entries(venv.install, None)] == [2, 1]


@pytest.mark.parametrize(
    ("theirs", "said"),
    [
        (".", "may not write to it"),
        ("vllm", "may not write to it"),
        ("vllm/__pycache__", "may not write to it"),
        ("vllm/a.py", "could not keep that"),
    ],
)
def test_an_unowned_environment_is_refused_untouched(venv, theirs, said):
    venv.write("vllm/__pycache__/a.cpython-39.pyc", "")
    give(venv.site, ADA, ADA)
    os.chown(venv.site / theirs, 0, 0)
    before = tree(venv.site, times=True)
    refusal = as_user(ADA, venv, {"vllm/b.py": "b = 2\n", "vllm/a.py": "a = 2\n"})
    assert refusal.startswith("refused:")
    assert "belongs to root" in refusal
    assert said in refusal
    assert tree(venv.site, times=True) == before


@pytest.mark.parametrize(
    ("path", "options", "said"),
    [(".", "bind,ro", "read-only file system"), ("vllm/a.py", "bind", "bind-mounted")],
)
def test_a_mount_in_the_way_is_refused_untouched(venv, catalog, patchbay, mount, path, options, said):
    several(catalog)
    mount("-o", options, venv.site / path, venv.site / path)
    before = tree(venv.site, times=True)
    for arguments in (["--dry-run"], []):
        ran = patchbay("apply", "several", *arguments)
        assert (ran.status, said in ran.err) == (1, True), ran.err
    assert patchbay("status", "--json").ok().patches["several"]["state"] == "pristine"
    patchbay("recover").ok()
    assert tree(venv.site, times=True) == before


@pytest.mark.parametrize("short_of", ["blocks", "inodes"])
@pytest.mark.parametrize("command", [["apply", "several"], ["revert", "several"], ["undo"]])
def test_a_disk_that_fills_at_any_point_changes_nothing(venv, catalog, mount, short_of, command):
    several(catalog)
    disk = venv.root.parent / "disk"
    disk.mkdir()
    mount("-t", "tmpfs", "-o", "size=512k,nr_inodes=128", "tmpfs", disk)
    small = Venv(disk / "venv")
    options = ["--env", small.root, "--patches", catalog.root]
    if command[0] != "apply":
        run_patchbay(*options, "apply", "several").ok()
    before = tree(small.site)
    size = os.statvfs(disk).f_bsize * (short_of == "blocks")
    ballast = []
    while os.statvfs(disk).f_bavail and os.statvfs(disk).f_favail:
        ballast.append(disk / str(len(ballast)))
        with ballast[-1].open("wb") as file:
            file.write(bytes(size * (8 if os.statvfs(disk).f_bavail > 40 else 1)))
    refusals = 0
    while (ran := run_patchbay(*options, *command)).status:
        assert (ran.status, "No space left" in ran.err) == (1, True), ran.err
        assert tree(small.site) == before
        ballast.pop().unlink()
        refusals += 1
    assert refusals >= 5
    assert (small.site / "vllm/b.py").exists() == (command[0] != "apply")
