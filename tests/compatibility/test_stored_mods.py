"""Mods of formats 1 and 2 give way to a newer export."""

import pytest

from tests.support.command import run_patchbay
from tests.support.exports import A, changing, export, run_mod, succeeds
from tests.support.venvs import Venv, unified

pytestmark = pytest.mark.slow


def test_a_new_export_replaces_what_an_old_mod_wrote(release, patchbay, venv, catalog, tmp_path):
    other = Venv(tmp_path / "other")
    before = other.contents()
    catalog.diff("fix", unified("vllm/a.py", A, changing(A, 5, 30)) + unified("vllm/c.py", None, "c = 1\n"))
    catalog.diff("other", unified("vllm/a.py", A, changing(A, 18)))

    def old(*args):
        return release("--env", venv.root, "--patches", catalog.root, *args)

    succeeds(run_mod(export(old, "mod", tmp_path / "then", "fix", "other"), other))
    catalog.diff("fix", unified("vllm/a.py", A, changing(A, 5)))
    ran = run_mod(export(patchbay, "mod", tmp_path / "now", "fix"), other)
    succeeds(ran)
    assert "other is not in this mod, and stays applied" in str(ran.stdout)
    assert (other.read("vllm/a.py"), "vllm/c.py" in other.contents()) == (changing(A, 5, 18), False)
    run_patchbay("--env", other.root, "revert", "fix", "other").ok()
    assert other.contents() == before
