"""`add` of finished patches, and of a folder of diffs."""

import shutil

import pytest

from tests.support.cluster import changing_line
from tests.support.command import run_patchbay
from tests.support.venvs import Catalog, numbered, unified

MANIFEST = '# Why: speed.\ntitle = "Faster"\n[[edit]]\nkind = "diff"\nfrom = "d/fix.patch"\n'
FIRST = numbered(40).replace("_5 = ", "_5 = 1000 + ")


@pytest.fixture
def theirs(tmp_path):
    theirs = Catalog(tmp_path / "theirs")
    theirs.folder("fast", MANIFEST, {"d/fix.patch": changing_line(5)})
    return theirs


def titles(patchbay, catalog):
    found = patchbay("status", "--json").patches
    return {name: each["title"] for name, each in found.items() if (catalog.root / name).exists()}


@pytest.mark.parametrize("form", ["folder", "manifest", "zip of the folder", "zip of the files"])
def test_a_patch_arrives_whole(patchbay, catalog, venv, theirs, tmp_path, form):
    source = {
        "folder": theirs.root / "fast",
        "manifest": theirs.root / "fast/patch.toml",
        "zip of the folder": shutil.make_archive(tmp_path / "download", "zip", theirs.root),
        "zip of the files": shutil.make_archive(tmp_path / "fast", "zip", theirs.root / "fast"),
    }[form]
    patchbay("add", source).ok()
    assert [each.name for each in catalog.root.iterdir()] == ["fast"]
    assert (catalog.root / "fast/patch.toml").read_text() == MANIFEST
    patchbay("apply", "fast").ok()
    assert venv.read("vllm/a.py") == FIRST


def test_it_replaces_only_when_asked_and_only_if_it_can_be_read(patchbay, catalog, theirs):
    patchbay("add", theirs.root / "fast").ok()
    assert "there already" in patchbay("add", theirs.root / "fast").err
    patchbay("add", theirs.root / "fast", "--replace", "--title", "Mine").ok()
    (theirs.root / "fast/d/fix.patch").unlink()
    assert patchbay("add", theirs.root / "fast", "--replace").status == 1
    assert patchbay("add", catalog.root / "fast", "--replace").status == 1
    assert titles(patchbay, catalog) == {"fast": "Mine"}


def test_a_folder_of_diffs_keeps_ids_and_titles_and_records_the_base(patchbay, catalog, theirs):
    theirs.diff("0002-two", "Subject: [PATCH 2/2] Second\n\n" + changing_line(30))
    (theirs.root / "notes").mkdir()
    patchbay("add", theirs.root).ok()
    assert titles(patchbay, catalog) == {"fast": "Faster", "0002-two": "Second"}
    assert 'base = "0.35.0"' in (catalog.root / "0002-two/patch.toml").read_text()


def test_diffs_get_their_needs_in_whatever_order_they_are_named(patchbay, venv, tmp_path):
    series, second = Catalog(tmp_path / "series"), FIRST.replace("1000", "2000")
    series.diff("1", changing_line(5))
    series.diff("2", changing_line(5, "vllm/b.py"))
    series.diff("3", unified("vllm/a.py", FIRST, second))
    patchbay("add", *sorted(series.root.iterdir(), reverse=True)).ok()
    assert patchbay("status", "--json").patches["3"]["needs"] == ["1"]
    patchbay("apply", "3").ok()
    assert venv.read("vllm/a.py") == second


def test_a_first_add_of_a_folder_speaks_of_no_earlier_patch(patchbay, tmp_path):
    series = Catalog(tmp_path / "series")
    series.diff("1", changing_line(5))
    series.diff("2", unified("vllm/a.py", FIRST, FIRST.replace("1000", "2000")))
    assert ".earlier" not in patchbay("add", series.root).ok().out
    assert patchbay("status", "--json").patches["2"]["needs"] == ["1"]


@pytest.mark.parametrize("zipped", [False, True])
def test_an_exported_mod_gives_back_its_patches_without_being_run(
    patchbay, catalog, venv, theirs, tmp_path, zipped
):
    theirs.diff("two", "Second\n" + changing_line(30))
    mod = tmp_path / "exported"
    run_patchbay(
        "--env", venv.root, "--patches", theirs.root, "export", "fast", "two", "--format=mod", "--output", mod
    ).ok()
    patchbay("add", shutil.make_archive(mod, "zip", tmp_path, "exported") if zipped else mod).ok()
    assert titles(patchbay, catalog) == {"fast": "Faster", "two": "Second"}
    patchbay("apply", "fast", "two").ok()
    assert venv.read("vllm/a.py") == FIRST.replace("_30 = ", "_30 = 1000 + ")
