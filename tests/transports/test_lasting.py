"""A write in a container lasts, or says that it does not. A new container's server is the oracle."""

import os
import shutil
import stat

import pytest

from patchbay._target.core.errors import PatchbayError
from patchbay._target.transaction import phases
from tests.support.app import opened
from tests.support.cluster import intercept_once
from tests.support.command import run_patchbay
from tests.support.containers import SITE
from tests.support.deployments import SHIPPED, Deployment, with_line
from tests.support.programs import wait_until
from tests.support.released import SECOND, Released

pytestmark = pytest.mark.real
on_docker = pytest.mark.parametrize("running_engine", ["docker"], indirect=True, scope="session")
A = "vllm/a.py"


def kinds(ran):
    return [finding["kind"] for finding in ran.json["findings"]]


def said(ran):
    return " ".join((ran.out + ran.err).split())


def with_mod(deployment, *ids):
    where = ("--on", f"image:{deployment.image}", "--patches", deployment.catalog.root)
    run_patchbay(*where, "export", *ids, "--format", "mod", "--output", deployment.folder / "mod").ok()
    deployment.mount("mod", "/opt/patches")
    deployment.start = "sh /opt/patches/run.sh >&2"


def test_a_mounted_file_is_written_on_the_host_whose_history_outlives_the_container(deployment):
    file = deployment.put("overlay/a.py", with_line(5, 55))
    os.chown(file, 1234, 4321)
    file.chmod(0o444)
    deployment.mount("overlay/a.py", A)
    deployment.engine.start(deployment.image, *deployment.options, name="neighbour")
    assert deployment.recreate() == (55, 20)

    ran = deployment.patchbay("revert", "five").ok()
    assert str(file) in said(ran) and "neighbour" in said(ran)
    assert file.read_text() == deployment.read(A) == deployment.engine.read("neighbour", A) == SHIPPED
    assert (file.stat().st_uid, file.stat().st_gid, stat.S_IMODE(file.stat().st_mode)) == (1234, 4321, 0o444)
    deployment.patchbay("apply", "twenty").ok()
    deployment.patchbay("undo").ok()
    assert deployment.patchbay("log", "--json").json["environments"][0]["host_history"] == {}
    assert deployment.recreate() == (5, 20)

    on_host = deployment.patchbay("log", "--json").json["environments"][0]["host_history"]
    assert [entry["action"] for entry in on_host[str(file.parent)]] == ["undo", "apply", "revert"]
    deployment.patchbay("undo").ok()
    assert file.read_text() == deployment.read(A) == with_line(5, 55)
    assert deployment.patchbay("undo").status == 1
    deployment.patchbay("redo").ok()
    assert file.read_text() == SHIPPED and sorted(os.listdir(file.parent)) == [".patchbay", "a.py"]


@on_docker
def test_a_mounted_folder_is_written_behind_ssh_for_a_user_who_may_write_nothing_inside(deployment, sshd):
    file = deployment.put("models/f.py", with_line(1, 0))
    deployment.put("models/g.py", SHIPPED)
    stray = deployment.put("models/stray.py", "x = 1\n")
    deployment.mount("models", "vllm/models")
    deployment.options.append("--user=1000")
    deployment.recreate()
    sshd.add_host("spark", environment=deployment.engine.environment)
    deployment.target = f"ssh:spark/{deployment.target}"

    deployment.patchbay("restore", "vllm/models").ok()
    assert file.read_text() == SHIPPED and not stray.exists()
    deployment.patchbay("audit", "--check").ok()
    deployment.patchbay("undo").ok()
    assert (file.read_text(), stray.read_text()) == (with_line(1, 0), "x = 1\n")


@on_docker
def test_a_mount_that_cannot_take_the_write_refuses_it(deployment):
    file = deployment.put("overlay/a.py", with_line(5, 55))
    added = deployment.put("overlay/new.py", "x = 1\n")
    deployment.mount("overlay/a.py", A)
    deployment.mount("overlay/new.py", "vllm/new.py")
    deployment.recreate()
    assert deployment.patchbay("restore", "vllm/new.py").status == 1 and added.exists()

    deployment.put("overlay/saved", with_line(5, 55) + "mine = 1\n").replace(file)  # as an editor saves
    assert deployment.patchbay("revert", "five").status == 1 and "mine" in file.read_text()
    deployment.engine.run("stop", "-t", "0", deployment.name)
    deployment.patchbay("restore", A).ok()
    assert file.read_text() == SHIPPED


def test_a_start_script_refuses_a_rollback_until_the_steps_move_it_under_patchbay(deployment):
    script = deployment.put("fix/hotfix.sh", f"sed -i 's/^line_5 = 5$/line_5 = 56/' {SITE}/{A}\n")
    deployment.mount("fix", "/opt/fix")
    deployment.start = "bash /opt/fix/hotfix.sh"
    assert deployment.recreate() == (56, 20)
    refused = deployment.patchbay("restore", A)
    assert refused.status == 1 and str(script) in said(refused) and deployment.read(A) == with_line(5, 56)
    assert "undone_at_start" in kinds(deployment.patchbay("restore", A, "--force", "--json").ok())
    deployment.patchbay("undo").ok()

    deployment.patchbay("capture", "--id", "hotfix").ok()
    assert deployment.patchbay("revert", "hotfix").status == 1
    deployment.patchbay("export", "--all", "--format", "mod", "--output", deployment.folder / "mod").ok()
    deployment.mount("mod", "/opt/patches")
    deployment.start = "sh /opt/patches/run.sh >&2"
    assert deployment.recreate() == (56, 20)
    deployment.patchbay("restore", A).ok()
    assert deployment.recreate() == (5, 20)


@pytest.mark.parametrize("has_newer_mod", [False, True])
def test_what_a_mod_of_an_earlier_release_applies_at_each_start_is_not_reverted(
    deployment, tmp_path_factory, has_newer_mod
):
    deployment.recreate()
    old, where = Released(SECOND, tmp_path_factory.mktemp("old")), ("--on", deployment.target)
    export = ("export", "five", "--format", "mod", "--output", deployment.folder / "old")
    old(*where, "--patches", deployment.catalog.root, *export).ok()
    if has_newer_mod:
        with_mod(deployment, "twenty")
    deployment.mount("old", "/opt/old")
    deployment.start += " && sh /opt/old/run.sh >&2"
    assert deployment.recreate() == (55, 22 if has_newer_mod else 20)
    for words in (("revert", "five"), ("undo",)):
        refused = deployment.patchbay(*words)
        assert refused.status == 1 and "export that mod again" in refused.err


@on_docker
def test_nor_what_a_namesake_of_the_mounted_mod_applies(deployment):
    with_mod(deployment, "five", "twenty")
    shutil.move(deployment.folder / "mod", deployment.put("context/other", "").with_name("mod"))
    deployment.build("COPY mod /opt/baked")
    deployment.options.clear()
    with_mod(deployment, "twenty")
    deployment.start += " && sh /opt/baked/run.sh >&2"
    assert deployment.recreate() == (55, 22)
    assert "next start would undo" in deployment.patchbay("revert", "five").err


def test_a_mounted_mod_follows_each_write_and_a_crash_loop_is_cured_from_outside(deployment):
    with_mod(deployment, "bad", "five")
    exported = (deployment.folder / "mod/mod/patches.json").read_bytes()
    deployment.options.append("--restart=always")
    deployment.recreate(is_served=False)
    wait_until(lambda: deployment.engine.run("inspect", "-f", "{{.RestartCount}}", deployment.name) != "0\n")
    assert kinds(deployment.patchbay("revert", "bad", "--json").ok()) == []
    assert deployment.served() == (55, 20)

    deployment.patchbay("apply", "twenty").ok()
    assert deployment.recreate() == (55, 22)
    deployment.patchbay("undo").ok()
    assert deployment.read(A) == with_line(5, 55)
    assert deployment.recreate() == (55, 20)
    deployment.patchbay("undo").ok()
    assert (deployment.folder / "mod/mod/patches.json").read_bytes() == exported


@on_docker
def test_a_mod_also_keeps_off_what_the_image_has_and_without_one_a_write_says_how_long_it_lasts(deployment):
    deployment.build(f"RUN sed -i 's/^line_5 = 5$/line_5 = 55/' {SITE}/{A}")
    deployment.recreate()
    assert kinds(deployment.patchbay("revert", "five", "--json").ok()) == ["not_lasting"]
    with_mod(deployment, "twenty")
    assert deployment.recreate() == (55, 22)
    deployment.patchbay("revert", "five", "twenty").ok()
    assert deployment.recreate() == (5, 20)


@on_docker
def test_reverting_what_a_mod_applied_at_the_start_needs_a_restart(deployment):
    with_mod(deployment, "five")
    deployment.start = f"sleep 1 && {deployment.start}"
    assert deployment.recreate() == (55, 20)
    (node,) = deployment.patchbay("revert", "five", "--json").ok().json["environments"]
    assert node["processes"][0]["restart_needed"] and not node["files_as_started"]


@on_docker
def test_a_mod_that_runs_after_a_script_does_not_hide_the_scripts_edit(deployment):
    with_mod(deployment, "twenty")
    deployment.start = f"sed -i 's/^line_5 = 5$/line_5 = 56/' {SITE}/{A} && {deployment.start}"
    assert deployment.recreate() == (56, 22)
    assert "sed -i" in said(deployment.patchbay("restore", A)) and "= 56" in deployment.read(A)
    deployment.patchbay("revert", "twenty").ok()
    assert deployment.recreate() == (56, 20)


@on_docker
def test_two_containers_that_mount_one_file_are_written_together(deployment):
    file = deployment.put("overlay/a.py", SHIPPED)
    other = Deployment(deployment.engine, deployment.image, deployment.folder, "other")
    for node in (deployment, other):
        node.mount("overlay/a.py", A)
        node.recreate()
    deployment.patchbay("--on", other.target, "apply", "five").ok()
    assert file.read_text() == other.read(A) == with_line(5, 55)
    deployment.patchbay("--on", other.target, "undo").ok()
    assert file.read_text() == other.read(A) == SHIPPED


@on_docker
def test_a_failure_at_each_phase_on_either_side_leaves_both_as_they_were(deployment, monkeypatch):
    file = deployment.put("overlay/a.py", with_line(5, 55))
    deployment.mount("overlay/a.py", A)
    deployment.recreate()
    deployment.shell("echo >> b.py")
    deployment.patchbay("restore", A, "vllm/b.py").ok()  # After this, the history has the originals.
    deployment.patchbay("undo").ok()

    def fail(link, proceed):
        raise PatchbayError("The disk is full.")

    for target in (deployment.target, "local"):
        for phase in (phases.prepare, phases.swap, phases.finish):
            with monkeypatch.context() as patched:
                intercept_once(patched, target, phase, fail)
                assert deployment.patchbay("restore", A, "vllm/b.py").status in (1, 3)
            assert file.read_text() == with_line(5, 55), (target, phase)
            assert deployment.shell("cat a.py b.py") == with_line(5, 55) + SHIPPED + "\n", (target, phase)


@on_docker
def test_a_mount_that_the_host_has_replaced_is_no_success(deployment):
    file = deployment.put("overlay/a.py", SHIPPED)
    deployment.mount("overlay/a.py", A)
    deployment.recreate()
    deployment.put("overlay/saved", SHIPPED).replace(file)
    deployment.patchbay("audit", "--check").ok()
    # The container would not see this write, and its undo would find nothing to do.
    assert deployment.patchbay("apply", "five").status == 1 and file.read_text() == SHIPPED

    file.write_text(with_line(5, 55))
    for words in (("audit", "--check"), ("status", "--check"), ("verify",), ("revert", "five")):
        ran = deployment.patchbay(*words, "--json")
        assert (ran.status, kinds(ran)) == (1, ["undone_at_start"]), words
    ran = deployment.patchbay("audit", "--check")
    assert (ran.out + ran.err).count(str(file)) == 1 and "Clean" not in ran.out
    file.unlink()
    assert kinds(deployment.patchbay("status", "--json").ok()) == ["undone_at_start"]


@on_docker
def test_a_mod_that_was_exported_again_under_the_container_is_no_success(deployment):
    with_mod(deployment, "five")
    deployment.recreate()
    shutil.rmtree(deployment.folder / "mod")
    deployment.patchbay("export", "--all", "--format", "mod", "--output", deployment.folder / "mod").ok()
    ran = deployment.patchbay("revert", "five", "--json")
    assert (ran.status, kinds(ran)) == (1, ["undone_at_start"])
    deployment.engine.run("stop", "-t", "0", deployment.name)
    deployment.patchbay("revert", "five").ok()
    assert deployment.recreate() == (5, 20)


@on_docker
def test_a_replaced_mount_counts_only_if_the_start_would_run_other_code(deployment):
    script = deployment.put("start.sh", "mkdir -p /data/vllm\n")
    deployment.put("cache/graph.py", "x = 1\n")
    deployment.mount("start.sh", "/start.sh")
    deployment.options.append(f"--volume={deployment.folder}/cache:/data")
    deployment.start = "sh /start.sh"
    deployment.recreate()
    (deployment.folder / "cache").rename(deployment.folder / "old-cache")
    deployment.put("cache/graph.py", "x = 2\n")
    deployment.put("saved", f"# For the cache.\n{script.read_text()}").replace(script)
    deployment.patchbay("status", "--check").ok()
    deployment.put("saved", f"cp /etc/a.py {SITE}/{A}\n").replace(script)
    assert deployment.patchbay("apply", "five").status == 1


def test_a_volume_keeps_the_history_of_its_code(deployment):
    deployment.options.append(f"--volume={deployment.folder.name}:{SITE}/vllm")
    deployment.recreate()
    deployment.shell("echo 'x = 1' > stray.py")
    deployment.patchbay("apply", "five").ok()
    deployment.patchbay("apply", "twenty").ok()
    deployment.patchbay("undo").ok()
    deployment.patchbay("restore", "vllm/stray.py").ok()
    assert deployment.recreate() == (55, 20)
    deployment.patchbay("audit", "--check").ok()
    deployment.patchbay("undo").ok()
    assert deployment.read("vllm/stray.py") == "x = 1\n"
    deployment.engine.run("stop", "-t", "0", deployment.name)
    deployment.patchbay("undo").ok()
    assert deployment.recreate() == (5, 20)


@on_docker
def test_a_script_that_left_no_trace_still_undoes_a_rollback(deployment):
    deployment.build(f"RUN sed -i 's/^line_5 = 5$/line_5 = 55/' {SITE}/{A}")
    file = deployment.put("overlay/b.py", SHIPPED)
    deployment.options.append(f"--volume={file}:{SITE}/vllm/b.py")
    edit = "[[ $(cat a.py) = *55* ]] || sed -i 's/^line_5 = 5$/line_5 = 55/' a.py"
    deployment.start = f"(cd {SITE}/vllm; echo >> b.py; {edit})"
    deployment.recreate()
    for words in (("revert", "five"), ("restore", "vllm/b.py")):
        ran = deployment.patchbay(*words, "--json")
        assert (ran.status, kinds(ran)) == (1, ["undone_at_start"])


@on_docker
async def test_the_apps_history_has_the_hosts_entries_with_their_diffs(deployment):
    deployment.put("overlay/a.py", with_line(5, 55))
    deployment.mount("overlay/a.py", A)
    deployment.recreate()
    deployment.patchbay("revert", "five").ok()
    deployment.patchbay("apply", "twenty").ok()
    deployment.patchbay("apply", "five").ok()
    deployment.recreate()
    async with opened(on=[deployment.target], patches=[str(deployment.catalog.root)]) as operator:
        (node,) = operator.app.session.view.nodes
        assert [entry.summary for entry in node.recent] == ["apply five", "apply twenty", "revert five"]
        assert node.applied_by == {"five": node.recent[0], "twenty": node.recent[1]}
        await operator.press("h")
        for text in ("revert five", "On the host", "line_5 = 55"):
            await operator.sees(text)
