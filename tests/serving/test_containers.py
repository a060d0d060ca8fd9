"""Restarts and caches in real containers, with a stand-in for the server."""

import re
import shutil
import subprocess

import pytest

from tests.support import compiling
from tests.support.cluster import changing_line
from tests.support.command import run_patchbay
from tests.support.containers import ENGINES, VENV
from tests.support.programs import wait_until
from tests.support.servers import console_script
from tests.support.venvs import Venv

pytestmark = pytest.mark.real

SERVER = "import signal, sys\nsignal.signal(signal.SIGTERM, lambda *_: sys.exit())\nsignal.pause()\n"
SERVE = (f"{VENV}/bin/python", f"{VENV}/bin/vllm", "serve", "some/model")


@pytest.fixture(scope="module", params=ENGINES)
def engine_and_image(request, tmp_path_factory):
    venv = Venv(tmp_path_factory.mktemp("served") / "venv")
    venv.ship(compiling.FILES)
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
    major = engine.run("version", "--format={{.Server.Version}}").split(".")[0]
    if options and (engine.name == "podman" or int(major) < 24):
        assert "restart node" not in said and "export one --format mod" in said
        return
    paste_the_command(said)
    (server,) = wait_until(lambda: processes(patchbay))
    assert not server["restart_needed"] and "1000" in engine.read("node", "vllm/a.py")


@pytest.mark.parametrize(("version", "is_safe"), [("20.10.24+dfsg1", False), ("28.2.2", True), ("", False)])
def test_only_a_docker_that_cannot_lose_a_rm_container_is_told_to_restart_it(
    engine, image, patchbay, tmp_path, monkeypatch, version, is_safe
):
    engine.run("run", "--detach", "--rm", "--network=none", "--name=node", image, *SERVE)
    wait_until(lambda: processes(patchbay))
    client = tmp_path / "bin" / engine.name
    client.parent.mkdir(exist_ok=True)
    client.write_text(
        f'#!/bin/sh\n[ "$1" = version ] && echo "{version}" || exec {shutil.which(engine.name)} "$@"\n'
    )
    client.chmod(0o755)
    monkeypatch.setenv("PATH", str(client.parent), prepend=":")
    assert ("restart node" in patchbay("apply", "one").out) == (is_safe and engine.name == "docker")


def test_a_launchers_server_is_stopped_inside_its_container(engine, image, patchbay):
    engine.start(image, "--rm", name="node")
    engine.run("exec", "--detach", "node", *SERVE)
    wait_until(lambda: processes(patchbay))
    said = patchbay("apply", "one").out
    assert "A launcher started it" in said and "restart node" not in said
    paste_the_command(said)
    wait_until(lambda: not processes(patchbay))
    assert "1000" in engine.read("node", "vllm/a.py")


def test_another_users_ray_worker_is_seen_by_a_root_that_may_not_trace_it(engine, image, patchbay):
    engine.start(image, name="node")
    worker = f"import os, sys\nos.execv(sys.executable, ['ray::RayWorkerWrapper', '-c', {SERVER!r}])"
    engine.run("exec", "--detach", "--user=1234:1234", "node", SERVE[0], "-c", worker)
    (seen,) = wait_until(lambda: processes(patchbay))
    traced = f"import os; print(os.path.exists('/proc/{seen['pid']}/exe'))"
    assert engine.run("exec", "node", SERVE[0], "-c", traced).strip() == "False"
    assert "head node" in patchbay("apply", "one").out


def test_fresh_containers_of_any_user_and_any_patches_share_a_volume(engine, image, venv, catalog, tmp_path):
    venv.ship(compiling.FILES)
    options = ("--env", venv.root, "--patches", catalog.root)
    run_patchbay(*options, "export", "one", "--format=mod", "--output", tmp_path / "mod").ok()
    made = run_patchbay(
        f"--on=image:{image}",
        *options[2:],
        "overlay",
        "one",
        "--output",
        tmp_path / "overlay",
        "--json",
    )
    mounts = [word for mount in made.ok().json["environments"][0]["overlay"]["mounts"] for word in mount]
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache").chmod(0o777)
    volumes = (f"--volume={tmp_path}/cache:/cache", f"--volume={tmp_path}/mod:/mod")
    serve = " ".join((SERVE[0], *compiling.ARGUMENTS))

    def launch(script, *options):
        options = ("--rm", "--network=none", "--env=VLLM_CACHE_ROOT=/cache", *volumes, *options)
        return engine.run("run", *options, image, "/bin/sh", "-c", script).splitlines()[-1]

    assert launch(f"/mod/run.sh && {serve}") == "1010 cold"
    assert launch(serve) == "10 cold"
    assert launch(f"/mod/run.sh && {serve}") == "1010 warm"
    assert launch(serve, "--user=1234:1234", *mounts) == "1010 warm"
    for pattern, mode in (("graph", 0o600), ("rank_0_0", 0o744)):  # torch leaves a model to its owner
        for path in (tmp_path / "cache").glob(f"patchbay-*/**/{pattern}"):
            path.chmod(mode)
        assert launch(serve, "--user=1234:1234", *mounts) == "1010 cold"
    # Two models, each with a folder of its own that this user cannot write.
    both = f"CACHE_DIR=/opt/a {serve} && echo && CACHE_DIR=/opt/b {serve}"
    assert launch(both, "--user=1234:1234", *mounts) == "1010 cold"
