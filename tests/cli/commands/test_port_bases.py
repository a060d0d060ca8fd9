"""Where `port` finds the files that a patch was written for, and those that it is to fit."""

import os
import shutil

from tests.support.port_command import LONGER, NEARBY, diff, state
from tests.support.port_command import index as index
from tests.support.port_command import ship as ship
from tests.support.port_command import wipe as wipe
from tests.support.porting import HELPER, PATH, WORKER, changed


def test_the_base_is_the_named_release_else_one_that_fits_else_the_context(patchbay, catalog, ship, index):
    def base(*flags):
        catalog.diff(patch_id := f"fix{len(os.listdir(catalog.root))}", diff(*LONGER))
        (entry,) = patchbay("port", patch_id, "--json", *flags).ok().json["port"]
        assert entry["saved"]
        return entry["base"]

    ship("0.4.0", *NEARBY)
    assert base() is None
    for version, text in (("0.1.0", WORKER), ("0.2.0", WORKER), ("0.3.0", changed(WORKER, *NEARBY))):
        index.publish(version, {PATH: text})
    assert base("--from", "0.1.0") == "0.1.0"
    assert base() == "0.2.0"
    catalog.diff("other", diff(*LONGER))
    assert "does not fit vLLM 0.3.0" in patchbay("port", "other", "--from", "0.3.0").err


def test_the_history_in_the_environment_gives_the_base_on_another_machine(
    patchbay, wipe, monkeypatch, tmp_path
):
    wipe(LONGER, *NEARBY)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "elsewhere"))
    assert patchbay("port", "fix", "--json").ok().json["port"][0]["base"] == "0.1.0"


def test_what_is_on_is_ported_to_a_release_before_the_upgrade(patchbay, venv, catalog, ship, index):
    index.publish("0.2.0", {PATH: changed(WORKER, *NEARBY), "vllm/b.py": HELPER})
    catalog.diff("fix", diff(*LONGER))
    patchbay("apply", "fix").ok()
    assert patchbay("port", "--applied", "--release", "0.2.0", "--json").ok().json["port"][0]["saved"]
    assert state(patchbay) == "patched"
    ship("0.2.0", *NEARBY)
    patchbay("apply", "--wiped").ok()
    assert venv.read(PATH) == changed(WORKER, *NEARBY, *LONGER)


def test_a_captured_patch_is_ported_from_a_build_that_is_on_no_index(patchbay, venv, ship):
    ship("0.1.1.dev5+gabc")
    patchbay("capture", "--id", "fix", "--", "sed", "-i", "s/timeout=10/timeout=60/", venv.site / PATH).ok()
    ship("0.2.0", *NEARBY)
    shutil.rmtree(venv.site / ".patchbay")
    assert patchbay("port", "fix", "--json").ok().json["port"][0]["base"] == "0.1.1.dev5+gabc"


def test_the_matrix_looks_for_the_base_as_port_does(patchbay, catalog, index):
    """Only the base tells that these lines were in another function."""
    new = changed(
        WORKER, *NEARBY, "    def start(self, config):\n", "    start = None\n\n    def stop(self, config):\n"
    )
    index.publish("0.1.0", {PATH: WORKER, "vllm/b.py": HELPER})
    index.publish("0.2.0", {PATH: new, "vllm/b.py": HELPER})
    catalog.diff("fix", diff(*LONGER))
    (column,) = patchbay("matrix", "fix", "--release", "0.2.0", "--json").ok().json["environments"]
    assert not column["patches"][0]["ports_by_itself"]
    assert patchbay("port", "fix", "--release", "0.2.0").status == 1
