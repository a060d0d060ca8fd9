import pytest

from patchbay._ops import history
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Scope
from patchbay._ops.history import propose_rewind
from patchbay._ops.write.commit import commit
from patchbay._target.core.errors import PatchbayError
from tests.support.app_samples import FIVE, A
from tests.support.venvs import Venv, unified

STEPS = ["apply alpha", "apply cover added", "undo", "apply added", "revert alpha", "revert added", "undo"]


@pytest.fixture(autouse=True)
def patches(catalog):
    catalog.diff("alpha", unified("vllm/a.py", A, FIVE))
    catalog.diff("cover", unified("vllm/a.py", FIVE, FIVE.replace("'five'", "'V'")))
    catalog.folder(
        "added", '[[edit]]\nkind = "add-file"\nfile = "vllm/new/x.py"\nfrom = "x"\n', {"x": "x = 1\n"}
    )


def go_back(venvs, number):
    environments = [each for venv in venvs for each in Scope(str(venv.root)).for_writing()]
    (entry,) = (each for each in history.entries(environments[0]) if each.number == number)
    commit(propose_rewind(environments, entry), Dialogue())


def test_every_earlier_moment_comes_back_whole_even_one_that_undo_cannot_reach(venv, patchbay):
    def moment():
        states = {
            name: (each["state"], each["lost"]) for name, each in patchbay("status", "--json").patches.items()
        }
        return venv.contents(), states

    moments = []
    for step in STEPS:
        patchbay(*step.split()).ok()
        moments.append(moment())
    for number in (2, 6, 1, 4, 5, 3):
        go_back([venv], number)
        assert moment() == moments[number - 1], number


@pytest.mark.parametrize("later", [[], ["revert alpha"]])
def test_an_edit_by_someone_else_is_never_erased(venv, patchbay, later):
    patchbay("apply", "added").ok()
    patchbay("apply", "alpha").ok()
    venv.edit("vllm/a.py", "line_35 = 35", "line_35 = 'theirs'")
    for step in later:
        patchbay(*step.split()).ok()
    before = venv.contents()
    if later:
        go_back([venv], 2)  # The edit came after this entry, but before the only write that is taken back.
        assert "theirs" in venv.read("vllm/a.py")
        before = venv.contents()
    with pytest.raises(PatchbayError, match="would erase edits"):
        go_back([venv], 1)
    assert venv.contents() == before


def test_a_node_that_took_no_part_in_the_entry_stops_it_everywhere(venv, patchbay, tmp_path):
    patchbay("apply", "alpha").ok()
    patchbay("apply", "added").ok()
    before = venv.contents()
    with pytest.raises(PatchbayError, match="took no part"):
        go_back([venv, Venv(tmp_path / "other")], 1)
    assert venv.contents() == before
