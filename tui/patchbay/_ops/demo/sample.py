"""A throw-away environment and catalog for `--demo`, with a patch in each state that is worth seeing."""

from __future__ import annotations

import base64
import hashlib
import os
import sys

from patchbay._diffs.differ import unified
from patchbay._ops.demo.sample_sources import SHIPPED
from patchbay._target.core.named_tuple import NamedTuple
from patchbay._target.system.durable_writes import create_file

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
    """Edits a comment in a copy of a release, and returns a catalog whose one patch has drifted there."""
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
