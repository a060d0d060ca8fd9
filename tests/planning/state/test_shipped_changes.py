"""`upstream` or `patched`, and what a revert needs as proof."""

import shutil
from itertools import permutations

import pytest

from tests.support.venvs import numbered, unified

A = numbered(40)


def test_a_change_that_shipped_is_upstream_and_is_never_written(bench, patchbay, venv):
    venv.ship({"vllm/a.py": bench.diff("x", A, "= 20\n", "= 0\n")})
    before = venv.contents(store=True)
    assert bench.states("x") == ["upstream"]
    for words in (["apply", "x"], ["revert", "x"], ["revert", "x", "--force"], ["revert", "--all"]):
        patchbay(*words).ok()
    assert venv.contents(store=True) == before


@pytest.mark.parametrize("names", permutations("abc"))
def test_upstream_is_told_from_patched_in_one_file_with_no_journal(bench, patchbay, venv, names):
    shipped = bench.diff(names[0], A, "= 5\n", "= 0\n")
    venv.ship({"vllm/a.py": shipped})
    text = bench.diff(names[1], shipped, "= 20\n", "= 0\n")
    venv.write("vllm/a.py", bench.diff(names[2], text, "= 35\n", "= 0\n"))
    assert bench.states(*names) == ["upstream", "patched", "patched"]
    patchbay("revert", "--all").ok()
    assert venv.read("vllm/a.py") == shipped


def test_someone_elses_patch_comes_off_when_the_result_hashes_to_record(bench, patchbay, venv):
    venv.write("vllm/a.py", bench.diff("x", A, "= 20\n", "= 0\n"))
    patchbay("revert", "x").ok()
    assert venv.read("vllm/a.py") == A


def test_a_change_that_may_have_shipped_needs_force_to_come_off(bench, patchbay, venv):
    venv.write("vllm/a.py", bench.diff("x", A, "= 20\n", "= 0\n") + "mine = 1\n")
    assert bench.states("x") == ["patched"]
    assert "may have shipped" in bench.refused("revert", "x")
    patchbay("revert", "x", "--force").ok()
    assert venv.read("vllm/a.py") == A + "mine = 1\n"


@pytest.mark.parametrize("path", ["vllm/gone.py", "flashinfer/jit.py"])
def test_a_build_without_the_file_or_package_is_inapplicable(bench, catalog, path):
    catalog.diff("x", unified(path, "a = 1\n", "a = 2\n"))
    assert bench.states("x") == ["inapplicable"]
    assert path in bench.refused("apply", "x", "--force")


def test_a_file_is_not_added_to_a_package_that_is_not_installed(bench, catalog):
    catalog.folder("x", '[[edit]]\nkind = "add-file"\nfile = "flashinfer/x.py"\nfrom = "x.py"', {"x.py": ""})
    assert "flashinfer is not installed" in bench.refused("apply", "x")


def test_another_package_can_be_patched(bench, patchbay, venv):
    venv.ship({"transformers/a.py": A}, "5.0.0", name="transformers")
    after = bench.diff("x", A, "= 20\n", "= 0\n", path="transformers/a.py")
    patchbay("apply", "x").ok()
    assert venv.read("transformers/a.py") == after


def test_a_file_that_shipped_is_never_overwritten_or_removed_by_add_file(bench, patchbay, catalog, venv):
    catalog.folder("x", '[[edit]]\nkind = "add-file"\nfile = "vllm/a.py"\nfrom = "x.py"', {"x.py": "x = 1\n"})
    assert "taken" in bench.refused("apply", "x", "--force")
    venv.write("vllm/a.py", "x = 1\n")
    patchbay("revert", "x", "--force")
    assert venv.read("vllm/a.py") == "x = 1\n"


@pytest.mark.parametrize(
    ("version", "state"),
    [
        ("0.15.0", "pristine"),
        ("0.15.0+cu130", "pristine"),
        ("0.1.dev123+gabc", "pristine"),
        ("0.16.0", "inapplicable"),
    ],
)
def test_versions_rule_out_releases_but_not_source_builds(bench, venv, version, state):
    venv.ship({"vllm/a.py": A}, version)
    bench.diff("x", A, "= 20\n", "= 0\n", manifest='versions = "==0.15.0"')
    assert bench.states("x") == [state]
    if state == "inapplicable":
        assert f"{venv.python} -m pip install vllm==0.15.0" in bench.refused("apply", "x")


def test_a_requirement_is_a_string_in_the_code_and_not_in_a_comment(bench, venv):
    bench.diff("x", A, "= 20\n", "= 0\n", manifest='[[require]]\nfile = "vllm/b.py"\nstrings = ["turbo"]')
    for content, state in (('# "turbo"\n', "inapplicable"), ("modes = ['turbo']\n", "pristine")):
        venv.ship({"vllm/a.py": A, "vllm/b.py": content})
        assert bench.states("x") == [state]


def test_an_import_that_the_file_already_has_is_not_half_a_patch(bench, patchbay, catalog, venv):
    venv.ship({"vllm/a.py": A, "vllm/b.py": "import os\n"})
    edit = '[[edit]]\nkind = "add-import"\nfile = "vllm/b.py"\ncode = "import os"'
    bench.diff("x", A, "= 20\n", "= 0\n", manifest=edit)
    shipped = venv.contents()
    assert bench.states("x") == ["pristine"]
    patchbay("apply", "x").ok()
    assert bench.states("x") == ["patched"]
    patchbay("revert", "x").ok()
    assert venv.contents() == shipped


def edit(kind, **keys):
    return f'[[edit]]\nkind = "{kind}"\nfile = "vllm/a.py"\n' + "".join(
        f"{k} = {v!r}\n" for k, v in keys.items()
    )


@pytest.mark.parametrize("journal", [True, False])
@pytest.mark.parametrize("before", ["", "x = 1"])
def test_appending_a_line_that_the_file_has_further_up_appends_it(
    bench, patchbay, catalog, venv, before, journal
):
    catalog.folder("x", (before and edit("append", code=before)) + edit("append", code="line_5 = 5"))
    assert bench.states("x") == ["pristine"]
    patchbay("apply", "x").ok()
    assert venv.read("vllm/a.py") == A + (before and before + "\n") + "line_5 = 5\n"
    if not journal:
        shutil.rmtree(venv.site / ".patchbay")
    patchbay("revert", "x").ok()
    assert venv.read("vllm/a.py") == A


def test_appended_code_that_the_release_ends_with_is_upstream(bench, catalog):
    catalog.folder("x", edit("append", code="line_40 = 40"))
    assert bench.states("x") == ["upstream"]


def test_a_replacement_is_not_upstream_because_its_new_text_is_common(bench, catalog):
    catalog.folder("x", edit("replace", old="mistyped", new="line_1"))
    assert bench.states("x") == ["drifted"]
    assert "the text to replace is not there" in bench.refused("apply", "x")


def test_patches_that_name_a_shipped_line_do_not_block_anothers_revert(bench, patchbay, catalog, venv):
    shipped = "import os\n" + A
    venv.ship({"vllm/a.py": shipped})
    catalog.folder("y", edit("append", code="import os"))
    catalog.folder("z", edit("add-import", code="import os"))
    venv.write("vllm/a.py", bench.diff("x", shipped, "= 20\n", "= 0\n"))
    assert bench.states("x", "y", "z") == ["patched", "pristine", "upstream"]
    patchbay("revert", "x").ok()
    assert venv.read("vllm/a.py") == shipped


def test_half_of_someone_elses_patch_stops_revert_all_and_fails_the_audit(bench, patchbay, catalog, venv):
    catalog.diff("x", unified("vllm/a.py", A, A + "a = 1\n") + unified("vllm/new.py", None, "n = 1\n"))
    venv.write("vllm/a.py", A + "a = 1\n")
    assert "x is drifted" in bench.refused("revert", "--all")
    audited = patchbay("audit", "--check")
    assert audited.status == 1
    assert "x half applied" in audited.out + audited.err
    patchbay("revert", "--all", "--force").ok()
    assert venv.read("vllm/a.py") == A


def test_a_patch_that_only_shares_an_edit_with_an_applied_one_is_not_half_applied(patchbay, catalog, venv):
    shared = unified("vllm/a.py", A, A + "a = 1\n")
    catalog.diff("small", shared)
    catalog.diff("wide", shared + unified("vllm/new.py", None, "n = 1\n"))
    patchbay("apply", "small").ok()
    [file] = patchbay("audit", "--check", "--json").ok().json["environments"][0]["files"]
    assert file["patches"] == ["small"]
    patchbay("revert", "--all").ok()
    assert venv.read("vllm/a.py") == A
