"""Whatever the writes, the next start serves the code on disk, and compiles each version only once."""

import json
import os
import random
import shutil
import subprocess
import sys
import time

import pytest

from tests.support import compiling
from tests.support.checkouts import editable, link_to
from tests.support.cluster import changing_line
from tests.support.command import run_patchbay
from tests.support.compiling import paused, start
from tests.support.exports import export, run_mod, succeeds
from tests.support.servers import idle_ray_worker
from tests.support.venvs import Venv, numbered, unified
from tests.support.writes import tree, without_store

pytestmark = pytest.mark.usefixtures("cache")


def fresh(folder):
    venv = Venv(folder)
    venv.ship(compiling.FILES)
    return venv


def setting_line_10(value, path="vllm/a.py"):
    return unified(path, numbered(40), numbered(40).replace("line_10 = 10", f"line_10 = {value}"))


@pytest.mark.parametrize("where", ["VLLM_CACHE_ROOT", "CACHE_DIR"])
def test_each_version_is_compiled_once_wherever_the_cache_is(patchbay, venv, tmp_path, where):
    place, before = {where: tmp_path / "a folder never named"}, without_store(tree(venv.site))
    assert start(venv, **place) == "10 cold"
    patchbay("apply", "one").ok()
    assert start(venv, **place) == "1010 cold"
    patchbay("undo").ok()
    assert start(venv, **place) == "10 warm"
    assert without_store(tree(venv.site)) == before
    patchbay("redo").ok()
    assert start(venv, **place) == "1010 warm"


@pytest.mark.parametrize("seed", range(3))
def test_no_series_of_writes_and_edits_serves_other_code(patchbay, venv, seed):
    choices = random.Random(seed)
    patchbay("apply", "two").ok()
    for step in range(10):
        command = choices.choice(["apply one", "revert one", "undo", "redo", "apply two", "edit"])
        if command != "edit":
            patchbay(*command.split())
        elif (venv.site / "_patchbay_cache.pth").exists():
            venv.write("vllm/a.py", venv.read("vllm/a.py") + f"line_10 = {step}\n")
        on_disk = {}
        exec(venv.read("vllm/a.py"), on_disk)
        assert start(venv).split()[0] == str(on_disk["line_10"])


def test_the_same_code_is_warm_by_whatever_way_it_is_reached(patchbay, venv):
    patchbay("apply", "one").ok()
    assert start(venv) == "1010 cold"
    patchbay("apply", "two").ok()
    patchbay("revert", "one", "two").ok()
    patchbay("apply", "one").ok()
    venv.write("vllm/a.py.orig", "a backup")
    venv.write("vllm/__pycache__/gone.cpython-39.pyc", "bytecode")
    os.utime(venv.site / "vllm/b.py", (1e9, 1e9))
    assert start(venv) == "1010 warm"


def test_containers_with_and_without_a_mod_share_one_cache(patchbay, tmp_path):
    mod = export(patchbay, "mod", tmp_path / "mod", "one")
    first, dropped, second = (fresh(tmp_path / name) for name in ("first", "dropped", "second"))
    assert [succeeds(run_mod(mod, venv)) for venv in (first, second)] == ["changed", "changed"]
    assert [start(first), start(dropped), start(second)] == ["1010 cold", "10 cold", "1010 warm"]


def test_a_foreign_edit_that_is_restored_leaves_the_server(patchbay, venv):
    shutil.copy(venv.site / "vllm/a.py", venv.site / "vllm/a.py.orig")
    venv.edit("vllm/a.py", "line_10 = 10", "line_10 = 7")
    assert start(venv) == "7 cold"
    patchbay("restore", "vllm/a.py").ok()
    assert start(venv) == "10 cold"
    patchbay("undo").ok()
    assert start(venv) == "7 warm"


@pytest.mark.parametrize("off", [("revert", "by-hand"), ("restore", "vllm/a.py")])
def test_an_edit_that_is_newer_than_the_plain_folder_is_served_once_put_back(patchbay, venv, catalog, off):
    assert start(venv) == "10 cold"
    shutil.copy(venv.site / "vllm/a.py", venv.site / "vllm/a.py.orig")
    venv.edit("vllm/a.py", "line_10 = 10", "line_10 = 1010")
    catalog.diff("by-hand", setting_line_10(1010))
    patchbay(*off).ok()
    patchbay("undo").ok()
    assert (start(venv), start(venv)) == ("1010 cold", "1010 warm")


@pytest.mark.parametrize("way", ["apply", "mod"])
def test_a_patch_that_was_applied_by_hand_is_served_after_apply(patchbay, venv, catalog, tmp_path, way):
    catalog.diff("by-hand", setting_line_10(1010))
    mod = export(patchbay, "mod", tmp_path / "mod", "by-hand")
    assert start(venv) == "10 cold"
    venv.edit("vllm/a.py", "line_10 = 10", "line_10 = 1010")
    for expected in ("1010 cold", "1010 warm"):
        if way == "mod":
            assert succeeds(run_mod(mod, venv)) == "unchanged"
        else:
            patchbay("apply", "by-hand").ok()
        assert start(venv) == expected
    patchbay("revert", "by-hand").ok()
    assert start(venv).split()[0] == "10"


def test_a_captured_edit_is_served_also_after_another_patch_comes_off(patchbay, venv, catalog):
    catalog.diff("other", unified("vllm/b.py", numbered(40, "other"), numbered(40, "other") + "x = 1\n"))
    patchbay("apply", "one").ok()  # So that the history has the original.
    patchbay("undo").ok()
    assert start(venv) == "10 cold"
    venv.edit("vllm/a.py", "line_10 = 10", "line_10 = 7")
    patchbay("capture", "--id", "mine").ok()
    assert start(venv) == "7 cold"
    patchbay("apply", "other").ok()
    patchbay("revert", "other").ok()
    assert start(venv) == "7 warm"


@pytest.mark.parametrize("way", [("capture", "--id", "mine"), ("apply", "by-hand")])
def test_an_edit_that_is_found_while_the_hook_is_on_is_served_when_that_would_go(
    patchbay, venv, catalog, way
):
    catalog.diff("other", unified("vllm/b.py", numbered(40, "other"), numbered(40, "other") + "x = 1\n"))
    patchbay("apply", "one").ok()
    patchbay("undo").ok()
    assert start(venv) == "10 cold"
    venv.edit("vllm/a.py", "line_10 = 10", "line_10 = 7")
    patchbay("apply", "other").ok()
    if "apply" in way:
        catalog.diff("by-hand", setting_line_10(7))
    patchbay(*way).ok()
    patchbay("revert", "other").ok()
    assert start(venv) == "7 cold"


@pytest.mark.parametrize("path", ["vllm/a.py", "rope/__init__.py"])
def test_an_edit_that_is_taken_off_while_the_hook_is_on_is_served_once_applied(patchbay, venv, catalog, path):
    (venv.site / "rope").mkdir()
    (venv.site / "rope/__init__.py").write_text(numbered(40))
    catalog.diff("other", unified("vllm/b.py", numbered(40, "other"), numbered(40, "other") + "x = 1\n"))
    catalog.diff("by-hand", setting_line_10(7, path))
    module = {"PASS": "rope" if "rope" in path else "vllm.a"}
    assert start(venv, **module) == "10 cold"
    venv.edit(path, "line_10 = 10", "line_10 = 7")
    for words in (("apply", "other"), ("revert", "by-hand"), ("revert", "other"), ("apply", "by-hand")):
        patchbay(*words).ok()
    assert start(venv, **module) == "7 cold"


def test_the_hook_goes_with_a_patch_whose_history_was_deleted(patchbay, venv):
    before = venv.contents()
    assert start(venv) == "10 cold"
    patchbay("apply", "one").ok()
    shutil.rmtree(venv.site / ".patchbay")
    patchbay("revert", "one").ok()
    assert venv.contents() == before and start(venv) == "10 warm"


def test_applying_a_patch_again_leaves_its_undo_warm(patchbay, venv):
    assert start(venv) == "10 cold"
    patchbay("apply", "one").ok()
    patchbay("apply", "one").ok()
    patchbay("undo").ok()
    assert start(venv) == "10 warm"


def test_a_patch_that_is_found_in_another_package_counts(patchbay, venv, catalog):
    (venv.site / "rope").mkdir()
    (venv.site / "rope/__init__.py").write_text(numbered(40))
    catalog.diff("by-hand", setting_line_10(7, "rope/__init__.py"))
    patchbay("apply", "one").ok()
    assert start(venv, PASS="rope") == "10 cold"
    venv.edit("rope/__init__.py", "line_10 = 10", "line_10 = 7")
    patchbay("apply", "by-hand").ok()
    assert start(venv, PASS="rope") == "7 cold"


@pytest.mark.parametrize(
    "commands",
    [
        ["mod"],
        ["apply by-hand"],
        ["capture --id mine"],
        ["revert by-hand", "apply by-hand"],
        ["revert by-hand", "apply other", "apply by-hand", "revert other"],
    ],
    ids=", ".join,
)
def test_a_foreign_edit_is_served_though_other_code_filled_the_cache_after_it(
    patchbay, venv, catalog, tmp_path, commands
):
    patchbay("apply", "one").ok()  # So that the history has the original.
    patchbay("undo").ok()
    catalog.diff("other", unified("vllm/b.py", numbered(40, "other"), numbered(40, "other") + "x = 1\n"))
    if "capture" not in commands[0]:
        catalog.diff("by-hand", setting_line_10(7))
    venv.edit("vllm/a.py", "line_10 = 10", "line_10 = 7")
    assert start(fresh(tmp_path / "stock")) == "10 cold"
    for command in commands:
        if command == "mod":
            succeeds(run_mod(export(patchbay, "mod", tmp_path / "mod", "by-hand"), venv))
        else:
            patchbay(*command.split()).ok()
    assert (start(venv), start(venv)) == ("7 cold", "7 warm")


@pytest.mark.parametrize("status", [0, 1])
def test_what_a_captured_command_compiles_does_not_outlive_its_edit(patchbay, venv, status):
    before = without_store(tree(venv.site))
    script = 'sed -i "s/line_10 = 10/line_10 = 7/" "$VLLM_ROOT/a.py" && python3 -B -m vllm serve'
    captured = patchbay("capture", "--id", "c", "--", "sh", "-c", f"{script}; exit {status}")
    assert captured.status == status
    if status == 0:
        patchbay("undo").ok()
    assert without_store(tree(venv.site)) == before
    assert start(venv) == "10 cold"


def test_a_hand_edit_keeps_the_hook_after_the_last_patch_is_off(patchbay, venv):
    assert start(venv) == "10 cold"
    patchbay("apply", "two").ok()
    venv.edit("vllm/a.py", "line_10 = 10", "line_10 = 7")
    assert start(venv) == "7 cold"
    patchbay("revert", "two").ok()
    assert start(venv) == "7 cold"


def test_an_upgrade_over_a_patched_install_gets_a_folder_of_its_own(patchbay, venv):
    assert start(venv) == "10 cold"
    patchbay("apply", "one").ok()
    assert start(venv) == "1010 cold"
    venv.ship({**compiling.FILES, "vllm/a.py": numbered(40) + "line_10 = 36\n"}, "0.36.0")
    assert start(venv) == "36 cold"
    before = venv.contents()
    patchbay("apply", "two").ok()
    patchbay("undo").ok()
    assert start(venv) == "36 warm" and venv.contents() == before


@pytest.mark.parametrize("name", ["vllm", "kernels"])
@pytest.mark.parametrize("editable", [False, True])
def test_any_patched_package_counts_wherever_it_is_imported_from(
    patchbay, venv, catalog, tmp_path, name, editable
):
    venv.ship({"kernels/a.py": numbered(40)}, "1.0", "kernels")
    if editable:
        shutil.move(venv.site / name, tmp_path / "checkout" / name)
        venv.write(f"__editable__.{name}.pth", f"{tmp_path}/checkout\n")
        (record,) = venv.site.glob(f"{name}-*.dist-info/RECORD")
        record.write_text("")
    catalog.diff("five", setting_line_10(5, f"{name}/a.py"))
    before = venv.contents()
    assert start(venv, PASS=f"{name}.a") == "10 cold"
    patchbay("apply", "five").ok()
    assert start(venv, PASS=f"{name}.a") == "5 cold"
    patchbay("undo").ok()
    assert start(venv, PASS=f"{name}.a") == "10 warm" and venv.contents() == before


@pytest.mark.parametrize("module", ["vllm.a", "vllm.envs"])
def test_a_runtime_patch_counts_only_while_hooks_are_on(patchbay, venv, catalog, module):
    manifest = f'[[edit]]\nkind = "runtime-hook"\nmodule = "{module}"\nfunction = "hook"\nfrom = "hook.py"\n'
    code = "def hook(module):\n    from vllm import a\n    a.line_10 = 5\n"
    catalog.folder("hooked", manifest, {"hook.py": code})
    assert start(venv) == "10 cold"
    patchbay("apply", "hooked").ok()
    assert [start(venv), start(venv, PATCHBAY_HOOKS="off")] == ["5 cold", "10 warm"]


@pytest.fixture
def builds_in(venv, catalog, tmp_path):
    """Tells where a FlashInfer would build, whose plain folder is `tmp_path`."""
    env = "import pathlib\nFLASHINFER_JIT_DIR = pathlib.Path('{0}/ops')\n"
    env += "FLASHINFER_GEN_SRC_DIR = pathlib.Path('{0}/generated')\n"
    files = {"flashinfer/jit/env.py": env.format(tmp_path), "flashinfer/data/k.cuh": numbered(40)}
    venv.ship({**files, "flashinfer/a.py": numbered(40)}, "0.6.0", "flashinfer")
    catalog.diff("python", setting_line_10(5, "flashinfer/a.py"))
    catalog.diff("kernel", setting_line_10(5, "flashinfer/data/k.cuh"))

    def builds_in():
        code = "from flashinfer.jit import env; print(env.FLASHINFER_JIT_DIR.parent)"
        return subprocess.check_output([venv.python, "-c", code], stderr=subprocess.STDOUT, text=True).strip()

    return builds_in


def test_a_kernel_that_is_first_built_after_its_undo_is_not_used_again(patchbay, venv, builds_in):
    code = "from flashinfer.jit import env; print(flush=True); input()\n"
    code += "folder = env.FLASHINFER_JIT_DIR; folder.mkdir(); (folder / 'k.so').touch()"
    patchbay("apply", "kernel").ok()
    first = builds_in()
    with subprocess.Popen([venv.python, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        server.stdout.readline()
        patchbay("undo").ok()
        server.communicate(b"\n")
    patchbay("redo").ok()
    assert os.path.exists(f"{first}/ops/k.so") and builds_in() == f"{first}-2"


def test_a_dropped_mod_leaves_no_patched_kernel_in_a_shared_flashinfer_cache(patchbay, builds_in, tmp_path):
    patchbay("apply", "python").ok()
    assert builds_in() == str(tmp_path)
    patchbay("apply", "kernel").ok()
    assert os.path.dirname(builds_in()) == str(tmp_path)
    patchbay("undo").ok()
    assert builds_in() == str(tmp_path)


def test_a_crash_that_passes_through_the_hook_is_not_blamed_on_it(patchbay, venv, catalog, tmp_path):
    catalog.diff("broken", setting_line_10("undefined"))
    patchbay("apply", "broken", "--force").ok()
    (tmp_path / "log").write_text(start(venv))
    assert "_patchbay_cache.py" in (tmp_path / "log").read_text()
    suspects = patchbay("blame", tmp_path / "log", "--json").ok().json["blame"]
    assert [(suspect["id"], suspect["path"]) for suspect in suspects] == [("broken", "vllm/a.py")]


def test_a_folder_on_pythonpath_gets_the_hook_and_keeps_its_sitecustomize(venv, catalog, tmp_path):
    folder = venv.site.rename(tmp_path / "target")
    (folder / "sitecustomize.py").write_text("print('customized', end=' ')\n")
    before, options = without_store(tree(folder)), ("--env", folder, "--patches", catalog.root)
    assert start(venv, PYTHONPATH=folder) == "customized 10 cold"
    run_patchbay(*options, "apply", "one").ok()
    assert start(venv, PYTHONPATH=folder) == "customized 1010 cold"
    run_patchbay(*options, "undo").ok()
    assert without_store(tree(folder)) == before


@pytest.mark.parametrize("full", [False, True])
def test_an_overlay_shares_a_cache_with_its_install(patchbay, venv, tmp_path, full):
    overlay = tmp_path / "overlay"
    patchbay("overlay", "one", "--output", overlay, *(["--full"] if full else [])).ok()
    assert start(venv) == "10 cold"
    if full:
        assert start(venv, PYTHONPATH=overlay) == "1010 cold"
    else:
        mounted = fresh(tmp_path / "container")
        for path in json.loads((overlay / "receipt.json").read_text())["covers"]:
            shutil.copy(overlay / path, mounted.site / path)
        assert start(mounted) == "1010 cold"
    assert start(venv) == "10 warm"
    patchbay("overlay", "--check", overlay).ok()


def test_an_overlay_hides_no_later_write_to_its_install(patchbay, venv, catalog, tmp_path):
    venv.ship({"helper/p.py": numbered(40)}, "1.0", "helper")
    catalog.diff("helper", setting_line_10(33, "helper/p.py"))
    patchbay("overlay", "two", "--full", "--output", tmp_path / "overlay").ok()
    place = {"PYTHONPATH": tmp_path / "overlay", "PASS": "helper.p", "CACHE_DIR": tmp_path / "unnamed"}
    assert start(venv, **place) == "10 cold"
    patchbay("apply", "helper").ok()
    assert (start(venv, **place), start(venv, **place)) == ("33 cold", "33 warm")
    patchbay("caches", "--set-aside").ok()
    assert start(venv, **place) == "33 cold"
    patchbay("undo").ok()
    assert start(venv, **place) == "10 cold"


@pytest.fixture
def other(venv, tmp_path):
    """A second environment that runs the checkout of the first."""
    other = fresh(tmp_path / "other")
    editable(venv, tmp_path / "checkout", "pth")
    link_to(other, tmp_path / "checkout", "pth")
    return other


def test_a_gate_fails_where_a_patched_checkout_has_no_hook(patchbay, venv, other, catalog):
    def in_other(*words):
        return run_patchbay("--env", other.root, "--patches", catalog.root, *words)

    assert start(other) == "10 cold"
    patchbay("apply", "one").ok()
    gate = in_other("status", "--check", "--json")
    assert (gate.status, [found["kind"] for found in gate.json["findings"]]) == (1, ["stale_cache"])
    in_other("caches", "--set-aside").ok()
    assert not in_other("status", "--check", "--json").ok().json["findings"] and start(other) == "1010 cold"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([], []),
        (["apply two --keep-caches", "caches --set-aside"], []),
        ([], ["apply ours", "undo"]),
    ],
)
def test_a_gate_sees_another_tools_patch_in_a_package_that_the_hook_leaves_out(
    patchbay, venv, catalog, before, after
):
    venv.ship({"kernels/a.py": numbered(40), "kernels/b.py": numbered(40)}, "1.0", "kernels")
    catalog.diff("theirs", setting_line_10(7, "kernels/a.py"))
    catalog.diff("ours", setting_line_10(7, "kernels/b.py"))
    for command in ("apply one", *before):
        patchbay(*command.split()).ok()
    assert start(venv, PASS="kernels.a") == "10 cold"
    time.sleep(0.02)
    venv.edit("kernels/a.py", "line_10 = 10", "line_10 = 7")
    for command in after:
        patchbay(*command.split()).ok()
    gate = patchbay("status", "--check", "--json")
    assert (gate.status, [found["kind"] for found in gate.json["findings"]]) == (1, ["stale_cache"])
    patchbay("apply", "theirs").ok()
    assert start(venv, PASS="kernels.a") == "7 cold"
    assert not patchbay("status", "--check", "--json").ok().json["findings"]


def test_a_refused_write_brings_no_hook_for_a_patch_that_it_found(patchbay, venv, catalog):
    catalog.diff("broken", unified("vllm/c.py", None, "(\n"))
    catalog.diff("theirs", setting_line_10(7))
    venv.edit("vllm/a.py", "line_10 = 10", "line_10 = 7")
    before = tree(venv.site)
    assert "does not compile" in patchbay("apply", "theirs", "broken").err and tree(venv.site) == before


def test_what_another_environment_compiled_from_a_patched_checkout_is_not_used(patchbay, venv, other):
    patchbay("apply", "one").ok()
    patchbay("undo").ok()
    assert not list(venv.site.glob("_patchbay_cache*"))
    patchbay("redo").ok()
    time.sleep(0.02)  # File times go in ticks.
    assert start(other) == "1010 cold"
    patchbay("undo").ok()
    assert start(venv) == "10 cold"


def test_rays_idle_workers_from_before_the_hook_are_named_and_fail_gates(patchbay, venv, tmp_path):
    assert start(venv) == "10 cold"
    with idle_ray_worker(venv) as pid, idle_ray_worker(fresh(tmp_path / "unrelated")):
        assert patchbay("apply", "one").ok().out.count(f"kill {pid}\n") == 1
        assert patchbay("status", "--check").status == 1
    with idle_ray_worker(venv):
        patchbay("status", "--check").ok()
    patchbay("undo").ok()
    assert start(venv) == "10 cold"  # The first may have filled the plain folder.


def test_a_cache_that_was_kept_on_purpose_fails_no_gate(patchbay, venv):
    assert start(venv) == "10 cold"
    patchbay("apply", "two", "--keep-caches").ok()
    patchbay("status", "--check").ok()


def test_status_tells_of_a_borrowed_folder_until_the_next_write(patchbay):
    def doubt():
        return patchbay("status", "--json").json["environments"][0]["cache"]["may_be_stale"]

    patchbay("apply", "two").ok()
    patchbay("apply", "one", "--keep-caches").ok()
    assert "--keep-caches" in doubt()
    patchbay("undo").ok()
    assert doubt() is None


def test_the_hook_is_no_finding_of_an_audit_and_no_part_of_a_capture(patchbay, venv):
    patchbay("apply", "one").ok()
    venv.write("vllm/by_hand.py", "x = 1\n")
    patchbay("capture", "--id", "captured").ok()
    for command in (["audit", "--check"], ["log", "--json"], ["diff", "captured"]):
        assert "patchbay_cache" not in patchbay(*command).ok().out
    venv.write("_patchbay_cache.pth", venv.read("_patchbay_cache.pth") + "import stranger\n")
    assert patchbay("audit", "--check").status == 1


@pytest.mark.parametrize("stage", ["importing", "compiling"])
def test_a_first_write_under_a_starting_server_retires_the_plain_folder(patchbay, venv, stage):
    with paused(venv, stage) as finish:
        assert "caches --set-aside" in patchbay("apply", "one").ok().out
        assert finish() == "1010 cold"
    patchbay("undo").ok()
    assert start(venv) == "10 cold"


@pytest.mark.parametrize("stage", ["importing", "compiling"])
@pytest.mark.parametrize("path", ["kernels/a.py", "vllm/table.txt"])
def test_so_is_a_key_whatever_the_compilation_reads(patchbay, venv, catalog, stage, path):
    venv.ship({"kernels/a.py": numbered(40)}, "1.0", "kernels")
    reader = f"exec(open({str(venv.site / path)!r}).read())\n"
    venv.ship({**compiling.FILES, "vllm/table.txt": numbered(40), "vllm/reader.py": reader})
    catalog.diff("late", setting_line_10(7, path))
    patchbay("apply", "one").ok()
    with paused(venv, stage, PASS="vllm.reader") as finish:
        patchbay("apply", "late").ok()
        assert finish() == "7 cold"
    patchbay("undo").ok()
    assert [start(venv, PASS="vllm.reader") for _ in range(2)] == ["10 cold", "10 warm"]


@pytest.mark.parametrize("stage", ["importing", "compiling"])
def test_a_later_write_under_a_starting_server_misleads_no_other_container(patchbay, venv, tmp_path, stage):
    other = fresh(tmp_path / "other")
    succeeds(run_mod(export(patchbay, "mod", tmp_path / "mod", "one"), other))
    patchbay("apply", "one").ok()
    with paused(venv, stage) as finish:
        patchbay("undo").ok()
        assert finish() == "10 cold"
    assert [start(other), start(other)] == ["1010 cold", "1010 warm"]


def test_so_is_that_of_a_start_which_is_killed_before_it_can_tell(patchbay, venv, catalog):
    venv.ship({"kernels/a.py": numbered(40)}, "1.0", "kernels")
    catalog.diff("late", setting_line_10(7, "kernels/a.py"))
    patchbay("apply", "one").ok()
    with paused(venv, "compiling", PASS="kernels.a", KILLED="1") as finish:
        patchbay("apply", "late").ok()
        assert finish() == ""
    patchbay("undo").ok()
    assert start(venv, PASS="kernels.a") == "10 cold"


@pytest.mark.parametrize("seed", "1234")
def test_nor_a_later_start_in_a_private_folder(patchbay, venv, tmp_path, seed):
    unwritable = {"VLLM_CACHE_ROOT": "/dev/null/cache", "TMPDIR": tmp_path, "PYTHONHASHSEED": seed}
    patchbay("apply", "one").ok()
    with paused(venv, "compiling", **unwritable) as finish:
        patchbay("revert", "one").ok()
        assert finish() == "10 cold"
    patchbay("undo").ok()
    assert [start(venv, **unwritable), start(venv, **unwritable)] == ["1010 cold", "1010 warm"]


@pytest.mark.parametrize("first", [[], ["apply", "two"]])
def test_a_serving_server_retires_nothing(patchbay, venv, catalog, first):
    catalog.diff("late", unified("vllm/b.py", numbered(40, "other"), numbered(41, "other")))
    if first:
        patchbay(*first).ok()
    before = venv.contents()
    with paused(venv, "serving") as finish:
        patchbay("apply", "one", "late").ok()
        assert finish() == "10 cold"
    patchbay("undo").ok()
    assert start(venv) == "10 warm" and venv.contents() == before


def test_a_write_that_verify_rolls_back_takes_its_hook_with_it(patchbay, venv, catalog):
    catalog.diff("broken", setting_line_10("undefined"))
    before = venv.contents()
    assert patchbay("apply", "broken", "--verify").status == 1
    assert venv.contents() == before


def test_each_bisect_trial_runs_its_own_code(patchbay, venv):
    assert start(venv) == "10 cold"
    patchbay("apply", "two").ok()
    patchbay("apply", "one").ok()
    before = venv.contents()
    check = f"{venv.python} {' '.join(compiling.ARGUMENTS)} | grep -q '^10 '"
    assert "revert one" in patchbay("bisect", "--", "sh", "-c", check).out
    assert start(venv) == "1010 warm" and venv.contents() == before


@pytest.mark.parametrize("first", [[], ["apply", "two"]])
def test_keep_caches_goes_on_with_the_old_folder_until_the_next_write(patchbay, venv, first):
    if first:
        patchbay(*first).ok()
    assert start(venv) == "10 cold"
    patchbay("apply", "one", "--keep-caches").ok()
    assert start(venv) == "10 warm"
    patchbay("undo").ok()
    patchbay("redo").ok()
    assert start(venv) == "1010 cold"


@pytest.mark.parametrize("first", [[], ["apply", "two"]])
def test_what_was_compiled_into_a_kept_folder_does_not_outlive_its_code(patchbay, venv, first):
    if first:
        patchbay(*first).ok()
    patchbay("apply", "one", "--keep-caches").ok()
    assert [start(venv), start(venv)] == ["1010 cold", "1010 warm"]
    patchbay("undo").ok()
    assert start(venv) == "10 cold"


def test_old_folders_are_bounded_and_a_live_servers_stays(patchbay, venv, cache):
    assert start(venv) == "10 cold"
    patchbay("apply", "one").ok()
    with paused(venv, "serving"):
        (live,) = cache.glob("patchbay-*")
        for number in range(10):
            venv.write("vllm/b.py", f"version = {number}\n")
            assert start(venv) == "1010 cold"
        assert live.exists() and len(list(cache.glob("patchbay-*"))) == 9
    assert start(venv) == "1010 warm" and (cache / "torch_compile_cache").exists()


@pytest.mark.parametrize("damage", ["", "[]", '{"originals": 3}'])
def test_damaged_settings_are_logged_cost_a_cold_start_and_are_mended(patchbay, venv, damage):
    assert start(venv) == "10 cold"
    patchbay("apply", "one").ok()
    venv.write("_patchbay_cache.json", damage)
    logged, _, answer = start(venv).rpartition("\n")
    assert logged.startswith("patchbay: ") and answer == "1010 cold"
    patchbay("undo").ok()
    assert start(venv) == "10 cold"


def test_the_hook_sets_no_variable_and_leaves_no_bytecode(patchbay, venv, cache):
    patchbay("apply", "one").ok()
    code = "import os\nwas = dict(os.environ)\nfrom vllm import envs\n"
    code += "print(envs.VLLM_CACHE_ROOT, was == os.environ)"
    folder, same = subprocess.check_output([venv.python, "-c", code], text=True).split()
    assert (os.path.dirname(folder), same) == (str(cache), "True")
    assert not (venv.site / "__pycache__").exists()


def test_a_target_behind_a_link_gets_the_same_hook(patchbay, venv, catalog, tmp_path, monkeypatch):
    patchbay("apply", "one").ok()
    node, ssh = fresh(tmp_path / "node"), tmp_path / "bin/ssh"
    ssh.parent.mkdir()
    ssh.write_text(
        '#!/bin/sh\nwhile [ "$1" != node ]; do shift; done\nshift\n[ "$1" = -- ] && shift\nexec sh -c "$*"\n'
    )
    ssh.chmod(0o755)
    monkeypatch.setenv("PATH", f"{ssh.parent}:{os.path.dirname(sys.executable)}:/bin")
    run_patchbay("--on=ssh:node", "--env", node.root, "--patches", catalog.root, "apply", "one").ok()
    assert node.contents() == venv.contents()


@pytest.mark.real
def test_a_script_that_runs_an_exported_mod_is_adopted_without_the_hook(patchbay, venv, catalog, tmp_path):
    export(patchbay, "mod", tmp_path / "outer/inner", "one")
    (catalog.root / "one.patch").unlink()
    (tmp_path / "outer/run.sh").write_text("sh inner/run.sh\n")
    patchbay("add", tmp_path / "outer", "--yes").ok()
    assert "patchbay_cache" not in patchbay("diff", "outer").ok().out
    patchbay("apply", "outer").ok()
    assert start(venv) == "1010 cold"


def test_a_patch_may_not_change_the_hook(patchbay, venv, catalog):
    catalog.diff("clash", changing_line(10) + unified("_patchbay_cache.py", None, "x = 1\n"))
    before = venv.contents()
    assert patchbay("apply", "clash").status == 1 and venv.contents() == before


def test_each_byte_of_a_large_library_counts(cache, patchbay, venv):
    patchbay("apply", "one").ok()
    library = bytearray(6 << 20)
    for middle in (1, 2):
        library[3 << 20] = middle
        venv.write("vllm/kernels.so", bytes(library))
        assert start(venv).endswith("cold")


def test_unchecked_bytecode_under_a_prefix_that_only_the_server_has_is_not_run(
    cache, patchbay, venv, tmp_path
):
    prefix = {"PYTHONPYCACHEPREFIX": str(tmp_path / "pyc")}
    unchecked = ["-m", "compileall", "-q", "--invalidation-mode=unchecked-hash", venv.site / "vllm"]
    subprocess.run([venv.python, *unchecked], env=prefix, check=True)
    original = start(venv, **prefix)
    patchbay("apply", "one").ok()
    assert start(venv, **prefix).split()[0] == start(venv).split()[0] != original.split()[0]
    patchbay("undo").ok()
    assert start(venv, **prefix) == "10 warm"
