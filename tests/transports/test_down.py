"""Containers that are exited or in a restart loop. The engine's own `cp` and `inspect` are the oracle."""

import io
import json
import os
import subprocess
import sys
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from patchbay._ops.demo.sample import build_sample
from patchbay._ops.demo.sample_sources import SHIPPED
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.requests import Change, Request
from patchbay._target.discovery import vllm_processes
from patchbay._target.servers import listening
from patchbay._target.store import history
from patchbay._target.system import subprocesses
from patchbay._target.transaction import phases
from patchbay._transports import sidecar, targets
from patchbay._transports.route import Route
from tests.support.app import opened
from tests.support.command import COMMAND, run_patchbay
from tests.support.containers import SITE, both_clients
from tests.support.programs import wait_until
from tests.support.venvs import Catalog, numbered, unified

pytestmark = pytest.mark.real
on_docker = pytest.mark.parametrize("running_engine", ["docker"], indirect=True, scope="session")
SERVE = ("python", "-B", "-c", "import vllm.a, signal; signal.pause()")
BAD = numbered(40).replace("line_20 = 20", "line_20 = {}['head_sise']")
ADDED = Request("apply", "apply x", (), (Change("vllm/new.py", None, b"new = 1\n"),), {})


@pytest.fixture
def patchbay(tmp_path):
    catalog = Catalog(tmp_path / "patches")
    catalog.diff("bad", unified("vllm/a.py", numbered(40), BAD) + unified("vllm/extra.py", None, "x = 1\n"))
    return lambda *words: run_patchbay("--patches", catalog.root, *words)


def serve(engine, image, *options, name="srv", command=SERVE):
    engine.run("run", "--detach", "--network=none", f"--name={name}", *options, image, *command)


def ask(engine, what, name="srv"):
    return engine.run("inspect", f"--format={{{{{what}}}}}", name).strip()


def end(engine, name="srv"):
    engine.run("stop", "-t", "0", name)


def files_of(engine, name="srv"):
    archive = subprocess.check_output([engine.name, "cp", f"{name}:{SITE}/vllm", "-"])
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar if member.isfile()}


def traces(engine):
    """All that the engine holds, with what is mounted in its storage."""
    daemon = (engine.folder / "pid").read_text() if engine.name == "docker" else "self"
    mounts = Path(f"/proc/{daemon}/mounts").read_text().splitlines()
    return (
        engine.containers(),
        sorted(engine.run("images", "--all", "--quiet").split()),
        sorted(engine.run("volume", "ls", "--quiet").split()),
        [line for line in mounts if str(engine.folder) in line and "/merged " in line],
    )


def crash(engine, image, patchbay, *options, client=None, command=SERVE):
    serve(engine, image, *options, command=command)
    patchbay("--on", f"{client or engine.name}:srv", "apply", "bad").ok()
    engine.run("restart", "-t", "0", "srv")
    wait_until(lambda: ask(engine, ".State.Status") == "exited" or ask(engine, ".RestartCount") != "0")


@both_clients
def test_a_crashed_container_is_read_without_a_trace_and_undone(engine, image, patchbay, client):
    crash(engine, image, patchbay, "--volume=/data", client=client)
    on = ("--on", f"{client}:srv")
    wait_until(lambda: not traces(engine)[-1])
    before, started, layer = traces(engine), ask(engine, ".State.StartedAt"), engine.run("diff", "srv")

    status = patchbay(*on, "status", "--json")
    assert status.patches["bad"]["state"] == "patched"
    assert status.json["environments"][0]["container_state"] == "exited"
    assert sorted(engine.run("diff", "srv").split()) == sorted(layer.split())

    assert "patchbay restart" in patchbay(*on, "undo").ok().out
    wait_until(lambda: traces(engine) == before)
    assert (ask(engine, ".State.Status"), ask(engine, ".State.StartedAt")) == ("exited", started)
    files = files_of(engine)
    assert files["vllm/a.py"] == numbered(40).encode() and "vllm/extra.py" not in files


def test_a_restart_loop_is_cured_with_its_policy_untouched(engine, image, patchbay):
    crash(engine, image, patchbay, "--restart=always")
    patchbay("--on", f"{engine.name}:srv", "revert", "bad").ok()
    wait_until(lambda: engine.run("exec", "srv", "cat", f"{SITE}/vllm/a.py", check=False) == numbered(40))
    assert ask(engine, ".HostConfig.RestartPolicy.Name") == "always" and engine.containers() == ["srv"]


@pytest.mark.parametrize("running_engine", ["podman"], indirect=True, scope="session")
def test_dockers_client_holds_a_root_that_podman_had_mounted(engine, image):
    serve(engine, image, command=("sh", "-c", "exit 1"))
    with closing(as_if_looping(engine, "docker")) as link:
        engine.run("mount", "srv")  # as in the moment before podman clears up after a crash
        (install,), _ = link.discover(None)
        engine.run("unmount", "srv")
        assert traces(engine)[-1]
        link.call(phases.commit, install, ADDED)
    assert files_of(engine)["vllm/new.py"] == b"new = 1\n"
    wait_until(lambda: not traces(engine)[-1])


@on_docker
def test_verify_in_a_loop_does_not_fail_a_patch_for_the_lack_of_proc(engine, image, patchbay, tmp_path):
    Catalog(tmp_path / "more").diff("cpus", unified("vllm/cpus.py", None, "open('/proc/cpuinfo')\n"))
    serve(engine, image, "--restart=always", command=("sh", "-c", "exit 1"))
    wait_until(lambda: int(ask(engine, ".RestartCount")) > 3)
    ran = patchbay("--on", "docker:srv", "--patches", tmp_path / "more", "apply", "cpus", "--verify")
    assert ran.status == 0 and files_of(engine)["vllm/cpus.py"]


def as_if_looping(engine, client):
    engine.run("wait", "srv")
    inside = targets.route_to("srv", f"{client}:srv", Route())
    looping = inside.engine.inspect()._replace(status="restarting")
    return targets.RemoteLink(sidecar.SidecarRoute(inside, inside.engine, looping, None))


@on_docker
def test_a_loop_whose_mount_would_not_be_seen_is_not_read_without_it(engine, small, tmp_path):
    (small.root / "models").symlink_to("/tmp")
    serve(
        engine, engine.image(small), f"--volume={tmp_path}:/opt/venv/models/a", command=("sh", "-c", "exit 1")
    )
    with (
        closing(as_if_looping(engine, "docker")) as link,
        pytest.raises(PatchbayError, match="docker stop srv"),
    ):
        link.discover(None)


@both_clients
def test_a_loop_is_entered_as_its_user_and_no_path_in_it_is_a_mounts_source(engine, image, client, tmp_path):
    (tmp_path / "a, b").write_text("mounted\n")
    options = ("--user=server", "--group-add=44", "--workdir=/tmp", "--volume=/data")
    serve(engine, image, *options, f"--volume={tmp_path}/a, b:/opt/a b:ro", command=("sh", "-c", "exit 1"))
    volumes = engine.run("volume", "ls", "--quiet")
    with closing(as_if_looping(engine, client)) as link:
        facts = "id -u; id -G; pwd; echo $HOME; cat '/opt/a b'; echo >'/opt/a b' || echo >/tmp/written"
        said = link.call(subprocesses.run, ["sh", "-c", facts], 10)[1]
        assert said.decode().splitlines() == ["1000", "1000 44", "/tmp", "/tmp", "mounted"]
        assert rb" /opt/a\040b " in link.call(subprocesses.run, ["cat", "/proc/self/mountinfo"], 10)[1]
        (beside,) = set(engine.containers()) - {"srv"}
        sources = {
            mount["Destination"]: mount["Source"] for mount in json.loads(ask(engine, "json .Mounts", beside))
        }
        assert not [source for source in sources.values() if source.startswith(f"{sources['/patchbay']}/")]
    assert "/tmp/written" in engine.run("diff", "srv") and engine.run("volume", "ls", "--quiet") == volumes


@on_docker
def test_a_write_outlives_the_next_crash_of_a_loop_and_a_link_follows_the_container(engine, image, connect):
    serve(engine, image, "--restart=always")
    crash_now = ("exec", "srv", "sh", "-c", "kill -INT 1")
    wait_until(lambda: engine.run(*crash_now, check=False) or ask(engine, ".RestartCount") != "0")
    wait_until(lambda: ask(engine, ".State.Status") == "running")
    link, started = connect("docker:srv"), ask(engine, ".State.StartedAt")
    (install,), _ = link.discover(None)
    token = link.call(phases.prepare, install, ADDED).token
    wait_until(lambda: engine.run(*crash_now, check=False) or ask(engine, ".State.StartedAt") != started)
    link.call(phases.finish, token)
    assert files_of(engine)["vllm/new.py"] == b"new = 1\n"

    link.engine.stop(0)
    assert link.call(vllm_processes.running) == [] and link.container_state == "exited"
    link.engine.start()
    assert b"signal.pause" in link.call(subprocesses.run, ["cat", "/proc/1/cmdline"], 10)[1]
    assert engine.containers() == ["srv"]


@on_docker
def test_a_look_for_the_server_outlives_a_crash_in_its_midst(engine, image, connect):
    serve(engine, image)
    link = connect("docker:srv")
    (install,), _ = link.discover(None)
    ours = int(link.call(subprocesses.run, ["sh", "-c", "echo $PPID"], 10)[1])
    engine.run("exec", "srv", "sh", "-c", f"kill -STOP {ours}")
    with ThreadPoolExecutor() as pool:
        look = pool.submit(link.call, listening.look, install)
        end(engine)
        assert look.result().servers == [] and link.container_state == "exited"


@on_docker
def test_a_link_follows_a_container_that_is_made_anew(engine, image, connect, monkeypatch):
    monkeypatch.setattr(targets, "STATE_KEPT_SECONDS", 0)
    engine.run("create", "--name=srv", "--network=none", image, *SERVE)
    link = connect("docker:srv")
    (install,), _ = link.discover(None)
    link.call(phases.commit, install, ADDED)
    engine.run("rm", "srv")
    engine.run("create", "--name=srv", "--network=none", image, *SERVE)
    assert link.call(history.entries, install, None) == []


@on_docker
def test_neither_the_entrypoint_nor_a_pth_runs_and_no_secret_is_copied(engine, image, connect, tmp_path):
    serve(engine, image, "--env=HF_TOKEN=hunter2", "--entrypoint=sh", command=("-c", "exit 3"))
    (tmp_path / "kill.pth").write_text("import os; os._exit(9)\n")
    engine.run("cp", tmp_path / "kill.pth", f"srv:{SITE}/")
    link = connect("docker:srv")
    (install,), _ = link.discover(None)
    link.call(phases.commit, install, ADDED)
    assert files_of(engine)["vllm/new.py"] == b"new = 1\n"
    (sidecar,) = set(engine.containers()) - {"srv"}
    assert "hunter2" not in engine.run("inspect", sidecar)


@on_docker
def test_the_containers_user_mounts_and_read_only_root_hold(engine, image, connect, tmp_path):
    (tmp_path / "new.py").write_text("mine = 1\n")
    refusals = {
        "--user=1000": "as user 1000",
        "--read-only": "read-only file system",
        f"--volume={tmp_path}/new.py:{SITE}/vllm/new.py": "changed after this was planned",
    }
    for number, (option, refusal) in enumerate(refusals.items()):
        serve(engine, image, option, name=f"srv{number}", command=("sh", "-c", "exit 1"))
        engine.run("wait", f"srv{number}")
        link = connect(f"docker:srv{number}")
        with pytest.raises(PatchbayError, match=refusal):
            link.call(phases.commit, link.discover(None).installs[0], ADDED)


@pytest.mark.parametrize("victim", ["patchbay", "sidecar"])
def test_a_kill_in_mid_write_leaves_nothing_that_recover_does_not_settle(engine, image, patchbay, victim):
    serve(engine, image)
    end(engine)
    on = f"{engine.name}:srv"
    before, shipped = traces(engine)[:-1], files_of(engine)
    code = (
        "import sys; from tests.transports.test_down import *; link = targets.connect(sys.argv[1]);"
        "prepared = link.call(phases.prepare, link.discover(None).installs[0], ADDED);"
        "link.call(phases.swap, prepared.token); print(flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", code, on],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=Path(__file__).parents[2],
    ) as writer:
        writer.stdout.readline()
        assert "vllm/new.py" in files_of(engine)
        if victim == "sidecar":
            engine.run("kill", *set(engine.containers()) - {"srv"})
        writer.kill()
    wait_until(lambda: traces(engine) == (*before, []))
    if victim == "sidecar":
        assert patchbay("--on", on, "status", "--json").json["environments"][0]["interrupted"]
        engine.run("create", f"--label=patchbay.sidecar={ask(engine, '.Id')}", image, "sh")
        patchbay("--on", on, "recover").ok()
    assert files_of(engine) == shipped and traces(engine)[:-1] == before


def test_a_stopped_container_behind_ssh_is_one_node_of_several(engine, image, patchbay, sshd):
    sshd.add_host("spark", environment=engine.environment)
    serve(engine, image)
    serve(engine, image, name="up")
    end(engine)
    patchbay("--on", f"ssh:spark/{engine.name}:srv", "--on", f"{engine.name}:up", "apply", "bad").ok()
    assert files_of(engine)["vllm/a.py"] == files_of(engine, "up")["vllm/a.py"] == BAD.encode()


@on_docker
def test_a_member_of_the_docker_group_needs_no_root(engine, image, patchbay, tmp_path, monkeypatch):
    serve(engine, image)
    end(engine)
    engine.folder.chmod(0o711)
    group = engine.socket.stat().st_gid
    # Every command on the host's side is run by this shell.
    (tmp_path / "sh").write_text(
        f'#!/bin/sh\nexec setpriv --reuid=65534 --regid={group} --clear-groups /bin/sh "$@"\n'
    )
    (tmp_path / "sh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    patchbay("--on", "docker:srv", "apply", "bad").ok()
    assert files_of(engine)["vllm/a.py"] == BAD.encode()


@on_docker
def test_a_stopped_container_with_no_shell_is_read(engine, small, connect):
    serve(engine, engine.image(small, tools=()))
    end(engine)
    assert connect("docker:srv").discover(None).installs[0].site_packages == SITE


def test_those_that_look_like_vllm_are_listed_once_and_crashed_ones_first(engine, image, monkeypatch):
    monkeypatch.delenv("PATCHBAY_CONTAINERS")
    engine.start(image, name="a-running")
    for name, status in {"b-vllm": 0, "c-vllm": 1, "database": 1}.items():
        serve(engine, image, name=name, command=("sh", "-c", f"exit {status}"))
        engine.run("wait", name)
    listed = [container.target for container in targets.listed_containers()]
    assert listed == ["docker:c-vllm", "docker:a-running", "docker:b-vllm"]


def sidecars_since(engine, moment):
    span = (f"--since={moment}", f"--until={time.time()}")
    return engine.run(
        "events", *span, "--filter=event=create", "--filter=label=patchbay.sidecar"
    ).splitlines()


@on_docker
async def test_a_container_that_is_down_is_opened_only_when_it_is_chosen(engine, image, monkeypatch):
    monkeypatch.delenv("PATCHBAY_CONTAINERS")
    began = time.time()
    serve(engine, image, "--restart=always", name="vllm-loop", command=("sh", "-c", "exit 1"))
    serve(engine, image, name="vllm-stopped")
    end(engine, "vllm-stopped")
    wait_until(lambda: ask(engine, ".RestartCount", "vllm-loop") != "0")
    looping, stopped = run_patchbay("envs", "--json").ok().json["containers"]
    assert looping["target"] == "docker:vllm-loop"
    assert stopped == {"target": "docker:vllm-stopped", "container_state": "exited"}
    async with opened(among=[]) as operator:
        assert operator.screen.index("docker:vllm-loop") < operator.screen.index("docker:vllm-stopped")
        assert not sidecars_since(engine, began)
        await operator.press("space", "down", "space", "enter")
        assert len(operator.app.session.view.readings) == 2 and sidecars_since(engine, began)
    for link, install in operator.app.session.view.environments:  # as its audit may try, in the background
        with pytest.raises(PatchbayError, match="closed"):
            link.call(history.ledger, install)
    wait_until(lambda: sorted(engine.containers()) == ["vllm-loop", "vllm-stopped"])


@on_docker
async def test_one_that_goes_down_after_it_was_listed_waits_to_be_chosen_too(engine, image, monkeypatch):
    monkeypatch.delenv("PATCHBAY_CONTAINERS")
    began = time.time()
    serve(engine, image)
    async with opened(among=[]) as operator:
        end(engine)
        await operator.press("R")
        assert not sidecars_since(engine, began)
        await operator.press("enter")
        assert operator.app.session.view.environments[0].link.container_state == "exited"


@pytest.mark.parametrize("redirection", ["", "> /tmp/serve.log 2>&1"], ids=["engine", "file"])
def test_blame_reads_the_last_failed_start(engine, image, patchbay, tmp_path, redirection):
    first_start = "[ -e /tmp/once ] || echo 'ValueError: earlier'; : > /tmp/once"
    command = ("sh", "-c", f"{first_start}; exec python -B -c '{SERVE[-1]}' {redirection}")
    crash(engine, image, patchbay, command=command)
    words = ["--patches", tmp_path / "patches", "--on", f"{engine.name}:srv", "blame", "--json"]
    said = json.loads(subprocess.check_output([*COMMAND, *words], input=b""))
    assert said["blame"][0]["id"] == "bad" and "head_sise" in said["environments"][0]["error"]
    assert said["environments"][0]["log"] == ("/tmp/serve.log" if redirection else f"{engine.name} logs srv")


@on_docker
async def test_the_app_opens_a_loop_on_its_suspect_and_brings_an_answer_back(engine, tmp_path):
    root, rope = Path(build_sample(str(tmp_path)).env), "vllm/model_executor/rope.py"
    (root / "bin/vllm").write_text("from vllm.entrypoints.cli.main import main\nmain()\n")
    catalog = Catalog(tmp_path / "patches")
    catalog.diff("typo", unified(rope, SHIPPED[rope], SHIPPED[rope].replace("head_size //", "head_sise //")))
    command = ("python", "/opt/venv/bin/vllm", "serve", "sample", "--port", "0")
    image = engine.image(SimpleNamespace(root=root))
    engine.run("create", "--name=srv", "--network=none", "--restart=always", image, *command)
    run_patchbay("--patches", catalog.root, "--on", "docker:srv", "apply", "typo").ok()
    engine.run("start", "srv")
    wait_until(lambda: ask(engine, ".RestartCount") != "0")
    async with opened(on=["docker:srv"], patches=[catalog.root]) as operator:
        assert "looping" in operator.lines[0] and "head_sise" in operator.lines[1]
        await operator.press("x")
        await operator.press("enter")
        await operator.sees("Paris")
    assert files_of(engine)[rope] == SHIPPED[rope].encode() and engine.containers() == ["srv"]


@on_docker
async def test_the_app_leads_from_a_crash_to_the_mounted_file_behind_it(engine, tmp_path):
    root, rope = Path(build_sample(str(tmp_path)).env), "vllm/model_executor/rope.py"
    (root / "bin/vllm").write_text("from vllm.entrypoints.cli.main import main\nmain()\n")
    (package,) = root.glob("lib/*/site-packages/vllm")
    with (package / "__init__.py").open("a") as innocent:
        innocent.write("# baked into the image\n")
    mounted = tmp_path / "mounted.py"
    mounted.write_text(SHIPPED[rope].replace("head_size //", "head_sise //"))
    command = ("python", "/opt/venv/bin/vllm", "serve", "sample", "--port", "0")
    image = engine.image(SimpleNamespace(root=root))
    options = ("--name=srv", "--network=none", f"--volume={mounted}:{SITE}/{rope}")
    engine.run("run", *options, image, *command, check=False)
    async with opened(on=["docker:srv"]) as operator:
        assert "head_sise" in operator.screen and "From a mount" in operator.screen
        assert operator.app.page.selected.file.path == rope
