"""`add` with several sources, several targets, and --replace."""

import os

import pytest

from tests.support.cluster import Cluster, changing_line
from tests.support.command import run_patchbay
from tests.support.containers import Engine
from tests.support.mods import EDIT, make_mod
from tests.support.venvs import numbered, unified

REJECTS = 'echo "x = 1" >> "$VLLM_ROOT/b.py"; touch "$VLLM_ROOT/a.py.rej"'


@pytest.fixture
def diff(tmp_path):
    def save(name, text):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return save


@pytest.fixture
def mods(tmp_path):
    for name, script in {"bad": "no-such-program", "good": EDIT, "half": REJECTS}.items():
        make_mod(tmp_path / "mods" / name, script)
    return tmp_path / "mods"


def files_of(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_refused_source_stops_no_other(adding, diff):
    one, junk = diff("one.diff", changing_line(5)), diff("junk.diff", "hello")
    added = adding(junk, one, diff("more/one.diff", changing_line(30)))
    assert added.outcomes == [("junk", "refused"), ("one", "adopted"), ("one", "refused")]
    assert added.to_apply == ["one"]


def test_one_id_cannot_name_several_sources(patchbay, mods):
    assert patchbay("add", mods, "--id", "x").status == 2


def test_without_consent_nothing_of_a_folder_is_added(patchbay, catalog, mods, diff):
    diff("mods/plain.diff", changing_line(30))
    ran = patchbay("add", mods)
    assert ran.status == 1 and "3 scripts were not run" in ran.err and not files_of(catalog.root)


def test_a_twin_in_the_catalog_is_named_and_a_neighbour_is_not(adding, catalog, diff):
    catalog.diff("twin", changing_line(5))
    catalog.diff("neighbour", changing_line(30))
    said = adding(diff("new.diff", changing_line(5))).notes("new")
    assert "same change as twin" in said and "neighbour" not in said


def test_a_diff_that_would_not_compile_is_not_recommended(adding, diff):
    broken = unified("vllm/a.py", numbered(40), numbered(40).replace("line_5 = 5", "line_5 = ("))
    added = adding(diff("broken.diff", broken))
    assert "would not compile" in added.notes("broken") and added.next_step is None


def test_replace_swaps_a_bare_diff_and_then_a_folder_and_leaves_nothing_stale(patchbay, venv, catalog, diff):
    catalog.diff("fix", changing_line(5))
    for line in (10, 20, 30):
        patchbay("add", diff("fix.diff", changing_line(line)), "--replace").ok()
        assert len([name for name in files_of(catalog.root) if "/.earlier/" not in name]) == 2
    patchbay("apply", "fix").ok()
    assert venv.read("vllm/a.py") == numbered(40).replace("_30 = ", "_30 = 1000 + ")


def test_a_replacement_that_fails_leaves_the_earlier_patch(patchbay, catalog, diff, monkeypatch):
    patchbay("add", diff("fix.diff", changing_line(5))).ok()
    before = files_of(catalog.root)
    assert patchbay("add", diff("fix.diff", "hello"), "--replace").status == 1
    assert files_of(catalog.root) == before

    def fail(*_):
        raise OSError(5, "Input/output error")

    with monkeypatch.context() as failing:
        failing.setattr(os, "replace", fail)
        assert patchbay("add", diff("fix.diff", changing_line(30)), "--replace").status == 1
    assert files_of(catalog.root) == before


def test_a_diff_is_judged_on_every_node_and_the_hint_names_them_all(catalog, tmp_path, monkeypatch, diff):
    cluster = Cluster(tmp_path, catalog, monkeypatch, "ab")
    said = cluster.patchbay("add", diff("fix.diff", changing_line(5))).ok().out
    run_patchbay(*said.rpartition("with: patchbay ")[2].split()).ok()
    assert all("1000" in venv.read("vllm/a.py") for venv in cluster.nodes.values())


@pytest.mark.real
def test_a_folder_of_mods_ends_in_a_table_with_causes(patchbay, mods):
    ran = patchbay("add", mods, "--yes")
    assert ran.status == 1 and "1 adopted, 1 partly adopted, 1 refused" in ran.out
    assert "was not found" in ran.out and "vllm/a.py.rej" in ran.out and "apply good --" in ran.out
    for command in ("status", "apply"):
        assert "Only partly adopted: `patch` rejected hunks" in patchbay(command, "half").ok().out


@pytest.mark.real
def test_replace_keeps_the_files_of_a_mod_that_is_its_own_catalog_entry(patchbay, venv, catalog):
    mod = make_mod(catalog.root / "mod", EDIT, {"changes.patch": "the mod's own"})
    patchbay("add", mod, "--yes").ok()
    make_mod(mod, EDIT.replace("500", "600"))
    patchbay("add", mod, "--yes", "--replace").ok()
    in_use = {name for name in files_of(mod) if not name.startswith(".earlier/")}
    assert in_use == {"run.sh", "changes.patch", "patch.toml", "adopted/changes.patch"}
    (earlier,) = mod.glob(".earlier/*/adopted/changes.patch")
    assert "+line_5 = 500" in earlier.read_text()
    patchbay("apply", "mod").ok()
    assert "line_5 = 600" in venv.read("vllm/a.py")
    assert "would run on its own result" in patchbay("add", mod, "--yes", "--replace").err


@pytest.mark.real
def test_each_mod_gets_a_fresh_container_and_the_hint_names_one_to_apply_on(venv, tmp_path, monkeypatch):
    for name in "ab":
        make_mod(tmp_path / "mods" / name, f'[ ! -e /mark ]; : > /mark; echo x=1 >> "$VLLM_ROOT/{name}.py"')
    with Engine() as engine:
        engine.use(monkeypatch)
        said = run_patchbay("add", tmp_path / "mods", "--yes", f"--on=image:{engine.image(venv)}").ok().out
    assert said.endswith("patchbay apply a b --on docker:CONTAINER\n")
