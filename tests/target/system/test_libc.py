import errno
import os
import subprocess
import sys

import pytest

from patchbay._target.system import libc


def test_a_call_gives_its_result_or_raises_its_error():
    assert libc.call("getpid") == os.getpid()
    with pytest.raises(OSError) as caught:
        libc.call("rmdir", b"", about="nowhere")
    assert (caught.value.errno, caught.value.filename) == (errno.ENOENT, "nowhere")


def test_a_python_without_ctypes_still_looks_at_another_users_process():
    script = """
import os, sys
sys.modules["ctypes"] = None
from patchbay._target.discovery import supervisors
from patchbay._target.scripts import sandbox
os.geteuid, supervisors.opened, supervisors.user_of = lambda: 0, lambda *_: "", lambda pid: 1000
with supervisors.as_owner(os.getpid()):
    print("looked")
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "looked\n"
