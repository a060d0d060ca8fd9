"""The logs are real: each is what Python printed when it ran the patched files."""

import gzip
import json
import os
import subprocess

import pytest

from tests.support.command import COMMAND, run_patchbay
from tests.support.containers import SITE, Engine
from tests.support.mods import make_recipe
from tests.support.venvs import unified

ENGINE = """\
from vllm import rope
from vllm.sizes import head_size


def start():
    layers = 2
    return rope.get_rope(
        head_size(),
        base=10000,
    )


def stop():
    return None
"""
ROPE = '''\
import math

from vllm import sizes


def get_rope(size, base):
    """Makes one.

Its text may start in column 0.
"""
    scale = 1
    half = size // 2
    return math.log(base) * scale / half + sizes.LIMITS.offset


def other():
    return 1
'''
SIZES = """\
class LIMITS:
    offset = 0


def head_size():
    return 64
"""
SHIPPED = {"vllm/engine.py": ENGINE, "vllm/rope.py": ROPE, "vllm/sizes.py": SIZES, "vllm/idle.py": "x = 1\n"}


@pytest.fixture(autouse=True)
def shipped(venv):
    venv.ship(SHIPPED)


@pytest.fixture
def apply(venv, catalog, patchbay):
    def one(patch_id, file, old, new):
        path = f"vllm/{file}.py"
        assert old in venv.read(path)
        catalog.diff(patch_id, unified(path, venv.read(path), venv.read(path).replace(old, new), context=1))
        patchbay("apply", patch_id, "--force").ok()

    return one


@pytest.fixture
def crash(venv):
    def run(*flags):
        argv = [venv.python, "-B", *flags, "-c", "import vllm.engine; vllm.engine.start()"]
        ran = subprocess.run(argv, capture_output=True, text=True)
        assert ran.returncode
        return ran.stderr.replace(str(venv.site), "/usr/local/lib/python3.12/dist-packages")

    return run


@pytest.fixture
def log_file(tmp_path):
    def write(log):
        (tmp_path / "server.log").write_bytes(log.encode() if isinstance(log, str) else log)
        return tmp_path / "server.log"

    return write


@pytest.fixture
def suspects(patchbay, log_file):
    def of(log, *more):
        found = patchbay("blame", log_file(log), *more, "--json").json["blame"]
        return [(each["id"], each["match"]) for each in found]

    return of


def test_it_shows_the_line_and_a_command_that_ends_the_crash(apply, crash, patchbay, log_file, venv):
    apply("harmless", "idle", "1", "2")
    apply("typo", "rope", "size // 2", "sise // 2")
    log = log_file(crash())
    before = venv.contents(store=True)
    (found,) = patchbay("blame", log, "--json").ok().json["blame"]
    assert (found["id"], found["path"], found["line"]) == ("typo", "vllm/rope.py", 12)
    said = patchbay("blame", log).ok().out
    assert "NameError: name 'sise'" in said and "half = sise // 2" in said and "harmless" not in said
    assert venv.contents(store=True) == before
    patchbay(*said.split("with: patchbay ")[1].split()).ok()
    assert venv.read("vllm/rope.py") == ROPE


def test_suspects_rank_by_line_then_function_then_name_then_file(apply, crash, suspects):
    apply("a-file", "rope", "return 1", "return 2")
    apply("b-name", "sizes", "offset = 0", "shift = 0")
    apply("c-function", "engine", "layers = 2", "layers = 3")
    apply("d-line", "rope", "* scale", "* 2 * scale")
    apply("e-elsewhere", "idle", "1", "2")
    expected = [("d-line", "line"), ("c-function", "function"), ("b-name", "name"), ("a-file", "file")]
    assert suspects(crash()) == expected


@pytest.mark.parametrize(
    ("file", "old", "new", "match"),
    [
        ("rope", "    scale = 1\n", "", "function"),
        ("engine", "base=10000", "base=0", "function"),
        ("rope", "import math\n", "", "name"),
        ("sizes", "def head_size", "def size_of_head", "name"),
        ("sizes", "class LIMITS", "class Limits", "name"),
        ("rope", "(size, base)", "(size, base, dtype)", "name"),
        ("sizes", "head_size()", "head_size(model)", "name"),
    ],
)
def test_a_patch_that_owns_no_line_of_the_traceback_is_still_first(
    apply, crash, suspects, file, old, new, match
):
    apply("bystander", "engine", "return None", "return 0")
    apply("culprit", file, old, new)
    assert suspects(crash())[0] == ("culprit", match)


def test_a_patch_that_removed_the_module_is_named(catalog, patchbay, crash, suspects):
    catalog.diff("tidy", unified("vllm/sizes.py", SIZES, None))
    patchbay("apply", "tidy", "--force").ok()
    assert suspects(crash()) == [("tidy", "name")]


def test_the_patch_nearest_to_the_error_comes_before_those_on_the_way(apply, crash, suspects):
    apply("inner", "rope", "size // 2", "size // 0")
    apply("outer", "engine", "return rope.get_rope(", "return 1 * rope.get_rope(")
    echo = 'File "/a/vllm/engine.py", line 7, in start\nRuntimeError: Engine core initialization failed.\n'
    assert [name for name, _ in suspects(crash() + "  " + echo)] == ["inner", "outer"]


def prefixed(log, prefix):
    return "".join(prefix.format(n % 10) + line for n, line in enumerate(log.splitlines(keepends=True)))


def interleaved(log):
    workers = [prefixed(log, f"(Worker_TP{n} pid=5{n}) ERROR 12-25 09:14:0{{}} [a.py:953] ") for n in (0, 1)]
    first, second = (each.splitlines(keepends=True) for each in workers)
    noise = "(APIServer pid=7) INFO 12-25 09:14:01 [b.py:1] Waiting\r 50%|##  |\n"
    return "".join(one + noise + two for one, two in zip(first, second[2:] + second[:2], strict=True))


def coloured(log):
    log = log.replace('File "', 'File \x1b[35m"').replace('", line ', '"\x1b[0m, line \x1b[35m')
    log = log.replace(", in ", "\x1b[0m, in \x1b[35m").replace("Error: ", "Error\x1b[0m: ")
    return prefixed(log, "\x1b[1;36m(EngineCore_DP0 pid=9)\x1b[0;0m \x1b[31mERROR\x1b[0m ")


FORMS = {
    "interleaved": interleaved,
    "coloured": coloured,
    "journald": lambda log: prefixed(log, "Dec 25 09:14:0{} spark1 vllm[77]: "),
    "compose": lambda log: prefixed(log, "vllm-1  | 2026-12-25T09:14:01.00{}Z "),
    "ray": lambda log: prefixed(log, "(RayWorkerWrapper pid=3, ip=10.0.0.2) ").replace(
        "\n", " [repeated 3x across cluster]\n"
    ),
    "docker's json file": lambda log: "".join(
        json.dumps({"log": line, "stream": "stderr"}) + "\n" for line in coloured(log).splitlines(True)
    ),
    "one json record": lambda log: json.dumps({"level": "ERROR", "exc_info": log, "after": 1}),
    "a checkout": lambda log: log.replace("/usr/local/lib/python3.12/dist-packages", "/home/a, b/vllm"),
    "crlf": lambda log: log.replace("\n", "\r\n"),
    "utf-16": lambda log: log.replace("\n", "\r\n").encode("utf-16"),
    "gzip": lambda log: gzip.compress(log.encode()),
    "binary noise": lambda log: b"\xff\x00\x80\n" + log.encode().rstrip(),
    "repeated": lambda log: log * 3000,
}


@pytest.mark.parametrize("form", FORMS)
def test_a_log_reads_the_same_in_every_form(apply, crash, patchbay, log_file, form):
    apply("bystander", "engine", "return rope.get_rope(", "return 1 * rope.get_rope(")
    apply("typo", "rope", "size // 2", "sise // 2")
    apply("unused", "rope", "return 1\n", "return 2\n")
    plain = patchbay("blame", log_file(crash()), "--json").ok().json
    assert [each["id"] for each in plain["blame"]] == ["typo", "bystander", "unused"]
    assert plain["environments"][0]["notes"] == []
    assert patchbay("blame", log_file(FORMS[form](crash())), "--json").json == plain


def test_the_dump_after_a_segmentation_fault_is_read_newest_first(apply, crash, suspects):
    apply("outer", "engine", "return rope.get_rope(", "return 1 * rope.get_rope(")
    apply("inner", "rope", "scale = 1", "import faulthandler; faulthandler._sigsegv()")
    assert suspects(crash("-X", "faulthandler")) == [("inner", "line"), ("outer", "line")]


def test_a_compiler_error_in_a_kernel_names_its_patch(venv, catalog, patchbay, suspects):
    venv.ship({"flashinfer/data/k.cuh": "int a;\nint b;\n"}, name="flashinfer")
    catalog.diff("kernel", unified("flashinfer/data/k.cuh", "int a;\nint b;\n", "int a;\nint b = c;\n"))
    patchbay("apply", "kernel").ok()
    log = "RuntimeError: Ninja build failed.\n"
    log += '/x/site-packages/flashinfer/data/k.cuh(2): error: "c" is undefined\n'
    assert suspects(log) == [("kernel", "line")]


@pytest.mark.parametrize(("original_is_near", "match"), [(True, "line"), (False, "file")])
def test_an_unexplained_edit_is_a_suspect_too(apply, venv, crash, suspects, original_is_near, match):
    apply("bystander", "engine", "return None", "return 0")
    venv.edit("vllm/rope.py", "size // 2", "size // 0")
    if original_is_near:
        venv.write("vllm/rope.py.orig", ROPE)
    assert suspects(crash()) == [(None, match), ("bystander", "file")]


@pytest.mark.parametrize(("original_is_near", "match"), [(True, "name"), (False, "file")])
@pytest.mark.parametrize("edit", [("offset = 0", "offsex = 0"), ("def head_size()", "def head_size(layer)")])
def test_an_unexplained_edit_is_found_in_a_file_that_has_no_frame(
    apply, venv, crash, suspects, edit, original_is_near, match
):
    apply("bystander", "engine", "return None", "return 0")
    venv.edit("vllm/sizes.py", *edit)
    venv.edit("vllm/idle.py", "x = 1", "x = 22")
    if original_is_near:
        venv.write("vllm/sizes.py.orig", SIZES)
    assert suspects(crash()) == [(None, match), ("bystander", "file")]


def test_a_file_that_does_not_compile_is_named_with_a_way_out(apply, venv, crash, patchbay, log_file):
    apply("bystander", "sizes", "offset = 0", "offset = 1")
    venv.write("vllm/sizes.py", venv.read("vllm/sizes.py") + "def (\n")
    said = patchbay("blame", log_file(crash())).ok().out
    assert said.index("an unexplained edit\n   vllm/sizes.py:7") < said.index("bystander")
    patchbay(*said.split("with: patchbay ")[1].splitlines()[0].split()).ok()
    assert venv.read("vllm/sizes.py") == SIZES


def test_a_hook_is_blamed_for_its_own_code_and_not_for_its_loader(apply, catalog, patchbay, crash, suspects):
    code = "def f(module):\n    module.head_size = lambda: 1 / 0\n"
    manifest = '[[edit]]\nkind = "runtime-hook"\nmodule = "vllm.sizes"\nfunction = "f"\nfrom = "h.py"'
    catalog.folder("hook", manifest, {"h.py": code})
    patchbay("apply", "hook").ok()
    assert suspects(crash()) == [("hook", "line")]
    apply("broken", "sizes", "offset = 0", "offset = zero")
    assert suspects(crash()) == [("broken", "line"), ("hook", "file")]


def test_the_command_also_takes_off_what_lies_on_the_suspect(apply, crash, patchbay, log_file, venv):
    apply("under", "rope", "    half = size // 2\n", "    half = sise // 2\n    spare = 1\n")
    apply("over", "rope", "spare = 1", "spare = 2")
    said = patchbay("blame", log_file(crash())).ok().out
    patchbay(*said.split("with: patchbay ")[1].splitlines()[0].split()).ok()
    assert venv.read("vllm/rope.py") == ROPE


def test_lines_that_moved_since_the_crash_are_followed(apply, crash, suspects):
    apply("typo", "rope", "size // 2", "sise // 2")
    log = crash()
    apply("later", "rope", "import math\n", "import math\n" + "import os\n" * 12)
    assert suspects(log) == [("typo", "line"), ("later", "file")]


def test_it_says_so_when_the_log_is_of_other_code(apply, crash, patchbay, log_file):
    apply("typo", "rope", "size // 2", "sise // 2")
    log = log_file(crash())
    patchbay("revert", "typo").ok()
    ran = patchbay("blame", log)
    assert (ran.status, "Line 12 of vllm/rope.py is different here" in ran.out) == (1, True)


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


@pytest.mark.parametrize("path", ["vllm/rope.py", "rope.py", "./vllm/rope.py", "{site}/vllm/rope.py"])
def test_one_place_can_stand_in_for_a_log(apply, patchbay, venv, path):
    apply("p", "rope", "scale = 1", "scale = 2")
    place = path.format(site=venv.site)
    found = [patchbay("blame", f"{place}:{line}", "--json").json["blame"][0] for line in (11, 6, 17)]
    assert [each["match"] for each in found] == ["line", "function", "file"]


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
