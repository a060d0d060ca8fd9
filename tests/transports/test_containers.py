import os
import shutil
import subprocess
import sys

import pytest

from patchbay._target.core import install
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.requests import Change, Request
from patchbay._target.packages import snapshots
from patchbay._target.system import subprocesses
from patchbay._target.transaction import phases
from patchbay._transports.route import LinkError
from tests.support.command import run_patchbay
from tests.support.containers import SITE, VENV, both_clients
from tests.support.programs import wait_until

pytestmark = pytest.mark.real


def found(link):
    (only,), _ = link.discover(None)
    assert only.site_packages == SITE
    return only


def write(link):
    there = found(link)
    change = Change(
        "vllm/a.py", link.call(snapshots.snapshot, there, ["vllm/a.py"]).files["vllm/a.py"], b"a = 1\n"
    )
    link.call(phases.commit, there, Request("apply", "apply x", (), (change,), {}))


@both_clients
def test_looking_changes_nothing_in_a_container(engine, image, connect, client):
    name = engine.start(image)
    before = engine.run("diff", name)
    link = connect(f"{client}:{name}")
    assert link.serving(found(link)) == []
    assert sorted(engine.run("diff", name).split()) == sorted(before.split())


@both_clients
def test_every_pair_of_bytes_crosses_unchanged(engine, image, connect, client):
    content = b"".join(pair.to_bytes(2, "big") for pair in range(1 << 16))
    assert connect(f"{client}:{engine.start(image)}").call(install.digest, content) == install.digest(content)


@both_clients
def test_only_a_container_run_with_rm_is_ephemeral(engine, image, connect, client):
    assert connect(f"{client}:{engine.start(image, '--rm')}").is_ephemeral()
    assert not connect(f"{client}:{engine.start(image)}").is_ephemeral()


def test_a_container_behind_ssh_takes_one_login(engine, image, sshd, connect):
    sshd.add_host("spark", environment=engine.environment)
    link = connect(f"ssh:spark/docker:{engine.start(image, '--rm')}")
    assert found(link) and link.is_ephemeral() and sshd.logins() == 1


@both_clients
@pytest.mark.parametrize("tools", [("sh",), ()], ids=["shell", "no shell"])
def test_a_python_that_is_only_in_opt_venv_is_found(engine, small, connect, client, tools):
    assert found(connect(f"{client}:{engine.start(engine.image(small, tools=tools, on_path=False))}"))


def test_a_container_without_python_says_so(engine, image, connect, tmp_path):
    hidden = os.path.dirname(os.path.realpath(sys.executable))
    options = ("--detach", "--network=none", "--name=bare", f"--volume={tmp_path}:{hidden}")
    engine.run("run", *options, image, "/bin/sleep", "600")
    with pytest.raises(LinkError, match=r"it has no Python 3\.9"):
        found(connect("docker:bare"))


@both_clients
@pytest.mark.parametrize(
    ("action", "cause"),
    [("pause", "is paused"), ("remove", "no such container")],
)
def test_a_container_that_cannot_be_entered_says_why(engine, image, connect, client, action, cause):
    name = engine.start(image)
    engine.remove_containers() if action == "remove" else engine.run(action, name)
    with pytest.raises(LinkError) as raised:
        found(connect(f"{client}:{name}"))
    assert cause in raised.value.title and client in raised.value.next_step


def test_an_engine_that_is_down_says_so(engine, connect, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{engine.folder}/nothing-listens")
    with pytest.raises(LinkError, match="docker's service does not answer"):
        found(connect("docker:node"))


def test_a_denied_socket_says_so(engine, connect, tmp_path, monkeypatch):
    as_nobody = "setpriv --reuid=65534 --regid=65534 --clear-groups"
    (tmp_path / "docker").write_text(f'#!/bin/sh\nexec {as_nobody} {shutil.which("docker")} "$@"\n')
    (tmp_path / "docker").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with pytest.raises(LinkError, match="this user may not use docker's socket"):
        found(connect("docker:node"))


@both_clients
def test_a_container_that_stops_drops_its_link(engine, image, connect, client):
    name = engine.start(image)
    link = connect(f"{client}:{name}")
    with pytest.raises(LinkError, match=f"Lost the link to {client}:{name}"):
        link.call(subprocesses.run, ["sh", "-c", "kill -INT 1; sleep 60"], 60)


@both_clients
def test_a_non_root_user_is_told_how_to_be_root_and_that_works(engine, image, connect, client):
    name = engine.start(image, "--user=1000")
    with pytest.raises(PatchbayError, match="as user 1000") as raised:
        write(connect(f"{client}:{name}"))
    write(connect(raised.value.next_step.rpartition("--on ")[2]))
    assert engine.read(name, "vllm/a.py") == "a = 1\n"


def test_a_read_only_root_can_be_read_and_refuses_a_write(engine, image, connect):
    no_tmpfs = ["--read-only-tmpfs=false"] if engine.name == "podman" else []
    link = connect(f"docker:{engine.start(image, '--read-only', *no_tmpfs)}")
    with pytest.raises(PatchbayError, match="read-only file system"):
        write(link)


def test_a_bind_mounted_file_is_named_and_left_alone(engine, image, connect, tmp_path):
    (tmp_path / "a.py").write_text("mine = 1\n")
    link = connect(f"docker:{engine.start(image, f'--volume={tmp_path}/a.py:{SITE}/vllm/a.py')}")
    with pytest.raises(PatchbayError, match=r"vllm/a\.py is bind-mounted"):
        write(link)
    assert (tmp_path / "a.py").read_text() == "mine = 1\n"


@both_clients
def test_an_image_is_read_in_a_container_without_network_that_is_then_gone(
    engine, image, connect, client, monkeypatch
):
    if client == "podman":
        monkeypatch.setenv("DOCKER_HOST", f"unix://{engine.folder}/nothing-listens")
    link = connect(f"image:{image}")
    assert found(link).python == f"{VENV}/bin/python"
    (name,) = engine.containers()
    assert engine.run("inspect", "--format={{.HostConfig.NetworkMode}}", name) == "none\n"
    write(link)
    link.close()
    wait_until(lambda: engine.containers() == [])  # Docker removes it in the background.
    assert link.call(snapshots.snapshot, found(link), ["vllm/a.py"]).files["vllm/a.py"] != b"a = 1\n"


def test_an_images_container_goes_even_when_we_are_killed(engine, image):
    code = (
        "import os, sys; from patchbay._transports.targets import connect;"
        "link = connect(sys.argv[1]); link.discover(None); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", code, f"image:{image}"]).returncode == -9
    wait_until(lambda: engine.containers() == [])


def test_a_missing_image_is_not_pulled(engine, connect):
    with pytest.raises(LinkError, match="never pulls"):
        found(connect("image:localhost/absent"))


@both_clients
def test_a_stopped_container_is_read_and_a_paused_one_is_refused(engine, image, connect, client):
    stopped, paused = engine.start(image), engine.start(image)
    engine.run("kill", stopped)
    engine.run("pause", paused)
    assert found(connect(f"{client}:{stopped}"))
    with pytest.raises(LinkError) as raised:
        found(connect(f"{client}:{paused}"))
    assert f"{client} unpause" in raised.value.next_step


@both_clients
def test_a_container_names_the_image_that_it_runs_even_after_its_tag_moved(engine, small, connect, client):
    image = engine.image(small)
    link = connect(f"{client}:{engine.start(image)}")
    engine.run("tag", engine.image(), image)
    assert link.image.removesuffix(":latest") == image
    assert found(connect(link.image_target))


def test_the_original_of_an_edited_file_comes_from_the_containers_image(engine, image, small):
    name = engine.start(image)
    engine.run("exec", name, "sed", "-i", "s/line_7 = 7/line_7 = 8/", f"{SITE}/vllm/a.py")
    assert "-line_7 = 7\n+line_7 = 8\n" in run_patchbay("--on", f"docker:{name}", "audit").ok().out
    run_patchbay("--on", f"docker:{name}", "restore", "vllm/a.py").ok()
    assert engine.read(name, "vllm/a.py") == small.read("vllm/a.py")
    wait_until(lambda: engine.containers() == [name])
