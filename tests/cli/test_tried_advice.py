"""A refusal suggests no apply or revert that would be refused in its turn."""

import re
import shlex

import pytest

from tests.support.cluster import changing_line
from tests.support.command import run_patchbay
from tests.support.one_patch import A, state
from tests.support.venvs import unified

pytestmark = pytest.mark.usefixtures("one")


def suggested(ran):
    assert ran.status == 1
    return re.findall(r"with:\s+patchbay (.*?) --env", ran.err)


def test_undo_suggests_revert_where_that_keeps_the_edit(patchbay, venv):
    patchbay("apply", "one").ok()
    venv.edit("vllm/a.py", "= 30\n", "= 7\n")
    assert suggested(patchbay("undo")) == ["revert one", "undo --force"]


@pytest.mark.parametrize("flags", [(), ("--dry-run",)])
def test_undo_suggests_no_revert_of_a_drifted_patch(patchbay, venv, flags):
    patchbay("apply", "one").ok()
    venv.edit("vllm/a.py", "= 1000\n", "= 7\n")
    assert suggested(patchbay("undo", *flags)) == ["diff one", "undo --force"]
    assert "patchbay revert" not in patchbay("undo", "--json").out


def test_redo_suggests_no_apply_of_a_drifted_patch(patchbay, venv):
    patchbay("apply", "one").ok()
    patchbay("undo").ok()
    venv.edit("vllm/a.py", "= 10\n", "= 7\n")
    assert suggested(patchbay("redo")) == ["diff one", "redo --force"]


def test_undo_suggests_no_apply_of_a_patch_that_no_catalog_has(patchbay, venv):
    patchbay("apply", "one").ok()
    patchbay("revert", "one").ok()
    venv.edit("vllm/a.py", "= 30\n", "= 7\n")
    assert suggested(patchbay("undo")) == ["apply one", "undo --force"]
    assert suggested(run_patchbay("undo", "--env", str(venv.root))) == ["undo --force"]


def test_force_that_cannot_find_the_place_gives_way_to_restore(patchbay, venv):
    venv.write("vllm/a.py", A.replace("line_", "row_", 14))
    assert suggested(patchbay("apply", "one")) == ["diff one", "restore vllm/a.py"]


def test_a_rival_comes_off_with_the_patch_that_needs_it(patchbay, catalog):
    catalog.diff("rival", unified("vllm/a.py", A, A.replace("= 10\n", "= 5\n")))
    folder = catalog.root / "needy"
    folder.mkdir()
    (folder / "b.diff").write_text(changing_line(10, "vllm/b.py"))
    (folder / "patch.toml").write_text(
        'title = "Needy"\nneeds = ["rival"]\n[[edit]]\nkind = "diff"\nfrom = "b.diff"\n'
    )
    patchbay("apply", "needy").ok()
    [step] = suggested(patchbay("apply", "one"))
    assert step == "revert needy rival"
    patchbay(*shlex.split(step)).ok()
    patchbay("apply", "one").ok()
    assert state(patchbay) == "patched"
