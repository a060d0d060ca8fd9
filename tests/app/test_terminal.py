"""The installed command in tmux at 80x24."""

import os
import signal
import time

import psutil
import pytest

from tests.support import answering
from tests.support.command import run_patchbay
from tests.support.programs import wait_until
from tests.support.releases import install_release
from tests.support.tmux import Tmux

pytestmark = pytest.mark.real

LOADER = "vllm/model_executor/model_loader/__init__.py"
SLOW_IMPORT = '[[edit]]\nkind = "append"\nfile = "vllm/a.py"\ncode = "import time; time.sleep({})"\n'


@pytest.fixture
def tmux():
    with Tmux() as tmux:
        yield tmux


@pytest.fixture
def start(tmux, venv, two_patches):
    def start(**variables):
        tmux.start("--env", venv.root, "--patches", two_patches.root, **variables)
        return tmux.sees("space toggle")

    return start


def actions(root):
    history = run_patchbay("--env", root, "log", "--json").json["environments"][0]["history"]
    return [entry["action"] for entry in reversed(history)]


def test_the_whole_job_on_a_real_release(tmux, tmp_path):
    release = install_release("0.35.0", tmp_path / "venv")
    shipped = release.read(LOADER)
    tmux.start("--env", release.root)
    assert "○ pristine     hybrid-loader" in tmux.sees("model_loader/__init__.py")
    tmux.send("Space", "w")
    tmux.sees("1 Python file compiled")
    tmux.send("Enter")
    tmux.sees("● patched      hybrid-loader")
    assert "resolved_load_config" in release.read(LOADER)
    tmux.send("a")
    tmux.sees("Patches account for every difference")
    tmux.send("Escape", "x")
    tmux.sees("○ pristine     hybrid-loader")
    tmux.send("z")
    tmux.sees("● patched      hybrid-loader")
    tmux.send("Z", "q")
    assert tmux.ended() == 0
    assert release.read(LOADER) == shipped
    assert actions(release.root) == ["apply", "revert", "undo", "redo"]


def test_keys_typed_before_the_first_frame_all_act(tmux, venv, two_patches):
    tmux.start("--env", venv.root, "--patches", two_patches.root)
    tmux.send("Space", "w", "Enter", "z", "q")
    assert tmux.ended() == 0
    assert actions(venv.root) == ["apply", "undo"]


def test_escape_sent_together_with_enter_still_turns_the_review_down(tmux, start, venv):
    start()
    tmux.send("Space", "w", "Escape", "Enter", "Escape", "u", "q")
    assert tmux.ended() == 0
    assert actions(venv.root) == []


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_a_signal_in_mid_write_rolls_it_back_and_restores_the_terminal(tmux, start, venv, catalog, number):
    catalog.folder("aaa", SLOW_IMPORT.format(600))
    before = venv.contents()
    start()
    tmux.send("Space", "w", "v")
    tmux.sees("Verifying")
    os.kill(tmux.pid, number)
    assert tmux.ended() == 128 + number
    assert venv.contents() == before
    run_patchbay("--env", venv.root, "status", "--check").ok()


def test_a_terminal_that_goes_away_in_mid_write_leaves_no_process_and_no_half_write(
    tmux, start, venv, catalog
):
    catalog.folder("aaa", SLOW_IMPORT.format(600))
    before = venv.contents()
    start()
    tmux.send("Space", "w", "v")
    tmux.sees("Verifying")
    app = psutil.Process(tmux.pid)
    tmux.run("kill-server")
    wait_until(lambda: not app.is_running() or app.status() == psutil.STATUS_ZOMBIE)
    assert venv.contents() == before
    run_patchbay("--env", venv.root, "status", "--check").ok()


@pytest.mark.parametrize("leaving", ["hang-up", "quit", "quit and interrupt"])
def test_a_trial_outlasts_the_app_and_only_ctrl_c_takes_it_back(tmux, venv, catalog, patchbay, leaving):
    answering.install(venv, catalog)
    with answering.PlainServer(venv) as server:
        server.start()
        tmux.start("--env", venv.root, "--patches", catalog.root)
        tmux.sees("serving")
        tmux.send("/", "slow", "Enter", "Space", "w", "Enter")
        tmux.sees("restarts the server")
        tmux.send("Enter")
        wait_until(lambda: server.log.read_text().count("non-default") == 2)
        app = psutil.Process(tmux.pid)
        if leaving == "hang-up":
            tmux.run("kill-server")
        else:
            tmux.send("q")
            tmux.sees("close the app and wait")
            tmux.send("y")
            tmux.sees("Waiting for the restart")
        if leaving == "quit and interrupt":
            tmux.send("C-c")
        else:
            time.sleep(1)  # for a cancel to show, if there is one
            (server.folder / "go").touch()
        wait_until(lambda: not app.is_running() or app.status() == psutil.STATUS_ZOMBIE)
        history = patchbay("log", "--json").json["environments"][0]["history"]
        expected = ["served", "cancelled"] if leaving == "quit and interrupt" else ["served"]
        assert [entry["trial"]["verdict"] for entry in history] == expected and server.answer() == "Paris"


def test_q_waits_for_the_write_under_way(tmux, start, venv, catalog):
    catalog.folder("aaa", SLOW_IMPORT.format(2))
    start()
    tmux.send("Space", "w", "v")
    tmux.sees("Verifying")
    tmux.send("q")
    assert tmux.ended() == 0
    assert actions(venv.root) == ["apply"]


@pytest.mark.parametrize("marked", [["-p"], []])
def test_a_pasted_log_is_blamed_and_none_of_it_acts_as_keys(tmux, start, venv, patchbay, tmp_path, marked):
    patchbay("apply", "alpha").ok()
    patchbay("apply", "beta").ok()
    noise = "INFO 12-25 09:14:01 [core.py:95] \x1b[1mstarting\x1b[0m with x z q\n" * 500
    crash = (
        'Traceback (most recent call last):\n  File "/x/vllm/a.py", line 5, in <module>\nValueError: rope\n'
    )
    (tmp_path / "log").write_text(noise + crash)
    start()
    tmux.run("load-buffer", tmp_path / "log")
    tmux.run("paste-buffer", *marked)
    tmux.sees("Likeliest cause: alpha")
    tmux.send("x", "q")
    assert tmux.ended() == 0
    assert actions(venv.root) == ["apply", "apply", "revert"] and "five" not in venv.read("vllm/a.py")


def test_a_short_paste_that_is_not_marked_writes_nothing(tmux, start, venv, patchbay):
    patchbay("apply", "alpha").ok()
    patchbay("apply", "beta").ok()
    start()
    tmux.run("set-buffer", "# lazy load\n")
    tmux.run("paste-buffer")
    tmux.sees("came all at once")
    assert actions(venv.root) == ["apply", "apply"]


def test_an_editor_gets_the_terminal_and_gives_it_back(tmux, start):
    start(VISUAL="""printf 'New word? '; read word; sed -i "s/five/$word/" """)
    tmux.send("i")
    tmux.sees("Edit a patch")
    tmux.send("Enter")
    tmux.sees("New word?")
    tmux.send("six", "Enter")
    tmux.sees("line_5 = 'six'")
    tmux.send("q")
    assert tmux.ended() == 0


def test_a_crash_restores_the_terminal(tmux, start, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "from patchbay._app.pages import help\nhelp.show = lambda _: 1 / 0\n"
    )
    start(PYTHONPATH=tmp_path)
    tmux.send("?")
    assert tmux.ended() == 1


@pytest.mark.parametrize("keys", [[], ["/"], [":"]])
def test_nothing_is_sent_while_idle(tmux, start, tmp_path, keys):
    start()
    tmux.send("j", *keys)
    tmux.sees("esc" if keys else "thirty")
    time.sleep(1)
    tmux.run("pipe-pane", f"cat > {tmp_path}/sent")
    time.sleep(3)
    assert (tmp_path / "sent").read_bytes() == b""


def test_in_the_c_locale_with_sixteen_colours_only_ascii_and_those_colours_are_sent(tmux, start):
    start(LC_ALL="C", TERM="screen", COLORTERM="", PATCHBAY_THEME="")
    tmux.send("Space", "q")
    tmux.sees("not yet written")
    screen = tmux.run("capture-pane", "-p", "-e")
    assert screen.isascii() and "\x1b[36m" in screen
    assert "8;5;" not in screen and "8;2;" not in screen
