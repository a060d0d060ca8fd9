import pytest

from patchbay._ops.environments import Environment
from patchbay._ops.write.name_notes import name_notes
from patchbay._target.core.requests import Change
from patchbay._transports.local import LocalLink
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
        found = name_notes(Environment(LocalLink(), venv.install), changes)
        return [note.replace(" after this change,", "").removesuffix(".") for note in found]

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
        ('"b": 2', "\"b\": 2, 'a': 1", "8: the dictionary key 'a' is given twice"),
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
    said = patchbay("apply", "p", "--dry-run").ok().out
    assert "vllm/user0.py:1: after this change, helper is imported" in said and "2 other files" in said


@pytest.mark.parametrize(("also", "status"), [("", 0), ("def run():\n    from .tools import helper\n", 1)])
def test_verify_fails_a_rename_only_if_an_import_of_it_can_run(patchbay, catalog, venv, also, status):
    user = "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    from .tools import helper\n"
    venv.ship({"vllm/tools.py": TOOLS, "vllm/user.py": user + also})
    catalog.diff("p", unified("vllm/tools.py", TOOLS, TOOLS.replace("helper", "assistant")))
    assert patchbay("apply", "p", "--verify").status == status
