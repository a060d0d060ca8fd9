"""The command skips Python's teardown, and must lose nothing by that."""

import os
import subprocess
import sys

import pytest

BUFFERED = {"PYTHONUNBUFFERED": ""}
WITH_LATE_WORK = """
import atexit, threading, time
from patchbay._cli import main

def run(argv):
    atexit.register(print, "handler", flush=True)
    threading.Thread(target=lambda: (time.sleep(0.2), print("thread", flush=True))).start()
    {}

main.run = run
from patchbay._process import run_and_exit
run_and_exit()
"""


def python(*arguments):
    environment = {**os.environ, **BUFFERED}
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, env=environment)


@pytest.mark.parametrize(("ending", "status"), [("return 3", 3), ("raise SystemExit(7)", 7), ("1 / 0", 1)])
def test_threads_and_exit_handlers_finish_and_the_status_is_kept(ending, status):
    ran = python("-c", WITH_LATE_WORK.format(ending))
    assert (ran.returncode, ran.stdout) == (status, "thread\nhandler\n")


@pytest.mark.parametrize("arguments", [["--help"], ["--version"], ["__complete", "sta"], ["bogus", "--json"]])
def test_buffered_output_is_the_same_as_from_main(arguments):
    called = python("-c", "import patchbay; raise SystemExit(patchbay.main())", *arguments)
    ran = python("-m", "patchbay", *arguments)
    assert ran.stdout
    assert (ran.returncode, ran.stdout, ran.stderr) == (called.returncode, called.stdout, called.stderr)


def test_main_leaves_its_caller_running_and_unchanged():
    script = (
        "import gc, patchbay; before = gc.get_threshold(); patchbay.main();"
        "print(gc.get_threshold() == before); raise SystemExit(9)"
    )
    ran = python("-c", script, "--version")
    assert (ran.returncode, ran.stdout.split()[-1]) == (9, "True")
