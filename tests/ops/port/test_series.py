"""A series that names no `needs`, and that no journal has seen."""

import pytest

from tests.support.index import Index
from tests.support.port_command import port as port
from tests.support.porting import HELPER, PATH, WORKER, changed
from tests.support.venvs import unified

LOWER = ("timeout=10", "timeout=60")
UPPER = ("timeout=60", "timeout=90")
NEARBY = ("config.timeout", "config.timeout_s")
NEW = {PATH: changed(WORKER, *NEARBY), "vllm/b.py": HELPER}


@pytest.fixture(autouse=True)
def index(monkeypatch, venv, catalog):
    venv.ship({PATH: WORKER, "vllm/b.py": HELPER}, "0.1.0")
    catalog.diff("z-lower", unified(PATH, WORKER, changed(WORKER, *LOWER)))
    catalog.diff("a-upper", unified(PATH, changed(WORKER, *LOWER), changed(WORKER, *LOWER, *UPPER)))
    with Index(monkeypatch) as server:
        yield server


def saved(ran):
    return [(attempt.id, attempt.id in ran.saved, attempt.result.state.value) for attempt in ran.attempts]


def test_it_is_ported_from_the_bottom_in_whatever_order_it_is_named(port, patchbay, venv):
    venv.ship(NEW, "0.2.0")
    ran = port("a-upper", "z-lower").ok()
    assert saved(ran) == [("z-lower", True, "pristine"), ("a-upper", True, "pristine")]
    patchbay("apply", "a-upper").ok()
    assert venv.read(PATH) == changed(WORKER, *NEARBY, *LOWER, *UPPER)


def test_a_lower_patch_that_needs_a_port_is_named_and_left_alone(port, venv, catalog):
    venv.ship(NEW, "0.2.0")
    ran = port("a-upper")
    assert ran.table.unsettled == ["a-upper"]
    assert "It expects lines from z-lower." in " ".join(ran.only.port.notes)
    assert sorted(path.name for path in catalog.root.iterdir()) == ["a-upper.patch", "z-lower.patch"]


def test_text_that_fits_on_the_lower_patch_gets_a_form_that_names_it(port, patchbay, venv):
    assert saved(port("a-upper").ok()) == [("a-upper", True, "pristine")]
    patchbay("apply", "a-upper").ok()
    assert venv.read(PATH) == changed(WORKER, *LOWER, *UPPER)


def test_an_upper_patch_that_adds_a_file_needs_no_port(patchbay, catalog):
    text = (
        catalog.root / "a-upper.patch"
    ).read_text() + "--- /dev/null\n+++ b/vllm/c.py\n@@ -0,0 +1 @@\n+C = 1\n"
    catalog.diff("a-upper", text)
    status = patchbay("status", "--json").patches["a-upper"]
    assert not status["needs_port"] and "on top of z-lower" in status["reason"]


def test_the_matrix_marks_the_upper_patch_too(patchbay, index):
    index.publish("0.2.0", NEW)
    ran = patchbay("matrix", "a-upper", "z-lower", "--release", "0.2.0", "--json").ok()
    assert [patch["ports_by_itself"] for patch in ran.json["environments"][0]["patches"]] == [True, True]
    said = patchbay("matrix", "a-upper", "z-lower", "--release", "0.2.0").out
    assert "patchbay port z-lower a-upper --release 0.2.0" in said


def test_advice_for_a_stack_names_the_release_that_it_is_ported_to(patchbay, index):
    patchbay("apply", "z-lower", "a-upper").ok()
    index.publish("0.2.0", {**NEW, PATH: changed(WORKER, "timeout=10", "timeout=20")})
    ran = patchbay("port", "--applied", "--release", "0.2.0")
    assert ran.status == 1 and "patchbay port z-lower a-upper --release 0.2.0" in ran.out
    assert "patchbay port z-lower --release 0.2.0" in ran.out
