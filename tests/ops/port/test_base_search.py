"""Where `port` finds the files that a patch was written for, and those that it is to fit."""

import os
import shutil

from patchbay._ops.port import base_search
from tests.support.port_command import LONGER, NEARBY, diff, state
from tests.support.port_command import index as index
from tests.support.port_command import port as port
from tests.support.port_command import ship as ship
from tests.support.port_command import wipe as wipe
from tests.support.porting import HELPER, PATH, WORKER, changed
from tests.support.venvs import unified


def test_the_base_is_the_named_release_else_one_that_fits_else_the_context(port, catalog, ship, index):
    def base(start=None):
        catalog.diff(patch_id := f"fix{len(os.listdir(catalog.root))}", diff(*LONGER))
        ran = port(patch_id, start=start).ok()
        assert ran.saved == [patch_id]
        return ran.only.port.base

    ship("0.4.0", *NEARBY)
    assert base() is None
    for version, text in (("0.1.0", WORKER), ("0.2.0", WORKER), ("0.3.0", changed(WORKER, *NEARBY))):
        index.publish(version, {PATH: text})
    assert base("0.1.0") == "0.1.0"
    assert base() == "0.2.0"
    catalog.diff("other", diff(*LONGER))
    assert "does not fit vLLM 0.3.0" in port("other", start="0.3.0").only.error.title


def test_the_history_in_the_environment_gives_the_base_on_another_machine(port, wipe, monkeypatch, tmp_path):
    wipe(LONGER, *NEARBY)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "elsewhere"))
    assert port("fix").ok().only.port.base == "0.1.0"


def test_what_is_on_is_ported_to_a_release_before_the_upgrade(port, patchbay, venv, catalog, ship, index):
    index.publish("0.2.0", {PATH: changed(WORKER, *NEARBY), "vllm/b.py": HELPER})
    catalog.diff("fix", diff(*LONGER))
    patchbay("apply", "fix").ok()
    assert port(applied=True, release="0.2.0").ok().saved == ["fix"]
    assert state(patchbay) == "patched"
    ship("0.2.0", *NEARBY)
    patchbay("apply", "--wiped").ok()
    assert venv.read(PATH) == changed(WORKER, *NEARBY, *LONGER)


def test_a_captured_patch_is_ported_from_a_build_that_is_on_no_index(port, patchbay, venv, ship):
    ship("0.1.1.dev5+gabc")
    patchbay("capture", "--id", "fix", "--", "sed", "-i", "s/timeout=10/timeout=60/", venv.site / PATH).ok()
    ship("0.2.0", *NEARBY)
    shutil.rmtree(venv.site / ".patchbay")
    assert port("fix").ok().only.port.base == "0.1.1.dev5+gabc"


def test_the_matrix_looks_for_the_base_as_port_does(port, patchbay, catalog, index):
    """Only the base tells that these lines were in another function."""
    new = changed(
        WORKER, *NEARBY, "    def start(self, config):\n", "    start = None\n\n    def stop(self, config):\n"
    )
    index.publish("0.1.0", {PATH: WORKER, "vllm/b.py": HELPER})
    index.publish("0.2.0", {PATH: new, "vllm/b.py": HELPER})
    catalog.diff("fix", diff(*LONGER))
    (column,) = patchbay("matrix", "fix", "--release", "0.2.0", "--json").ok().json["environments"]
    assert not column["patches"][0]["ports_by_itself"]
    assert port("fix", release="0.2.0").table.unsettled == ["fix"]


def test_a_backport_finds_its_base_however_many_releases_are_earlier(port, catalog, ship, index, monkeypatch):
    monkeypatch.setattr(base_search, "MAX_RELEASES_TRIED", 3)
    monkeypatch.setattr(base_search, "RELEASES_AT_ONCE", 1)
    ship("0.4.0", *NEARBY)
    for version in ("0.1.0", "0.2.0", "0.3.0"):
        index.publish(version, {PATH: changed(WORKER, *NEARBY)})
    index.publish("0.5.0", {PATH: WORKER})
    catalog.diff("fix", diff(*LONGER))
    assert port("fix").ok().only.port.base == "0.5.0"


def test_a_wiped_patch_needs_a_port_though_its_new_file_is_left(port, patchbay, venv, catalog, ship):
    catalog.diff("fix", diff(*LONGER) + "--- /dev/null\n+++ b/vllm/c.py\n@@ -0,0 +1 @@\n+C = 1\n")
    patchbay("apply", "fix").ok()
    ship("0.2.0", *NEARBY)
    venv.write("vllm/c.py", "C = 1\n")
    status = patchbay("status", "--json").patches["fix"]
    assert status["needs_port"] and status["reason"].startswith("Needs a port: 1 of 2 hunks fit.")
    assert "patchbay port fix" in status["reason"]
    port(wiped=True).ok()
    patchbay("apply", "--wiped").ok()
    assert venv.read(PATH) == changed(WORKER, *NEARBY, *LONGER)


def test_a_new_text_for_another_build_points_to_port_while_the_old_one_is_on(port, patchbay, venv, catalog):
    catalog.diff("fix", diff(*LONGER))
    patchbay("apply", "fix").ok()
    other = changed(WORKER, *NEARBY)
    catalog.diff("fix", unified(PATH, other, changed(other, "timeout=10", "timeout=90")))
    assert "patchbay port fix" in patchbay("apply", "fix").err
    port("fix").ok()
    patchbay("apply", "fix").ok()
    assert venv.read(PATH) == changed(WORKER, "timeout=10", "timeout=90")
