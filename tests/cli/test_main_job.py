import os
import shlex
import subprocess

import pytest

from tests.support.command import COMMAND, run_patchbay
from tests.support.venvs import Venv, numbered, unified

A = numbered(40)


@pytest.fixture(autouse=True)
def one(catalog):
    catalog.diff("one", "Make line ten larger\n\n" + unified("vllm/a.py", A, A.replace("= 10\n", "= 1000\n")))


def state(patchbay, patch_id="one"):
    return patchbay("status", "--json").ok().patches[patch_id]["state"]


def test_a_patch_goes_on_and_comes_off_byte_for_byte(patchbay, venv):
    shipped = venv.contents()
    assert state(patchbay) == "pristine"
    patchbay("apply", "one").ok()
    assert state(patchbay) == "patched"
    assert venv.read("vllm/a.py") == A.replace("= 10\n", "= 1000\n")
    patchbay("revert", "one").ok()
    assert venv.contents() == shipped


@pytest.mark.parametrize("commands", [["revert"], ["apply", "apply"], ["apply", "revert", "revert"]])
def test_a_repeat_succeeds_and_changes_nothing(patchbay, venv, commands):
    for command in commands[:-1]:
        patchbay(command, "one").ok()
    before = venv.contents(store=True)
    repeat = patchbay(commands[-1], "one", "--json").ok()
    assert repeat.json["environments"][0]["transaction"]["changed"] is False
    assert venv.contents(store=True) == before


@pytest.mark.parametrize(
    "words", [["status"], ["diff", "one"], ["envs"], ["log"], ["apply", "one", "--dry-run"], ["recover"], []]
)
def test_looking_writes_nothing(patchbay, venv, words):
    before = sorted(venv.root.rglob("*")), venv.contents(store=True)
    patchbay(*words).ok()
    assert (sorted(venv.root.rglob("*")), venv.contents(store=True)) == before


def test_the_envelope_has_the_contracts_keys(patchbay, venv):
    document = patchbay("--json", "status", "one").ok().json
    [environment] = document["environments"]
    assert document["schema"] == 1
    expected = {
        "target": "local",
        "site_packages": os.fspath(venv.site),
        "python": os.fspath(venv.python),
        "vllm_version": "0.35.0",
        "interrupted": False,
    }
    assert expected.items() <= environment.items()
    [patch] = environment["patches"]
    assert {"id": "one", "state": "pristine", "reason": None, "files": ["vllm/a.py"]}.items() <= patch.items()
    assert patch["title"] == "Make line ten larger"


def test_undo_and_redo_outlive_the_process_and_are_logged(patchbay):
    patchbay("apply", "one").ok()
    patchbay("undo").ok()
    assert state(patchbay) == "pristine"
    patchbay("redo").ok()
    assert state(patchbay) == "patched"
    assert patchbay("redo").status == 1
    history = patchbay("log", "--json").ok().json["environments"][0]["history"]
    assert [entry["action"] for entry in history] == ["redo", "undo", "apply"]
    assert history[-1]["patches"] == ["one"]
    assert "@" in history[-1]["who"]


def test_a_patch_that_does_not_compile_changes_nothing(patchbay, venv, catalog):
    catalog.diff("bad", unified("vllm/b.py", venv.read("vllm/b.py"), venv.read("vllm/b.py") + "return 1\n"))
    before = venv.contents(store=True)
    for extra in ([], ["--dry-run"]):
        refused = patchbay("apply", "one", "bad", *extra)
        assert refused.status == 1
        assert "vllm/b.py:41" in refused.err
    assert venv.contents(store=True) == before


def test_mode_and_a_hard_linked_twin_are_kept(patchbay, venv, tmp_path):
    (venv.site / "vllm/a.py").chmod(0o640)
    os.link(venv.site / "vllm/a.py", tmp_path / "twin.py")
    patchbay("apply", "one").ok()
    assert (venv.site / "vllm/a.py").stat().st_mode & 0o777 == 0o640
    assert (tmp_path / "twin.py").read_text() == A


def test_diff_shows_the_same_change_before_and_after_applying(patchbay):
    before = patchbay("diff", "one").ok().out
    patchbay("apply", "one").ok()
    for shown in (before, patchbay("diff", "one").ok().out):
        assert "-line_10 = 10\n+line_10 = 1000\n" in shown


def test_drift_fails_the_check_and_shows_expected_against_found(patchbay, venv):
    patchbay("apply", "one").ok()
    assert patchbay("status", "one", "--check").status == 0
    venv.edit("vllm/a.py", "= 1000", "= 777")
    assert patchbay("status", "--check").status == 1
    assert "vllm/a.py:" in patchbay("status", "--json").patches["one"]["reason"]
    shown = patchbay("diff", "one").ok().out
    assert "--- expected vllm/a.py" in shown
    assert "+line_10 = 777" in shown


def test_read_only_refuses_a_write(patchbay):
    assert patchbay("--read-only", "apply", "one").status == 1
    assert state(patchbay) == "pristine"


def test_a_write_does_not_guess_among_environments(tmp_path, venv, catalog, monkeypatch):
    other = Venv(tmp_path / "other")
    monkeypatch.chdir(tmp_path)
    refused = run_patchbay("apply", "one", "--patches", catalog.root)
    assert refused.status == 1
    assert f"--env {venv.root}" in refused.err
    assert f"--env {other.root}" in refused.err
    assert venv.read("vllm/a.py") == other.read("vllm/a.py") == A


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        (["apply", "onr"], "Did you mean one?"),
        (["status", "onr"], "Did you mean one?"),
        (["aply", "one"], "Did you mean apply?"),
        (["apply"], "patchbay status"),
        (["apply", "one", "--env", "another"], "once for each"),
        (["--demo", "status"], "takes no command"),
        (["revert", "one", "--all"], "--all"),
        (["status", "--frob"], "patchbay status --help"),
        (["status", "--patches", "no-such-folder"], "not a folder"),
    ],
)
def test_wrong_usage_exits_2_with_a_way_forward(patchbay, words, hint):
    refused = patchbay(*words, "--json")
    assert refused.status == 2
    assert hint in refused.err
    assert refused.json["error"]["title"]


def test_escape_sequences_show_as_text(patchbay, catalog):
    evil = "\x1b]0;owned\x07\x1b[2J"
    catalog.diff("evil", f"Title {evil}\n" + unified("vllm/a.py", A, A + f"# {evil}\n"))
    for words in (["status"], ["diff", "evil"], ["apply", "evil", "--dry-run"]):
        shown = patchbay(*words).ok().out
        assert "\x1b" not in shown
        assert "\\x1b[2J" in shown


def test_a_closed_pipe_ends_quietly(venv):
    read_end, write_end = os.pipe()
    os.close(read_end)
    ended = subprocess.run([*COMMAND, "status", "--env", venv.root], stdout=write_end, stderr=subprocess.PIPE)
    os.close(write_end)
    assert (ended.returncode, ended.stderr) == (0, b"")


@pytest.mark.parametrize(
    ("words", "redirection", "status"),
    [("apply one", ">/dev/full", 0), ("apply one", ">&-", 0), ("status", ">/dev/full", 1)],
)
def test_lost_output_leaves_the_exit_status_true(patchbay, venv, catalog, words, redirection, status):
    argv = [*COMMAND, *words.split(), "--env", venv.root, "--patches", catalog.root]
    ended = subprocess.run(["sh", "-c", f'"$@" {redirection}', "sh", *argv], capture_output=True, text=True)
    assert (ended.returncode, state(patchbay)) == (status, "pristine" if status else "patched")
    assert "Traceback" not in ended.stderr


def test_a_suggested_command_can_be_pasted_and_means_the_same_environment(patchbay, venv):
    def paste(ran, after):
        [words] = [line.partition(after)[2] for line in (ran.out + ran.err).splitlines() if after in line]
        return run_patchbay(*shlex.split(words)[1:]).ok()

    paste(patchbay("apply", "one"), "Take it back with: ")
    assert state(patchbay) == "pristine"
    venv.edit("vllm/a.py", "= 10\n", "= 7\n")
    paste(patchbay("apply", "one"), "(you can undo that) with: ")
    assert state(patchbay) == "patched"


def test_a_command_in_a_files_own_text_is_shown_as_it_is(patchbay, catalog):
    catalog.diff("note", unified("vllm/a.py", A, A + "# To remove: patchbay undo\n"))
    assert "+# To remove: patchbay undo\n" in patchbay("diff", "note").out
