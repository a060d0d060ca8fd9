import pytest

from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.install import digest
from patchbay._target.core.requests import Ledger
from patchbay._target.store import history
from patchbay._target.system import files
from patchbay._target.transaction import phases
from tests.support.writes import commit, redo, request, tree, undo


def records(venv):
    return {
        patch: (kept.record, kept.number) for patch, kept in history.ledger(venv.install).remembered.items()
    }


def test_reading_an_environment_with_no_history_writes_nothing(venv):
    before = tree(venv.site, times=True)
    assert history.ledger(venv.install) == Ledger({}, False, False, None, None, None, ())
    assert history.entries(venv.install, None) == []
    assert phases.recover(venv.install) == []
    for step in (undo, redo):
        with pytest.raises(PatchbayError, match=f"nothing to {step.__name__}"):
            step(venv)
    assert tree(venv.site, times=True) == before


def test_undo_and_redo_walk_through_files_and_records(venv):
    stages = [(venv.contents(), {})]
    for changed, kept in [
        ({"vllm/a.py": "a = 1\n"}, {"one": b"1"}),
        ({"vllm/a.py": "a = 2\n", "vllm/c.py": ""}, {"one": b"1 again", "two": b"2"}),
        ({}, {"three": b"3"}),
        ({"vllm/b.py": None}, {"one": None}),
    ]:
        commit(venv, changed, kept)
        stages.append((venv.contents(), records(venv)))
    position = 4
    for move in (-1, -1, 1, -1, -1, -1, 1, 1, 1, 1, -1):
        (undo if move < 0 else redo)(venv)
        position += move
        assert (venv.contents(), records(venv)) == stages[position]
        ledger = history.ledger(venv.install)
        assert (ledger.next_undo.number if ledger.next_undo else 0) == position
        assert (ledger.next_redo.number if ledger.next_redo else 5) == position + 1


def test_a_new_write_ends_the_redo_stack_and_the_log_keeps_everything(venv):
    commit(venv, {"vllm/a.py": "a = 1\n"})
    undo(venv)
    commit(venv, {"vllm/b.py": "b = 1\n"})
    assert history.ledger(venv.install).next_redo is None
    assert [entry.action for entry in history.entries(venv.install, None)] == ["apply", "undo", "apply"]
    assert [entry.number for entry in history.entries(venv.install, 2)] == [3, 2]


def test_undo_refuses_to_erase_an_edit_made_since(venv):
    commit(venv, {"vllm/a.py": "a = 1\n"})
    venv.write("vllm/a.py", "a = 1\nmine = 1\n")
    with pytest.raises(PatchbayError, match=r"(?s)vllm/a\.py was edited.*patchbay revert demo"):
        undo(venv)


def test_undo_accepts_a_file_that_was_already_put_back(venv):
    before = venv.contents()
    commit(venv, {"vllm/a.py": "a = 1\n", "vllm/b.py": "b = 1\n"})
    after = venv.contents()
    venv.write("vllm/a.py", before["vllm/a.py"])
    undo(venv)
    assert venv.contents() == before
    redo(venv)
    assert venv.contents() == after


def test_undo_refuses_after_an_upgrade_that_ships_the_same_patched_bytes(venv):
    commit(venv, {"vllm/a.py": "a = 1\n"}, {"one": b"1"})
    planned = history.step_request(venv.install, "undo")
    assert history.ledger(venv.install).remembered["one"].same_install
    venv.ship({"vllm/a.py": "a = 1\n"}, version="0.36.0")
    assert not history.ledger(venv.install).remembered["one"].same_install
    with pytest.raises(PatchbayError, match=r"was 0\.35\.0 then, and is 0\.36\.0 now"):
        undo(venv)
    with pytest.raises(PatchbayError, match="one build's files"):
        phases.commit(venv.install, planned)


def test_an_upgrade_concerns_only_the_patches_of_that_package(venv):
    venv.ship({"other/x.py": ""}, name="other")
    touches = (("one", "vllm"), ("two", "other"))
    commit(venv, {"vllm/a.py": "", "other/x.py": "x = 1\n"}, {"one": b"1", "two": b"2"}, touches=touches)
    venv.ship({"other/x.py": ""}, version="2", name="other")
    remembered = history.ledger(venv.install).remembered
    assert (remembered["one"].same_install, remembered["two"].same_install) == (True, False)


@pytest.mark.parametrize("rival", [undo, lambda venv: commit(venv, {"vllm/b.py": "b = 1\n"})])
def test_an_undo_that_another_writer_overtook_is_refused(venv, rival):
    commit(venv, {}, {"one": b"1"})
    planned = history.step_request(venv.install, "undo")
    rival(venv)
    for stale in (planned, planned._replace(after_entry=None)):
        with pytest.raises(PatchbayError, match="Another write finished"):
            phases.commit(venv.install, stale)


def test_only_intact_bytes_come_out_of_the_store(venv):
    shipped = venv.contents()["vllm/a.py"]
    commit(venv, {"vllm/a.py": "a = 1\n"})
    names = [digest(shipped), digest(b"never saved"), "../state.json", ""]
    assert history.stored(venv.install, names) == {digest(shipped): shipped}
    venv.write(f".patchbay/objects/{digest(shipped)}", "rot")
    assert history.stored(venv.install, names) == {}
    with pytest.raises(PatchbayError, match="saved files for this step are lost"):
        undo(venv)
    commit(venv, {"vllm/a.py": shipped})
    assert history.stored(venv.install, names) == {digest(shipped): shipped}


def test_reading_and_writing_touch_no_more_files_as_the_history_grows(venv, monkeypatch):
    def files_used():
        used = []
        with monkeypatch.context() as patched:
            for name in ("read_if_present", "names_if_present"):
                real = getattr(files, name)
                patched.setattr(files, name, lambda path, real=real: used.append(path) or real(path))
            history.ledger(venv.install)
            undo(venv)
            redo(venv)
        assert used and str(venv.site / ".patchbay/history") not in used
        return len(used), len((venv.site / ".patchbay/state.json").read_bytes()) // 400

    def grow(count):
        for number in range(count):
            phases.commit(venv.install, request(venv, {"vllm/a.py": f"a = {number}\n"}))

    grow(2)
    early = files_used()
    grow(40)
    assert files_used() == early
