"""A hunk stays in its own function. The oracle is the text that each test builds."""

import ast
import hashlib
import socket
import subprocess
import time
import zipfile
from textwrap import indent

import pytest

from patchbay._diffs.differ import unified as saved_diff
from patchbay._diffs.parser import parse
from patchbay._edits.hunk_edit import HunkEdit
from patchbay._planning.change.plan import RefusedError
from tests.support.index import Index
from tests.support.memory_install import MemoryInstall, diff_patch
from tests.support.releases import release_wheel
from tests.support.venvs import unified

PATH = "vllm/a.py"
BODY = "def {}(x):\n    a = 1\n    b = 2\n    c = 3\n    limit = {}\n    d = 4\n    e = 5\n    return x\n\n\n"


def module(**limits):
    return "import os\n\n\n" + "".join(BODY.format(*pair) for pair in limits.items()) + "Z = 2\n"


OLD, FIXED = module(one=None, two=None), module(one=7, two=None)
ONLY_THE_TWIN = module(two=None)  # at the very lines that `one` had
BARE = unified(PATH, OLD, FIXED)


@pytest.fixture(autouse=True)
def index(monkeypatch):
    with Index(monkeypatch) as server:
        yield server


@pytest.mark.parametrize("source", ["journal", "base", "git", "own heading"])
def test_a_hunk_that_fits_only_in_a_twin_is_drifted(
    bench, patchbay, catalog, venv, tmp_path, monkeypatch, source
):
    headings = {"git": " @@ def one(x):\n", "own heading": " @@ (in one)\n"}
    catalog.diff("x", BARE.replace(" @@\n", headings.get(source, " @@\n")))
    if source not in headings:
        venv.ship({PATH: OLD})
        patchbay("apply", "x").ok()
    if source == "journal":
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another operator"))
    elif source == "base":
        patchbay("revert", "x").ok()
    venv.ship({PATH: ONLY_THE_TWIN}, "0.2.0")
    assert bench.states("x") == ["drifted"]
    for words in (["apply", "x"], ["apply", "x", "--force"], ["port", "x", "--yes"]):
        assert patchbay(*words).status == 1, words
    assert (venv.site / PATH).read_text() == ONLY_THE_TWIN


def test_a_known_hunk_follows_its_function_past_a_twin(patchbay, catalog, venv):
    venv.ship({PATH: OLD})
    catalog.diff("x", BARE)
    patchbay("apply", "x").ok()
    venv.ship({PATH: module(zero=None, two=None, one=None)}, "0.2.0")
    patchbay("apply", "--wiped").ok()
    assert (venv.site / PATH).read_text() == module(zero=None, two=None, one=7)


def test_a_hunk_with_no_known_function_is_refused_between_twins(bench, catalog, venv):
    venv.ship({PATH: "import re\n" + module(one=3, two=None)})
    catalog.diff("x", BARE)
    assert bench.states("x") == ["drifted"]


def test_a_heading_that_names_the_function_before_does_not_bind(bench, catalog, venv):
    diff = unified(PATH, OLD, OLD.replace("def two(x):\n    a = 1", "def two(x):\n    a = 9"))
    catalog.diff("x", diff.replace(" @@\n", " @@ def one(x):\n"))
    venv.ship({PATH: module(renamed=None, two=None)})
    assert bench.states("x") == ["pristine"]


def test_a_replace_keeps_to_its_function(bench, patchbay, catalog, venv):
    venv.ship({PATH: module(one=None, two=3)})
    catalog.folder(
        "x", f'[[edit]]\nkind = "replace"\nfile = "{PATH}"\nold = "limit = None"\nnew = "limit = 7"\n'
    )
    patchbay("apply", "x").ok()
    venv.ship({PATH: module(one=5, two=None)}, "0.2.0")
    assert bench.states("x") == ["drifted"]
    venv.ship({PATH: OLD}, "0.3.0")
    patchbay("apply", "--wiped").ok()
    assert (venv.site / PATH).read_text() == FIXED


def test_a_series_without_needs_goes_into_the_function_that_it_adds(bench, patchbay, catalog, venv):
    venv.ship({PATH: module(one=None)})
    catalog.diff("feature", unified(PATH, module(one=None), OLD))
    catalog.diff("tune", unified(PATH, OLD, module(one=None, two=7)))
    bench.refused("apply", "tune")
    patchbay("apply", "tune", "feature").ok()
    assert (venv.site / PATH).read_text() == module(one=None, two=7)


def test_exports_carry_the_function(patchbay, catalog, venv, tmp_path):
    venv.ship({PATH: OLD})
    catalog.diff("x", BARE)
    patchbay("export", "x", "--format", "mod", "--output", tmp_path / "mod").ok()
    patchbay("export", "x", "--format", "diff", "--output", tmp_path / "x.diff").ok()
    assert parse((tmp_path / "x.diff").read_bytes(), "x")[0].hunks[0].function == "one"
    venv.ship({PATH: ONLY_THE_TWIN}, "0.2.0")
    ran = subprocess.run(["sh", tmp_path / "mod/run.sh", "--env", venv.root], capture_output=True)
    assert (ran.returncode, (venv.site / PATH).read_text()) == (1, ONLY_THE_TWIN)


def functions_by_line(source):
    found = {}

    def visit(parent, names):
        for node in ast.iter_child_nodes(parent):
            is_definition = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
            inner = [*names, node.name] if is_definition else names
            if isinstance(node, ast.Return):
                found[node.lineno] = ".".join(names)
            if not isinstance(node, ast.expr):
                visit(node, inner)

    visit(ast.parse(source), [])
    return found


@pytest.mark.real
def test_saved_hunks_of_a_real_release_keep_to_their_function_in_the_next():
    outcomes = set()
    with zipfile.ZipFile(release_wheel("0.35.0")) as old, zipfile.ZipFile(release_wheel("0.36.0")) as new:
        for path in ("vllm/v1/hisparse/runtime.py", "vllm/v1/hisparse/coordinator.py"):
            before, later = old.read(path), new.read(path)
            for number, function in functions_by_line(before).items():
                lines = before.splitlines(keepends=True)
                lines[number - 1] = lines[number - 1].rstrip() + b"  # marked\n"
                (diff,) = parse(saved_diff(path, before, b"".join(lines), exact=True), "x")
                edit = HunkEdit(path, diff.hunks)
                outcomes.add(fits := edit.fits({path: later}, None))
                if fits:
                    result = edit.apply({path: later})[path]
                    line = result.count(b"\n", 0, result.index(b"# marked")) + 1
                    assert functions_by_line(later)[line] == function
    assert outcomes == {True, False}


@pytest.mark.parametrize("first", [("matrix", "x", "--release", "0.2.0", "--check"), ("port", "x", "--yes")])
def test_what_the_base_release_shows_holds_for_the_next_write(patchbay, catalog, venv, index, first):
    catalog.folder("x", 'base = "0.1.0"\n[[edit]]\nkind = "diff"\nfrom = "x.diff"\n', {"x.diff": BARE})
    index.publish("0.1.0", {PATH: OLD})
    index.publish("0.2.0", {PATH: ONLY_THE_TWIN})
    venv.ship({PATH: ONLY_THE_TWIN}, "0.2.0")
    assert (patchbay(*first).status, patchbay("apply", "x").status) == (1, 1)
    assert venv.read(PATH) == ONLY_THE_TWIN


def test_the_matrix_knows_what_an_export_learnt(patchbay, catalog, venv, index, tmp_path):
    venv.ship({PATH: OLD})
    catalog.diff("x", BARE)
    patchbay("export", "x", "--format", "mod", "--output", tmp_path / "mod").ok()
    index.publish("0.2.0", {PATH: ONLY_THE_TWIN})
    assert patchbay("matrix", "x", "--release", "0.2.0", "--check").status == 1


def test_a_twin_that_port_asks_about_is_refused_until_the_answer(patchbay, catalog, venv, index):
    catalog.diff("x", BARE)
    index.publish("0.1.0", {PATH: OLD})
    venv.ship({PATH: ONLY_THE_TWIN}, "0.2.0")
    assert (patchbay("port", "x", "--from", "0.1.0").status, patchbay("apply", "x").status) == (1, 1)
    assert venv.read(PATH) == ONLY_THE_TWIN


def methods(**limits):
    return "import os\n\n\nclass A:\n" + indent(
        "".join(BODY.format(*pair) for pair in limits.items()), "    "
    )


def from_git(before, after):
    """The diff as git prints it: with the ids of its files, and the class as each heading."""
    blobs = (f"blob {len(text)}\0{text}".encode() for text in (before, after))
    ids = "..".join(hashlib.sha1(blob).hexdigest()[:9] for blob in blobs)
    hunks = unified(PATH, before, after).replace(" @@\n", " @@ class A:\n")
    return f"diff --git a/{PATH} b/{PATH}\nindex {ids} 100644\n{hunks}"


WITH_BASE = 'base = "0.1.0"\n[[edit]]\nkind = "diff"\nfrom = "x.diff"\n'
CUT_FROM, MEANT = methods(one=None, last=1), methods(one=7, last=1)
TWIN_IN_ITS_PLACE = methods(new=None, one=None, last=1)


def test_a_silent_index_does_not_hold_a_write_up(patchbay, catalog, venv, index, monkeypatch):
    catalog.folder("x", WITH_BASE, {"x.diff": unified(PATH, methods(one=None), methods(one=7))})
    venv.ship({PATH: methods(one=None)}, "0.2.0")
    monkeypatch.setenv("PIP_TIMEOUT", "20")
    monkeypatch.setattr("patchbay._ops.write.proposal.BASE_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("PIP_INDEX_URL", f"http://127.0.0.1:{silent.getsockname()[1]}/simple")
        started = time.monotonic()
        assert "could not be read" in " ".join(patchbay("apply", "x").ok().out.split())
        silent.settimeout(5)
        silent.accept()[0].close()  # It was asked.
    assert time.monotonic() - started < 15 and venv.read(PATH) == methods(one=7)


@pytest.mark.parametrize("sign", ["blob", "unpublished base", "later hunk", "blob and earlier hunk"])
def test_the_stated_line_proves_nothing_in_another_file(patchbay, catalog, venv, sign):
    if sign == "unpublished base":
        catalog.folder("x", WITH_BASE, {"x.diff": unified(PATH, CUT_FROM, MEANT)})
    elif sign == "later hunk":
        catalog.diff("x", unified(PATH, CUT_FROM + "Z = 1\n", MEANT + "Z = 2\n"))
    else:
        catalog.diff("x", from_git(CUT_FROM, MEANT if sign == "blob" else "import re\n" + MEANT))
    shipped = TWIN_IN_ITS_PLACE + "Z = 1\n"
    venv.ship({PATH: shipped}, "0.2.0")
    ran = patchbay("apply", "x")
    assert (ran.status, venv.read(PATH)) == (1, shipped)
    assert "patchbay port x" in ran.err and "--force" in ran.err
    assert (patchbay("port", "x").status, patchbay("apply", "x").status) == (1, 1)


@pytest.mark.parametrize("above", ["", "import re\n"])
def test_a_git_diff_goes_on_its_own_file_and_where_it_has_no_twin(patchbay, catalog, venv, above):
    before, after = (methods(one=None), methods(one=7)) if above else (CUT_FROM, MEANT)
    catalog.diff("x", from_git(before, after))
    venv.ship({PATH: above + before})
    patchbay("apply", "x").ok()
    assert venv.read(PATH) == above + after


@pytest.mark.parametrize("source", ["history", "recorded base", "cached release", "base key"])
@pytest.mark.parametrize("is_gone", [False, True])
def test_a_write_finds_the_file_that_a_diff_was_cut_from(
    patchbay, catalog, venv, index, tmp_path, monkeypatch, source, is_gone
):
    index.publish("0.1.0", {PATH: CUT_FROM})
    catalog.diff("other", unified(PATH, CUT_FROM, "import re\n" + CUT_FROM))
    venv.ship({PATH: CUT_FROM}, "0.1.0")
    if source == "history":
        patchbay("apply", "other").ok()
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another operator"))
    elif source == "recorded base":
        patchbay("export", "other", "--format", "diff", "--output", tmp_path / "out").ok()
    elif source == "cached release":
        patchbay("matrix", "other", "--release", "0.1.0").ok()
    if source == "base key":
        catalog.folder("x", WITH_BASE, {"x.diff": unified(PATH, CUT_FROM, MEANT)})
    else:
        catalog.diff("x", from_git(CUT_FROM, MEANT))
    venv.ship({PATH: methods(new=None) if is_gone else TWIN_IN_ITS_PLACE}, "0.2.0")
    assert patchbay("apply", "x").status == is_gone
    assert venv.read(PATH) == (methods(new=None) if is_gone else methods(new=None, one=7, last=1))


def test_a_diff_with_a_hunk_for_each_twin_may_move(patchbay, catalog, venv):
    catalog.diff("x", from_git(methods(one=1, two=2), methods(one=7, two=8)))
    venv.ship({PATH: "import re\n" + methods(one=1, two=2)})
    patchbay("apply", "x").ok()
    assert venv.read(PATH) == "import re\n" + methods(one=7, two=8)


@pytest.mark.parametrize("above", ["", "import re\n"])
def test_an_insertion_with_no_context_goes_only_into_its_own_file(patchbay, catalog, venv, above):
    after = CUT_FROM.replace("import os\n", "import os\nimport sys\n")
    catalog.diff("x", from_git(CUT_FROM, after).partition("@@")[0] + "@@ -1,0 +2 @@\n+import sys\n")
    venv.ship({PATH: above + CUT_FROM})
    assert patchbay("apply", "x").status == bool(above)
    assert venv.read(PATH) == (above + CUT_FROM if above else after)


@pytest.mark.parametrize(("folders", "status"), [(["fp8"], 0), (["fp8", "int8"], 1)])
def test_port_follows_a_file_whose_class_was_renamed_unless_it_has_a_twin(
    patchbay, catalog, venv, folders, status
):
    before = methods(one=None) + "".join(f"SETTING_{number} = {number}\n" for number in range(20))
    after = before.replace(methods(one=None), methods(one=7))
    venv.ship({"vllm/old/k.py": before}, "0.1.0")
    catalog.diff("x", unified("vllm/old/k.py", before, after))
    patchbay("apply", "x").ok()
    moved = {f"vllm/{folder}/k.py": before.replace("class A", "class B") for folder in folders}
    venv.ship({**moved, "vllm/other.py": methods(one=1).replace("class A", "class C")}, "0.2.0")
    assert [patchbay(*words).status for words in (("port", "x", "--yes"), ("apply", "x"))] == [status] * 2
    assert (venv.read("vllm/fp8/k.py") == after.replace("class A", "class B")) == (status == 0)


def blocks(*limits, above=0):
    """One function that repeats a block of eight lines."""
    block = "    step({})\n    a = 1\n    b = 2\n    c = 3\n    limit = {}\n    d = 4\n    e = 5\n    f = 6\n"
    steps = "".join(block.format(*pair) for pair in enumerate(limits))
    return "import re\n" * above + f"def f():\n{steps}" + "".join(f"    v{n} = {n}\n" for n in range(12))


def inserted(text):
    return text.replace("    v2 =", "    new = 1\n    v2 =")


def with_index(before, after, context=3):
    return from_git(before, after).partition("---")[0] + unified(PATH, before, after, context)


ONE = blocks(0)
BELOW, ABOVE = ("v9 = 9", "v9 = 0"), ("limit = 0", "limit = 7")
GUESSES = {
    "two fits, by the index": (with_index(blocks(0, 0), blocks(0, 7)), blocks(0, 0, above=8)),
    "two fits, off its line": (unified(PATH, blocks(0, 0), blocks(0, 7)), blocks(0, 0, above=7)),
    "two fits, in a file that it renames": (
        f"diff --git a/{PATH} b/vllm/b.py\nrename from {PATH}\nrename to vllm/b.py\n"
        + unified(PATH, blocks(0, 0), blocks(0, 7)).replace(f"+++ b/{PATH}", "+++ b/vllm/b.py"),
        blocks(0, 0, above=7),
    ),
    "its result in a twin": (with_index(blocks(7, 0), blocks(7, 7)), blocks(7, 0, above=8)),
    "a bare deletion of a changed line": (with_index(ONE, ONE.replace("    limit = 0\n", ""), 0), blocks(3)),
    "a bare insertion above a moved hunk": (
        unified(PATH, ONE, inserted(ONE).replace(*BELOW), 0),
        blocks(0, above=2),
    ),
    "a bare insertion below a moved hunk": (
        unified(PATH, ONE, inserted(ONE).replace(*ABOVE), 0),
        blocks(0, above=2),
    ),
}


@pytest.mark.parametrize("case", GUESSES)
def test_a_place_that_only_a_stale_line_number_gives_needs_a_port(case):
    diff, shipped = GUESSES[case]
    install = MemoryInstall({PATH: shipped.encode()}, [diff_patch("x", diff)])
    status = install.survey().status("x")
    assert (status.state.value, status.hint.verb) == ("drifted", "port")
    with pytest.raises(RefusedError):
        install.write(on=("x",))
    install.write(on=("x",), force=True)
    assert install.survey().status("x").state.value in ("patched", "upstream")


@pytest.mark.parametrize(
    ("before", "after", "context"),
    [
        (blocks(0, 0), blocks(0, 7).replace(*BELOW), 3),
        (ONE, inserted(ONE).replace(*ABOVE).replace(*BELOW), 0),
    ],
    ids=["two fits", "a bare insertion"],
)
def test_a_later_hunk_that_moved_as_far_confirms_the_place(before, after, context):
    diff = unified(PATH, before, after, context)
    install = MemoryInstall({PATH: f"import re\n{before}".encode()}, [diff_patch("x", diff)])
    install.write(on=("x",))
    assert install.files[PATH].decode() == f"import re\n{after}"


@pytest.mark.parametrize("source", ["journal", "recorded base"])
@pytest.mark.parametrize(
    ("before", "after", "context"),
    [(blocks(0, 0), blocks(0, 7), 3), (ONE, inserted(ONE), 0)],
    ids=["two fits", "a bare insertion"],
)
def test_the_build_that_it_went_on_stands_in_for_an_index_line(
    patchbay, catalog, venv, tmp_path, monkeypatch, source, before, after, context
):
    catalog.diff("x", unified(PATH, before, after, context))
    for version in ("0.1.0", "0.1.1"):  # The file is the same in both.
        venv.ship({PATH: before}, version)
        patchbay("apply", "x").ok()
    if source == "journal":
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another operator"))
    else:
        patchbay("revert", "x").ok()
    above = "import re\n" * 8
    venv.ship({PATH: above + before}, "0.2.0")
    assert (patchbay("apply", "x").status, venv.read(PATH)) == (1, above + before)
    patchbay("port", "x", "--yes").ok()
    patchbay("apply", "x").ok()
    assert venv.read(PATH) == above + after


def test_a_release_with_the_very_file_that_the_patch_made_has_it_upstream(bench, patchbay, catalog, venv):
    catalog.diff("x", unified(PATH, blocks(0, 0), blocks(0, 7)))
    venv.ship({PATH: blocks(0, 0)})
    patchbay("apply", "x").ok()
    venv.ship({PATH: blocks(0, 7)}, "0.2.0")
    assert bench.states("x") == ["upstream"]
