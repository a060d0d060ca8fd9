"""On the demo, whose server is a real process. The oracle is the process table, and a request of our own."""

import json
import subprocess
import sys
import urllib.request
from pathlib import Path

import psutil
import pytest

from patchbay._target.discovery import server_logs
from patchbay._target.store.store_files import Store
from tests.support.app import opened
from tests.support.programs import wait_until

pytestmark = pytest.mark.slow


def servers_in(root):
    script = f"{root}/bin/vllm"
    return [found for found in psutil.process_iter(["cmdline"]) if script in (found.info["cmdline"] or ())]


def answer_of(root):
    (server,) = servers_in(root)
    (port,) = {socket.laddr.port for socket in server.net_connections() if socket.status == "LISTEN"}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://127.0.0.1:{port}/v1/completions", b"{}") as reply:
        return json.load(reply)["choices"][0]["text"]


def is_patched(operator):
    install = operator.app.session.environment.install
    return "rope_style" in Path(install.package_dir, "model_executor/rope.py").read_text()


async def verdict(operator):
    await operator.until(lambda: not operator.app.session.trial)
    return await operator.press()


async def test_the_story_runs_from_a_crash_to_an_answer_and_a_bad_patch_takes_itself_back():
    async with opened(demo="") as operator:
        root = operator.app.session.environment.root
        assert "✗ down" in operator.lines[0] and "NameError: name 'rope_style'" in operator.lines[1]
        assert operator.app.home.selected == "rope-style"

        assert "enter restarts" in await operator.press("x") and not servers_in(root)
        await operator.press("enter")
        await operator.sees("Loading weights")
        assert "Help" in await operator.press("?") and operator.app.session.trial
        await operator.press("escape")
        assert "Paris" in await verdict(operator) and "● serving" in operator.lines[0]
        assert answer_of(root) == " Paris."

        await operator.press("space", "w", "t")
        screen = await verdict(operator)
        assert "Taken back" in screen and "rope_style" in screen and "with the old code" in screen
        assert not is_patched(operator) and answer_of(root) == " Paris."
        assert "Taken back" not in await operator.press("escape")
    wait_until(lambda: not servers_in(root))


async def test_an_enter_that_was_typed_ahead_or_comes_after_another_key_restarts_nothing():
    async with opened(demo="") as operator:
        await operator.press("x", "enter")
        assert not operator.app.session.trial and not operator.app.session.verdict
        await operator.press("escape", "z")
        await operator.press("j", "enter")
        assert not operator.app.session.trial and not operator.app.session.verdict


async def test_stopping_a_trial_takes_its_write_back():
    async with opened(demo="") as operator:
        await operator.press("x")
        await operator.press("t", "enter")
        await operator.sees("Loading weights")
        await operator.press("z")
        assert not is_patched(operator)
        await operator.press("t", "y")
        assert "cancelled" in await verdict(operator) and is_patched(operator)


async def test_a_stop_that_comes_after_the_verdict_says_so():
    async with opened(demo="") as operator:
        await operator.press("x", "t", "enter")
        await operator.sees("Loading weights")
        await operator.press("t")
        await verdict(operator)
        assert "verdict stands" in await operator.press("y") and not is_patched(operator)


async def test_with_no_server_nothing_is_offered(app):
    async with app() as operator:
        assert "○ no server" in operator.lines[0]
        assert "No server runs here" in await operator.press("space", "w", "t")
        assert "restart" not in await operator.press("enter")


async def test_it_opens_on_an_unexplained_file_that_crashed_the_server(app, venv, tmp_path):
    for name, line in {"a": "innocent = 1", "b": "head_sise"}.items():
        (venv.site / f"vllm/{name}.py").write_text(f"{venv.read(f'vllm/{name}.py')}{line}\n")
    with open(log := tmp_path / "server.log", "w") as output:
        subprocess.run([venv.python, "-B", "-c", "import vllm.b"], stderr=output, check=False)
    store = Store(venv.install.site_packages)
    store.create(store.folder)
    server_logs.remember_files(venv.install, [str(log)])
    async with app() as operator:
        assert "✗ down" in operator.lines[0] and "head_sise" in operator.screen
        assert operator.app.page.selected.file.path == "vllm/b.py"
        assert "head_sise" in await operator.press("escape") and operator.app.page is operator.app.home


def test_the_sample_server_dies_with_a_demo_that_is_killed(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    code = (
        "import subprocess; from patchbay._ops.demo.sample import *\n"
        "with demo_scope('', [], Dialogue()) as scope:\n"
        "    import patchbay; patchbay.main(['--env', scope.env, 'undo', '--json'])\n"
        "    subprocess.Popen(f'{scope.start_command} > {scope.env}/server.log', shell=True)\n"
        "    print(scope.env, file=sys.stderr, flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], text=True, **pipes) as demo:
        root = demo.stderr.readline().strip()
        wait_until(lambda: "Loading weights" in Path(root, "server.log").read_text())
        assert servers_in(root)
        demo.kill()
    wait_until(lambda: not servers_in(root))
