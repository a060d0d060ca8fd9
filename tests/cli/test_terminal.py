import os
import shlex
import subprocess

import pytest

from tests.support.command import COMMAND, run_patchbay
from tests.support.one_patch import A, state
from tests.support.venvs import unified

pytestmark = pytest.mark.usefixtures("one")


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
