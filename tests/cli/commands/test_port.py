"""What `port` says of each hunk, and what it saves."""

import json

import pytest

from tests.support.cluster import Cluster
from tests.support.port_command import (
    ADJACENT,
    CLASHING,
    COMMAS,
    LONGER,
    NEARBY,
    diff,
    files_in,
    outcomes,
    state,
)
from tests.support.port_command import index as index
from tests.support.port_command import ship as ship
from tests.support.port_command import wipe as wipe
from tests.support.porting import PATH, WORKER, changed


def test_a_proposal_needs_yes(patchbay, venv, catalog, wipe):
    wipe(LONGER, *ADJACENT)
    before = files_in(catalog.root)
    ran = patchbay("port", "fix")
    assert (ran.status, files_in(catalog.root)) == (1, before)
    assert "--yes" in ran.err and "config.attempts" in ran.out and "config.retries" in ran.out
    assert "timeout=60" in patchbay("port", "fix", "--yes").ok().out
    patchbay("apply", "--wiped").ok()
    assert venv.read(PATH) == changed(WORKER, *ADJACENT, *LONGER)


def test_with_a_conflict_nothing_is_saved_and_the_hunks_are_counted(patchbay, catalog, wipe):
    wipe((*LONGER, *COMMAS), *CLASHING)
    before = files_in(catalog.root)
    ran = patchbay("port", "fix", "--yes")
    assert (ran.status, files_in(catalog.root)) == (1, before)
    assert "1 of 2 hunks carry over" in ran.err
    ran = patchbay("port", "fix", "--json")
    assert (ran.status, outcomes(ran), ran.json["port"][0]["saved"]) == (1, ["conflict", "fits"], False)


def test_hunks_that_shipped_are_dropped(patchbay, venv, wipe):
    wipe((*LONGER, *COMMAS), *NEARBY, *COMMAS)
    assert outcomes(patchbay("port", "fix", "--json").ok()) == ["merged", "upstream"]
    patchbay("apply", "fix").ok()
    patchbay("revert", "fix").ok()
    assert venv.read(PATH) == changed(WORKER, *NEARBY, *COMMAS)


def test_a_patch_that_shipped_whole_then_reads_upstream(patchbay, wipe):
    wipe(LONGER, *NEARBY, *LONGER)
    assert outcomes(patchbay("port", "fix", "--json").ok()) == ["upstream"]
    assert state(patchbay) == "upstream"


def test_a_patch_that_fits_is_left_alone(patchbay, catalog):
    catalog.diff("fix", diff(*LONGER))
    assert "Nothing to port" in patchbay("port", "fix").ok().out
    assert list(files_in(catalog.root)) == ["fix.patch"]


def test_a_hunk_that_fits_only_in_a_new_copy_of_its_function_is_not_left_there(patchbay, venv, wipe):
    start = WORKER[WORKER.index("    def start") : WORKER.index("    def stop")]
    copy = start.replace("def start", "def rehearse")
    upstream = (*NEARBY, "    def stop", copy + "    def stop")
    wipe(LONGER, *upstream)
    patchbay("port", "fix", "--yes").ok()
    patchbay("apply", "--wiped").ok()
    assert venv.read(PATH) == changed(WORKER, *LONGER, *upstream)


def test_a_hunk_that_fits_only_in_another_function_is_shown_once(patchbay, wipe):
    stub = "    def start(self, config):\n        return None\n\n    def rehearse(self, config):"
    wipe(LONGER, "    def start(self, config):", stub)
    ran = patchbay("port", "fix", "--json")
    assert (ran.status, outcomes(ran)) == (1, ["review"])
    assert "Worker.rehearse" in ran.json["port"][0]["hunks"][0]["reason"]
    patchbay("port", "fix", "--yes").ok()
    assert outcomes(patchbay("port", "fix", "--json").ok()) == ["fits"]


def test_apply_names_what_was_wiped_and_needs_a_port(patchbay, wipe):
    wipe(LONGER, *NEARBY)
    refused = patchbay("apply", "--wiped")
    assert refused.status == 1 and "patchbay port --wiped" in refused.out
    patchbay("port", "--wiped").ok()
    patchbay("apply", "--wiped").ok()


def test_a_patch_that_fits_with_a_hunk_shipped_says_which(patchbay, wipe):
    wipe((*LONGER, *COMMAS), *COMMAS)
    ran = patchbay("port", "fix", "--json").ok()
    assert (outcomes(ran), ran.json["port"][0]["saved"]) == (["fits", "upstream"], False)


def test_a_requirement_that_is_not_met_is_named_before_any_question(patchbay, catalog, ship):
    manifest = '[[require]]\nfile = "vllm/gone.py"\n[[edit]]\nkind = "diff"\nfrom = "d"\n'
    catalog.folder("fix", manifest, {"d": diff(*LONGER)})
    ship("0.2.0", *ADJACENT)
    ran = patchbay("port", "fix")
    assert (ran.status, ran.out) == (1, "") and "vllm/gone.py" in ran.err


def test_a_patch_that_was_edited_after_it_went_on_is_not_ported(patchbay, venv, catalog):
    catalog.diff("fix", diff(*LONGER, *COMMAS))
    patchbay("apply", "fix").ok()
    venv.edit(PATH, "timeout=60", "timeout=61")
    ran = patchbay("port", "fix", "--yes")
    assert ran.status == 1 and "capture --into fix" in ran.err


@pytest.mark.parametrize("has_base", [True, False])
def test_a_stack_is_ported_from_the_bottom(patchbay, venv, catalog, ship, has_base):
    again = ("timeout=60", "timeout=90")
    catalog.diff("z-first", diff(*LONGER))
    upper = diff(*again, old=changed(WORKER, *LONGER))
    if has_base:
        catalog.diff("a-second", upper)
        patchbay("apply", "z-first", "a-second").ok()
    else:
        catalog.folder("a-second", 'needs = ["z-first"]\n[[edit]]\nkind = "diff"\nfrom = "d"\n', {"d": upper})
    ship("0.2.0", *NEARBY)
    entries = patchbay("port", "--wiped" if has_base else "a-second", "--json").ok().json["port"]
    assert [(entry["id"], entry["saved"]) for entry in entries] == [("z-first", True), ("a-second", True)]
    patchbay("apply", "--wiped" if has_base else "a-second").ok()
    assert venv.read(PATH) == changed(WORKER, *NEARBY, *LONGER, *again)


def test_one_conflict_does_not_stop_the_rest_of_a_set(patchbay, catalog, ship):
    catalog.diff("a-stuck", diff(*LONGER))
    catalog.diff("b-fine", diff(*COMMAS))
    patchbay("apply", "a-stuck", "b-fine").ok()
    ship("0.2.0", *CLASHING, "__name__", "__qualname__")
    ran = patchbay("port", "--wiped", "--json")
    assert (ran.status, [entry["saved"] for entry in ran.json["port"]]) == (1, [False, True])


def test_a_function_is_followed_to_another_file_on_another_host(catalog, tmp_path, monkeypatch):
    cluster = Cluster(tmp_path, catalog, monkeypatch, "a")
    node, describe = cluster.nodes["a"], WORKER[WORKER.index("def describe") :]
    node.ship({PATH: WORKER}, "0.1.0")
    catalog.diff("fix", diff(*COMMAS))
    cluster.patchbay("apply", "fix").ok()
    node.ship({PATH: changed(WORKER, "\n\n" + describe, ""), "vllm/c.py": describe}, "0.2.0")
    assert "moved to vllm/c.py" in cluster.patchbay("port", "fix", "--yes").ok().out
    cluster.patchbay("apply", "--wiped").ok()
    assert node.read("vllm/c.py") == changed(describe, *COMMAS)


@pytest.mark.parametrize(
    ("words", "status"), [((), 2), (("nope",), 2), (("fix", "--from", "x y"), 2), (("--wiped",), 0)]
)
def test_a_request_with_nothing_to_do_says_so(patchbay, catalog, words, status):
    catalog.diff("fix", diff(*LONGER))
    ran = patchbay("port", *words, "--json")
    assert (ran.status, [entry for entry in json.loads(ran.out).get("port", []) if entry["saved"]]) == (
        status,
        [],
    )
