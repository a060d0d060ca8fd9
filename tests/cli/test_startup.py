import subprocess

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
