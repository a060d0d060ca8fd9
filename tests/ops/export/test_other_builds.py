"""One mod for several builds, and the way back from a mod to its patches."""

import shutil

import pytest

from patchbay._ops.adopt.packaged import read_source
from patchbay._ops.adopt.sources import bundle_name
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.export.read_back import exported_patches
from patchbay._target.core.errors import PatchbayError
from tests.support.command import run_patchbay
from tests.support.exports import A, changing, export, run_mod, succeeds
from tests.support.index import Index
from tests.support.released import FIRST, Released
from tests.support.releases import install_release
from tests.support.venvs import Venv, unified

BUNDLE = "mod/patches.json"

PATH = "vllm/a.py"
NEXT = changing(A, 8)  # the context of line 5 has changed
REPLACE = '[[edit]]\nkind = "replace"\nfile = "vllm/a.py"\nold = "{}"\nnew = "line_5 = \'new\'"\n'


@pytest.fixture
def index(monkeypatch):
    with Index(monkeypatch) as served:
        yield served


@pytest.fixture
def after_mod(tmp_path):
    def run(mod, text, version):
        other = Venv(tmp_path / f"{mod.name} on {version}")
        other.ship({PATH: text}, version)
        if run_mod(mod, other).returncode:
            return None
        assert succeeds(run_mod(mod, other)) == "unchanged"
        patched = other.read(PATH)
        run_patchbay("--env", other.root, "revert", "p").ok()
        assert other.read(PATH) == text
        return patched

    return run


def test_a_named_release_gets_a_form_of_its_own(patchbay, catalog, index, after_mod, tmp_path):
    catalog.diff("p", unified(PATH, A, changing(A, 5)))
    index.publish("0.36.0", {PATH: NEXT})
    kept = sorted(catalog.root.rglob("*"))
    assert after_mod(export(patchbay, "mod", tmp_path / "plain", "p"), NEXT, "0.36.0") is None
    mod = export(patchbay, "mod", tmp_path / "mod", "p", "--release", "0.36.0")
    assert after_mod(mod, NEXT, "0.36.0") == changing(NEXT, 5)
    assert after_mod(mod, "import os\n" + NEXT, "0.36.1.dev3") == "import os\n" + changing(NEXT, 5)
    assert after_mod(mod, A, "0.35.0") == changing(A, 5)
    assert sorted(catalog.root.rglob("*")) == kept


def test_a_release_that_needs_a_person_is_refused_with_the_port_command(patchbay, catalog, index, tmp_path):
    catalog.diff("p", unified(PATH, A, changing(A, 5)))
    index.publish("0.36.0", {PATH: A.replace("line_5 = 5", "line_5 = 55")})
    ran = patchbay("export", "p", "--format", "mod", "--output", tmp_path / "mod", "--release", "0.36.0")
    assert (ran.status, (tmp_path / "mod").exists()) == (1, False)
    assert "patchbay port p --release 0.36.0" in ran.err and "leave that release out" in ran.err


def two_forms(catalog):
    form = 'base = "0.36.0"\n' + REPLACE.format("line_5 = 55")
    head = '# My note.\ntitle = "Five"\n[[edit]]\nkind = "diff"\nfrom = "p.diff"\n'
    catalog.folder("p", head, {"p.diff": unified(PATH, A, changing(A, 5)), "forms/0.36.0/form.toml": form})
    return A.replace("line_5 = 5", "line_5 = 55")


def test_a_mod_carries_every_form_in_the_catalog(patchbay, catalog, index, after_mod, tmp_path):
    newer = two_forms(catalog)
    mod = export(patchbay, "mod", tmp_path / "mod", "p")
    assert after_mod(mod, newer, "0.36.0") == after_mod(mod, A, "0.35.0") == changing(A, 5)


def test_a_structural_form_takes_its_hunks_from_its_release(patchbay, catalog, index, after_mod, tmp_path):
    edit = f'[[edit]]\nkind = "add-entries"\nfile = "{PATH}"\ndictionary = "T"\nentries = "2: 2"'
    catalog.folder("p", REPLACE.format("line_5 = 5"), {"forms/0.36.0/form.toml": f'base = "0.36.0"\n{edit}'})
    said = patchbay("export", "p", "--format", "mod", "--output", tmp_path / "offline").ok().out
    assert "form for vLLM 0.36.0" in said
    assert after_mod(tmp_path / "offline", "T = {1: 1}\n", "0.36.0") is None
    index.publish("0.36.0", {PATH: "T = {1: 1}\n"})
    mod = export(patchbay, "mod", tmp_path / "mod", "p")
    assert after_mod(mod, "T = {1: 1}\n", "0.36.0") == "T = {1: 1, 2: 2}\n"


def test_a_ported_diff_is_exported_with_no_download(patchbay, catalog, venv, after_mod, tmp_path):
    catalog.diff("p", unified(PATH, A, changing(A, 5)))
    patchbay("apply", "p").ok()
    venv.ship({PATH: NEXT}, "0.36.0")
    patchbay("port", "p").ok()
    mod = export(patchbay, "mod", tmp_path / "mod", "p")
    assert [after_mod(mod, A, "0.35.0"), after_mod(mod, NEXT, "0.36.0")] == [
        changing(A, 5),
        changing(NEXT, 5),
    ]


def files_of(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("form", ["mod", "dockerfile", "ansible"])
def test_an_export_is_read_back_whole(patchbay, catalog, index, tmp_path, form):
    two_forms(catalog)
    ((_, patch, folder),) = read_source(str(export(patchbay, form, tmp_path / "out", "p")), Dialogue())
    del folder["forms/digests.json"]  # which a patch that was written by hand lacks
    assert (patch.id, patch.title, folder) == ("p", "Five", files_of(catalog.root / "p"))


def test_what_is_no_export_or_a_damaged_one(patchbay, catalog, tmp_path):
    catalog.diff("p", unified(PATH, A, changing(A, 5)))
    files = files_of(export(patchbay, "mod", tmp_path / "out", "p"))
    assert bundle_name(["run.sh", BUNDLE]) is None
    for damaged in (b"[]", files["mod/patches.json"].replace(b'"patch.toml"', b'"../patch.toml"')):
        with pytest.raises(PatchbayError, match="damaged"):
            exported_patches(BUNDLE, damaged)


def test_a_mod_of_the_first_release_is_read_back(venv, catalog, tmp_path):
    catalog.folder("p", 'title = "Five"\n' + REPLACE.format("line_5 = 5"))
    old = Released(FIRST, tmp_path / "old")
    mod = export(
        lambda *args: old("--env", venv.root, "--patches", catalog.root, *args), "mod", tmp_path / "m", "p"
    )
    shutil.rmtree(catalog.root / "p")
    ((patch, folder),) = exported_patches(BUNDLE, files_of(mod)[BUNDLE])
    assert (patch.id, patch.title, list(folder)) == ("p", "Five", ["patch.toml"])


@pytest.mark.real
def test_hybrid_loaders_mod_from_one_release_works_on_the_next(index, tmp_path):
    old, new, twin = (
        install_release(v, tmp_path / n) for v, n in (("0.34.0", "a"), ("0.35.0", "b"), ("0.35.0", "c"))
    )
    path = "vllm/model_executor/model_loader/__init__.py"
    index.publish("0.35.0", {path: new.read(path)})
    arguments = ["hybrid-loader", "--release", "0.35.0"]
    mod = export(lambda *args: run_patchbay("--env", old.root, *args), "mod", tmp_path / "mod", *arguments)
    assert [succeeds(run_mod(mod, each)) for each in (old, new)] == ["changed"] * 2
    run_patchbay("--env", twin.root, "apply", "hybrid-loader").ok()
    assert new.read(path) == twin.read(path)
