"""The whole link, to a second Python on this machine."""

import os
import shlex
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from patchbay._target.core import install
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.requests import Change, Request
from patchbay._target.packages import snapshots
from patchbay._target.rpc import wire
from patchbay._target.scripts import command_capture
from patchbay._target.store import history
from patchbay._target.system import subprocesses
from patchbay._target.transaction import phases, write_lock
from patchbay._transports.route import LinkError, Route
from patchbay._transports.targets import RemoteLink
from tests.support.interpreters import real_python
from tests.support.programs import wait_until


class Behind(Route):
    """Reached through some shell code, as a login would be. `"$@"` is the command."""

    name = "test:node"

    def __init__(self, script):
        self.script = script

    def command(self, argv):
        return ["/bin/sh", "-c", self.script, "sh", *argv]


@pytest.fixture
def link_through():
    links = []

    def make(script='exec "$@"'):
        links.append(RemoteLink(Behind(script)))
        return links[-1]

    yield make
    for link in links:
        link.close()


def run(link, script):
    return link.call(subprocesses.run, ["/bin/sh", "-c", script], 60)


def far_pid(link):
    return int(run(link, "echo $PPID").stdout)


def swapped(link, venv):
    change = Change("vllm/a.py", venv.read("vllm/a.py").encode(), b"changed = True\n")
    token = link.call(phases.prepare, venv.install, Request("apply", "apply x", ("x",), (change,), {})).token
    link.call(phases.swap, token)
    assert venv.read("vllm/a.py") == "changed = True\n"
    return token


def greets_then_sends(content):
    output = b"\x01patchbay 0\n" + content
    program = f"import os; os.write(1, {output!r})"
    return shlex.join([sys.executable, "-c", program]) + "; exec sleep 600"


def test_the_target_answers_as_this_process_would_and_is_left_untouched(link_through, venv):
    link, before = link_through(), set(venv.root.rglob("*"))
    (found,), _ = link.discover(str(venv.root))
    assert found == venv.install
    assert link.call(snapshots.snapshot, found, paths=["vllm/a.py"]) == snapshots.snapshot(
        found, ["vllm/a.py"]
    )
    assert link.serving(found) == [] and not link.is_ephemeral()
    assert set(venv.root.rglob("*")) == before


def test_a_refusal_arrives_as_itself_and_cannot_drive_the_terminal(link_through):
    with pytest.raises(PatchbayError, match="/missing") as raised:
        link_through().discover("/missing\x1b[2J")
    assert not isinstance(raised.value, LinkError) and "\x1b" not in str(raised.value)


def test_a_crash_in_a_call_is_a_message_and_the_link_lives_on(link_through):
    link = link_through()
    pid = far_pid(link)
    with pytest.raises(PatchbayError, match=r"install\.digest failed on the target.\n  TypeError"):
        link.call(install.digest, 5)
    assert far_pid(link) == pid


def test_large_files_cross_both_ways_at_once(link_through, venv):
    content = os.urandom(8 << 20)
    venv.write("vllm/big.bin", content)
    link = link_through()
    with ThreadPoolExecutor() as pool:
        down = [pool.submit(link.call, snapshots.snapshot, venv.install, ["vllm/big.bin"]) for _ in range(2)]
        up = [pool.submit(link.call, install.digest, content) for _ in range(2)]
    assert all(future.result().files["vllm/big.bin"] == content for future in down)
    assert {future.result() for future in up} == {install.digest(content)}


def test_a_call_longer_than_the_timeout_neither_fails_nor_blocks_others(link_through, tmp_path, monkeypatch):
    monkeypatch.setenv("PATCHBAY_TIMEOUT", "2")
    link = link_through()
    with ThreadPoolExecutor() as pool:
        long = pool.submit(
            run, link, f"touch {tmp_path}/a; until [ -e {tmp_path}/b ]; do sleep .05; done; sleep 4.2"
        )
        wait_until((tmp_path / "a").exists)
        run(link, f"touch {tmp_path}/b")
    assert long.result().status == 0


def test_noise_from_a_login_is_skipped(link_through):
    link = link_through('set -x; printf "Welcome\\n\\001\\377 patchbay no newline"; seq 30000 >&2; exec "$@"')
    assert link.call(install.digest, b"") == install.digest(b"")


def test_closing_the_link_rolls_back_an_open_write(link_through, venv):
    link, before = link_through(), venv.contents(store=True)
    swapped(link, venv)
    link.close()
    assert venv.contents(store=True) == before


def test_closing_the_link_stops_a_captured_command_and_takes_its_changes_back(link_through, venv, tmp_path):
    link, before = link_through(), venv.contents()
    script = f"echo 'x = 1' >>{venv.site}/vllm/a.py; touch {tmp_path}/edited; exec sleep 600"
    with ThreadPoolExecutor() as pool:
        recorded = pool.submit(
            link.call, command_capture.run, "token", venv.install, ["sh", "-c", script], False, []
        )
        wait_until((tmp_path / "edited").exists)
        link.close()
    assert isinstance(recorded.exception(), LinkError) and venv.contents() == before


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM])
def test_a_signal_on_the_target_rolls_back_an_open_write(link_through, venv, number):
    link, before = link_through(), venv.contents()
    swapped(link, venv)
    os.kill(far_pid(link), number)
    wait_until(lambda: not write_lock.is_held(venv.site))
    assert venv.contents() == before and not history.ledger(venv.install).interrupted


def test_the_target_rolls_back_when_we_go_silent(link_through, venv, tmp_path, monkeypatch):
    monkeypatch.setenv("PATCHBAY_TIMEOUT", "1.5")
    link = link_through(f"sh -c 'echo $$ >{tmp_path}/relay; exec cat' | \"$@\"")
    before = venv.contents()
    swapped(link, venv)
    os.kill(int((tmp_path / "relay").read_text()), signal.SIGSTOP)
    wait_until(lambda: not write_lock.is_held(venv.site))
    assert venv.contents() == before and not history.ledger(venv.install).interrupted


def test_a_killed_target_fails_the_call_and_the_next_call_reconnects(link_through):
    link = link_through()
    with pytest.raises(LinkError, match="Lost the link to test:node: its process was killed"):
        run(link, "kill -9 $PPID")
    assert run(link, "echo again").stdout == b"again\n"


def test_ctrl_c_at_the_terminal_does_not_reach_the_link(link_through, tmp_path):
    link = link_through(f'echo $$ >{tmp_path}/pid; exec "$@"')
    link.call(install.digest, b"")
    assert os.getsid(int((tmp_path / "pid").read_text())) != os.getsid(0)


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("exec sleep 600", "did not answer within 0.5 s"),
        ("exec yes", "did not answer"),
        ("yes >&2; exit", "did not answer"),
        ("printf 'go \\033[31maway' >&2; exit 7", "status 7 before Python started.\n  go \ufffd.31maway"),
    ],
)
def test_a_target_that_never_greets_gets_a_message(link_through, script, cause, monkeypatch):
    monkeypatch.setenv("PATCHBAY_TIMEOUT", "0.5")
    with pytest.raises(LinkError, match=f"Cannot reach test:node: .*{cause}"):
        link_through(script).discover(None)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it was silent for 2 s"),
        (b"You have mail.", "not a reply .*MiB"),
        (wire.encode((99, True, None)), "answers no call"),
        (wire.encode((0, False, "not an error")), "answers no call"),
    ],
)
def test_a_target_that_stops_making_sense_is_dropped(link_through, content, cause, monkeypatch):
    monkeypatch.setenv("PATCHBAY_TIMEOUT", "2")
    with pytest.raises(LinkError, match=cause):
        link_through(greets_then_sends(content)).discover(None)


@pytest.mark.parametrize(
    ("ask", "reply"),
    [
        (lambda link, _: link.discover(None), 7),
        (lambda link, _: link.discover(None), (install.Discovery(["/venv"], []), {})),
        (lambda link, _: link.discover("/venv"), install.Install(*[None] * 7)),
        (lambda link, found: link.serving(found), [install.Process(1, "vllm", "noon")]),
        (lambda link, found: link.call(history.ledger, found), None),
        (lambda link, found: link.call(history.stored, found, []), {"digest": "text"}),
        (lambda link, found: link.call(snapshots.existing, found, []), {1}),
    ],
)
def test_a_reply_of_the_wrong_shape_is_an_error_that_names_the_target(link_through, venv, ask, reply):
    greeting, frame = b"\x01patchbay 0\n", wire.encode((0, True, reply))
    # It answers only once it has been written to, by when the call is waiting.
    program = f"import os; os.write(1, {greeting!r}); os.read(0, 1); os.write(1, {frame!r})"
    link = link_through(shlex.join([sys.executable, "-c", program]) + "; exec cat >/dev/null")
    with pytest.raises(LinkError, match="test:node sent a reply that makes no sense"):
        ask(link, venv.install)


def test_a_python_that_does_not_work_is_passed_over_for_the_environments_own(link_through, venv, tmp_path):
    (tmp_path / "sh").symlink_to("/bin/sh")
    (tmp_path / "python3").symlink_to("/bin/false")
    link = link_through(f'PATH={tmp_path}; exec "$@"')
    link.discover(str(venv.site))
    with open(f"/proc/{far_pid(link)}/cmdline") as arguments:
        assert arguments.read().split("\0")[:4] == [str(venv.python), "-I", "-S", "-B"]


@pytest.mark.real
@pytest.mark.parametrize("version", ["3.9", "3.10", "3.12", "3.13"])
def test_another_python_writes(link_through, venv, version):
    python = real_python(version)
    link = link_through(f'PATH={os.path.dirname(python)}:$PATH; exec "$@"')
    link.call(phases.finish, swapped(link, venv))
    assert os.path.samefile(f"/proc/{far_pid(link)}/exe", python)
    assert link.call(history.ledger, venv.install).next_undo.summary == "apply x"


@pytest.mark.parametrize("login", ["exec sh", "exec bash", 'read answer; echo "$answer" >&2; exec "$@"'])
def test_a_login_that_takes_our_input_runs_none_of_it(link_through, tmp_path, login):
    (tmp_path / "home").mkdir()
    with pytest.raises(LinkError, match="its login reads input"):
        link_through(f"cd {tmp_path}/home; {login}").discover(None)
    assert list((tmp_path / "home").iterdir()) == []
