"""Tracebacks that name a frame as PATH:LINE, as pytest, rich and IPython print them."""

import os
import subprocess
import sys

import pytest

from patchbay._ops.blame.server_log import ServerLog

CODE = "def inner():\n    x = 1\n    return 1 // 0\n\n\ndef outer():\n    return inner()\n"
ERROR = "ZeroDivisionError"
IPYTHON = """\
File /x/vllm/a.py:7, in outer()
      6 def outer():
----> 7     return inner()

File /x/vllm/a.py:3, in inner()
      2     x = 1
----> 3     return 1 // 0

ZeroDivisionError: integer division or modulo by zero
"""


def check(text):
    log = ServerLog(text)
    frames = {frame.line: log.around(frame) for frame in log.frames if frame.path.endswith("/vllm/a.py")}
    assert set(frames) == {3, 7}
    assert frames[3].source in (None, "return 1 // 0")
    assert (frames[3].depth, frames[3].error.partition(":")[0]) == (0, ERROR)


@pytest.fixture
def run(tmp_path):
    site = tmp_path / "a folder".replace(" ", "_" * 30) / "site-packages"
    (site / "vllm").mkdir(parents=True)
    (site / "vllm/a.py").write_text(CODE)
    (site / "vllm/__init__.py").write_text("")
    (tmp_path / "test_it.py").write_text("from vllm.a import outer\n\n\ndef test():\n    outer()\n")

    def run(*words):
        variables = {
            **os.environ,
            "PYTHONPATH": str(site),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "COLUMNS": "80",
        }
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.run([sys.executable, *words], cwd=tmp_path, env=variables, **options).stdout

    return run


@pytest.mark.parametrize("style", ["short", "long"])
def test_pytest(run, style):
    check(run("-m", "pytest", f"--tb={style}", "test_it.py"))


def test_rich_with_a_wrapped_path(run):
    check(run("-c", "import rich.traceback as t; t.install(); import vllm.a; vllm.a.outer()"))


@pytest.mark.parametrize("prefix", ["", "(Worker pid=5) ERROR [core.py:95] "])
def test_ipython(prefix):
    check("".join(prefix + line for line in IPYTHON.splitlines(keepends=True)).encode())


def test_a_warning_is_no_frame():
    assert not ServerLog(b"/x/vllm/a.py:3: UserWarning: slow\n  warn()\nstep -> 5\n").frames
