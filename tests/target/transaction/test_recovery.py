import shutil

import pytest

from patchbay._target.core.errors import PatchbayError, sentence
from patchbay._target.core.requests import Change
from patchbay._target.store import history
from patchbay._target.transaction import phases
from tests.support.writes import commit, crash, request, tree, undo, without_store

SEVERAL = {"vllm/a.py": "a = 2\n", "vllm/b.py": None, "vllm/new/c.py": "c = 1\n"}


def rescued(venv):
    return {path.read_bytes(): path for path in (venv.site / ".patchbay/rescued").iterdir()}


@pytest.mark.parametrize("swapped", [False, True])
def test_a_killed_write_reads_interrupted_and_is_rolled_back(venv, swapped):
    before = tree(venv.site)
    crash(venv, SEVERAL, swapped, {"demo": b"record"})
    ledger = history.ledger(venv.install)
    assert (ledger.interrupted, ledger.busy, ledger.remembered, ledger.damage) == (True, False, {}, ())
    assert history.entries(venv.install, None) == []
    assert phases.recover(venv.install) == ["Rolled back the interrupted 'apply demo'."]
    assert tree(venv.site) == before


def test_the_next_write_settles_an_interrupted_one_and_says_so(venv):
    before = venv.contents()
    crash(venv, SEVERAL)
    prepared = phases.prepare(venv.install, request(venv, {"vllm/d.py": ""}))
    phases.finish(prepared.token)
    assert prepared.notes == ["Rolled back the interrupted 'apply demo'."]
    assert venv.contents() == {**before, "vllm/d.py": b""}


def test_a_write_that_is_refused_after_settling_still_tells_of_it(venv):
    crash(venv, SEVERAL)
    half_written = request(venv, {})._replace(changes=(Change("vllm/a.py", b"a = 2\n", b""),))
    with pytest.raises(PatchbayError, match="Rolled back the interrupted"):
        phases.commit(venv.install, half_written)


@pytest.mark.parametrize("path", SEVERAL)
def test_an_edit_made_after_the_crash_is_kept_and_named(venv, path):
    before = venv.contents()
    crash(venv, SEVERAL)
    venv.write(path, "mine = 1\n")
    said = sentence(phases.recover(venv.install))
    assert venv.contents() == before
    assert f"{path} had been edited since" in said
    assert str(rescued(venv)[b"mine = 1\n"]) in said


@pytest.mark.parametrize("path", SEVERAL)
def test_an_edit_to_a_file_that_the_write_never_reached_stays_in_place(venv, path):
    before = venv.contents()
    crash(venv, SEVERAL, swapped=False)
    venv.write(path, "mine = 1\n")
    phases.recover(venv.install)
    assert venv.contents(store=True) == {**before, path: b"mine = 1\n"}


def test_recovery_falls_back_on_the_store_when_the_spares_were_cleaned_away(venv):
    (venv.site / "vllm/b.py").chmod(0o755)
    before = tree(venv.site)
    crash(venv, SEVERAL)
    for spare in venv.site.rglob(".patchbay-*"):
        spare.unlink()
    phases.recover(venv.install)
    assert tree(venv.site) == before


def test_recovery_names_a_file_whose_old_bytes_are_gone(venv):
    crash(venv, {"vllm/a.py": "a = 2\n"})
    next(venv.site.rglob(".patchbay-*")).unlink()
    shutil.rmtree(venv.site / ".patchbay/objects")
    assert "patchbay restore vllm/a.py" in sentence(phases.recover(venv.install))
    assert venv.read("vllm/a.py") == "a = 2\n"


def test_recovery_puts_no_old_bytes_into_an_upgraded_package(venv):
    crash(venv, {"vllm/a.py": "a = 2\n", "vllm/b.py": None})
    venv.ship({"vllm/a.py": "a = 2\n"}, version="0.36.0")
    assert "replaced by another build" in sentence(phases.recover(venv.install))
    assert {path: data for path, data in venv.contents().items() if path.startswith("vllm/")} == {
        "vllm/__init__.py": b"",
        "vllm/a.py": b"a = 2\n",
    }


def test_a_crashed_environment_is_recovered_after_it_was_copied_elsewhere(venv, tmp_path):
    before = tree(venv.site)
    crash(venv, SEVERAL)
    copy = shutil.copytree(venv.site, tmp_path / "copy")
    phases.recover(venv.install._replace(site_packages=str(copy), package_dir=str(copy / "vllm")))
    assert tree(copy) == before


def flip_a_digit(path):
    path.write_bytes(path.read_bytes().replace(b'"time":1', b'"time":2'))


DAMAGES = {
    "emptied": lambda path: path.write_bytes(b""),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:40]),
    "binary": lambda path: path.write_bytes(bytes(range(256))),
    "a list": lambda path: path.write_text("[]"),
    "nested": lambda path: path.write_text("[" * 100_000),
    "one digit": flip_a_digit,
    "a folder": lambda path: (path.unlink(), path.mkdir()),
    "deleted": lambda path: path.unlink(),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_state_is_rebuilt_with_undo_intact(venv, damage):
    before = venv.contents()
    commit(venv, {"vllm/a.py": "a = 1\n"}, {"one": b"1"})
    commit(venv, {"vllm/b.py": "b = 1\n"}, {"two": b"2"})
    undo(venv)
    healthy = history.ledger(venv.install)
    DAMAGES[damage](venv.site / ".patchbay/state.json")
    damaged = tree(venv.site)
    assert "patchbay recover" in sentence(history.ledger(venv.install).damage)
    with pytest.raises(PatchbayError, match="patchbay recover"):
        commit(venv, {"vllm/c.py": ""})
    assert tree(venv.site) == damaged
    assert "Rebuilt" in sentence(phases.recover(venv.install))
    assert history.ledger(venv.install) == healthy
    undo(venv)
    assert venv.contents() == before


@pytest.mark.parametrize("name", ["journal.json", "state.json", "history/2.json"])
@pytest.mark.parametrize("damage", [damage for damage in DAMAGES if damage != "deleted"])
def test_a_crash_is_rolled_back_though_a_file_of_the_store_is_damaged(venv, name, damage):
    commit(venv, {"vllm/a.py": "a = 1\n"})
    before = without_store(tree(venv.site))
    crash(venv, SEVERAL)
    DAMAGES[damage](venv.site / ".patchbay" / name)
    assert history.ledger(venv.install).interrupted
    assert "Rolled back" in sentence(phases.recover(venv.install))
    assert without_store(tree(venv.site)) == before
    assert commit(venv, SEVERAL).number == 2


@pytest.mark.parametrize("crashed", [False, True])
def test_a_store_of_nothing_but_garbage_is_made_usable(venv, crashed):
    commit(venv, {"vllm/a.py": "a = 1\n"}, {"one": b"1"})
    if crashed:
        crash(venv, SEVERAL)
    for path in (venv.site / ".patchbay").rglob("*"):
        if path.is_file():
            path.write_text("garbage")
    said = sentence(phases.recover(venv.install))
    assert ("patchbay audit" in said) == crashed
    assert history.ledger(venv.install).damage == ()
    commit(venv, {"vllm/a.py": "a = 3\n"})
    assert [entry.files[0][0] for entry in history.entries(venv.install, None)] == ["vllm/a.py"]


def test_a_damaged_record_or_entry_hides_nothing_else(venv):
    commit(venv, {"vllm/a.py": "a = 1\n"}, {"one": b"first record", "two": b"second record"})
    next(p for p in (venv.site / ".patchbay/objects").iterdir() if p.read_bytes() == b"first record").unlink()
    venv.write(".patchbay/history/1.json", "{")
    ledger = history.ledger(venv.install)
    assert list(ledger.remembered) == ["two"]
    assert "patchbay recover" in sentence(ledger.damage)
    assert "record of one" in sentence(phases.recover(venv.install))
    assert history.ledger(venv.install) == ledger._replace(damage=())


def test_a_newer_format_is_neither_misread_nor_touched(venv):
    commit(venv, {"vllm/a.py": "a = 1\n"})
    venv.edit(".patchbay/state.json", '"format":1', '"format":2')
    before = tree(venv.site, times=True)
    assert "Upgrade Patchbay" in sentence(history.ledger(venv.install).damage)
    for attempt in (undo, lambda venv: commit(venv, SEVERAL), lambda venv: phases.recover(venv.install)):
        with pytest.raises(PatchbayError, match="Upgrade Patchbay"):
            attempt(venv)
    assert tree(venv.site, times=True) == before


@pytest.mark.parametrize("name", [".patchbay", ".patchbay/objects"])
def test_a_store_that_is_a_link_is_never_written_through(venv, tmp_path, name):
    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    (elsewhere / "journal.json").write_text("theirs")
    (venv.site / name).parent.mkdir(exist_ok=True)
    (venv.site / name).symlink_to(elsewhere)
    before = tree(elsewhere)
    for attempt in (lambda: commit(venv, SEVERAL), lambda: phases.recover(venv.install)):
        with pytest.raises(PatchbayError, match="Move it aside"):
            attempt()
    assert tree(elsewhere) == before
