import sys
from pathlib import Path

import pytest

from tests.support.cluster import Cluster
from tests.support.porting import HELPER, PATH, WORKER, changed
from tests.support.venvs import unified

LONGER = ("timeout=10", "timeout=60")
COMMAS = ('" ".join', '", ".join')


@pytest.fixture(autouse=True)
def editor(venv, catalog, monkeypatch, tmp_path):
    """Sets an editor that makes these replacements in every file that it is given."""
    venv.ship({PATH: WORKER, "vllm/b.py": HELPER})
    catalog.diff("fix", unified(PATH, WORKER, changed(WORKER, *LONGER)))

    def editor(old, new, status=0):
        (tmp_path / "editor.py").write_text(
            "import pathlib, sys\nfor path in map(pathlib.Path, sys.argv[1:]):\n"
            f"    path.write_text(path.read_text().replace({old!r}, {new!r}))\nsys.exit({status})\n"
        )

    monkeypatch.delenv("VISUAL", raising=False)
    monkeypatch.setenv("EDITOR", f"{sys.executable} -S {tmp_path / 'editor.py'}")
    return editor


def test_a_new_id_makes_a_patch_and_changes_no_file(patchbay, venv, editor):
    editor(*COMMAS)
    before = venv.contents(store=True)
    patchbay("edit", "mine", "a.py").ok()
    assert venv.contents(store=True) == before
    patchbay("apply", "mine").ok()
    assert venv.read(PATH) == changed(WORKER, *COMMAS)


def test_editing_a_patch_that_is_on_is_one_write_that_spares_the_others(patchbay, venv, catalog, editor):
    catalog.diff("other", unified(PATH, WORKER, changed(WORKER, *COMMAS)))
    patchbay("apply", "fix", "other").ok()
    editor("timeout=60", "timeout=90")
    patchbay("edit", "fix").ok()
    assert venv.read(PATH) == changed(WORKER, "timeout=10", "timeout=90", *COMMAS)
    assert patchbay("status", "--json").patches["fix"]["state"] == "patched"
    assert any("timeout=60" in path.read_text() for path in (catalog.root / "fix/.earlier").rglob("*.patch"))
    patchbay("undo").ok()
    assert venv.read(PATH) == changed(WORKER, *LONGER, *COMMAS)


def test_the_edit_reaches_every_host_that_has_the_patch_on(catalog, editor, tmp_path, monkeypatch):
    cluster = Cluster(tmp_path, catalog, monkeypatch)
    for node in cluster.nodes.values():
        node.ship({PATH: WORKER})
    cluster.patchbay("apply", "fix", on="bc").ok()
    editor("timeout=60", "timeout=90")
    cluster.patchbay("edit", "fix").ok()
    edited = changed(WORKER, "timeout=10", "timeout=90")
    assert [node.read(PATH) for node in cluster.nodes.values()] == [WORKER, edited, edited]


@pytest.mark.parametrize("needs", ['needs = ["fix"]', ""])
def test_a_covered_patch_is_swapped_under_the_patch_on_top(patchbay, venv, catalog, editor, needs):
    upper = unified(PATH, changed(WORKER, *LONGER), changed(WORKER, "timeout=10", "timeout=61"))
    catalog.folder("upper", f'{needs}\n[[edit]]\nkind = "diff"\nfrom = "d"\n', {"d": upper})
    patchbay("apply", "fix", "upper").ok()
    editor(*COMMAS)
    patchbay("edit", "fix").ok()
    assert venv.read(PATH) == changed(WORKER, "timeout=10", "timeout=61", *COMMAS)
    patchbay("undo").ok()
    assert venv.read(PATH) == changed(WORKER, "timeout=10", "timeout=61")
    patchbay("redo").ok()
    patchbay("revert", "upper").ok()
    assert venv.read(PATH) == changed(WORKER, *LONGER, *COMMAS)
    patchbay("revert", "fix").ok()
    assert venv.read(PATH) == WORKER


def test_edits_to_covered_lines_wait_until_the_stack_is_off(patchbay, venv, catalog, editor):
    upper = unified(PATH, changed(WORKER, *LONGER), changed(WORKER, "timeout=10", "timeout=61"))
    catalog.folder("upper", 'needs = ["fix"]\n[[edit]]\nkind = "diff"\nfrom = "d"\n', {"d": upper})
    patchbay("apply", "upper").ok()
    editor("timeout=60", "timeout=70")
    assert "patchbay revert upper fix" in patchbay("edit", "fix").err
    patchbay("revert", "upper", "fix").ok()
    editor("nothing", "")
    patchbay("edit", "fix").ok()
    patchbay("apply", "fix").ok()
    assert venv.read(PATH) == changed(WORKER, "timeout=10", "timeout=70")


def test_a_patch_grows_by_a_further_file_and_by_a_new_one(patchbay, venv, editor):
    shipped = venv.contents()
    patchbay("apply", "fix").ok()
    editor("return 0", "return 1")
    patchbay("edit", "fix", venv.site / "vllm/b.py").ok()
    editor("", "x = 1\n")
    patchbay("edit", "fix", "vllm/new.py").ok()
    made = [venv.read(path) for path in (PATH, "vllm/b.py", "vllm/new.py")]
    assert made == [changed(WORKER, *LONGER), changed(HELPER, "return 0", "return 1"), "x = 1\n"]
    patchbay("revert", "fix").ok()
    assert venv.contents() == shipped


def test_an_edit_that_does_not_compile_is_kept_for_the_next_try(patchbay, venv, catalog, editor):
    patchbay("apply", "fix").ok()
    editor("timeout=60", "timeout=(77")
    ran = patchbay("edit", "fix")
    assert ran.status == 1 and "compile" in ran.err
    assert [path.name for path in catalog.root.iterdir()] == ["fix.patch"]
    editor("(77", "77")
    patchbay("edit", "fix").ok()
    assert venv.read(PATH) == changed(WORKER, "timeout=10", "timeout=77")


@pytest.mark.parametrize(
    ("replacement", "status", "said"),
    [
        (("nothing", ""), 0, "No file was changed"),
        ((*COMMAS, 1), 1, "status 1"),
        (LONGER[::-1], 1, "change nothing"),
    ],
)
def test_the_patch_stays_as_it_is(patchbay, catalog, editor, replacement, status, said):
    editor(*replacement)
    ran = patchbay("edit", "fix")
    assert (ran.status, said in ran.out + ran.err) == (status, True)
    assert [path.name for path in catalog.root.iterdir()] == ["fix.patch"]


@pytest.mark.parametrize(
    "words", [("new",), ("new", "../x.py"), ("new", "nowhere/x.py"), ("new", "vllm"), ("a b", PATH)]
)
def test_bad_names_are_refused_before_the_editor_opens(patchbay, words):
    assert patchbay("edit", *words).status == 2


def test_a_patch_that_does_not_fit_is_sent_to_port(patchbay, venv):
    venv.ship({PATH: changed(WORKER, "config.timeout", "5")}, "0.36.0")
    assert "patchbay port fix" in patchbay("edit", "fix").err


def test_a_new_patch_that_collides_with_an_applied_one_says_so(patchbay, editor):
    patchbay("apply", "fix").ok()
    editor("timeout=10", "timeout=5")
    said = patchbay("edit", "mine", "a.py").ok().out
    assert "collides with fix" in said and "patchbay edit fix" in said and "apply mine" not in said


def test_an_edit_that_the_upper_patch_cannot_follow_points_to_that_patch(patchbay, venv, editor):
    patchbay("apply", "fix").ok()
    venv.edit(PATH, "timeout=60", "timeout=61")
    patchbay("capture", "--id", "upper").ok()
    editor("timeout=60", "timeout=90")
    refused = patchbay("edit", "fix")
    assert refused.status == 1 and "patchbay edit upper" in refused.err and "patchbay port" not in refused.err
    patchbay("revert", "upper", "fix").ok()
    editor("", "")
    patchbay("edit", "fix").ok()
    patchbay("apply", "fix").ok()
    assert venv.read(PATH) == changed(WORKER, "timeout=10", "timeout=90")


def test_kept_copies_are_named_once_the_patch_has_changed_under_them(patchbay, venv, editor):
    patchbay("apply", "fix").ok()
    editor("timeout=60", "timeout=(60")
    assert patchbay("edit", "fix").status == 1
    venv.edit(PATH, "timeout=60", "timeout=61")
    patchbay("capture", "--into", "fix").ok()
    kept = Path(patchbay("edit", "fix").ok().out.split()[-1])
    assert "timeout=(60" in (kept / PATH).read_text()
