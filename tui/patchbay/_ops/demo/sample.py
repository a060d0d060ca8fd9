"""A throw-away environment and catalog for `--demo`, with a patch in each state that is worth seeing."""

from __future__ import annotations

import base64
import fcntl
import hashlib
import os
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from shlex import join
from typing import NamedTuple

from patchbay._catalog.catalog import builtin_folder
from patchbay._diffs.differ import unified
from patchbay._ops.demo.sample_sources import SHIPPED
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Scope
from patchbay._ops.user_folders import user_catalog
from patchbay._ops.write.proposal import propose
from patchbay._planning.change.plan import Intent
from patchbay._target.discovery import server_logs
from patchbay._target.system import subprocesses
from patchbay._target.system.files import create_file
from patchbay._target.transaction import phases

SAMPLE_VERSION = "0.0+sample"
_DRIFTING_FILE = "vllm/version.py"  # every release has it, and no real patch wants it


class Sample(NamedTuple):
    env: str
    catalog: str


class SampleDiff(NamedTuple):
    title: str
    about: str
    path: str
    old: str
    new: str
    installed: str | None = None  # what someone has put in place of `old`


_DIFFS = {
    "kv-cache-fix": SampleDiff(
        "Keep more memory free beside the KV cache",
        "A sample of drift: someone has since put a third value on the line that this patch changes.",
        "vllm/v1/kv_cache.py",
        old="reserve = free_bytes // 20",
        new="reserve = max(free_bytes // 20, 2 << 30)",
        installed="reserve = free_bytes // 8",
    ),
    "fair-batches": SampleDiff(
        "Let short requests pass a long one",
        "A sample that another tool applied. Patchbay reads that from the file, and can take it off.",
        "vllm/v1/scheduler.py",
        old="break",
        new="continue",
        installed="continue",
    ),
    "empty-tool-args": SampleDiff(
        "Accept a tool call with no arguments",
        "A sample that this build already ships, so it can be dropped from a recipe.",
        "vllm/entrypoints/tool_parser.py",
        old="    return json.loads(text)",
        new="    if not text:\n        return {}\n    return json.loads(text)",
    ),
}
_CRASHING = SampleDiff(
    "Pick the rope style by model",
    "A sample of a bad patch: it compiles, and stops the server as it starts.",
    "vllm/model_executor/rope.py",
    old="    rotary_dim =",
    new="    neox = rope_style(neox)\n    rotary_dim =",
)


def build_sample(folder: str) -> Sample:
    sample = Sample(os.path.join(folder, "sample-venv"), os.path.join(folder, "sample-patches"))
    info = f"vllm-{SAMPLE_VERSION}.dist-info"
    shipped = SHIPPED | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: vllm\nVersion: {SAMPLE_VERSION}\n"
    }
    record = "".join(_record_row(path, text.encode()) for path, text in shipped.items())
    installed = shipped | {f"{info}/RECORD": f"{record}{info}/RECORD,,\n"}

    for patch_id, diff in _DIFFS.items():
        before = shipped[diff.path].replace(diff.new, diff.old)
        _write_patch(sample.catalog, patch_id, diff, before)
        if diff.installed:
            installed[diff.path] = before.replace(diff.old, diff.installed)

    # No patch explains these two, so `audit` has something to show.
    installed["vllm/envs.py"] = shipped["vllm/envs.py"].replace('"600"', '"3600"')
    installed["vllm/debug_dump.py"] = "def dump(batch):\n    print(len(batch), batch)\n"

    version = "{}.{}.{}".format(*sys.version_info)
    _write(os.path.join(sample.env, "lib", f"python{version.rpartition('.')[0]}", "site-packages"), installed)
    python = os.path.realpath(sys.executable)
    settings = f"home = {os.path.dirname(python)}\nversion = {version}\n"
    _write(sample.env, {"pyvenv.cfg": settings + "include-system-site-packages = false\n"})
    os.mkdir(os.path.join(sample.env, "bin"))
    os.symlink(python, os.path.join(sample.env, "bin", "python"))
    return sample


def add_drift(site: str, folder: str) -> str:
    """Edits a comment in a copy of a release, and returns a catalog with one patch that reads as drifted."""
    catalog, path = os.path.join(folder, "sample-patches"), os.path.join(site, _DRIFTING_FILE)
    if os.path.isfile(path):
        with open(path, encoding="utf-8", errors="replace", newline="") as file:
            before = file.read()
        line = before.partition("\n")[0]
        about = "A sample of drift: someone has since edited the line that this patch changes."
        diff = SampleDiff("Add a comment", about, _DRIFTING_FILE, line, f"{line}  # patched")
        _write_patch(catalog, "sample-drift", diff, before)
        with open(path, "w", encoding="utf-8", newline="") as file:
            file.write(before.replace(line, f"{line}  # edited by hand", 1))
    return catalog


def _write_patch(catalog: str, patch_id: str, diff: SampleDiff, before: str) -> None:
    change = unified(diff.path, before.encode(), before.replace(diff.old, diff.new, 1).encode()).decode()
    manifest = f'title = "{diff.title}"\nabout = "{diff.about}"\n\n'
    manifest += '[[edit]]\nkind = "diff"\nfrom = "change.diff"\n'
    _write(os.path.join(catalog, patch_id), {"patch.toml": manifest, "change.diff": change})


def _record_row(path: str, content: bytes) -> str:
    hashed = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
    return f"{path},sha256={hashed},{len(content)}\n"


def _write(folder: str, files: dict[str, str]) -> None:
    for name, text in files.items():
        create_file(os.path.join(folder, name), text.encode())


# A wheel of the sample's original files, so that `audit` can show and restore an unexplained edit.


def write_sample_wheel(folder: str) -> str:
    path = os.path.join(folder, "sample.whl")
    with zipfile.ZipFile(path, "x") as wheel:
        for name, text in SHIPPED.items():
            wheel.writestr(name, text)
    return path


# A throw-away environment to try things on.


class DemoScope(Scope):
    def __init__(self, env: str, patches: Sequence[str], other_catalogs: Sequence[str]) -> None:
        super().__init__(env, patches=patches)
        self.start_command = ""  # of the sample's server
        self.warnings: Sequence[str] = ()
        self._other_catalogs = other_catalogs

    @property
    def catalog_folders(self) -> list[str]:
        return [*self.patches, *self._other_catalogs, builtin_folder()]


@contextmanager
def _cache_in(folder: str) -> Iterator[None]:
    """Keeps `caches --set-aside` away from the operator's real cache."""
    earlier = os.environ.get("VLLM_CACHE_ROOT")
    os.environ["VLLM_CACHE_ROOT"] = os.path.join(folder, "vllm-cache")
    try:
        yield
    finally:
        del os.environ["VLLM_CACHE_ROOT"]
        if earlier is not None:
            os.environ["VLLM_CACHE_ROOT"] = earlier


@contextmanager
def demo_scope(
    version: str, patches: Sequence[str], dialogue: Dialogue, read_only: bool = False
) -> Iterator[DemoScope]:
    """Yields a scope on a temporary copy of that release, or on the sample if `version` is empty.

    The operator's own catalog is for real releases, so the sample goes without it.
    """
    with (
        tempfile.TemporaryDirectory(prefix="patchbay-demo-") as folder,
        _cache_in(folder),
        ExitStack() as stack,
    ):
        if version:
            from patchbay._ops.fetch.releases import check_with_index, throwaway

            warnings = check_with_index(version, dialogue).warnings
            site = throwaway(version, folder, dialogue)
            scope = DemoScope(site, patches, [user_catalog(), add_drift(site, folder)])
            scope.warnings = warnings
        else:
            sample = build_sample(folder)
            scope = DemoScope(sample.env, (sample.catalog, *patches), [])
            _write_patch(sample.catalog, CRASHING_PATCH, _CRASHING, SHIPPED[_CRASHING.path])
            scope.start_command = stack.enter_context(crashed_server(*sample))
        with closing(scope):
            scope.read_only = read_only
            yield scope


# What `--demo` opens on: a sample server that a patch has just brought down.

CRASHING_PATCH = "rope-style"
_CRASH_SECONDS = 60
# The demo holds a lock on this script until it ends, however that happens. So no server outlives it.
_COMMAND = """\
import fcntl, os, threading

def end_with_the_demo(lock):
    fcntl.flock(lock, fcntl.LOCK_SH)
    os._exit(0)

threading.Thread(target=end_with_the_demo, args=(open(__file__),), daemon=True).start()

from vllm.entrypoints.cli.main import main
main()
"""


@contextmanager
def crashed_server(env: str, catalog: str) -> Iterator[str]:
    """Applies the bad patch and starts the server, which crashes. Yields the command that starts it."""
    script, log = os.path.join(env, "bin", "vllm"), os.path.join(env, "server.log")
    create_file(script, _COMMAND.encode())
    serve = [os.path.join(env, "bin", "python"), "-E", "-B", script, "serve", "sample", "--port", "0"]
    with open(script) as lock, closing(Scope(env, patches=[catalog])) as scope:
        fcntl.flock(lock, fcntl.LOCK_EX)
        (write,) = propose(scope.for_writing(), scope.catalog(), Intent(on=(CRASHING_PATCH,)), None)
        install = write.environment.install
        phases.commit(install, write.request._replace(who="sample"))
        _, _, traceback = subprocesses.run(serve, _CRASH_SECONDS)
        create_file(log, traceback)
        server_logs.remember_files(install, [log])
        yield f"exec {join(serve)}"
