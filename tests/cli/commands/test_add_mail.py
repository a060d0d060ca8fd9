import pytest

from patchbay._catalog.catalog import subject_of
from tests.support.command import run_patchbay
from tests.support.venvs import Catalog, numbered, unified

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


def test_an_exported_mailbox_comes_back_as_its_patches(mailbox, elsewhere, venv):
    elsewhere("add", mailbox)
    patches = elsewhere("status", "--json").patches
    assert {each: patches[each]["title"] for each in TITLES} == TITLES
    assert [patches[each]["about"] for each in TITLES] == [ABOUT, ABOUT]
    assert patches["alpha"]["needs"] == ["zed"]
    elsewhere("apply", "alpha")
    assert venv.read("vllm/a.py") == UPPER


def test_with_an_id_a_mailbox_is_one_patch(mailbox, elsewhere, venv):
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
    ],
)
def test_a_subject_is_unfolded_and_decoded(header, title):
    assert subject_of(b"Subject: " + header + b"\n\n indented prose\n").strip() == title
