"""The questions that `port` asks on a terminal."""

import os
import pty
import subprocess
import sys

import pytest

from patchbay._ops.user_folders import state_dir
from tests.support.command import COMMAND
from tests.support.port_command import CLASHING, COMMAS, LONGER, NEARBY, diff, state
from tests.support.port_command import index as index
from tests.support.port_command import ship as ship
from tests.support.port_command import wipe as wipe
from tests.support.porting import HELPER, PATH, WORKER, changed
from tests.support.released import SECOND, Released
from tests.support.venvs import unified


@pytest.fixture
def on_terminal(venv, catalog, tmp_path):
    def run(typed, editing="text", ids=("fix",), **variables):
        script = tmp_path / "editor.py"
        script.write_text(
            f"import re, sys\ntext = open(sys.argv[1]).read()\nopen(sys.argv[1], 'w').write({editing})\n"
        )
        outer, inner = pty.openpty()
        os.write(outer, typed.encode())
        argv = [*COMMAND, "port", *ids, "--env", venv.root, "--patches", catalog.root]
        environment = {**os.environ, "VISUAL": f"{sys.executable} {script}", **variables}
        child = subprocess.Popen(argv, stdin=inner, stdout=inner, stderr=inner, env=environment)
        os.close(inner)
        shown = b""
        try:
            while chunk := os.read(outer, 65536):
                shown += chunk
        except OSError:  # the other end has closed
            os.close(outer)
        return child.wait(), shown.decode()

    return run


@pytest.mark.parametrize("answered_in", [None, SECOND], ids=["this release", "an earlier one"])
def test_answers_on_a_terminal_survive_quitting(patchbay, venv, wipe, on_terminal, tmp_path, answered_in):
    release = {"PYTHONPATH": str(Released(answered_in, tmp_path / "old").sources)} if answered_in else {}
    wipe((*LONGER, *COMMAS), *CLASHING, "id(worker)", "hash(worker)")
    mine = "        engine = helper(size, timeout=99, eager=False)\n"
    status, shown = on_terminal("e\nq\n", f"re.sub('(?s)<<<<<<<.*the patch\\n', {mine!r}, text)", **release)
    assert status == 1 and all(title in shown for title in ("Old vLLM", "New vLLM", "The patch", "Proposal"))
    assert on_terminal("t\n")[0] == 0
    patchbay("apply", "fix").ok()
    assert venv.read(PATH) == changed(
        WORKER, "timeout=10", "timeout=99", "id(worker)", "hash(worker)", *COMMAS
    )
    assert not os.listdir(os.path.join(state_dir(), "ports"))


def test_quitting_among_several_patches_keeps_the_ported_and_asks_no_more(
    patchbay, catalog, ship, on_terminal
):
    ids = ("first", "second", "third")
    lines = ("x = dict(a=1, b=1)\n", "x = dict(a=2, b=1)\n", "x = dict(a=1, b=3)\n")
    before, patched, after = ({f"vllm/{name}.py": line for name in ids} for line in lines)
    ship("0.1.0", **before)
    for name, path in zip(ids, before, strict=True):
        catalog.diff(name, unified(path, before[path], patched[path]))
    patchbay("apply", *ids).ok()
    ship("0.2.0", **after)
    status, shown = on_terminal("y\nt\nq\n", ids=ids)
    assert (status, shown.count("[q]uit?")) == (1, 2)
    assert "2 of 3 patches could not be ported: second, third." in shown
    assert [state(patchbay, name) for name in ids] == ["pristine", "drifted", "drifted"]


def test_an_added_file_is_fixed_though_the_upgrade_left_its_old_text(
    patchbay, venv, catalog, ship, on_terminal
):
    catalog.diff("fix", diff(*LONGER) + unified("vllm/new.py", None, "from vllm.b import spare\n"))
    patchbay("apply", "fix").ok()
    ship("0.2.0", *NEARBY, **{"vllm/b.py": HELPER.replace("spare", "extra")})
    status, shown = on_terminal("e\nq\n", "text.replace('spare', 'extra')")
    assert status == 0, shown
    patchbay("apply", "--wiped").ok()
    assert (state(patchbay), venv.read("vllm/new.py")) == ("patched", "from vllm.b import extra\n")


def test_markers_that_are_left_keep_the_hunk_open_until_it_is_dropped(patchbay, venv, wipe, on_terminal):
    wipe((*LONGER, *COMMAS), *CLASHING)
    status, shown = on_terminal("e\nd\n", "text.replace('timeout=60', 'timeout=61')")
    assert status == 0 and "markers are still there" in shown
    patchbay("apply", "fix").ok()
    assert venv.read(PATH) == changed(WORKER, *CLASHING, *COMMAS)


def test_the_hunk_is_not_printed_over_the_word_that_an_edit_did_nothing(wipe, on_terminal):
    wipe(LONGER, *CLASHING)
    shown = on_terminal("e\nq\n")[1]
    assert "was not changed" in shown and shown.count("Old vLLM") == 1
