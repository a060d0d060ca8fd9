"""Merges that are clean as text, where only the names tell whether the result works."""

import re

import pytest

from tests.support.port_command import index as index
from tests.support.port_command import port as port
from tests.support.porting import PATH
from tests.support.venvs import unified

OLD, PATCHED, NEW = range(3)


def version(template, side):
    """`<old|patched|new>` is text that differs, where `=` repeats the old. `~` is a few unchanged lines."""

    def chosen(found):
        texts = found[1].split("|")
        return texts[OLD if texts[side] == "=" else side]

    parts = re.sub(r"<([^<>|]*\|[^|]*\|[^>|]*)>", chosen, template).split("~\n")
    return "".join(part + "".join(f"# {at}.{n}\n" for n in range(4)) for at, part in enumerate(parts))


@pytest.fixture
def ported(port, patchbay, venv, catalog):
    def ported(main, other=""):
        def files(side):
            return {PATH: version(main, side), "vllm/b.py": version(other, side), "vllm/c.py": "spare = 1\n"}

        venv.ship(files(OLD), "0.1.0")
        catalog.diff("fix", unified(PATH, files(OLD)[PATH], files(PATCHED)[PATH]))
        patchbay("apply", "fix").ok()
        venv.ship(files(NEW), "0.2.0")
        return port("fix", yes=True)

    return ported


def using(line, above=""):
    return f"{above}\n~\ndef run(self):\n    start = 1\n~\n<|    {line}\n|=>~\n"


def members(head, ours, theirs):
    return f"from enum import *\n{head}\n<|    {ours}\n|=>~\n<|=|    {theirs}\n>    LAST = 99\n"


RENAMED = "def <helper|=|other>():  # It was helper.\n    pass\n"
FOR_TYPING = "from typing import TYPE_CHECKING\n<|=|if TYPE_CHECKING:\n    >import os"
MODE = "import enum\nclass Mode(enum.Enum):\n    <FAST|=|QUICK> = 1\n"
SIZED = (
    "from vllm.b import Base\nclass Pool(Base):\n"
    "  def __init__(self, size):\n    self.<size|=|length> = size\n"
    "~\n  def run(self):\n<|    print(self.size)\n|=>    return\n"
)
BASE = "class Base:\n    def __init__(self, size):\n        self.%s = size\n"
BRANCH = "def run(fast):\n<    n = 1\n|=|    if fast:\n        n = 1\n%s>~\n<|    print(n)\n|=>    return\n"
OPTIONS = (
    "def add(p, q):\n<|    p.add_argument('--x')\n|=>~\n<|=|    %s.add_argument('--x', '-x')\n>    return\n"
)

TWO_PLACES = (
    "def run(x):\n    if x:\n        x.a()\n<|        x.flush()\n|=>%s~\n"
    "    %s:\n        x.b()\n<|=|        x.flush()\n>"
)
CALL = using("b.rank(1, fast=True)", "from vllm import b")
WRONG = [
    (CALL, "def rank(<|=|group, >scores, fast=False): ...\n", "required parameter scores"),
    (CALL, "def rank(scores, <fast|=|quick>=False): ...\n", "fast"),
    (using("os.getpid()", FOR_TYPING), "", "os is defined only under TYPE_CHECKING"),
    (using("os.getpid()", "from json import *\n<import os|=|>"), "", "os is not defined"),
    (
        "import os\ndef run():\n<|=|    os.nice(0)\n>~\n<|    import os\n|=>    return\n",
        "",
        "os is used before",
    ),
    (BRANCH % "", "", "n may be used before it is set"),
    (using("b.helper()", "from . import c, b"), RENAMED, "no member helper"),
    (using("vllm.b.helper()", "import vllm.b"), RENAMED, "no member helper"),
    (
        using("from vllm.b import helper"),
        "from vllm.c import *\n" + RENAMED,
        "helper is imported from vllm.b",
    ),
    (using("Mode.FAST", "from vllm.b import Mode"), MODE, "no attribute FAST"),
    (using("Mode.FAST", MODE), "", "no attribute FAST"),
    (SIZED, BASE % "other", "self.size is gone"),
    (
        "class A:\n  def <go|run|=>(self): pass\n~\n<|=|  def new(self): self.go()\n>",
        "",
        "self.go is gone",
    ),
    ("def <go|run|=>(): pass\n", "<|=|from vllm.a import go>\n", "go is imported from vllm.a"),
    (members("class K(IntFlag):", "A = 2**3", "B = 8"), "", "enum value 8"),
    (members("class K(Enum):", "A: int = 1", "B = 1"), "", "enum value 1"),
    (
        "from enum import *\nclass K(Enum):\n<|=|    B = auto()\n>    A = auto()\n~\n<|    C = 2\n|=>",
        "",
        "enum value 2",
    ),
    (members("class Base(Enum): pass\nclass K(Base):", "A = 1", "B = 1"), "", "enum value 1"),
    (members("class Config:", "size: int = 1", "size: int = 2"), "", "Config.size is defined twice"),
    ("<|from os import nice\n|=>~\n<|=|def nice(): pass\n>", "", "nice is defined twice"),
    (OPTIONS % "p", "", "the option --x is added twice"),
    ("def run(x):\n<|    x += 1\n|=>~\n<|=|    x += 1\n>    return x\n", "", "same lines elsewhere"),
    (TWO_PLACES % ("", "if x.more"), "", "these same lines elsewhere"),
]
RIGHT = [
    (using("(1 - scale).unsqueeze(1)", "import torch\nscale: torch.Tensor | int = torch.ones(1)"), ""),
    (CALL, "def rank(scores, <|=|group=None, >fast=False): ...\n"),
    (SIZED.replace("from vllm.b", "from torch").replace("print(self.size)", "print(self.training)"), ""),
    (using("size: os.PathLike = 1", FOR_TYPING), ""),
    (using("import os; os.getpid()", FOR_TYPING), ""),
    (BRANCH % "    else:\n        n = 2\n", ""),
    (BRANCH % "    else:\n        raise OSError\n", ""),
    (using("if self: n = 1\n    if self: print(n)"), ""),
    (using("from vllm.b import spare"), "<spare = 1|=|from vllm.c import *>\n"),
    (using("from vllm.b import helper"), "from json import *\n" + RENAMED),
    (using("Mode.QUICK", "from vllm.b import Mode"), MODE),
    (SIZED, BASE % "<other|=|size>"),
    (members("class K(Flag):", "A = 2**3", "B = 16"), ""),
    ("<|import os\n|=>~\n<|=|import os\n>", ""),
    ("LIMIT = 1\n~\n<|LIMIT = 2\n|=>", ""),
    (OPTIONS % "q", ""),
    ("def run(x):\n<|    x += 1\n|=>~\n    return x\n<|=|def new(x):\n    x += 1\n>", ""),
    (TWO_PLACES % ("", "else"), ""),
    (TWO_PLACES % ("        return\n", "if x.more"), ""),
]


@pytest.mark.parametrize(("main", "other", "reason"), WRONG, ids=[case[2] for case in WRONG])
def test_a_wrong_result_is_held(ported, main, other, reason):
    ran = ported(main, other)
    assert ran.table.unsettled == ["fix"] and reason in ran.reasons


@pytest.mark.parametrize(("main", "other"), RIGHT, ids=range(len(RIGHT)))
def test_a_right_result_that_looks_alike_is_not(ported, main, other):
    ported(main, other).ok()


@pytest.mark.parametrize(
    ("line", "is_held"), [("print(Mode.FAST)", True), ("class Mode:\n    FAST = 1", False)]
)
def test_another_patch_excuses_an_attribute_only_by_defining_it(ported, catalog, line, is_held):
    catalog.diff("other", unified("vllm/c.py", "spare = 1\n", f"spare = 1\n{line}\n"))
    attempt = ported(using("Mode.FAST", "from vllm.b import Mode"), MODE).only
    assert (attempt.result is None) == is_held


def test_a_patch_is_broken_unless_the_one_that_it_leans_on_is_named_or_was_on(port, patchbay, catalog, venv):
    venv.ship({PATH: "a = 1\n", "vllm/b.py": "b = 1\n"}, "0.1.0")
    catalog.diff("fix", unified(PATH, "a = 1\n", "from vllm.b import c\na = 1\n"))
    catalog.diff("other", unified("vllm/b.py", "b = 1\n", "b = 1\nc = 1\n"))
    assert port("fix").rows["fix"][0] == "BROKEN"
    port("fix", "other").ok()
    patchbay("apply", "fix", "other").ok()
    venv.ship({PATH: "a = 1\n", "vllm/b.py": "b = 1\n"}, "0.2.0")
    port("fix").ok()


def test_a_proposal_that_does_not_compile_is_not_offered_beside_a_conflict(ported):
    ran = ported("from os import <sep|name, sep|(\n    name,\n    sep,\n    path,\n)>\n~\n~\nx = <1|2|3>\n")
    assert (ran.outcomes, ran.only.port.proposal(0)) == (["conflict", "conflict"], [])


def test_a_name_that_the_old_build_lacked_too_holds_no_hunk_but_fails_as_in_the_table(ported):
    ran = ported(using("nowhere()"))
    assert "nowhere is not defined. That was so on the old build too" in " ".join(ran.only.port.notes)
    assert (ran.only.port.open_hunks, ran.rows["fix"][0]) == ([], "BROKEN")


def test_but_no_form_is_saved_with_it_unasked(ported):
    ran = ported("def run():\n    <a|=|b> = 1\n    c = 1\n<|    nowhere()\n|=>    return\n")
    assert ran.saved == [] and "nowhere is not defined" in ran.reasons
