"""The form that `port` stores beside the patch's earlier ones."""

import os

from patchbay._catalog import catalog as catalogs
from patchbay._ops import environments
from tests.support.command import run_patchbay
from tests.support.port_command import COMMAS, LONGER, NEARBY, diff, files_in, state
from tests.support.port_command import index as index
from tests.support.port_command import port as port
from tests.support.port_command import ship as ship
from tests.support.port_command import wipe as wipe
from tests.support.porting import PATH, WORKER, changed
from tests.support.venvs import Venv, unified


def test_a_ported_diff_keeps_its_id_and_fits_both_builds(port, patchbay, venv, catalog, ship, wipe):
    wipe((*LONGER, *COMMAS), *NEARBY)
    before = venv.contents(store=True)
    ran = port("fix").ok()
    assert (ran.saved, ran.only.port.base, ran.outcomes) == (["fix"], "0.1.0", ["merged", "fits"])
    assert venv.contents(store=True) == before
    assert diff(*LONGER, *COMMAS).encode() in files_in(catalog.root).values()
    for version, upstream in (("0.2.0", NEARBY), ("0.1.0", ())):
        ship(version, *upstream)
        assert state(patchbay) == "pristine"
        patchbay("apply", "fix").ok()
        assert (state(patchbay), venv.read(PATH)) == ("patched", changed(WORKER, *upstream, *LONGER, *COMMAS))
        patchbay("revert", "fix").ok()
        assert venv.read(PATH) == changed(WORKER, *upstream)


def test_a_form_that_someone_else_applied_reads_patched(port, venv, ship, wipe, tmp_path, catalog):
    wipe(LONGER, *NEARBY)
    port("fix").ok()
    other = Venv(tmp_path / "other")
    other.ship({PATH: WORKER}, "0.3.0")
    other.edit(PATH, *LONGER)
    ran = run_patchbay("status", "--json", "--env", other.root, "--patches", catalog.root)
    assert ran.patches["fix"]["state"] == "patched"


def test_a_diff_keeps_the_files_that_it_adds_and_deletes_and_their_modes(port, patchbay, venv, catalog, ship):
    program = "diff --git a/vllm/t.sh b/vllm/t.sh\nnew file mode 100755\n" + unified(
        "vllm/t.sh", None, "true\n"
    )
    catalog.diff("fix", diff(*LONGER) + unified("vllm/old.py", "x = 1\n", None) + program)
    ship("0.2.0", *NEARBY, **{"vllm/old.py": "x = 1\n"})
    assert port("fix").ok().outcomes == ["merged", "fits", "fits"]
    patchbay("apply", "fix").ok()
    assert os.access(venv.site / "vllm/t.sh", os.X_OK) and not (venv.site / "vllm/old.py").exists()


def test_edits_that_still_fit_stay_as_they_were_written(port, patchbay, venv, catalog, ship):
    manifest = f"""# my comment
title = "Mine"
versions = "<0.2"
[[edit]]
kind = "replace"
file = "{PATH}"
old = "helper(size, timeout=10"
new = "helper(size, timeout=60"
[[edit]]
kind = "append"
file = "vllm/b.py"
code = "EXTRA = 1"
[[edit]]
kind = "add-file"
file = "vllm/new.py"
from = "new.py"
"""
    catalog.folder("fix", manifest, {"new.py": "x = 1\n"})
    patchbay("apply", "fix").ok()
    ship("0.2.0", "= helper(size", "= helper(size * 2")
    port("fix", yes=True).ok()
    assert (catalog.root / "fix/patch.toml").read_text() == manifest
    assert 'kind = "append"' in (catalog.root / "fix/forms/0.2.0/form.toml").read_text()
    patchbay("apply", "--wiped").ok()
    assert "helper(size * 2, timeout=60" in venv.read(PATH) and "EXTRA = 1" in venv.read("vllm/b.py")
    assert patchbay("status", "--json").patches["fix"]["title"] == "Mine"


def test_a_built_in_patch_is_copied_and_keeps_its_id(port, patchbay, catalog, ship, monkeypatch, tmp_path):
    (built_in := tmp_path / "built-in").mkdir()
    (built_in / "fix.patch").write_text(diff(*LONGER))
    for module in (environments, catalogs):
        monkeypatch.setattr(module, "builtin_folder", lambda: str(built_in))
    ship("0.2.0", *NEARBY)
    port("fix").ok()
    assert (list(files_in(built_in)), state(patchbay)) == (["fix.patch"], "pristine")
    assert (catalog.root / "fix/fix.patch").read_text() == diff(*LONGER)


def test_a_diff_from_inside_the_package_follows_its_file(port, patchbay, venv, catalog):
    catalog.diff("fix", unified("a.py", WORKER, changed(WORKER, *LONGER)))
    patchbay("apply", "fix").ok()
    venv.ship({"vllm/workers/main.py": WORKER}, "0.2.0")
    port(wiped=True, yes=True).ok()
    patchbay("apply", "--wiped").ok()
    assert venv.read("vllm/workers/main.py") == changed(WORKER, *LONGER)
