import subprocess

from tests.support.command import COMMAND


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


def test_a_login_starts_before_patches_and_the_planner_are_imported():
    script = (
        "import sys, patchbay; from patchbay._transports import remote;"
        "remote.RemoteLink.open = lambda *_: sys.exit(' '.join(sys.modules));"
        "patchbay.main(['status', '--on', 'ssh:node'])"
    )
    loaded = subprocess.run([COMMAND[0], "-c", script], capture_output=True, text=True).stderr.split()
    assert "patchbay._transports.schemes.ssh" in loaded
    assert {"patchbay._catalog.catalog", "patchbay._planning.state.survey", "hashlib"}.isdisjoint(loaded)
