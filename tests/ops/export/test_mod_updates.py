"""A newer export replaces its earlier version, and leaves other mods' patches alone."""

import os
import shutil

import pytest

from tests.support.command import run_patchbay
from tests.support.exports import A, changing, export, run_mod, succeeds, with_bytecode
from tests.support.venvs import Venv, unified

pytestmark = pytest.mark.slow

PATH = "vllm/a.py"


@pytest.fixture
def other(tmp_path):
    return Venv(tmp_path / "other")


@pytest.fixture
def deploy(patchbay, catalog, other, tmp_path):
    """Exports patches to a folder, and runs that mod twice. The patch `pN` changes line N."""
    for number in (5, 20, 35):
        catalog.diff(f"p{number}", unified(PATH, A, changing(A, number)))

    def run(folder, *ids):
        shutil.rmtree(tmp_path / folder, ignore_errors=True)
        mod = with_bytecode(export(patchbay, "mod", tmp_path / folder, *ids))
        succeeds(run_mod(mod, other))
        assert succeeds(run_mod(mod, other)) == "unchanged"
        return other.read(PATH)

    return run


def replacing(catalog, patch_id, old, new, needs=()):
    edit = f'[[edit]]\nkind = "replace"\nfile = "{PATH}"\nold = "{old}"\nnew = "{new}"\n'
    shutil.rmtree(catalog.root / patch_id, ignore_errors=True)
    catalog.folder(patch_id, f"needs = {list(needs)}\n{edit}")


def test_dropped_hunks_and_files_come_off(deploy, catalog, other):
    before = other.contents()
    catalog.diff("fix", unified(PATH, A, changing(A, 5, 30)) + unified("vllm/c.py", None, "c = 1\n"))
    deploy("one", "fix")
    catalog.diff("fix", unified(PATH, A, changing(A, 5)))
    assert (deploy("two", "fix"), "vllm/c.py" in other.contents()) == (changing(A, 5), False)
    run_patchbay("--env", other.root, "revert", "fix").ok()
    assert other.contents() == before


def test_a_hunk_may_move_into_a_patch_of_its_own(deploy, catalog):
    catalog.diff("fix", unified(PATH, A, changing(A, 5, 20)))
    deploy("mod", "fix")
    catalog.diff("fix", unified(PATH, A, changing(A, 5)))
    assert deploy("mod", "fix", "p20") == changing(A, 5, 20)


def test_an_execute_bit_stays_only_while_the_patch_sets_it(deploy, catalog, other):
    mode = f"diff --git a/{PATH} b/{PATH}\nold mode 100644\nnew mode 100755\n"
    for line, header in [(5, mode), (6, ""), (7, mode), (8, mode)]:
        catalog.diff("fix", header + unified(PATH, A, changing(A, line)))
        deploy("mod", "fix")
        assert os.access(other.site / PATH, os.X_OK) == bool(header)


@pytest.mark.parametrize("folders", [("mod", "mod", "mod"), ("v1/mod", "v2/mod", "v3/mod")])
def test_a_dropped_patch_comes_off_whichever_version_brought_it(deploy, other, folders):
    deploy(folders[0], "p5", "p20")
    assert deploy(folders[1], "p5", "p20", "p35") == changing(A, 5, 20, 35)
    assert deploy(folders[2], "p5") == changing(A, 5)
    run_patchbay("--env", other.root, "undo").ok()
    assert other.read(PATH) == changing(A, 5, 20, 35)


def test_in_its_own_folder_a_mod_may_swap_one_patch_for_another(deploy):
    deploy("mod", "p5", "p20")
    assert deploy("mod", "p5", "p35") == changing(A, 5, 35)


@pytest.mark.parametrize("new", ["_30 = 0", "_30 = 1"], ids=["same edit", "another edit"])
def test_a_dropped_need_comes_off(deploy, catalog, other, new):
    replacing(catalog, "fix", "_30 = 30", "_30 = 0", ["p5"])
    deploy("mod", "fix")
    replacing(catalog, "fix", "_30 = 30", new)
    assert deploy("mod", "fix") == A.replace("_30 = 30", new)
    assert run_patchbay("--env", other.root, "status", "--json").patches["fix"]["state"] == "patched"
    run_patchbay("--env", other.root, "revert", "fix").ok()
    assert other.read(PATH) == A


def test_a_download_that_changed_under_one_url_is_replaced(deploy, catalog, web, other):
    for body in ("version = 1\n", "version = 2\n", "version = 3\n"):
        url = web.serve("/m.py", body.encode())
        shutil.rmtree(catalog.root / "model", ignore_errors=True)
        catalog.folder("model", f'[[edit]]\nkind = "add-file"\nfile = "vllm/m.py"\nurl = "{url}"\n')
        deploy("mod", "model", "--yes")
        assert other.read("vllm/m.py") == body
        shutil.rmtree(f"{os.environ['XDG_STATE_HOME']}/patchbay/accepted")


def test_two_mods_that_share_a_patch_keep_their_others(deploy):
    deploy("one", "p5", "p20")
    assert deploy("two", "p5") == changing(A, 5, 20)
    assert deploy("three", "p5", "p35") == changing(A, 5, 20, 35)


def test_a_dropped_patch_stays_if_another_mod_has_it_too(deploy):
    deploy("one", "p5", "p20")
    deploy("two", "p20", "p35")
    assert deploy("one", "p5") == changing(A, 5, 20, 35)


def test_so_it_does_if_that_mod_had_nothing_to_change(deploy):
    deploy("one", "p5", "p20")
    deploy("two", "p20")
    assert deploy("one", "p5") == changing(A, 5, 20)


def test_a_shared_patch_goes_with_the_last_mod_that_drops_it(deploy):
    deploy("one", "p5", "p20")
    deploy("two", "p20", "p35")
    deploy("one", "p5")
    assert deploy("two", "p35") == changing(A, 5, 35)


def test_unrelated_mods_may_run_from_one_folder_in_turn(deploy, other, tmp_path):
    deploy("mod", "p5")
    assert deploy("mod", "p20") == changing(A, 5, 20)
    assert "p5 is not in this mod, and stays applied" in run_mod(tmp_path / "mod", other).stdout


@pytest.fixture
def there(catalog, other):
    return lambda *args: run_patchbay("--env", other.root, "--patches", catalog.root, *args).ok()


def test_a_dropped_patch_comes_off_though_patchbay_applied_it_first(deploy, there):
    there("apply", "p5", "p20", "p35")
    deploy("mod", "p5", "p20")
    assert deploy("mod", "p5") == changing(A, 5, 35)


def test_a_dropped_patch_comes_off_though_patchbay_updated_it(deploy, catalog, there):
    deploy("mod", "p5", "p20")
    catalog.diff("p20", unified(PATH, A, changing(A, 21)))
    there("apply", "p20")
    assert deploy("mod", "p5") == changing(A, 5)


def test_an_unrelated_mod_of_its_name_does_not_hide_a_mods_earlier_export(deploy, there):
    there("apply", "p20")
    deploy("one/mod", "p5", "p20")
    deploy("two/mod", "p35")
    assert deploy("one/mod", "p5") == changing(A, 5, 35)


def test_a_patch_that_is_applied_after_the_mod_dropped_it_stays(deploy, there):
    deploy("mod", "p5", "p20")
    deploy("mod", "p5")
    there("apply", "p20")
    assert deploy("mod", "p5") == changing(A, 5, 20)


def test_a_dropped_patch_comes_off_again_after_an_undo(deploy, there):
    deploy("mod", "p5", "p20")
    deploy("mod", "p5")
    there("undo")
    assert deploy("mod", "p5") == changing(A, 5)


def test_a_dropped_patch_stays_under_one_that_needs_it(deploy, catalog):
    replacing(catalog, "upper", "_30 = 30", "_30 = 0", ["p20"])
    deploy("mod", "p5", "p20", "p35")
    deploy("second", "upper")
    assert deploy("mod", "p5") == changing(A, 5, 20).replace("_30 = 30", "_30 = 0")


def test_a_dropped_patch_that_was_edited_is_refused(deploy, patchbay, other, tmp_path):
    deploy("v1/mod", "p5", "p20")
    other.edit(PATH, "line_20 = 'new'", "line_20 = 'mine'")
    before = other.contents()
    assert run_mod(export(patchbay, "mod", tmp_path / "v2/mod", "p5"), other).returncode == 1
    assert other.contents() == before


@pytest.mark.parametrize("lines", [(5,), (5, 30)], ids=["same edit", "more edits"])
def test_a_mods_only_patch_may_be_renamed(deploy, catalog, other, lines):
    deploy("v1/mod", "p5")
    catalog.diff("renamed", unified(PATH, A, changing(A, *lines)))
    assert deploy("v2/mod", "renamed") == changing(A, *lines)
    run_patchbay("--env", other.root, "revert", "renamed").ok()
    assert other.read(PATH) == A


@pytest.mark.parametrize("lines", [(5,), (5, 20), (5, 20, 35)])
@pytest.mark.parametrize("added", [{}, {"vllm/d.py": "d = 1\n"}], ids=["no other file", "another file"])
def test_a_renamed_patch_may_drop_a_file(deploy, catalog, other, lines, added):
    catalog.diff("fix", unified(PATH, A, changing(A, 5, 20)) + unified("vllm/c.py", None, "c = 1\n"))
    deploy("mod", "fix")
    more = "".join(unified(path, None, text) for path, text in added.items())
    catalog.diff("renamed", unified(PATH, A, changing(A, *lines)) + more)
    assert deploy("mod", "renamed") == changing(A, *lines)
    assert other.contents().keys() & {"vllm/c.py", "vllm/d.py"} == added.keys()


def test_a_renamed_patch_replaces_its_rival_only_in_a_mod_of_the_same_name(
    deploy, patchbay, catalog, other, tmp_path
):
    deploy("v1/mod", "p5")
    replacing(catalog, "renamed", "_5 = 5", "_5 = 0")
    assert run_mod(export(patchbay, "mod", tmp_path / "another", "renamed"), other).returncode == 1
    assert deploy("v2/mod", "renamed") == A.replace("_5 = 5", "_5 = 0")


@pytest.mark.parametrize("is_run_again", [False, True])
def test_a_dropped_patch_stays_while_another_mod_has_it_under_another_name(
    deploy, catalog, other, tmp_path, is_run_again
):
    catalog.diff("twin", unified(PATH, A, changing(A, 20)))
    catalog.diff("p12", unified(PATH, A, changing(A, 12)))
    deploy("one", "p5", "p12", "p20")
    deploy("two", "twin", "p35")
    assert deploy("one", "p5") == changing(A, 5, 20, 35)
    if is_run_again:
        assert succeeds(run_mod(tmp_path / "two", other)) == "unchanged"
    assert deploy("two", "p35") == changing(A, 5, 35)


@pytest.mark.parametrize("is_reinstalled", [False, True])
def test_nor_does_it_matter_who_put_that_change_on_first(deploy, catalog, other, is_reinstalled):
    catalog.diff("twin", unified(PATH, A, changing(A, 20)))
    if is_reinstalled:
        deploy("two", "twin", "p35")
        other.ship({PATH: A}, "0.35.1")
        deploy("one", "p5", "p20")
    else:
        run_patchbay("--env", other.root, "--patches", catalog.root, "apply", "p20").ok()
    deploy("two", "twin", "p35")
    deploy("one", "p5", "p20")
    assert deploy("one", "p5") == changing(A, 5, 20, 35)


def test_what_only_the_dropped_twin_had_comes_off_when_the_other_mod_runs(deploy, catalog):
    catalog.diff("big", unified(PATH, A, changing(A, 12, 20)))
    deploy("one", "p5", "big")
    deploy("two", "p20", "p35")
    assert deploy("one", "p5") == changing(A, 5, 12, 20, 35)
    assert deploy("two", "p20", "p35") == changing(A, 5, 20, 35)
