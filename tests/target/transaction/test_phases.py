import os
import py_compile
import signal
import subprocess

import pytest

from patchbay._target.core.errors import PatchbayError, StaleError
from patchbay._target.core.install import digest
from patchbay._target.core.requests import Change
from patchbay._target.store import history
from patchbay._target.transaction import phases, write_lock
from tests.support.writes import commit, redo, request, tree, undo, without_store, writer_script

SEVERAL = {
    "vllm/a.py": "a = 2\n",
    "vllm/b.py": None,
    "vllm/new/deep/c.py": "c = 1\n",
    "extra/__init__.py": "",
}


def refusal(venv, wanted, kind=PatchbayError):
    before = tree(venv.site, times=True)
    with pytest.raises(kind) as checked:
        phases.check(venv.install, wanted)
    with pytest.raises(kind) as committed:
        phases.commit(venv.install, wanted)
    assert str(checked.value) == str(committed.value)
    assert tree(venv.site, times=True) == before
    assert not write_lock.is_held(os.fspath(venv.site))
    return str(committed.value)


def test_a_write_edits_adds_and_removes_and_leaves_nothing_else(venv):
    expected = {**venv.contents(), **{path: (text or "").encode() for path, text in SEVERAL.items()}}
    del expected["vllm/b.py"]
    entry = commit(venv, SEVERAL, who="ada", group="g1")
    assert venv.contents() == expected
    assert (entry.number, entry.who, entry.group, entry.vllm_version) == (1, "ada", "g1", "0.35.0")
    assert history.entries(venv.install, None) == [entry]


def test_a_check_writes_nothing(venv):
    before = tree(venv.site, times=True)
    assert phases.check(venv.install, request(venv, SEVERAL)) == []
    assert tree(venv.site, times=True) == before


def test_every_file_that_does_not_compile_is_named_with_its_line(venv):
    said = refusal(venv, request(venv, {"vllm/a.py": "x = 1\nreturn x\n", "vllm/c.py": "def (:\n"}))
    assert "vllm/a.py:2: 'return' outside function" in said
    assert "vllm/c.py:1:" in said


def test_shipped_bytes_and_undone_bytes_need_not_compile(venv):
    venv.ship({"vllm/a.py": "shipped (\n"})
    venv.write("vllm/a.py", "edited (\n")
    commit(venv, {"vllm/a.py": "shipped (\n"})
    undo(venv)
    assert venv.read("vllm/a.py") == "edited (\n"


def test_a_bare_folder_is_compiled_with_our_python_and_says_so(venv):
    (note,) = phases.check(venv.install._replace(python=None), request(venv, {"vllm/a.py": "a = 2\n"}))
    assert "no interpreter" in note


def test_a_file_edited_after_planning_is_refused(venv):
    wanted = request(venv, SEVERAL)
    venv.write("vllm/b.py", "theirs = 1\n")
    assert "vllm/b.py" in refusal(venv, wanted, StaleError)


def test_an_edit_to_a_file_that_was_only_read_is_refused(venv):
    wanted = request(venv, {"vllm/a.py": "a = 2\n"}, relies_on=(("vllm/b.py", digest(b"earlier")),))
    assert "vllm/b.py" in refusal(venv, wanted, StaleError)


def test_a_file_edited_between_the_phases_keeps_the_edit(venv):
    token = phases.prepare(venv.install, request(venv, SEVERAL)).token
    expected = {path: data for path, data in venv.contents().items() if ".patchbay-" not in path}
    venv.write("vllm/a.py", "theirs = 1\n")
    with pytest.raises(StaleError):
        phases.swap(token)
    assert venv.contents(store=True) == {**expected, "vllm/a.py": b"theirs = 1\n"}


@pytest.mark.parametrize(
    "paths",
    [
        ["../x.py"],
        ["/tmp/x.py"],
        [".patchbay/state.json"],
        ["vllm"],
        ["vllm/a.py/x.py"],
        ["vllm/x", "vllm/x/y"],
        ["vllm/x.py", "vllm/x.py"],
        ["vllm/x.py", "vllm/here/x.py"],
        ["vllm/out/x.py"],
        ["vllm/pipe"],
    ],
)
def test_paths_that_cannot_hold_a_file_are_refused(venv, tmp_path, paths):
    (venv.site / "vllm/here").symlink_to(".")
    (venv.site / "vllm/out").symlink_to(tmp_path)
    os.mkfifo(venv.site / "vllm/pipe")
    changes = tuple(Change(path, None, b"") for path in paths)
    assert paths[-1] in refusal(venv, request(venv, {})._replace(changes=changes))


@pytest.mark.parametrize("swapped", [False, True])
def test_an_abort_puts_back_the_very_same_files(venv, swapped):
    before, inode = tree(venv.site), (venv.site / "vllm/a.py").stat().st_ino
    token = phases.prepare(venv.install, request(venv, SEVERAL)).token
    if swapped:
        phases.swap(token)
        assert venv.read("vllm/a.py") == "a = 2\n"
    phases.abort(token)
    phases.abort(token)
    assert tree(venv.site) == before
    assert (venv.site / "vllm/a.py").stat().st_ino == inode
    with pytest.raises(PatchbayError, match="already ended"):
        phases.finish(token)


def test_waiting_for_the_lock_ends_and_says_why(venv, monkeypatch):
    monkeypatch.setattr(write_lock, "MAX_WAIT_SECONDS", 0.05)
    token = phases.prepare(venv.install, request(venv, {"vllm/a.py": "a = 2\n"})).token
    ledger = history.ledger(venv.install)
    with pytest.raises(PatchbayError, match="Another write is under way"):
        commit(venv, {"vllm/b.py": "b = 2\n"})
    phases.finish(token)
    assert (ledger.busy, ledger.interrupted, ledger.damage) == (True, False, ())


def test_mode_and_a_hard_linked_twin_are_kept(venv, tmp_path):
    file, twin = venv.site / "vllm/a.py", tmp_path / "twin"
    file.chmod(0o550)
    os.link(file, twin)
    shipped = twin.read_bytes()
    commit(venv, {"vllm/a.py": "a = 2\n"})
    assert (file.stat().st_mode & 0o7777, file.read_bytes()) == (0o550, b"a = 2\n")
    assert (twin.read_bytes(), twin.stat().st_nlink) == (shipped, 1)


def test_a_symlinked_file_is_replaced_and_not_written_through(venv, tmp_path):
    file, cached = venv.site / "vllm/a.py", tmp_path / "cached.py"
    file.rename(cached)
    file.symlink_to(cached)
    shipped = cached.read_bytes()
    token = phases.prepare(venv.install, request(venv, {"vllm/a.py": "a = 2\n"})).token
    phases.swap(token)
    phases.abort(token)
    assert file.is_symlink()
    commit(venv, {"vllm/a.py": "a = 2\n"})
    assert (file.is_symlink(), file.stat().st_mode, cached.read_bytes()) == (
        False,
        cached.stat().st_mode,
        shipped,
    )


def test_what_is_new_is_readable_by_all_whatever_the_umask(venv):
    before = tree(venv.site)
    umask = os.umask(0o077)
    try:
        commit(venv, SEVERAL)
    finally:
        os.umask(umask)
    modes = {facts[0] & 0o755 for path, facts in tree(venv.site).items() if path not in before}
    assert modes == {0o644, 0o755}


def test_the_saved_bytes_of_a_private_file_stay_private(venv):
    (venv.site / "vllm/a.py").chmod(0o600)
    commit(venv, {"vllm/a.py": "secret = 2\n"})
    assert {path.stat().st_mode & 0o777 for path in (venv.site / ".patchbay/objects").iterdir()} == {0o600}


def test_emptied_folders_go_and_come_back_as_they_were(venv):
    venv.write("tool/bin/run.py", "run = 1\n")
    (venv.site / "tool/bin/run.py").chmod(0o755)
    (venv.site / "tool/bin").chmod(0o750)
    before = tree(venv.site)
    venv.write("tool/bin/__pycache__/other.cpython-39.pyc", "")
    commit(venv, {"tool/bin/run.py": None})
    assert not (venv.site / "tool").exists()
    undo(venv)
    assert without_store(tree(venv.site)) == before
    redo(venv)
    assert not (venv.site / "tool").exists()


def test_a_folder_that_holds_something_else_stays(venv):
    commit(venv, {"vllm/new/c.py": ""})
    venv.write("vllm/new/notes.txt", "mine")
    undo(venv)
    assert os.listdir(venv.site / "vllm/new") == ["notes.txt"]


def test_stale_bytecode_goes_for_every_python(venv):
    for name in ("a.cpython-39.pyc", "a.cpython-313.opt-2.pyc", "a.pypy310.pyc", "ab.cpython-39.pyc"):
        venv.write(f"vllm/__pycache__/{name}", "")
    commit(venv, {"vllm/a.py": "a = 2\n"})
    assert os.listdir(venv.site / "vllm/__pycache__") == ["ab.cpython-39.pyc"]


def test_bytecode_of_an_aborted_write_is_never_imported(venv):
    token = phases.prepare(venv.install, request(venv, {"vllm/a.py": "line_1 = 'new'\n"})).token
    phases.swap(token)
    unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
    py_compile.compile(venv.site / "vllm/a.py", invalidation_mode=unchecked)
    phases.abort(token)
    code = "import vllm.a; print(vllm.a.line_1)"
    assert subprocess.check_output([venv.python, "-I", "-c", code]) == b"1\n"


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("thread", [False, True])
def test_a_signal_between_the_phases_leaves_none_of_the_write(venv, number, thread):
    before = tree(venv.site)
    body = f"""
import threading, time
signal.signal(signal.SIGHUP, signal.SIG_DFL)
signal.signal(signal.SIGINT, signal.default_int_handler)
def write():
    phases.swap(phases.prepare(install, request).token)
if {thread}:
    signals.guard()
    worker = threading.Thread(target=write)
    worker.start()
    worker.join()
else:
    write()
os.kill(os.getpid(), {int(number)})
time.sleep(60)
"""
    ran = subprocess.run(writer_script(venv, request(venv, SEVERAL), body), capture_output=True)
    assert ran.returncode == -number, ran.stderr
    assert tree(venv.site) == before
