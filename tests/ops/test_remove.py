from pathlib import Path
from shlex import split

import pytest

from tests.support.command import run_patchbay
from tests.support.venvs import numbered, unified

DIFF = unified("vllm/a.py", numbered(40), numbered(40).replace("= 5\n", "= 50\n"))
UPPER = 'needs = ["fix"]\n[[edit]]\nkind = "append"\nfile = "vllm/b.py"\ncode = "x = 1"\n'


@pytest.fixture(autouse=True)
def fix(catalog):
    catalog.diff("fix", DIFF)


def test_a_patch_leaves_the_catalog_and_a_copy_is_kept(patchbay, catalog):
    (removed,) = patchbay("remove", "fix", "--json").ok().json["removed"]
    assert (list(catalog.root.iterdir()), Path(removed["kept_at"]).read_text()) == ([], DIFF)
    patchbay("add", removed["kept_at"]).ok()
    assert patchbay("status", "--json").patches["fix"]["state"] == "pristine"


@pytest.mark.parametrize("own", ["NOTES.md", "run.sh"])
def test_a_removed_folder_comes_back_whole_and_no_script_runs(patchbay, catalog, own):
    catalog.folder("upper", UPPER)
    folder = catalog.root / "upper"
    (folder / own).write_text("exit 1\n")
    (folder / own).chmod(0o755)
    (folder / "link").symlink_to(own)
    (folder / ".earlier/2026-01-01-000000").mkdir(parents=True)
    (folder / ".earlier/2026-01-01-000000/patch.toml").write_text(UPPER.replace("x = 1", "x = 0"))

    def listing():
        return {
            path: (path.lstat().st_mode, path.is_file() and path.read_bytes()) for path in folder.rglob("*")
        }

    before = listing()
    (removed,) = patchbay("remove", "upper", "--json").ok().json["removed"]
    patchbay("add", removed["kept_at"]).ok()
    assert listing() == before


def test_a_patch_that_cannot_be_read_can_be_removed(patchbay, catalog):
    catalog.folder("broken", "title = ")
    patchbay("remove", "broken").ok()
    assert not (catalog.root / "broken").exists()


def test_a_patch_that_is_on_stays_even_after_a_hand_edit(patchbay, venv, catalog):
    patchbay("apply", "fix").ok()
    assert "patchbay revert fix" in patchbay("remove", "fix").err
    venv.edit("vllm/a.py", "= 50\n", "= 51\n")
    assert patchbay("remove", "fix").status == 1
    assert (catalog.root / "fix.patch").exists()


def test_a_patch_that_another_needs_goes_only_with_it(patchbay, catalog):
    catalog.folder("upper", UPPER)
    assert "patchbay remove upper fix" in patchbay("remove", "fix").err
    patchbay("remove", "upper", "fix").ok()
    assert list(catalog.root.iterdir()) == []


@pytest.mark.parametrize(("other", "status"), [("hybrid-loader", 1), ("nope", 2)])
def test_one_refusal_keeps_all(patchbay, catalog, other, status):
    assert patchbay("remove", "fix", other).status == status
    assert (catalog.root / "fix.patch").exists()


@pytest.mark.parametrize("upper", [UPPER, None], ids=["needed", "edited"])
def test_the_way_to_take_it_off_works(patchbay, venv, catalog, upper):
    if upper:
        catalog.folder("upper", upper)
    patchbay("apply", "upper" if upper else "fix").ok()
    if not upper:
        venv.edit("vllm/a.py", "= 50\n", "= 51\n")
    run_patchbay(*split(patchbay("remove", "fix").err.partition("with: patchbay ")[2].splitlines()[0])).ok()
    assert venv.read("vllm/a.py") == numbered(40)
