"""Undo and redo: on all nodes or none, and with a way forward from every refusal."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from tests.support.cluster import Cluster, changing_line
from tests.support.command import run_patchbay

EDITS = {
    "broken": lambda text: text + "def (\n",
    "elsewhere": lambda text: text + "mine = 1\n",
    "same line": lambda text: re.sub(r"line_10 = .*", "line_10 = 7", text),
    "removed": None,
}


@pytest.fixture(autouse=True)
def patches(catalog):
    catalog.diff("one", changing_line(10) + changing_line(10, "vllm/b.py"))
    catalog.diff("two", changing_line(30))


@pytest.fixture
def cluster(tmp_path, catalog, monkeypatch):
    return Cluster(tmp_path, catalog, monkeypatch, "ab")


def suggested(text):
    return [shlex.split(command) for command in re.findall(r"with: patchbay (.*)", text)]


def has_one(venv):
    return ["_10 = 1000" in venv.read(path) for path in ("vllm/a.py", "vllm/b.py")]


@pytest.mark.parametrize("choice", [0, -1], ids=["first", "last"])
@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("action", ["undo", "redo"])
def test_following_the_advice_of_a_refusal_ends_the_problem(patchbay, venv, action, edit, choice):
    patchbay("apply", "one").ok()
    if action == "redo":
        patchbay("undo").ok()
    file = venv.site / "vllm/a.py"
    file.write_text(EDITS[edit](file.read_text())) if EDITS[edit] else file.unlink()
    ran = patchbay(action)
    assert ran.status == 1
    for _ in range(3):
        if ran.status:
            writes = [command for command in suggested(ran.err) if command[0] != "diff"]
            ran = run_patchbay(*writes[choice])
    ran.ok()
    assert has_one(venv) == [action == "redo"] * 2
    compile(file.read_text(), "a.py", "exec")


def test_a_forced_undo_keeps_the_edit_that_it_overwrites(patchbay, venv):
    before = venv.contents()
    patchbay("apply", "one").ok()
    edited = venv.read("vllm/a.py") + "def (\n"
    venv.write("vllm/a.py", edited)
    (copy,) = re.findall(r"Its copy: (.*)", patchbay("undo", "--force").ok().out)
    assert Path(copy).read_text() == edited and venv.contents() == before


def test_lost_bytes_lead_to_a_command_that_does_without_them(patchbay, venv):
    original = venv.read("vllm/a.py")
    patchbay("apply", "one").ok()
    next(
        path for path in (venv.site / ".patchbay/objects").iterdir() if path.read_text() == original
    ).unlink()
    run_patchbay(*suggested(patchbay("undo").err)[0]).ok()
    assert has_one(venv) == [False, False]


@pytest.mark.parametrize("obstacle", ["a later write", "a new container"])
def test_redo_takes_every_node_or_none(cluster, obstacle):
    cluster.patchbay("apply", "one").ok()
    cluster.patchbay("undo").ok()
    if obstacle == "a later write":
        cluster.patchbay("apply", "two", on="b").ok()
    else:
        shutil.rmtree(cluster.nodes["b"].site / ".patchbay")
    before = cluster.contents()
    ran = cluster.patchbay("redo")
    assert ran.status == 1 and "ssh:b" in ran.err and cluster.contents() == before
    run_patchbay(*suggested(ran.err)[0]).ok()
    assert all(has_one(node) == [True, True] for node in cluster.nodes.values())


@pytest.mark.parametrize("obstacle", ["an edit", "no history", "a damaged history"])
def test_undo_takes_every_node_or_none(cluster, obstacle):
    cluster.patchbay("apply", "one").ok()
    node = cluster.nodes["b"]
    if obstacle == "an edit":
        node.edit("vllm/a.py", "line_20 = 20", "line_20 = 0")
    elif obstacle == "no history":
        shutil.rmtree(node.site / ".patchbay")
    else:
        node.write(".patchbay/history/1.json", "{")
    before = cluster.contents()
    assert cluster.patchbay("undo").status == 1 and cluster.contents() == before


@pytest.mark.parametrize("action", ["undo", "redo"])
def test_a_node_that_is_left_out_is_named_with_the_command_for_it(cluster, action):
    cluster.patchbay("apply", "one").ok()
    if action == "redo":
        assert "leaves out" not in cluster.patchbay("undo").ok().out
    said = cluster.patchbay(action, on="a").ok().out
    (warning,) = [line for line in said.splitlines() if "leaves out" in line]
    run_patchbay(*suggested(warning)[0]).ok()
    assert all(has_one(node) == [action == "redo"] * 2 for node in cluster.nodes.values())


def test_a_change_made_on_one_node_after_another_is_undone_and_redone_on_all(cluster):
    before = cluster.contents()
    for name in cluster.nodes:
        cluster.patchbay("apply", "one", on=name).ok()
    after = cluster.contents()
    cluster.patchbay("undo").ok()
    assert cluster.contents() == before
    cluster.patchbay("redo").ok()
    assert cluster.contents() == after


def test_undo_spares_the_nodes_that_had_the_patch_before_a_write_to_all(cluster):
    for name in list(cluster.nodes)[1:]:
        cluster.patchbay("apply", "one", on=name).ok()
    before = cluster.contents()
    cluster.patchbay("apply", "one").ok()
    cluster.patchbay("undo").ok()
    assert cluster.contents() == before


def test_an_undo_on_all_nodes_catches_up_the_one_that_was_left_out(cluster):
    before = cluster.contents()
    cluster.patchbay("apply", "one").ok()
    cluster.patchbay("undo", on="a").ok()
    assert "leaves out" not in cluster.patchbay("undo").ok().out and cluster.contents() == before
