"""Each command that a refusal suggests is pasted, and so on, until the damage is gone."""

import re
import shlex
import shutil

import pytest

from tests.support.cluster import changing_line
from tests.support.command import run_patchbay
from tests.support.venvs import unified

MAX_STEPS = 4
ONLY_LOOK = ("status", "diff", "audit", "log")

PATCHES = {
    "one file": (changing_line(10), "vllm/a.py"),
    "two files": (changing_line(10) + changing_line(10, "vllm/b.py"), "vllm/a.py"),
    "a new file": (changing_line(10) + unified("vllm/new.py", None, "line_10 = 1000 + 10\n"), "vllm/new.py"),
}
DAMAGE = {
    "broken at the end": lambda venv, path: venv.write(path, venv.read(path) + "def (\n"),
    "broken in the patch": lambda venv, path: venv.edit(path, "1000 + 10", "1000 + ("),
    "emptied": lambda venv, path: venv.write(path, ""),
    "deleted": lambda venv, path: (venv.site / path).unlink(),
}


def suggestions(ran):
    commands = [shlex.split(each) for each in re.findall(r"with:\s+patchbay (.*)", ran.out + ran.err)]
    return [each for each in commands if each[0] not in ONLY_LOOK]


@pytest.mark.parametrize("first", [("undo",), ("revert", "fix")], ids=" ".join)
@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("shape", PATCHES)
def test_every_suggested_step_leads_back_to_the_original(
    venv, catalog, patchbay, tmp_path, shape, damage, first
):
    original, (diff, path) = venv.contents(), PATCHES[shape]
    catalog.diff("fix", diff)
    patchbay("apply", "fix").ok()
    DAMAGE[damage](venv, path)

    def follow(ran, trail):
        if venv.contents() == original:
            return
        # After a write, only what is left to do counts, and not the way to take it back.
        steps = [each for each in suggestions(ran) if ran.status or each[0] not in ("undo", "redo")]
        # `port` and `edit` keep the patch, and need an editor.
        steps = [each for each in steps if each[0] not in ("port", "edit", "capture")]
        assert steps and len(trail) < MAX_STEPS, f"{trail}\n{ran.out}{ran.err}"
        saved = shutil.copytree(venv.site, tmp_path / "-".join(["at", *trail]).replace("/", ""))
        for step in steps:
            shutil.rmtree(venv.site)
            shutil.copytree(saved, venv.site)
            follow(
                run_patchbay(*step), [*trail, " ".join(step).partition(" --env")[0].partition(" --pat")[0]]
            )

    follow(patchbay(*first), [])


def test_a_file_that_was_broken_before_is_not_blamed_on_the_patch(venv, catalog, patchbay):
    catalog.diff("fix", changing_line(10))
    DAMAGE["broken at the end"](venv, "vllm/a.py")
    said = patchbay("apply", "fix").err
    assert "was broken before" in said and "restore vllm/a.py" in said and "Correct the patch" not in said
