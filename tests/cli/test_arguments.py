import pytest

import patchbay as package
from patchbay._commands.declarations import COMMANDS
from tests.support.command import run_patchbay


def test_version():
    assert run_patchbay("--version").ok().out == f"patchbay {package.__version__}\n"


@pytest.mark.parametrize("words", [[], *([name] for name in COMMANDS)], ids=lambda words: " ".join(words))
def test_help_has_examples_and_fits_80_columns(words):
    shown = run_patchbay(*words, "--help").ok().out
    assert f"patchbay {' '.join(words)}" in shown.partition("examples:")[2]
    assert max(map(len, shown.splitlines())) <= 80


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("list", "status"),
        ("show one", "diff one"),
        ("--env V rollback", "undo --env V"),
        ("rollback one --env V", "revert one --env V"),
    ],
)
def test_another_tools_word_leads_to_the_right_command(typed, meant):
    ran = run_patchbay(*typed.split())
    assert ran.status == 2 and ran.err.endswith(f"with: patchbay {meant}\n")


def test_help_lists_the_commands_of_a_usual_day_first_and_every_command_once():
    shown = run_patchbay("--help").ok().out.partition("options:")[0]
    listed = [line.split()[0] for line in shown.splitlines() if line.startswith("  ")]
    assert listed[:8] == ["status", "diff", "apply", "revert", "undo", "blame", "audit", "add"]
    assert sorted(listed) == sorted(COMMANDS)
