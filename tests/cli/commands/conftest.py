import re
import shlex

import pytest

from patchbay._cli.terminal import Terminal
from tests.support.venvs import PYTHON_VERSION

VARYING = {
    r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d(:\d\d)?\S*": "TIME",
    r"\b\d+(\.\d+)? (s|ms)\b": "DURATION",
    r"\b[\w.-]+@[\w.-]+": "USER@HOST",
    rf"((?<=py)|(?<=ython)|(?<=ython )){re.escape(PYTHON_VERSION)}(\.\d+)?": "X.Y",
}


class Transcript:
    """Runs commands as the `patchbay` fixture does, and keeps what an operator would have read.

    A command's wording is held by one test that ends in `assert transcript.text == snapshot`.
    """

    def __init__(self, patchbay, folder):
        self._patchbay, self._folder, self.text = patchbay, str(folder), ""

    def __call__(self, *args):
        ran = self._patchbay(*args)
        shown = f"$ patchbay {shlex.join(map(str, args))}\n{ran.out}{ran.err}[exit {ran.status}]\n"
        shown = shown.replace(self._folder, "TMP")
        for pattern, name in VARYING.items():
            shown = re.sub(pattern, name, shown)
        self.text += shown
        return ran


@pytest.fixture
def transcript(patchbay, tmp_path, monkeypatch):
    show = Terminal.progress

    def progress(terminal, label, done=0, total=None):
        if total:  # Any other stage is logged only if the machine is slow.
            show(terminal, label, done, total)

    monkeypatch.setattr(Terminal, "progress", progress)
    return Transcript(patchbay, tmp_path)
