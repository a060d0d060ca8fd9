"""`blame` as a command. Its rules are tested in tests/ops/blame."""

import gzip
import os
import re
import subprocess

import pytest

from tests.support.command import COMMAND, run_patchbay
from tests.support.containers import SITE, Engine
from tests.support.crashes import ROPE
from tests.support.crashes import apply as apply
from tests.support.crashes import crash as crash
from tests.support.crashes import shipped as shipped
from tests.support.mods import make_recipe


@pytest.fixture
def log_file(tmp_path):
    def write(log):
        (tmp_path / "server.log").write_bytes(log.encode() if isinstance(log, str) else log)
        return tmp_path / "server.log"

    return write


def test_transcript(transcript, patchbay, venv, apply, crash, log_file, snapshot):
    apply("bystander", "engine", "return None", "return 0")
    apply("typo", "rope", "size // 2", "sise // 2")
    log = log_file(re.sub(r"\. Did you mean.*", "", crash()))  # Pythons differ in that.
    transcript("blame", log)
    patchbay("revert", "typo", "bystander").ok()
    transcript("blame", log)
    venv.edit("vllm/rope.py", "size // 2", "size // 0")
    transcript("blame", "vllm/rope.py:12")
    assert transcript.text == snapshot


def test_the_json_says_how_near_each_suspect_is(apply, crash, patchbay, log_file, venv):
    apply("a-file", "rope", "return 1", "return 2")
    apply("b-name", "sizes", "offset = 0", "shift = 0")
    apply("c-function", "rope", "scale = 1", "scale = 3")
    apply("d-line", "rope", "* scale", "* 2 * scale")
    venv.edit("vllm/engine.py", "layers = 2", "layers = 3")
    found = patchbay("blame", log_file(crash()), "--json").ok().json["blame"]
    assert [suspect["id"] for suspect in found] == ["d-line", "c-function", "b-name", None, "a-file"]
    assert [suspect["match"] for suspect in found] == ["line", "function", "name", "file", "file"]


def test_it_shows_the_line_and_a_command_that_ends_the_crash(apply, crash, patchbay, log_file, venv):
    apply("harmless", "idle", "1", "2")
    apply("typo", "rope", "size // 2", "sise // 2")
    log = log_file(crash())
    before = venv.contents(store=True)
    (found,) = patchbay("blame", log, "--json").ok().json["blame"]
    assert (found["id"], found["path"], found["line"]) == ("typo", "vllm/rope.py", 12)
    said = patchbay("blame", log).ok().out
    assert venv.contents(store=True) == before
    patchbay(*said.split("with: patchbay ")[1].split()).ok()
    assert venv.read("vllm/rope.py") == ROPE


@pytest.mark.parametrize(
    "log",
    [
        "INFO all is well\n",
        '  File "/x/site-packages/vllm/rope.py", line 13, in get_rope\ntorch.OutOfMemoryError: CUDA\n',
        '  File "/x/site-packages/../../etc/passwd", line 1, in <module>\n  File "<string>", line 0\n',
        '  File "/x/vllm/rope.py", line 999999999999999999999, in f\n  File "/x/vllm/\0", line 1\n',
        "File " * 50_000,
    ],
    ids=range(5),
)
def test_it_says_plainly_when_no_patch_is_involved(apply, patchbay, log_file, log):
    apply("harmless", "idle", "1", "2")
    ran = patchbay("blame", log_file(log))
    said = "No patch can be named" if "passwd" in log or "\0" in log else "No patch is involved"
    assert (ran.status, said in ran.out) == (1, True)
    assert patchbay("blame", log_file(log), "--json").json["blame"] == []


@pytest.mark.parametrize("words", [["-"], [], ["/dev/stdin"]])
def test_a_log_can_come_through_a_pipe(apply, crash, venv, catalog, words):
    apply("typo", "rope", "size // 2", "sise // 2")
    command = [*COMMAND, "--env", venv.root, "--patches", catalog.root, "blame", *words]
    assert "1. typo" in subprocess.check_output(command, input=crash(), text=True)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "no such file"),
        (os.mkdir, "is a directory"),
        (lambda path: path.write_bytes(b"\n"), "2>&1"),
        (lambda path: path.write_bytes(gzip.compress(b"a" * 99)[:-9]), "damaged gzip"),
    ],
)
def test_a_log_that_cannot_be_read_is_refused(patchbay, tmp_path, make, cause):
    make(tmp_path / "log")
    ran = patchbay("blame", tmp_path / "log")
    assert ran.status and cause in ran.err


def test_a_profile_stands_in_for_a_container_that_is_gone(apply, crash, patchbay, log_file, tmp_path, venv):
    apply("shift", "rope", "import math\n", "import math\nimport os\n")
    apply("typo", "rope", "size // 2", "sise // 2")
    log, profile = log_file(crash()), tmp_path / "served.toml"
    patchbay("sync", "--save", profile).ok()
    patchbay("revert", "typo", "shift").ok()
    for words in ([log, profile], [profile, log]):
        said = patchbay("blame", *words).ok().out
        assert "1. typo\n   vllm/rope.py:13" in said and f"Take typo out of {profile}" in said
    assert venv.read("vllm/rope.py") == ROPE


@pytest.mark.real
def test_a_recipe_and_its_image_stand_in_for_the_container(venv, catalog, tmp_path, log_file, monkeypatch):
    edits = {"shift": "1a import os", "typo": "s|size // 2|sise // 2|", "later": "s/return 1$/return 2/"}
    mods = {name: f"sed -i '{edit}' {SITE}/vllm/rope.py" for name, edit in edits.items()}
    recipe = make_recipe(tmp_path / "launcher", "model", mods)
    launch = "; ".join([*mods.values(), "python -c 'import vllm.engine as e; e.start()' 2>&1"])
    with Engine() as engine:
        engine.use(monkeypatch)
        image = engine.image(venv)
        log = log_file(engine.run("run", "--rm", "--network=none", image, "sh", "-c", launch, check=False))
        options = ["--on", f"image:{image}", "--patches", catalog.root]
        alone = run_patchbay("blame", log, *options)
        assert (alone.status, "An image lacks the launcher's mods" in alone.out) == (1, True)
        assert "patchbay add" in run_patchbay("blame", log, recipe, *options).err
        run_patchbay("add", recipe, "--yes", *options).ok()
        said = run_patchbay("blame", log, recipe, *options).ok().out
    assert "1. typo\n   vllm/rope.py:13" in said and f"Take typo out of {recipe}" in said
    assert "is different here" not in said
