import shlex
import subprocess

import pytest

import patchbay as package
from patchbay._cli.commands import COMMANDS
from tests.support.command import COMMAND, run_patchbay


def test_version():
    assert run_patchbay("--version").ok().out == f"patchbay {package.__version__}\n"


@pytest.mark.parametrize("words", [[], *([name] for name in COMMANDS)], ids=lambda words: " ".join(words))
def test_help_has_examples_and_fits_80_columns(words):
    shown = run_patchbay(*words, "--help").ok().out
    assert f"patchbay {' '.join(words)}" in shown.partition("examples:")[2]
    assert max(map(len, shown.splitlines())) <= 80


def test_a_scaffolded_patch_works_as_it_is(patchbay, venv):
    shipped = venv.contents()
    patchbay("new", "mine").ok()
    patchbay("apply", "mine", "--verify").ok()
    assert '"mine"' in venv.read("vllm/__init__.py")
    patchbay("revert", "mine").ok()
    assert venv.contents() == shipped


def test_new_keeps_a_patch_that_is_there_and_refuses_a_path(patchbay, catalog):
    catalog.diff("mine", "precious")
    assert patchbay("new", "mine").status == 1
    assert patchbay("new", "../escape").status == 2
    assert [path.name for path in catalog.root.parent.rglob("*") if path.stem in ("mine", "escape")] == [
        "mine.patch"
    ]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("re", "recover redo restore revert"),
        ("apply hy", "hybrid-loader"),
        ("--on docker : apply rev", "revert"),
        ("--patches CATALOG revert m", "mine"),
        ("apply --fo", "--force"),
        ("export --format d", "diff dockerfile"),
        ("status --env hy", ""),
    ],
)
def test_bash_completes_commands_options_and_ids(catalog, line, expected):
    catalog.diff("mine", "")
    script = f"""
    patchbay() {{ {shlex.join(COMMAND)} "$@"; }}
    eval "$(patchbay completion bash)"
    COMP_WORDS=(patchbay {line.replace("CATALOG", shlex.quote(str(catalog.root)))})
    COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
    _patchbay
    echo "${{COMPREPLY[@]}}"
    """
    assert subprocess.run(["bash", "-c", script], capture_output=True, text=True).stdout.strip() == expected


def test_status_loads_neither_libcst_nor_textual_nor_vllm(venv):
    script = (
        "import sys, patchbay; patchbay.main(['--demo']); patchbay.main(['status', '--env', sys.argv[1]]);"
        "print(sorted({'libcst', 'textual', 'rich', 'vllm'} & set(sys.modules)))"
    )
    shown = subprocess.run(
        [COMMAND[0], "-c", script, venv.root], capture_output=True, text=True, check=True
    ).stdout
    assert "pristine     hybrid-loader" in shown
    assert shown.endswith("[]\n")
