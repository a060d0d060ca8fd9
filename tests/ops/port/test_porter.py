"""What a port finds for each hunk, what it saves, and when it refuses."""

import pytest

from tests.support.port_command import (
    CLASHING,
    COMMAS,
    LONGER,
    NEARBY,
    diff,
    state,
)
from tests.support.port_command import index as index
from tests.support.port_command import port as port
from tests.support.port_command import ship as ship
from tests.support.port_command import wipe as wipe
from tests.support.porting import PATH, WORKER, changed


def test_hunks_that_shipped_are_dropped(port, patchbay, venv, wipe):
    wipe((*LONGER, *COMMAS), *NEARBY, *COMMAS)
    assert port("fix").ok().outcomes == ["merged", "upstream"]
    patchbay("apply", "fix").ok()
    patchbay("revert", "fix").ok()
    assert venv.read(PATH) == changed(WORKER, *NEARBY, *COMMAS)


def test_a_patch_that_shipped_whole_then_reads_upstream(port, patchbay, wipe):
    wipe(LONGER, *NEARBY, *LONGER)
    assert port("fix").ok().outcomes == ["upstream"]
    assert state(patchbay) == "upstream"


def test_a_hunk_that_fits_only_in_a_new_copy_of_its_function_is_not_left_there(port, patchbay, venv, wipe):
    start = WORKER[WORKER.index("    def start") : WORKER.index("    def stop")]
    copy = start.replace("def start", "def rehearse")
    upstream = (*NEARBY, "    def stop", copy + "    def stop")
    wipe(LONGER, *upstream)
    port("fix", yes=True).ok()
    patchbay("apply", "--wiped").ok()
    assert venv.read(PATH) == changed(WORKER, *LONGER, *upstream)


def test_a_hunk_that_fits_only_in_another_function_is_shown_once(port, wipe):
    stub = "    def start(self, config):\n        return None\n\n    def rehearse(self, config):"
    wipe(LONGER, "    def start(self, config):", stub)
    ran = port("fix")
    assert (ran.table.unsettled, ran.outcomes) == (["fix"], ["review"])
    assert "Worker.rehearse" in ran.reasons
    port("fix", yes=True).ok()
    assert port("fix").ok().outcomes == ["fits"]


def test_a_patch_that_fits_with_a_hunk_shipped_says_which(port, wipe):
    wipe((*LONGER, *COMMAS), *COMMAS)
    ran = port("fix").ok()
    assert (ran.outcomes, ran.saved) == (["fits", "upstream"], [])


def test_a_patch_that_was_edited_after_it_went_on_is_not_ported(port, patchbay, venv, catalog):
    catalog.diff("fix", diff(*LONGER, *COMMAS))
    patchbay("apply", "fix").ok()
    venv.edit(PATH, "timeout=60", "timeout=61")
    way = port("fix", yes=True).only.error.hint
    assert (way.verb, way.flags) == ("capture", ("--into", "fix"))


@pytest.mark.parametrize("has_base", [True, False])
def test_a_stack_is_ported_from_the_bottom(port, patchbay, venv, catalog, ship, has_base):
    again = ("timeout=60", "timeout=90")
    catalog.diff("z-first", diff(*LONGER))
    upper = diff(*again, old=changed(WORKER, *LONGER))
    if has_base:
        catalog.diff("a-second", upper)
        patchbay("apply", "z-first", "a-second").ok()
    else:
        catalog.folder("a-second", 'needs = ["z-first"]\n[[edit]]\nkind = "diff"\nfrom = "d"\n', {"d": upper})
    ship("0.2.0", *NEARBY)
    ran = port(wiped=True) if has_base else port("a-second")
    assert ran.ok().saved == ["z-first", "a-second"]
    patchbay("apply", "--wiped" if has_base else "a-second").ok()
    assert venv.read(PATH) == changed(WORKER, *NEARBY, *LONGER, *again)


def test_one_conflict_does_not_stop_the_rest_of_a_set(port, patchbay, catalog, ship):
    catalog.diff("a-stuck", diff(*LONGER))
    catalog.diff("b-fine", diff(*COMMAS))
    patchbay("apply", "a-stuck", "b-fine").ok()
    ship("0.2.0", *CLASHING, "__name__", "__qualname__")
    ran = port(wiped=True)
    assert (ran.table.unsettled, ran.saved) == (["a-stuck"], ["b-fine"])
