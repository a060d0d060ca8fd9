import contextlib
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from patchbay._ops.dialogue import CancelledError, Dialogue, long_call
from patchbay._target.core.errors import PatchbayError
from patchbay._target.system import tasks
from patchbay._target.system.subprocesses import KEPT_OUTPUT_BYTES, PIPE, Child, run, tail_of
from patchbay._transports.link import LocalLink


def test_a_tool_runs_in_its_folder_with_its_variables(tmp_path):
    ran = run(["/bin/sh", "-c", "echo $WORD; pwd"], 60, environment={"WORD": "hello"}, folder=str(tmp_path))
    assert ran.stdout.decode().split() == ["hello", str(tmp_path)]


def test_a_program_that_cannot_start_leaves_no_process():
    ours = set(psutil.Process().children())
    with pytest.raises(FileNotFoundError):
        Child(["no-such-program"])
    assert set(psutil.Process().children()) <= ours


def test_only_the_end_of_long_output_is_kept(tmp_path):
    with (
        open(tmp_path / "output", "w+b") as output,
        Child(["seq", "100000"], stdout=output.fileno()) as child,
    ):
        assert child.wait() == 0
        tail = tail_of(output)
    assert len(tail) == KEPT_OUTPUT_BYTES and tail.endswith("100000\n")


# One sleeper in each of the places where a process can hide from a plain killpg.
HIDERS = """
sleep 600 & echo $!
timeout 600 sleep 600 & echo $!
(setsid sleep 600 & echo $!)
setsid env -i sleep 600 & echo $!
(trap '' TERM; exec sleep 600) & echo $!
echo $$; wait
"""


def pids_from(pipe):
    return [int(pipe.readline()) for _ in range(6)]


def alive(pids):
    living = []
    for pid in pids:
        with contextlib.suppress(psutil.NoSuchProcess):
            living += [pid] if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE else []
    return living


@pytest.mark.parametrize("options", [{}, {"attached": True}, {"grace": 0.1}])
def test_stopping_a_child_ends_all_that_it_started_and_nothing_else(options):
    ours = set(psutil.Process().children())
    with Child(["sleep", "600"]) as bystander:
        with Child(["sh", "-c", HIDERS], stdout=PIPE, **options) as child:
            pids = pids_from(child.stdout)
            assert alive(pids) == pids
        assert (alive(pids), bystander.status) == ([], None)
    assert set(psutil.Process().children()) <= ours


def test_a_process_that_starts_just_before_the_signal_gets_it_too(monkeypatch):
    script = "read -r _; sleep 600 & echo $!; wait"
    with Child(["sh", "-c", script], stdin=PIPE, stdout=PIPE, grace=20) as child:
        kill, late = os.kill, []

        def after_a_fork(pid, number):
            if not late:
                child.stdin.write(b"\n")
                late.append(int(child.stdout.readline()))
            kill(pid, number)

        monkeypatch.setattr(os, "kill", after_a_fork)
        began = time.monotonic()
        child.stop()
    assert time.monotonic() - began < 10 and late and not alive(late)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_child_outlives_the_thread_that_started_it_but_not_patchbay(tmp_path, number):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    program = f"""
import threading, time
from patchbay._target.system.subprocesses import Child
children = []
start = lambda: children.append(Child(["sh", "-c", {HIDERS!r}], stdout=1, scratch={str(scratch)!r}))
thread = threading.Thread(target=start)
thread.start()
time.sleep(600)
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=PIPE, start_new_session=True) as parent:
        pids = pids_from(parent.stdout)
        assert alive(pids) == pids
        os.killpg(parent.pid, number)
        assert parent.stdout.read() == b""  # which ends only when all that share the pipe are dead
    deadline = time.monotonic() + 30
    while scratch.exists() and time.monotonic() < deadline:
        time.sleep(0.01)
    assert (alive(pids), scratch.exists()) == ([], False)


def test_an_editor_on_our_terminal_is_stopped_though_it_leads_no_group():
    with Child(["sleep", "600"], attached=True, group_only=True) as editor:
        pass
    assert editor.status == -signal.SIGKILL


def test_a_tool_is_fed_and_heard_beyond_the_size_of_a_pipe():
    feed = os.urandom(3 << 20)
    assert run(["sh", "-c", "sleep 0.1; cat; echo oh >&2; exit 3"], 60, feed=feed) == (3, feed, b"oh\n")


def test_a_tool_need_not_read_what_it_is_fed():
    assert run(["true"], 60, feed=bytes(1 << 20)).status == 0


def test_a_tool_is_stopped_at_its_limit():
    assert run(["sleep", "600"], 0.1).status is None


def test_the_daemon_of_a_tool_is_spared_and_not_waited_for():
    script = "import subprocess; print(subprocess.Popen(['sleep', '600'], start_new_session=True).pid)"
    daemon = int(run([sys.executable, "-c", script], 600).stdout)
    assert alive([daemon])
    os.kill(daemon, signal.SIGKILL)


def test_cancelling_a_long_call_ends_its_child_before_it_returns():
    pids = []

    def work(token):
        with tasks.running(token) as task, Child(["sh", "-c", HIDERS], stdout=PIPE) as child:
            pids.extend(pids_from(child.stdout))
            task.step = "waiting"
            child.wait()

    class Impatient(Dialogue):
        def progress(self, label, done=0, total=None):
            if label == "Working: waiting":
                raise CancelledError

    with pytest.raises(CancelledError):
        long_call(LocalLink(), Impatient(), "Working", work)
    assert pids and not alive(pids)


def test_a_cancel_that_overtakes_its_call_still_counts():
    tasks.cancel("early")
    with pytest.raises(PatchbayError, match="Cancelled"), tasks.running("early"):
        pass
