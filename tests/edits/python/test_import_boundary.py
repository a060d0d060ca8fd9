import pytest

from patchbay._edits.python.import_boundary import build_import_boundary
from patchbay._target.core.errors import PatchbayError
from tests.support.edits import table


def violations(files, package="pkg", roots=("proxy",), forbid=("torch", "vllm")):
    check = build_import_boundary(table({"package": package, "roots": list(roots), "forbid": list(forbid)}))
    return check.violations({f"{check.folder}/{name}": code.encode() for name, code in files.items()})


@pytest.mark.parametrize(
    "code",
    [
        "\nimport os, torch",
        "\nfrom torch import nn, optim",
        "try:\n import torch\nexcept E: pass",
        "try: pass\nfinally: import torch",
        "with x:\n import torch",
        "class K:\n import torch",
        "for x in y:\n import torch",
        "if TYPE_CHECKING: pass\nelse: import torch",
        "if not typing.TYPE_CHECKING:\n import torch",
        "if TYPE_CHECKING or x:\n import torch",
    ],
)
def test_an_import_that_runs_on_import_is_named_by_file_and_line(code):
    assert violations({"proxy.py": code}) == ["pkg/proxy.py:2 imports torch"]


@pytest.mark.parametrize(
    "code",
    [
        "def f():\n import torch",
        "class K:\n async def f(self):\n  import torch",
        "if typing.TYPE_CHECKING and x:\n import torch",
        "if TYPE_CHECKING:\n from . import heavy",
        "import torchvision\nfrom . import torch",
    ],
)
def test_an_import_that_does_not_run_on_import_is_allowed(code):
    assert violations({"proxy.py": code, "heavy.py": "import torch"}) == []


@pytest.mark.parametrize(
    "code",
    [
        "def f():\n from .sub import a",
        "import pkg.sub.a",
        "from pkg.sub.a import *",
        "from .sub.a import name",
    ],
)
def test_the_packages_imports_of_itself_are_followed_at_any_depth(code):
    files = {
        "__init__.py": "import vllm.envs",
        "proxy.py": code,
        "sub/__init__.py": "import torch",
        "sub/a.py": "from .. import deep, proxy",
        "deep.py": "from vllm.config import X",
    }
    assert violations(files) == [
        "pkg/__init__.py:1 imports vllm.envs",
        "pkg/deep.py:1 imports vllm.config",
        "pkg/sub/__init__.py:1 imports torch",
    ]


def test_one_module_of_a_package_can_be_forbidden():
    found = violations({"proxy.py": "from vllm import envs, config"}, forbid=["vllm.config"])
    assert found == ["pkg/proxy.py:1 imports vllm.config"]


def test_a_package_inside_a_forbidden_one_may_import_itself():
    files = {"proxy.py": "from . import a\nfrom .. import envs", "a.py": ""}
    assert violations(files, package="vllm.extra") == ["vllm/extra/proxy.py:2 imports vllm"]


def test_a_check_that_cannot_be_made_does_not_pass():
    assert "no module proxy" in violations({"other.py": ""})[0]
    assert "pkg/proxy.py:1 does not parse" in violations({"proxy.py": "def ("})[0]


def test_a_package_that_is_not_there_breaks_no_rule():
    assert violations({}) == []


def test_a_boundary_that_forbids_nothing_is_refused():
    with pytest.raises(PatchbayError, match="forbid must list"):
        violations({}, forbid=[])
