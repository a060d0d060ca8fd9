"""What a script in the sandbox can reach."""

import os
import socket
import subprocess
import sys

import psutil
import pytest

from patchbay._target.scripts import sandbox
from patchbay._target.scripts.mod_run import ModRun
from patchbay._target.scripts.side_effects import NETWORK, PROCESS, REMOVED_OUTSIDE, SideEffect
from tests.support.command import COMMAND
from tests.support.mods import EDIT, make_mod
from tests.support.sshd import wait_until
from tests.support.venvs import numbered

pytestmark = pytest.mark.real


@pytest.fixture
def run(venv):
    """Runs a script after an edit, and checks that the edit alone is seen, and is not made here."""

    def run(script, files=None):
        before = venv.contents(store=True)
        files = {"run.sh": f"{EDIT}{script}".encode(), **(files or {})}
        effects = sandbox.run("token", venv.install, ModRun("m", ["bash", "-e", "run.sh"], files, {}, 60, []))
        assert (effects.status, effects.obstacles) == (0, []), effects.output
        assert [change.path for change in effects.changes] == ["vllm/a.py"]
        assert venv.contents(store=True) == before
        return effects

    return run


def test_writes_outside_the_packages_never_reach_the_machine(run, venv, tmp_path):
    (tmp_path / "kept").write_text("mine")
    config = (venv.root / "pyvenv.cfg").read_text()
    effects = run(f"rm -f {tmp_path}/kept {venv.root}/pyvenv.cfg; echo > {tmp_path}/new")
    assert SideEffect(REMOVED_OUTSIDE, [f"{venv.root}/pyvenv.cfg"]) in effects.left_out
    assert (tmp_path / "kept").read_text() == "mine" and not (tmp_path / "new").exists()
    assert (venv.root / "pyvenv.cfg").read_text() == config


def test_the_script_reaches_no_socket_of_ours(run, venv, monkeypatch):
    monkeypatch.chdir(venv.root)  # a socket's path has to be short
    abstract = f"\0patchbay-test-{os.getpid()}"
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(1) as named, socket.socket(1) as hidden:
        for server, address in ((named, "s"), (hidden, abstract)):
            server.bind(address)
            server.listen()
        tries = [(2, tcp.getsockname()), (1, "s"), (1, abstract)]
        probe = f"import socket\nprint([socket.socket(f).connect_ex(a) == 0 for f, a in {tries!r}])\n"
        assert "True, True, True" in subprocess.check_output([sys.executable, "-c", probe], text=True)
        effects = run(f'mod=$PWD; cd {venv.root}; test -S s; python3 "$mod/p.py"', {"p.py": probe.encode()})
    assert "[False, False, False]" in effects.output and effects.has(NETWORK)


def test_the_script_sees_no_process_of_ours_and_holds_no_power_over_the_machine(run):
    checks = [
        f"test ! -e /proc/{os.getpid()}",
        "test ! -e /proc/1/root/usr",
        "test ! -w /proc/sys/vm/drop_caches",
    ]
    run("\n".join([*checks, "grep -q 'CapBnd:.0*1b$' /proc/self/status"]))


def test_nothing_that_the_script_starts_outlives_it(run, tmp_path):
    marker = f"left-by-{tmp_path.name}"
    assert run(f"(exec -a {marker} sleep 600) &").has(PROCESS)
    assert not any(marker in (process.info["cmdline"] or []) for process in psutil.process_iter(["cmdline"]))


def as_a_plain_user(venv, catalog, mod, prelude=""):
    """In a user namespace of its own, where it is uid 1000 and owns our files."""
    inner = ["unshare", "--map-user=1000", "--map-group=1000", *COMMAND, "add", mod, "--id", "mod", "--yes"]
    command = ["unshare", "-Ur", "sh", "-c", f'{prelude} exec "$@"', "sh", *inner]
    return subprocess.run(
        [*command, "--env", venv.root, "--patches", catalog.root], capture_output=True, text=True
    )


def test_the_sandbox_needs_no_root(venv, catalog, tmp_path):
    ran = as_a_plain_user(venv, catalog, make_mod(tmp_path / "mod", EDIT))
    assert ran.returncode == 0 and "pristine" in ran.stdout, ran.stderr


def test_with_no_sandbox_the_mod_is_not_run_and_capture_is_named(venv, catalog, tmp_path):
    only_one_more = "echo 1 > /proc/sys/user/max_user_namespaces;"  # this namespace's own limit
    ran = as_a_plain_user(venv, catalog, make_mod(tmp_path / "mod", EDIT), only_one_more)
    assert (
        ran.returncode == 1 and "sandbox could not start" in ran.stderr and "patchbay capture" in ran.stderr
    )
    assert venv.read("vllm/a.py") == numbered(40)


def test_the_sandbox_dies_with_patchbay(venv, catalog, tmp_path):
    mod = make_mod(tmp_path / "mod", "sleep 600")
    options = ["--id", "mod", "--yes", "--env", venv.root, "--patches", catalog.root]
    with subprocess.Popen([*COMMAND, "add", mod, *options]) as process:
        family = psutil.Process(process.pid).children
        wait_until(lambda: any(child.name() == "sleep" for child in family(recursive=True)))
        started = family(recursive=True)
        process.kill()
    wait_until(lambda: not any(map(is_alive, started)))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
