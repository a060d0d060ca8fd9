"""The forms, adopted recipes, target sets and mods that the second release stored open with today's code."""

import os
import shutil

import pytest

from tests.support.command import run_patchbay
from tests.support.exports import run_mod
from tests.support.index import Index
from tests.support.mods import EDIT, FAR_AWAY, make_mod, make_recipe
from tests.support.venvs import Catalog, Venv, numbered, unified

pytestmark = pytest.mark.slow

OLD = numbered(40)
NEW = OLD.replace("line_3 = 3\n", "line_3 = 33\n")


def fixed(text):
    return text.replace("line_5 = 5\n", "line_5 = 50\n")


@pytest.fixture
def old(second_release, venv, catalog):
    return lambda *args: second_release("--env", venv.root, "--patches", catalog.root, *args).ok()


@pytest.fixture
def ported(old, catalog, monkeypatch):
    """`fix` has a form for 0.35.0, which is installed, and one for 0.36.0."""
    catalog.diff("fix", unified("vllm/a.py", OLD, fixed(OLD)))
    with Index(monkeypatch) as index:
        index.publish("0.36.0", {"vllm/a.py": NEW})
        old("port", "fix", "--release", "0.36.0")
        assert (catalog.root / "fix/forms/0.36.0/form.toml").exists()
        yield


def test_each_of_its_forms_goes_on_its_build(ported, patchbay, venv):
    for version, text in {"0.35.0": OLD, "0.36.0": NEW}.items():
        venv.ship({"vllm/a.py": text}, version)
        patchbay("apply", "fix").ok()
        assert venv.read("vllm/a.py") == fixed(text)
        patchbay("revert", "fix").ok()
        assert venv.read("vllm/a.py") == text


@pytest.mark.parametrize(("value", "written"), [(51, NEW), (50, fixed(NEW))], ids=["changed", "saved alike"])
def test_its_form_is_not_used_once_the_patch_has_changed(
    ported, patchbay, venv, catalog, tmp_path, value, written
):
    for path in (catalog.root / "fix/forms").rglob("*"):
        os.utime(path, (1e9, 1e9))
    diff = catalog.root / "fix/fix.patch"
    diff.write_text(diff.read_text().replace("line_5 = 50", f"line_5 = {value}"))
    patchbay("export", "fix", "--format", "mod", "--output", tmp_path / "mod").ok()
    venv.ship({"vllm/a.py": NEW}, "0.36.0")
    patchbay("apply", "fix")
    assert venv.read("vllm/a.py") == written

    venv.ship({"vllm/a.py": NEW}, "0.36.0")
    run_mod(tmp_path / "mod", venv)
    assert venv.read("vllm/a.py") == written


def test_the_base_that_it_recorded_serves_a_port(old, patchbay, venv, catalog):
    catalog.diff("fix", unified("vllm/a.py", OLD, fixed(OLD)))
    old("apply", "fix")
    shutil.rmtree(venv.site / ".patchbay")
    venv.ship({"vllm/a.py": NEW}, "0.36.0")
    patchbay("port", "fix").ok()
    patchbay("apply", "fix").ok()
    assert venv.read("vllm/a.py") == fixed(NEW)


def test_its_mod_is_read_back_with_every_form(ported, old, tmp_path):
    old("export", "fix", "--format", "mod", "--output", tmp_path / "mod")
    other, catalog = Venv(tmp_path / "other"), Catalog(tmp_path / "empty")
    options = ("--env", other.root, "--patches", catalog.root)
    run_patchbay(*options, "add", tmp_path / "mod").ok()
    for version, text in {"0.35.0": OLD, "0.36.0": NEW}.items():
        other.ship({"vllm/a.py": text}, version)
        run_patchbay(*options, "apply", "fix").ok()
        assert other.read("vllm/a.py") == fixed(text)


def test_its_recipe_syncs_and_notices_a_changed_mod(old, patchbay, venv, tmp_path):
    mods = {"first": EDIT, "second": 'echo "LIMIT = $LIMIT" >> "$VLLM_ROOT/b.py"'}
    recipe = make_recipe(tmp_path / "launcher", "qwen", mods)
    old("add", recipe, "--set", "LIMIT=7", "--yes")
    patchbay("sync", recipe).ok()
    patchbay("sync", recipe, "--check").ok()
    assert "line_5 = 500\n" in venv.read("vllm/a.py") and venv.read("vllm/b.py").endswith("LIMIT = 7\n")

    make_mod(tmp_path / "launcher/mods/first", FAR_AWAY)
    assert patchbay("sync", recipe, "--check").status == 1
    patchbay("add", recipe, "--set", "LIMIT=7", "--yes").ok()
    patchbay("sync", recipe).ok()
    assert venv.read("vllm/a.py") == OLD.replace("line_20 = 20", "line_20 = 0")


def test_its_target_sets_are_listed(second_release):
    second_release("targets", "pair", "docker:head", "ssh:spark2/docker:worker", "--json").ok()
    listed = run_patchbay("targets", "--json").ok().json["sets"]
    assert listed == second_release("targets", "--json").json["sets"]
    assert "ssh:spark2/docker:worker" in str(listed)
