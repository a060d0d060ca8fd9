"""Mods as other systems save them, and mods that are cancelled."""

import codecs
import zipfile
from contextlib import closing

import psutil
import pytest

from patchbay._ops.adopt.add import add
from patchbay._ops.adopt.convert import AddOptions
from patchbay._ops.dialogue import CancelledError, Dialogue
from patchbay._ops.environments import Scope
from tests.support.cluster import Cluster
from tests.support.mods import EDIT, make_mod
from tests.support.programs import wait_until
from tests.support.venvs import numbered

pytestmark = pytest.mark.real

SCRIPT = '#!/bin/bash\nset -e\n./helper\ncp -r data "$VLLM_ROOT"\n'
HELPER = 'echo "x = \'é\'" >> "$VLLM_ROOT/a.py"\n'
SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode() if text == SCRIPT else text.encode(),
    "bom": lambda text: codecs.BOM_UTF8 + text.encode() if text == SCRIPT else text.encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16" if text == SCRIPT else "utf-8"),
    "utf-16-be": lambda text: text.encode("utf-16-be" if text == SCRIPT else "utf-8"),
}


@pytest.mark.parametrize("saved", SAVED_AS)
def test_a_zip_from_another_system_gives_the_same_bytes_and_says_what_was_converted(
    patchbay, venv, tmp_path, saved
):
    with zipfile.ZipFile(tmp_path / "Mod.ZIP", "w") as archive:
        for name, text in {"run.sh": SCRIPT, "helper": HELPER, "data\\é.txt": "a\n"}.items():
            archive.writestr(f"Mod\\{name}", SAVED_AS[saved](text))
        for name in ("__MACOSX/Mod/._run.sh", "Mod/data/._é.txt", "Mod/data/.DS_Store", "Mod/data/Thumbs.db"):
            archive.writestr(name, b"\0\5\x16\7")
    shipped = venv.contents()
    assert "a launcher will not convert it" in patchbay("add", tmp_path / "Mod.ZIP", "--yes").ok().out
    patchbay("apply", "Mod").ok()
    changed = {"vllm/a.py": (numbered(40) + "x = 'é'\n").encode(), "vllm/data/é.txt": b"a\n"}
    assert venv.contents() == {**shipped, **changed}


def test_a_file_that_a_sound_mod_copies_keeps_its_line_ends(patchbay, venv, tmp_path):
    mod = make_mod(tmp_path / "m", 'cp t.py "$VLLM_ROOT"', {"t.py": b"\xef\xbb\xbfx = 1\r\n"})
    patchbay("add", mod, "--yes").ok()
    patchbay("apply", "m").ok()
    assert venv.contents()["vllm/t.py"] == b"\xef\xbb\xbfx = 1\r\n"


class Impatient(Dialogue):
    """Presses esc as soon as the process with this name runs."""

    def __init__(self, name):
        self.name = name

    def is_running(self):
        return any(
            (process.info["cmdline"] or [""])[0] == self.name for process in psutil.process_iter(["cmdline"])
        )

    def confirm(self, question, details):
        return True

    def progress(self, label, done=0, total=None):
        if self.is_running():
            raise CancelledError


@pytest.mark.parametrize("remote", [False, True])
def test_a_cancelled_mod_stops_and_is_not_added(venv, catalog, tmp_path, monkeypatch, remote):
    dialogue = Impatient(f"slow-{tmp_path.name}")
    mod = make_mod(tmp_path / "m", f"{EDIT}(exec -a {dialogue.name} sleep 600)")
    if remote:
        Cluster(tmp_path, catalog, monkeypatch, "a")
    scope = Scope("venv" if remote else str(venv.root), ["ssh:a"] if remote else [], [str(catalog.root)])
    with closing(scope), pytest.raises(CancelledError):
        add(scope, [str(mod)], AddOptions(), dialogue)
    wait_until(lambda: not dialogue.is_running())
    assert not list(catalog.root.iterdir())
