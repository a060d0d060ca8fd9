import ast
import subprocess

import pytest

from patchbay._ops.environments import Environment
from patchbay._pipeline.reading import EnvironmentLayout
from patchbay._planning.names.attributes import new_attribute_reads
from patchbay._planning.names.check import distinct, new_file_problems, new_name_problems
from patchbay._target.core.requests import Change
from patchbay._transports.link import LocalLink
from tests.support.venvs import unified

USER = """\
import os
from enum import Enum
from vllm.tools import (
    helper,
    was_never_there,
)

TABLE = {"a": 1, "b": 2}

class Kind(Enum):
    A = 1
    B = 2

def first(x):
    y = helper(x, size=1)
    return y + already_undefined

def second():
    return os.sep
"""
TOOLS = """\
from typing import TYPE_CHECKING
if TYPE_CHECKING:
    from vllm.user import Kind
try:
    import fast
except ImportError:
    slow = True
def helper(x, size): ...
def spare(): ...
class Setup:
    def run(self):
        global late
        late = 1
"""
SHIPPED = {
    "vllm/user.py": USER,
    "vllm/tools.py": TOOLS,
    "vllm/lazy.py": "def __getattr__(name): ...\n",
    "vllm/kernels.abi3.so": "",
    "vllm/folder/inner.py": "",
}


@pytest.fixture
def notes(venv):
    venv.ship(SHIPPED)

    def of(after):
        changes = [
            Change(path, SHIPPED[path].encode() if path in SHIPPED else None, text and text.encode())
            for path, text in after.items()
        ]
        problems = new_name_problems(changes, EnvironmentLayout(Environment(LocalLink(), venv.install)), {})
        return list(map(str, distinct(problems)))

    return of


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("os.sep", "torch.sep", "19: torch is not defined"),
        ("import os\n", "", "18: os is not defined"),
        ("    y = helper(x, size=1)\n", "", "15: y is not defined"),
        ("os.sep", "already_undefined", "19: already_undefined is not defined"),
        ("size=1", "size=1, size=2", "15: the keyword size is given twice"),
        ("first(x)", "first(x, x)", "14: the parameter x is given twice"),
        ('"b": 2', "\"b\": 2, 'a': 3", "8: the dictionary key 'a' is given twice"),
        ("B = 2", "B = 2\n    C = 2", "13: the enum value 2 is given twice in Kind"),
        ("B = 2", "B = 2\n    A = 3", "13: the enum member A is given twice in Kind"),
        ("    helper,", "    helper, gone,", "4: gone is imported from vllm.tools, which does not define it"),
        (
            "return os.sep",
            "from .tools import Kind",
            "19: Kind is imported from vllm.tools, which does not define it",
        ),
        ("return os.sep", "import vllm.nowhere", "19: there is no module vllm.nowhere"),
        ("return os.sep", "if hasattr(os, 'x'): import vllm.nowhere", "19: there is no module vllm.nowhere"),
        ("return os.sep", "if os.__version__: import vllm.nowhere", "19: there is no module vllm.nowhere"),
        ("return os.sep", "if not os.TYPE_CHECKING: import vllm.no", "19: there is no module vllm.no"),
        (
            "return os.sep",
            "if os.TYPE_CHECKING: import vllm.no",
            "19: there is no module vllm.no (under TYPE_CHECKING, so harmless to a server)",
        ),
        ("return os.sep", "from typing import Nope", "19: this Python has no typing.Nope"),
        ("return os.sep", "from math import nope", "19: this Python has no math.nope"),
        ("return os.sep", "import email.nope", "19: this Python has no email.nope"),
        ("os.sep", "torch  # noqa: E501", "19: torch is not defined"),
        ("vllm.tools", "vllm.nowhere", "4: there is no module vllm.nowhere"),
    ],
)
def test_a_new_problem_is_named_with_its_line(notes, old, new, said):
    assert notes({"vllm/user.py": USER.replace(old, new)}) == [f"vllm/user.py:{said}"]


@pytest.mark.parametrize(
    "new",
    [
        "pass",
        "from vllm.tools import spare, slow",
        "from vllm.lazy import anything",
        "from vllm import kernels, folder, tools",
        "from vllm.kernels import anything",
        "from vllm.folder import inner",
        "from torch import anything",
        "from os import path, sep; from email import utils; import os.path; from __future__ import division",
        "from winreg import anything",
        "if os.is_newer: from typing import Nope",
        "try: from typing import Nope\n    except ImportError: pass",
        "try: from vllm.tools import gone\n    except ImportError: pass",
        "def (",
        "if hasattr(os, 'gone'): from vllm.tools import gone",
        "if os.util.find_spec('vllm.newer'): from vllm.newer import x",
        "if os.vllm.__version__ > '9': from vllm.newer import x",
        "if os.TYPE_CHECKING: from vllm.tools import Kind",
        "from vllm.tools import late",
        "return injected  # noqa: E501, F821",
    ],
)
def test_nothing_is_said_of_old_problems_or_of_what_may_work(notes, new):
    after = USER.replace("return os.sep", new).replace("y + already", "y - already")
    assert notes({"vllm/user.py": after.replace("was_never_there,", "was_never_there,  # still")}) == []


def test_files_that_change_together_see_each_other(notes):
    user = USER + "from vllm.tools import fresh\nfrom vllm.new.deep import X\nimport vllm.new\n"
    assert (
        notes({"vllm/user.py": user, "vllm/tools.py": TOOLS + "fresh = 1\n", "vllm/new/deep.py": "X = 1\n"})
        == []
    )


def test_a_removed_name_is_followed_to_the_files_that_import_it(notes):
    assert notes({"vllm/tools.py": TOOLS.replace("helper", "assistant")}) == [
        "vllm/user.py:4: helper is imported from vllm.tools, which does not define it"
    ]
    assert notes({"vllm/tools.py": None}) == ["vllm/user.py:4: there is no module vllm.tools"]
    assert notes({"vllm/tools.py": TOOLS.replace("spare", "extra")}) == []


def test_a_dry_run_says_it_once_for_all_the_files_that_it_breaks(patchbay, catalog, venv):
    venv.ship(
        {"vllm/tools.py": TOOLS, **{f"vllm/user{n}.py": "from .tools import helper\n" for n in range(3)}}
    )
    catalog.diff("p", unified("vllm/tools.py", TOOLS, TOOLS.replace("helper", "assistant")))
    said = patchbay("apply", "p", "--dry-run").err
    assert "vllm/user0.py:1: helper is imported" in said and "2 other files" in " ".join(said.split())


@pytest.mark.parametrize(("also", "status"), [("", 0), ("def run():\n    from .tools import helper\n", 1)])
def test_verify_fails_a_rename_only_if_an_import_of_it_can_run(patchbay, catalog, venv, also, status):
    user = "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    from .tools import helper\n"
    venv.ship({"vllm/tools.py": TOOLS, "vllm/user.py": user + also})
    catalog.diff("p", unified("vllm/tools.py", TOOLS, TOOLS.replace("helper", "assistant")))
    assert patchbay("apply", "p", "--verify").status == status


METHODS = """\
class Cache:
    def size(self):
        return 1
    def clear(self):
        return 2
    reset = clear

def start():
    global pool
    pool = 1

def stop():
    return pool

TABLE = {"a": already_undefined}
"""


@pytest.mark.parametrize(
    ("old", "new", "found"),
    [
        ("    def clear(self):\n        return 2\n", "", ["clear is not defined"]),
        ("    global pool\n", "", ["pool is not defined"]),
        ("return 1", "return missing", ["missing is not defined"]),
        ("return 2", "return dict(a=1, a=2)", ["the keyword a is given twice"]),
        ("return 1", "return Cache, TABLE, start, pool", []),
    ],
)
def test_what_a_change_in_one_function_does_elsewhere_is_found(old, new, found):
    problems = new_file_problems("vllm/cache.py", METHODS.encode(), METHODS.replace(old, new).encode())
    assert [problem.text for problem in problems] == found


NEEDS_US = "from vllm.a import early, late\nVALUE = 1\n"


@pytest.mark.parametrize(
    ("added", "other"),
    [
        ("import vllm.b\nX = vllm.b.gone", "VALUE = 1\n"),
        ("import vllm.b\nX = vllm.b.VALUE.real", "VALUE = 1\n"),
        ("from vllm import b\nold = b.gone\nb.gone = 1", "VALUE = 1\n"),
        ("from vllm import b\nb.new = 1\nX = b.new", "VALUE = 1\n"),
        ("from vllm import b\nb = 1\nX = b.real", "VALUE = 1\n"),
        ("from vllm import b\nX = b.gone if hasattr(b, 'gone') else 0", "VALUE = 1\n"),
        ("from vllm.b import VALUE\nX = VALUE.real", "VALUE = 1\n"),
        ("from vllm.b import VALUE", NEEDS_US),
        ("from vllm.b import VALUE", "from vllm.a import early\nVALUE = 1\n"),
        ("from vllm.b import VALUE", "VALUE = 1\nfrom vllm.a import late\n"),
        ("import vllm.b", NEEDS_US),
        ("def f():\n    from vllm.b import VALUE", NEEDS_US),
    ],
)
def test_a_patch_is_refused_only_if_no_order_of_imports_works(patchbay, catalog, venv, added, other):
    old, new = "early = 1\nlate = 2\n", f"early = 1\n{added}\nlate = 2\n"
    venv.ship({"vllm/a.py": old, "vllm/b.py": other})
    catalog.diff("x", unified("vllm/a.py", old, new))
    status = patchbay("apply", "x").status
    venv.write("vllm/a.py", new)
    imports = (
        subprocess.run([venv.python, "-B", "-c", f"import {order}"], capture_output=True).returncode
        for order in ("vllm.a, vllm.b", "vllm.b, vllm.a")
    )
    assert status == min(imports)


@pytest.mark.parametrize("size", [2, 3, 5])
@pytest.mark.parametrize("is_late", [False, True])
def test_a_circle_of_any_size_is_found_if_no_file_in_it_can_load(venv, size, is_late):
    files = {
        f"vllm/m{n}.py": f"from .m{(n + 1) % size} import x{(n + 1) % size}\nx{n} = 1\n" for n in range(size)
    }
    venv.ship({**files, "vllm/m0.py": "x0 = 1\n"})
    after = "x0 = 1\nfrom vllm.m1 import x1\n" if is_late else files["vllm/m0.py"]
    layout = EnvironmentLayout(Environment(LocalLink(), venv.install))
    found = new_name_problems([Change("vllm/m0.py", b"x0 = 1\n", after.encode())], layout, {})
    (venv.site / "vllm/m0.py").write_text(after)
    fails = subprocess.run([venv.install.python, "-c", "import vllm.m0"], capture_output=True).returncode
    assert [problem.at_import for problem in found] == [True] * fails == [True] * (not is_late)


def test_each_file_is_parsed_once_however_many_checks_ask(notes, monkeypatch):
    after = {f"vllm/once_{number}.py": f"x = unset.field_{number}\n" for number in range(30)}
    parsed, parse = [], ast.parse
    monkeypatch.setattr(ast, "parse", lambda code, **options: parsed.append(code) or parse(code, **options))
    assert len(notes(after)) == len(notes(after)) == 30
    assert len(new_attribute_reads([Change(path, None, text.encode()) for path, text in after.items()])) == 30
    assert [code for code in parsed if "unset" in code] == list(after.values())


def test_only_the_authors_half_of_a_runtime_hook_is_searched_for_attributes():
    changes = [
        Change(f"_patchbay_hook_a/{name}.py", None, b"x = print.odd\n") for name in ("__init__", "hook")
    ]
    assert [read.path for read in new_attribute_reads(changes)] == ["_patchbay_hook_a/hook.py"]


def test_a_dictionary_entry_that_is_repeated_whole_does_no_harm():
    before = b'MODELS = {\n    "a": ("a", "A"),\n}\n'
    assert not new_file_problems("vllm/a.py", before, before.replace(b"}", b'    "a": ("a", "A"),\n}'))
    assert new_file_problems("vllm/a.py", before, before.replace(b"}", b'    "a": ("a", "B"),\n}'))


@pytest.mark.parametrize(
    ("path", "is_judged"),
    [
        ("vllm/.bak/x.py", False),
        ("vllm/backup-2026/x.py", False),
        ("vllm/x.orig.py", False),
        ("vllm/backup/x.py", True),
        ("vllm/loaded-by-path.py", True),
        ("@workspace/parser.py", True),
    ],
)
def test_a_file_that_python_cannot_import_is_not_judged(path, is_judged, notes):
    assert bool(notes({path: "from vllm.tools import gone\nx = undefined\n"})) == is_judged


def test_a_backup_may_import_a_name_that_the_change_removes(notes):
    without_spare = TOOLS.replace("def spare(): ...\n", "")
    assert not notes({"vllm/tools.py": without_spare, "vllm/.bak/x.py": "from vllm.tools import spare\n"})
