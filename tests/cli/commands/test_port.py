"""`port` as a command. Its rules are tested in tests/ops/port."""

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
)
from tests.support.port_command import index as index
from tests.support.port_command import ship as ship
from tests.support.port_command import wipe as wipe
from tests.support.porting import PATH, WORKER, changed


def test_transcript(transcript, patchbay, catalog, wipe, snapshot):
    catalog.diff("commas", diff(*COMMAS))
    transcript("port", "commas")
    catalog.diff("broken", diff("engine.close()", "nowhere()"))
    patchbay("apply", "commas", "broken").ok()
    wipe(LONGER, *ADJACENT, "__name__", "__qualname__")
    transcript("port", "broken")
    transcript("apply", "--wiped")
    transcript("port", "--wiped")
    transcript("port", "fix")
    transcript("port", "fix", "--yes")
    catalog.diff("held", diff("engine.drain()", "elsewhere()"))
    transcript("port", "held")
    catalog.diff("clash", diff("config.retries", "config.tries"))
    transcript("port", "clash")
    transcript("port")
    assert transcript.text == snapshot


def test_the_json_has_the_base_and_each_hunk(patchbay, wipe):
    wipe((*LONGER, *COMMAS), *NEARBY)
    (entry,) = patchbay("port", "fix", "--json").ok().json["port"]
    assert (entry["id"], entry["base"], entry["saved"], entry["state"]) == ("fix", "0.1.0", True, "pristine")
    assert [(hunk["path"], hunk["outcome"]) for hunk in entry["hunks"]] == [(PATH, "merged"), (PATH, "fits")]


def test_what_was_wiped_goes_back_on_once_it_is_ported(patchbay, wipe):
    wipe(LONGER, *NEARBY)
    assert patchbay("apply", "--wiped").status == 1
    patchbay("port", "--wiped").ok()
    patchbay("apply", "--wiped").ok()


def test_from_names_the_base(patchbay, catalog, ship, index):
    ship("0.3.0", *NEARBY)
    for version in ("0.1.0", "0.2.0"):
        index.publish(version, {PATH: WORKER})
    catalog.diff("fix", diff(*LONGER))
    assert patchbay("port", "fix", "--from", "0.1.0", "--json").ok().json["port"][0]["base"] == "0.1.0"


def test_a_proposal_needs_yes(patchbay, venv, catalog, wipe):
    wipe(LONGER, *ADJACENT)
    before = files_in(catalog.root)
    ran = patchbay("port", "fix")
    assert (ran.status, files_in(catalog.root)) == (1, before)
    patchbay("port", "fix", "--yes").ok()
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
    assert ran.json["port"][0]["error"] and "changed too" in ran.json["port"][0]["hunks"][0]["reason"]


def test_a_patch_that_fits_is_left_alone(patchbay, catalog):
    catalog.diff("fix", diff(*LONGER))
    assert not patchbay("port", "fix", "--json").ok().json["port"][0]["saved"]
    assert list(files_in(catalog.root)) == ["fix.patch"]


def test_a_requirement_that_is_not_met_is_named_before_any_question(patchbay, catalog, ship):
    manifest = '[[require]]\nfile = "vllm/gone.py"\n[[edit]]\nkind = "diff"\nfrom = "d"\n'
    catalog.folder("fix", manifest, {"d": diff(*LONGER)})
    ship("0.2.0", *ADJACENT)
    ran = patchbay("port", "fix")
    assert (ran.status, ran.out) == (1, "") and "vllm/gone.py" in ran.err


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
    assert ran.status == status
    assert not any(entry["saved"] for entry in ran.json.get("port", []))
