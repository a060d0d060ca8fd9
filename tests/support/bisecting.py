"""Nine patches of one file, and shell tests of which are on."""

import os
import shlex

import psutil

from tests.support.cluster import changing_line

LINES = range(4, 40, 4)
IDS = [f"p{line:02}" for line in LINES]


def apply_nine(catalog, patchbay):
    for patch_id, line in zip(IDS, LINES, strict=True):
        catalog.diff(patch_id, changing_line(line))
    patchbay("apply", *IDS).ok()


def has(venv, line):
    return f"grep -q 'line_{line} = 1000' {shlex.quote(str(venv.site / 'vllm/a.py'))}"


def whole_state(venv):
    status = os.stat(venv.site / "vllm/a.py")
    return venv.contents(store=True), status.st_ino, status.st_mtime_ns


def is_gone(pid_file):
    try:
        return psutil.Process(int(pid_file.read_text())).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
