"""The logs are real: each is what Python printed when it ran the patched files."""

import gzip
import json

import pytest

from patchbay._ops.blame.blame import blame_installed
from patchbay._ops.blame.server_log import evidence_in, load_evidence
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Scope
from tests.support.crashes import ROPE, SIZES
from tests.support.crashes import apply as apply
from tests.support.crashes import crash as crash
from tests.support.crashes import shipped as shipped
from tests.support.venvs import unified


@pytest.fixture
def blame(venv, catalog):
    def of(log, read=evidence_in):
        scope = Scope(str(venv.root), patches=[str(catalog.root)])
        return blame_installed(scope.for_writing()[0], scope.catalog(), read(log), "-", Dialogue())

    return of


@pytest.fixture
def suspects(blame):
    return lambda log: [(suspect.id, suspect.closeness.name.lower()) for suspect in blame(log).suspects]


def follow(hint, patchbay):
    patchbay(hint.verb, *hint.subjects, *hint.flags).ok()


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
    first, second = (worker.splitlines(keepends=True) for worker in workers)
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
def test_a_log_reads_the_same_in_every_form(apply, crash, blame, form):
    apply("bystander", "engine", "return rope.get_rope(", "return 1 * rope.get_rope(")
    apply("typo", "rope", "size // 2", "sise // 2")
    apply("unused", "rope", "return 1\n", "return 2\n")
    log = crash()
    plain = blame(log)
    assert ([suspect.id for suspect in plain.suspects], plain.notes) == (["typo", "bystander", "unused"], [])
    found = blame(FORMS[form](log))
    assert (found.suspects, found.error, found.notes) == (plain.suspects, plain.error, [])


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


@pytest.mark.parametrize(("original_is_near", "match"), [(True, "line"), (False, "unsure")])
def test_an_unexplained_edit_is_a_suspect_too(apply, venv, crash, suspects, original_is_near, match):
    apply("bystander", "engine", "return None", "return 0")
    venv.edit("vllm/rope.py", "size // 2", "size // 0")
    if original_is_near:
        venv.write("vllm/rope.py.orig", ROPE)
    assert suspects(crash()) == [(None, match), ("bystander", "file")]


@pytest.mark.parametrize(("original_is_near", "match"), [(True, "name"), (False, "unsure")])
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


def test_a_file_that_does_not_compile_is_named_with_a_way_out(apply, venv, crash, patchbay, blame):
    apply("bystander", "sizes", "offset = 0", "offset = 1")
    venv.write("vllm/sizes.py", venv.read("vllm/sizes.py") + "def (\n")
    first, second = blame(crash()).suspects
    assert (first.id, first.path, first.line, second.id) == (None, "vllm/sizes.py", 7, "bystander")
    follow(first.hint, patchbay)
    assert venv.read("vllm/sizes.py") == SIZES


def test_a_hook_is_blamed_for_its_own_code_and_not_for_its_loader(apply, catalog, patchbay, crash, suspects):
    code = "def f(module):\n    module.head_size = lambda: 1 / 0\n"
    manifest = '[[edit]]\nkind = "runtime-hook"\nmodule = "vllm.sizes"\nfunction = "f"\nfrom = "h.py"'
    catalog.folder("hook", manifest, {"h.py": code})
    patchbay("apply", "hook").ok()
    assert suspects(crash()) == [("hook", "line")]
    apply("broken", "sizes", "offset = 0", "offset = zero")
    assert suspects(crash()) == [("broken", "line"), ("hook", "file")]


def test_the_command_also_takes_off_what_lies_on_the_suspect(apply, crash, patchbay, blame, venv):
    apply("under", "rope", "    half = size // 2\n", "    half = sise // 2\n    spare = 1\n")
    apply("over", "rope", "spare = 1", "spare = 2")
    follow(blame(crash()).suspects[0].hint, patchbay)
    assert venv.read("vllm/rope.py") == ROPE


def test_lines_that_moved_since_the_crash_are_followed(apply, crash, suspects):
    apply("typo", "rope", "size // 2", "sise // 2")
    log = crash()
    apply("later", "rope", "import math\n", "import math\n" + "import os\n" * 12)
    assert suspects(log) == [("typo", "line"), ("later", "file")]


def test_it_says_so_when_the_log_is_of_other_code(apply, crash, patchbay, blame):
    apply("typo", "rope", "size // 2", "sise // 2")
    log = crash()
    patchbay("revert", "typo").ok()
    found = blame(log)
    assert found.suspects == [] and "Line 12 of vllm/rope.py is different here" in found.notes[0]


@pytest.mark.parametrize("path", ["vllm/rope.py", "rope.py", "./vllm/rope.py", "{site}/vllm/rope.py"])
def test_one_place_can_stand_in_for_a_log(apply, blame, venv, path):
    apply("p", "rope", "scale = 1", "scale = 2")
    place = path.format(site=venv.site)
    found = [blame(f"{place}:{line}", load_evidence).suspects[0] for line in (11, 6, 17)]
    assert [suspect.closeness.name for suspect in found] == ["LINE", "FUNCTION", "FILE"]
