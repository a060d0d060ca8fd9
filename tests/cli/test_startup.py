import subprocess

import pytest

from tests.support.command import COMMAND


def test_status_loads_neither_libcst_nor_textual_nor_vllm(venv):
    script = (
        "import sys, patchbay; patchbay.main(['--demo']); patchbay.main(['status', '--env', sys.argv[1]]);"
        "print(sorted({'libcst', 'textual', 'rich', 'requests', 'vllm'} & set(sys.modules)))"
    )
    shown = subprocess.run(
        [COMMAND[0], "-c", script, venv.root], capture_output=True, text=True, check=True
    ).stdout
    assert "pristine     hybrid-loader" in shown
    assert shown.endswith("[]\n")


@pytest.mark.parametrize("module", ["patchbay._cli.main", "patchbay._ops.environments", "argparse"])
def test_ctrl_c_during_the_imports_exits_quietly(module):
    script = f"""
import signal, sys, patchbay
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(lambda event, args: (event, *args[:1]) == ("import", {module!r}) and signal.raise_signal(2))
sys.exit(patchbay.main(["--version"]))
"""
    ran = subprocess.run([COMMAND[0], "-c", script], capture_output=True, text=True, check=False)
    assert (ran.returncode, ran.stdout, ran.stderr) == (130, "", "")


def test_status_loads_nothing_that_writes_or_runs_a_script():
    script = "import sys, patchbay._cli.main, patchbay._cli.commands.look; print(*sys.modules)"
    loaded = subprocess.check_output([COMMAND[0], "-c", script], text=True).split()
    writers = ("_ops.write", "_ops.export", "_ops.catalog.writer", "_mod", "_target.transaction.phases")
    others = ("_ops.restart", "_ops.port", "_ops.fetch", "_target.scripts.mod_run")
    assert [name for name in loaded if name.removeprefix("patchbay.").startswith((*writers, *others))] == []
