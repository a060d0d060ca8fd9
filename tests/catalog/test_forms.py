import pytest
import tomli
from hypothesis import given, settings
from hypothesis import strategies as st

from patchbay._catalog.catalog import read_folder
from patchbay._catalog.forms import whole_folder
from patchbay._catalog.patch import manifest_text
from patchbay._ops.catalog.writer import save


def edit(old, new):
    return f'[[edit]]\nkind = "replace"\nfile = "vllm/a.py"\nold = "{old}"\nnew = "{new}"\n'


@pytest.fixture
def three_forms(catalog):
    """The last two fit the same file, and differ in what they write."""
    forms = {
        "forms/0.9.0/form.toml": 'base = "0.9.0"\n' + edit("new = 1", "new = 9"),
        "forms/0.10.0/form.toml": 'base = "0.10.0"\n' + edit("new = 1", "new = 10"),
    }
    catalog.folder("fix", '# a comment\ntitle = "Mine"\n' + edit("old = 1", "old = 2"), forms)


@pytest.mark.parametrize(
    ("version", "shipped", "patched"),
    [
        ("0.20.0", "old = 1\n", "old = 2\n"),
        ("0.9.0", "new = 1\n", "new = 9\n"),
        ("0.9.5", "new = 1\n", "new = 9\n"),
        ("0.10.1rc1.dev3+gabc", "new = 1\n", "new = 10\n"),
        ("0.1.0", "new = 1\n", "new = 9\n"),
    ],
)
def test_of_the_forms_that_fit_the_nearest_is_used(patchbay, venv, three_forms, version, shipped, patched):
    venv.ship({"vllm/a.py": shipped}, version)
    patchbay("apply", "fix").ok()
    assert (venv.read("vllm/a.py"), patchbay("status", "--json").patches["fix"]["title"]) == (patched, "Mine")


def test_the_form_that_is_on_comes_off_after_a_nearer_one_is_added(patchbay, venv, catalog, three_forms):
    venv.ship({"vllm/a.py": "new = 1\n"}, "0.20.0")
    patchbay("apply", "fix").ok()
    (folder := catalog.root / "fix/forms/0.20.0").mkdir()
    (folder / "form.toml").write_text('base = "0.20.0"\n' + edit("new = 1", "new = 20"))
    assert patchbay("status", "--json").patches["fix"]["state"] == "patched"
    patchbay("revert", "fix").ok()
    assert venv.read("vllm/a.py") == "new = 1\n"


def test_a_mistake_in_a_form_names_its_file(patchbay, catalog, three_forms):
    (catalog.root / "fix/forms/0.9.0/form.toml").write_text('base = "0.9.0"\n')
    status = patchbay("status", "--json").patches["fix"]
    assert status["state"] == "invalid" and "forms/0.9.0/form.toml: edit is missing" in status["reason"]


def test_a_copy_of_the_folder_has_every_form_and_comment(catalog, three_forms, tmp_path):
    patch = read_folder("fix", str(catalog.root / "fix"))
    copy = save(str(tmp_path / "other"), "fix", whole_folder(patch)).patch
    assert [form.definition for form in copy.forms] == [form.definition for form in patch.forms]
    assert (tmp_path / "other/fix/patch.toml").read_text().startswith("# a comment")


@settings(max_examples=150, deadline=None)
@given(st.text(st.sampled_from("a'\"\\\n\r\t\x00\x7f\x85é😀")))
def test_any_text_survives_being_written_as_toml(text):
    manifest = {"title": text, "needs": [text], "edit": [{"code": text, "reverse": True}]}
    assert tomli.loads(manifest_text(manifest).decode()) == manifest
