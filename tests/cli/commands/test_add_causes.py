"""Mods as other systems save them, mods that fail, and mods that are cancelled."""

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


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("frobnicate x", "The program frobnicate was not found"),
        ("set -u; echo $MODEL_DIR", "--set MODEL_DIR=VALUE"),
        ("echo 'No template. Set CHAT_SOURCE first.'; exit 1", "--set CHAT_SOURCE=VALUE"),
        ("bash /workspace/mods/other/run.sh", "--in-order"),
        ("set -u; echo $1", "needs arguments"),
        ('SITE="${1:?give the folder}"', "needs arguments"),
        ("python3 -c 'import not_there'", "It imports not_there"),
        ("cp /models/x .", "It needs /models/x"),
        ("echo 'CUDA is unavailable' >&2; exit 1", "needs a GPU"),
        ("if true; then", "syntax error at line"),
        ('patch -p1 -d "$PYTHON_ROOT" < x.diff', "does not fit these files"),
        ("echo error: externally-managed-environment; exit 1", "It installs packages"),
        ("./crlf.py", "CRLF"),
        ("exit 4", "It printed nothing"),
    ],
)
def test_a_failure_is_put_down_to_its_true_cause(patchbay, tmp_path, script, cause):
    files = {"x.diff": "--- a/vllm/a.py\n+++ b/vllm/a.py\n@@ -1 +1 @@\n-no\n+yes\n"}
    if "crlf" in script:
        files["crlf.py"] = "#!/usr/bin/env python3\r\npass\r\n"
    refused = patchbay("add", make_mod(tmp_path / "m", script, files), "--yes")
    assert refused.status == 1 and cause in refused.err


@pytest.mark.parametrize(
    "value", ["$VLLM_ROOT", "$PWD/data", "$WORKSPACE_DIR/t.jinja", "$(mktemp)", "$(which python3)"]
)
def test_a_path_of_this_run_that_is_written_into_the_patch_is_named(patchbay, tmp_path, value):
    mod = make_mod(tmp_path / "m", f'echo "P = \'{value}\'" >> "$VLLM_ROOT/a.py"')
    (named,) = patchbay("add", mod, "--yes", "--json").ok().json["patch"]["unheld"]
    assert "paths from this run" in named and " in vllm/a.py" in named


def test_so_is_one_that_climbs_out_of_the_mods_folder(patchbay, tmp_path):
    mod = make_mod(tmp_path / "m", 'echo "P = \'$(realpath -m ../../../load/x.py)\'" >> "$VLLM_ROOT/a.py"')
    (named,) = patchbay("add", mod, "--yes", "--json").ok().json["patch"]["unheld"]
    assert "/load/x.py in vllm/a.py" in named


@pytest.mark.parametrize(
    "script",
    [
        "echo \"P = '/tmp/log'\" >> a.py",
        "API=/v1; echo \"P = '$API/models'\" >> a.py",
        "cp paths.py paths.py.bak; echo 'x = 1' >> paths.py",
        "cp paths.py paths.py.bak; echo 'x = 1' >> a.py",
    ],
)
def test_a_path_that_somebody_spelled_out_is_not(patchbay, venv, tmp_path, script):
    (venv.site / "vllm/paths.py").write_text("P = '/tmp/model', '/dev/shm'\n")
    mod = make_mod(tmp_path / "m", f'cd "$VLLM_ROOT"; {script}')
    assert not patchbay("add", mod, "--yes", "--json").ok().json["patch"]["unheld"]


class Impatient(Dialogue):
    """Presses esc as soon as the process with this name runs."""

    def __init__(self, name):
        self.name = name

    def is_running(self):
        return any(
            (each.info["cmdline"] or [""])[0] == self.name for each in psutil.process_iter(["cmdline"])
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
