"""Restarts and caches in real containers, with a stand-in for the server."""

import re
import subprocess

import pytest

from tests.support.cluster import changing_line
from tests.support.command import run_patchbay
from tests.support.containers import ENGINES, VENV
from tests.support.programs import wait_until
from tests.support.servers import COMPILED, VllmCache, console_script
from tests.support.venvs import Venv

pytestmark = pytest.mark.real

SERVER = "import signal, sys\nsignal.signal(signal.SIGTERM, lambda *_: sys.exit())\nsignal.pause()\n"
SERVE = (f"{VENV}/bin/python", f"{VENV}/bin/vllm", "serve", "some/model")


@pytest.fixture(scope="module", params=ENGINES)
def engine_and_image(request, tmp_path_factory):
    venv = Venv(tmp_path_factory.mktemp("served") / "venv")
    console_script(venv, SERVER)
    with ENGINES[request.param]() as engine:
        yield engine, engine.image(venv)


@pytest.fixture
def engine(engine_and_image, monkeypatch, catalog):
    catalog.diff("one", changing_line(10))
    engine_and_image[0].use(monkeypatch)
    yield engine_and_image[0]
    engine_and_image[0].remove_containers()


@pytest.fixture
def image(engine_and_image):
    return engine_and_image[1]


@pytest.fixture
def patchbay(engine, catalog):
    return lambda *args: run_patchbay(f"--on={engine.name}:node", f"--patches={catalog.root}", *args).ok()


def processes(patchbay):
    return patchbay("envs", "--json").json["environments"][0]["processes"]


def paste_the_command(said):
    (command,) = re.findall(r"(?m)^ +((?:podman|docker) .*)", said)
    subprocess.run(command, shell=True, check=True, capture_output=True)


@pytest.mark.parametrize("options", [[], ["--rm"]])
def test_the_main_process_is_restarted_with_its_container_unless_that_loses_the_patch(
    engine, image, patchbay, options
):
    engine.run("run", "--detach", *options, "--network=none", "--name=node", image, *SERVE)
    wait_until(lambda: processes(patchbay))
    said = patchbay("apply", "one").out
    assert ("would delete the container" in said) == bool(options)
    if options and engine.name == "podman":
        assert "restart node" not in said and "export one --format mod" in said
        return
    paste_the_command(said)
    (server,) = wait_until(lambda: processes(patchbay))
    assert not server["restart_needed"] and "1000" in engine.read("node", "vllm/a.py")


def test_a_launchers_server_is_stopped_inside_its_container(engine, image, patchbay):
    engine.start(image, "--rm", name="node")
    engine.run("exec", "--detach", "node", *SERVE)
    wait_until(lambda: processes(patchbay))
    said = patchbay("apply", "one").out
    assert "A launcher started it" in said and "restart node" not in said
    paste_the_command(said)
    wait_until(lambda: not processes(patchbay))
    assert "1000" in engine.read("node", "vllm/a.py")


def test_what_the_old_server_caches_after_the_write_is_gone_at_the_restart(engine, image, patchbay, tmp_path):
    cache = VllmCache(tmp_path)
    options = ("--network=none", "--env=VLLM_CACHE_ROOT=/cache", f"--volume={cache.root}:/cache")
    engine.run("run", "--detach", *options, "--name=node", image, *SERVE)
    wait_until(lambda: processes(patchbay))
    said = patchbay("apply", "one").out
    cache.build("original")
    wait_until(lambda: not (cache.root / COMPILED).exists())
    paste_the_command(said)
    cache.build("patched")
    assert "may be stale" not in patchbay("status").out and cache.compiled == "patched"


def test_another_users_ray_worker_and_cache_are_seen_by_a_root_that_may_not_trace_it(
    engine, image, patchbay, tmp_path
):
    cache = VllmCache(tmp_path / "home/.cache/vllm")
    cache.root.mkdir(parents=True)
    cache.root.chmod(0o777)
    engine.start(image, "--env=HOME=/home/them", f"--volume={cache.root}:/home/them/.cache/vllm", name="node")
    worker = f"import os, sys\nos.execv(sys.executable, ['ray::RayWorkerWrapper', '-c', {SERVER!r}])"
    engine.run("exec", "--detach", "--user=1234:1234", "node", SERVE[0], "-c", worker)
    (seen,) = wait_until(lambda: processes(patchbay))
    traced = f"import os; print(os.path.exists('/proc/{seen['pid']}/exe'))"
    assert engine.run("exec", "node", SERVE[0], "-c", traced).strip() == "False"
    cache.build("original")
    assert "head node" in patchbay("apply", "one").out and cache.compiled is None
    patchbay("undo")
    assert cache.compiled == "original"


def test_fresh_containers_that_run_the_same_mod_keep_the_hosts_cache(engine, image, venv, catalog, tmp_path):
    cache = VllmCache(tmp_path / "host")
    options = ("--env", venv.root, "--patches", catalog.root)
    run_patchbay(*options, "export", "one", "--format=mod", "--output", tmp_path / "mod").ok()
    cache.build("original")

    def launch():
        mounts = (f"--volume={cache.root}:/cache", f"--volume={tmp_path}/mod:/mod")
        engine.run(
            "run", "--rm", "--network=none", "--env=VLLM_CACHE_ROOT=/cache", *mounts, image, "/mod/run.sh"
        )
        return cache.contents().get(COMPILED)

    assert launch() is None
    cache.build("patched")
    assert [launch(), launch()] == ["patched", "patched"]
