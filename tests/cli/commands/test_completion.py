import shlex
import subprocess

import pytest

from tests.support.command import COMMAND


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("re", "recover redo remove restart restore revert"),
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
