"""The command itself, on a real release, through every kind of target."""

import subprocess

import pytest

from patchbay._target.transaction import phases
from tests.support.cluster import changing_line, intercept_once
from tests.support.command import COMMAND, run_patchbay
from tests.support.containers import SITE
from tests.support.programs import require, wait_until
from tests.support.releases import install_release
from tests.support.venvs import Venv

pytestmark = pytest.mark.real
PATCH = "hybrid-loader"
LOADER = "vllm/model_executor/model_loader/__init__.py"


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return install_release("0.35.0", tmp_path_factory.mktemp("release") / "venv")


@pytest.fixture(scope="module")
def release_image(running_engine, release):
    return running_engine.image(release)


def changed_files(ran):
    return {file["path"]: file["patches"] for file in ran.json["environments"][0]["files"]}


def toggle_audit_and_undo(options, read):
    def patchbay(*args):
        return run_patchbay(*options, *args).ok()

    shipped = read(LOADER)
    assert patchbay("status", "--json").patches[PATCH]["state"] == "pristine"
    applied = patchbay("apply", PATCH)
    assert patchbay("status", "--json").patches[PATCH]["state"] == "patched"
    assert "resolved_load_config" in read(LOADER) and "resolved_load_config" not in shipped
    assert changed_files(patchbay("audit", "--json")) == {LOADER: [PATCH]}
    patchbay("revert", PATCH)
    assert read(LOADER) == shipped
    patchbay("undo")
    assert read(LOADER) != shipped
    patchbay("undo")
    assert read(LOADER) == shipped and changed_files(patchbay("audit", "--check", "--json")) == {}
    return applied


@pytest.mark.parametrize("scheme", ["{}", "ssh:spark/docker"])
def test_a_release_in_a_container_is_toggled_audited_and_undone(engine, release_image, sshd, scheme):
    sshd.add_host("spark", environment=engine.environment)
    name = engine.start(release_image, "--rm")
    applied = toggle_audit_and_undo(
        ["--on", f"{scheme.format(engine.name)}:{name}"], lambda path: engine.read(name, path)
    )
    assert "as long as the container" in applied.out


def test_a_release_on_an_ssh_host_is_toggled_audited_and_undone(sshd):
    release = install_release("0.35.0", sshd.add_host("spark") / "venv")
    applied = toggle_audit_and_undo(["--on", "ssh:spark", "--env", "~/venv"], release.read)
    assert "container" not in applied.out


def test_an_image_is_read_and_never_written(engine, release_image):
    on = ("--on", f"image:{release_image}")
    assert run_patchbay(*on, "status", "--json").ok().patches[PATCH]["state"] == "pristine"
    assert changed_files(run_patchbay(*on, "audit", "--json").ok()) == {}
    refused = run_patchbay(*on, "apply", PATCH)
    assert refused.status == 1 and "can only be read" in refused.err
    wait_until(lambda: engine.containers() == [])


def test_a_container_with_vllm_is_listed_unasked(engine, image, monkeypatch):
    monkeypatch.delenv("PATCHBAY_CONTAINERS")
    name = engine.start(image)
    listed = run_patchbay("envs", "--json").ok().json["environments"]
    assert (f"docker:{name}", SITE) in [(found["target"], found["site_packages"]) for found in listed]


def test_when_one_of_three_containers_is_killed_in_mid_write_the_others_roll_back(
    engine, release_image, release, sshd, monkeypatch
):
    sshd.add_host("spark", environment=engine.environment)
    names = [engine.start(release_image) for _ in range(3)]
    targets = [f"docker:{names[0]}", f"ssh:spark/docker:{names[1]}", f"{engine.name}:{names[2]}"]
    on = [f"--on={target}" for target in targets]

    def loaders(*those):
        return {engine.read(name, LOADER) for name in those}

    def killed(link, proceed):
        engine.run("kill", names[1])
        return proceed()

    intercept_once(monkeypatch, targets[1], phases.swap, killed)
    ran = run_patchbay(*on, "apply", PATCH)
    assert ran.status == 3 and f"patchbay recover --on {targets[1]}" in ran.err
    for target, stand in zip(targets, ("rolled back", "NEEDS RECOVERY", "rolled back"), strict=True):
        assert f"{target} /opt/venv: {stand}" in ran.err
    assert loaders(names[0], names[2]) == {release.read(LOADER)}

    engine.run("wait", names[1])
    engine.run("start", names[1])
    status = run_patchbay(*on, "status", "--json").json["environments"]
    assert [found["interrupted"] for found in status] == [False, True, False]
    run_patchbay(*on, "recover").ok()
    run_patchbay(*on, "apply", PATCH).ok()
    assert release.read(LOADER) not in loaders(*names)
    run_patchbay(*on, "undo").ok()
    assert loaders(*names) == {release.read(LOADER)}


def test_a_host_that_dies_between_two_renames_is_reported_and_recovers(sshd, catalog):
    (strace,) = require("strace")
    catalog.diff("both", changing_line(10) + changing_line(10, "vllm/b.py"))
    renames = "rename,renameat,renameat2"
    dying = (
        "[ -e dead ] && exit 255; [ -e mended ] || { touch dead; "
        f"exec {strace} -fqq -o /dev/null -e inject={renames}:signal=KILL:when=2 "
        'sh -c "$SSH_ORIGINAL_COMMAND"; }'
    )
    nodes = {name: Venv(sshd.add_host(name, before=dying if name == "b" else "") / "venv") for name in "abc"}
    shipped = nodes["a"].contents()
    options = ["--env=venv", f"--patches={catalog.root}", *(f"--on=ssh:{name}" for name in nodes)]
    ran = run_patchbay(*options, "apply", "both")
    assert ran.status == 3 and "NEEDS RECOVERY: it may hold the new files" in ran.err
    assert nodes["a"].contents(store=True) == nodes["c"].contents(store=True) == shipped
    assert ["1000" in nodes["b"].read(f"vllm/{name}.py") for name in "ab"] == [True, False]
    (nodes["b"].root.parent / "dead").rename(nodes["b"].root.parent / "mended")
    run_patchbay(*options, "recover").ok()
    assert nodes["b"].contents(store=True) == shipped


def test_a_container_rolls_back_by_itself_when_patchbay_is_killed(engine, image, catalog, tmp_path):
    catalog.diff("one", changing_line(10))
    name = engine.start(image)
    options = [f"--on=docker:{name}", f"--patches={catalog.root}"]
    run_patchbay(*options, "apply", "one").ok()
    # The second run is inside an open write, with the patch off.
    script = f"docker exec {name} cat {SITE}/vllm/a.py | grep -q 1000 && exit 1; kill -KILL $PPID"
    assert subprocess.run([*COMMAND, *options, "bisect", "--", "sh", "-c", script]).returncode == -9
    wait_until(lambda: "1000" in engine.read(name, "vllm/a.py"))
    run_patchbay(*options, "status", "--check").ok()


def test_a_target_that_fails_is_reported_beside_those_that_answer(engine, image):
    up, down = engine.start(image), engine.start(image)
    engine.run("pause", down)
    ran = run_patchbay(f"--on=docker:{up}", f"--on=docker:{down}", "status", "--json")
    assert ran.status == 1 and [found["target"] for found in ran.json["environments"]] == [f"docker:{up}"]
    assert f"Cannot reach docker:{down}: the container is paused" in ran.err
