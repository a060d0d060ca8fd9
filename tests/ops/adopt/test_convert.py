"""Finished patches, folders of diffs and exported mailboxes, into the catalog."""

import shutil

import pytest

from patchbay._catalog.catalog import subject_of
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
    return {name: entry["title"] for name, entry in found.items() if (catalog.root / name).exists()}


@pytest.mark.parametrize("form", ["folder", "manifest", "zip of the folder", "zip of the files"])
def test_a_patch_arrives_whole(patchbay, venv, catalog, tmp_path, theirs, form):
    source = {
        "folder": theirs.root / "fast",
        "manifest": theirs.root / "fast/patch.toml",
        "zip of the folder": shutil.make_archive(tmp_path / "download", "zip", theirs.root),
        "zip of the files": shutil.make_archive(tmp_path / "fast", "zip", theirs.root / "fast"),
    }[form]
    patchbay("add", source).ok()
    assert [entry.name for entry in catalog.root.iterdir()] == ["fast"]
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
    patchbay, venv, catalog, tmp_path, theirs, zipped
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


SHIPPED = numbered(40)


LOWER = SHIPPED.replace("= 10", "= 100")


UPPER = LOWER.replace("= 100", "= 200")


TITLES = {"zed": "Naïve fix, with a title so long that its header is folded in two", "alpha": "[Bugfix] Next"}


ABOUT = "Why, in déjà vu.\n\n---\nFrom: here on, it is needless."


DIFFS = {"zed": unified("vllm/a.py", SHIPPED, LOWER), "alpha": unified("vllm/a.py", LOWER, UPPER)}


@pytest.fixture
def stack(catalog):
    for patch_id, title in TITLES.items():
        manifest = (
            f'title = "{title}"\nabout = """{ABOUT}"""\n[[edit]]\nkind = "diff"\nfrom = "changes.patch"\n'
        )
        catalog.folder(patch_id, manifest, {"changes.patch": DIFFS[patch_id]})
    return catalog


@pytest.fixture
def elsewhere(venv, tmp_path):
    other = Catalog(tmp_path / "elsewhere")
    return lambda *words: run_patchbay(*words, "--env", venv.root, "--patches", other.root).ok()


@pytest.fixture
def mailbox(stack, venv, tmp_path):
    path = tmp_path / "mine.mbox"
    for words in (["apply", *TITLES], ["export", "--all", "--format", "mail", "-o", path], ["undo"]):
        run_patchbay(*words, "--env", venv.root, "--patches", stack.root).ok()
    return path


def test_an_exported_mailbox_comes_back_as_its_patches(venv, mailbox, elsewhere):
    elsewhere("add", mailbox)
    patches = elsewhere("status", "--json").patches
    assert {patch_id: patches[patch_id]["title"] for patch_id in TITLES} == TITLES
    assert [patches[patch_id]["about"] for patch_id in TITLES] == [ABOUT, ABOUT]
    assert patches["alpha"]["needs"] == ["zed"]
    elsewhere("apply", "alpha")
    assert venv.read("vllm/a.py") == UPPER


def test_with_an_id_a_mailbox_is_one_patch(venv, mailbox, elsewhere):
    elsewhere("add", mailbox, "--id", "both")
    elsewhere("apply", "both")
    assert venv.read("vllm/a.py") == UPPER


def test_a_patch_that_is_added_before_the_one_under_it_needs_no_port(stack, elsewhere):
    said = elsewhere("add", stack.root).out
    assert "only on top of zed" in said
    assert "Needs a port" not in said


@pytest.mark.parametrize(
    ("header", "title"),
    [
        (b"[PATCH 1/2] A long\n title", "A long title"),
        (b"[PATCH] =?UTF-8?q?Caf=C3=A9=20au?=\n =?UTF-8?q?=20lait?=", "Café au lait"),
        (b"=?UTF-8?q?[PATCH]=20Caf=C3=A9?=", "Café"),
        (b"[PATCH] =?ISO-8859-1?B?Q2Fm6Q?= au =?utf-8?Q?bon=0A_lait?=", "Café au bon lait"),
        (b"[PATCH] =?no-such?q?x?= y", "=?no-such?q?x?= y"),
    ],
)
def test_a_subject_is_unfolded_and_decoded(header, title):
    assert subject_of(b"Subject: " + header + b"\n\n indented prose\n").strip() == title
