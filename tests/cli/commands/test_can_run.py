"""A patch that fits, and cannot run: what writes, mods and gates do about it. Python itself is the oracle."""

import subprocess
import sys

import pytest

from tests.support.port_command import index as index
from tests.support.venvs import unified

BODY = "import os\nimport sys\n\nA = 1\nB = 2\nC = 3\n\n\ndef run(config=None):\n    x = 1\n    return x\n"
ENVS = """\
TABLE = {'KEPT': 1}
def __getattr__(name):
    if name in TABLE:
        return TABLE[name]
    raise AttributeError
"""
SHIPPED = {
    "vllm/a.py": BODY,
    "vllm/b.py": "kept = 1\n",
    "vllm/envs.py": ENVS,
    "vllm/lazy.py": "def __getattr__(name):\n    return 1\n",
    "vllm/made/__init__.py": "import os, sys\nsys.modules[__name__ + '.inner'] = os\n",
}


def runs(venv, code="import vllm.a"):
    return subprocess.run([venv.python, "-B", "-c", code], capture_output=True).returncode == 0


def kinds(ran):
    return [(finding["kind"], finding["patch"]) for finding in ran.json["findings"]]


def run_mod(folder, venv, *options):
    return subprocess.run(
        ["sh", folder / "run.sh", "--env", venv.root, *options], capture_output=True
    ).returncode


@pytest.fixture
def patch(venv, catalog):
    venv.ship(SHIPPED)

    def write(old, new):
        catalog.diff("p", unified("vllm/a.py", BODY, BODY.replace(old, new), context=1))

    return write


@pytest.mark.parametrize(
    "code",
    [
        "from vllm.b import gone",
        "from . import nowhere",
        "class K:\n    import vllm.nowhere",
        "D = missing",
        "D = run()",
        "@missing\ndef f(): ...",
        "class K(Missing): ...",
        "def f(x: Missing): ...",
        "from vllm import envs\nD = envs.GONE",
    ],
)
def test_a_sure_failure_at_import_is_refused_unless_forced(patchbay, venv, patch, code):
    patch("C = 3", f"C = 3\n{code}")
    assert patchbay("apply", "p").status == 1 and venv.read("vllm/a.py") == BODY
    patchbay("apply", "p", "--force").ok()
    assert not runs(venv)
    assert kinds(patchbay("status", "--check", "--json")) == [("cannot_run", "p")]
    patchbay("revert", "p").ok()


@pytest.mark.parametrize(
    "code",
    [
        "try:\n    from vllm.b import newer\nexcept ImportError:\n    newer = None",
        "try:\n    unicode\nexcept NameError:\n    unicode = str",
        "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    from vllm.b import Gone",
        "from vllm.lazy import anything",
        "from vllm.envs import KEPT",
        "import vllm.made.inner",
        "globals()['made'] = 1\nD = made",
        "for n in range(2):\n    if n:\n        D = last\n    last = n",
        "D = [n for n in range(2) if (m := n)] + [m]",
        "def f():\n    global late\n    late = 1\nf()\nD = late",
        "class K:\n    size = 1\n    def f(self, size=size):\n        return __class__",
        "match A:\n    case [*rest] | {**rest}:\n        D = rest",
        "max = max",
    ],
)
def test_sound_code_has_no_finding(patchbay, venv, patch, code):
    patch("C = 3", f"C = 3\n{code}")
    assert kinds(patchbay("apply", "p", "--json").ok()) == []
    assert runs(venv)


def test_compiled_modules_and_other_packages_have_no_finding(patchbay, venv, patch, index):
    files = {**SHIPPED, "vllm/_C.cpython-312-aarch64-linux-gnu.so": ""}
    venv.ship(files)
    index.publish("0.35.0", files)
    patch("C = 3", "C = 3\nimport torch, vllm._C\nfrom vllm._C.ops import x\nfrom vllm import _C")
    patchbay("apply", "p").ok()
    patchbay("matrix", "p", "--release", "0.35.0", "--check").ok()


@pytest.mark.parametrize("code", ["missing", "later\n    later = 1", "from vllm.b import gone"])
def test_a_fault_in_a_function_is_written_and_fails_the_gates(patchbay, venv, patch, code):
    patch("x = 1", f"x = 1; {code}")
    assert kinds(patchbay("apply", "p", "--json").ok()) == [("cannot_run", "p")]
    assert runs(venv) and not runs(venv, "import vllm.a; vllm.a.run()")
    assert [patchbay(*gate).status for gate in (["status"], ["status", "--check"], ["verify"])] == [0, 1, 1]


@pytest.mark.parametrize(
    ("code", "upgraded", "status"),
    [
        ("os.sep", {"vllm/a.py": BODY.replace("import os\n", "")}, 1),
        ("from vllm.b import kept", {"vllm/b.py": "other = 1\n"}, 1),
        ("never_defined", {"vllm/b.py": "other = 1\n"}, 0),
    ],
)
def test_a_write_and_a_mod_refuse_only_what_the_new_build_broke(
    patchbay, venv, patch, tmp_path, code, upgraded, status
):
    patch("x = 1", f"x = 1; {code}")
    patchbay("apply", "p").ok()
    patchbay("export", "p", "--format", "mod", "--output", tmp_path / "mod").ok()
    for write in (
        lambda *options: patchbay("apply", "p", *options).status,
        lambda *options: run_mod(tmp_path / "mod", venv, *options),
    ):
        venv.ship({**SHIPPED, **upgraded}, "0.36.0")
        assert write() == status and (code in venv.read("vllm/a.py")) == (status == 0)
        assert write("--force") == 0 and code in venv.read("vllm/a.py")


def test_a_revert_is_never_refused_and_names_the_patch_that_it_breaks(patchbay, catalog, patch):
    patch("C = 3", "C = 3\nfrom vllm.b import added")
    catalog.diff("adds", unified("vllm/b.py", "kept = 1\n", "kept = 1\nadded = 2\n"))
    assert kinds(patchbay("apply", "adds", "p", "--json").ok()) == []
    assert kinds(patchbay("revert", "adds", "--json").ok()) == [("cannot_run", "p")]


def test_of_two_patches_in_a_file_the_one_that_took_the_name_away_is_named(patchbay, venv, catalog):
    shipped = BODY.replace("return x", "return os.sep")
    venv.ship({"vllm/a.py": shipped})
    catalog.diff("drops", unified("vllm/a.py", shipped, shipped.replace("import os\n", ""), context=1))
    catalog.diff("other", unified("vllm/a.py", shipped, shipped.replace("C = 3", "C = 4"), context=1))
    assert kinds(patchbay("apply", "drops", "other", "--json").ok()) == [("cannot_run", "drops")]


def test_a_file_that_is_not_downloaded_yet_may_hold_any_name(patchbay, catalog, patch):
    catalog.folder(
        "p",
        '[[edit]]\nkind = "add-file"\nfile = "vllm/m.py"\nurl = "https://models.invalid/m.py"\n'
        '[[edit]]\nkind = "append"\nfile = "vllm/a.py"\ncode = "from vllm.m import Model"\n',
    )
    assert kinds(patchbay("apply", "p", "--dry-run", "--json").ok()) == []


@pytest.mark.parametrize(
    ("code", "old", "new"),
    [
        ("b.rank(1)", "def rank(x): ...\n", "def rank(x, group): ...\n"),
        ("b.rank(x=1)", "def rank(x): ...\n", "def rank(y): ...\n"),
        ("b.K().seats", "class K:\n    seats = 1\n", "class K: ...\nseats = 2\n"),
        ("config.seats", "class K:\n    seats = 1\n", "class K: ...\n"),
    ],
)
def test_matrix_sees_calls_and_attributes(patchbay, patch, index, code, old, new):
    patch("x = 1", f"from vllm import b; x = {code}")
    index.publish("0.35.0", {**SHIPPED, "vllm/b.py": old})
    index.publish("0.36.0", {**SHIPPED, "vllm/b.py": new})
    statuses = [
        patchbay("matrix", "p", "--release", version, "--check").status for version in ("0.35.0", "0.36.0")
    ]
    assert statuses == [0, 1]


@pytest.mark.parametrize(("base", "status"), [('base = "0.35.0"\n', 0), ("", 1)])
def test_matrix_passes_what_the_patch_had_on_its_base(patchbay, catalog, index, base, status):
    shipped = BODY + "\n\nclass Mixin:\n    def old(self):\n        return self.from_the_host\n"
    manifest = base + '[[edit]]\nkind = "append"\nfile = "vllm/a.py"\ncode = "def f():\\n    Mixin().extra"\n'
    catalog.folder("p", manifest)
    for version in ("0.35.0", "0.36.0"):
        index.publish(version, {"vllm/a.py": shipped})
    assert patchbay("matrix", "p", "--release", "0.36.0", "--check").status == status


def test_status_loads_no_type_checker(patchbay, venv, catalog, patch):
    patch("x = 1", "x = 2")
    patchbay("apply", "p").ok()
    argv = ["status", "--check", "--env", str(venv.root), "--patches", str(catalog.root)]
    code = f"import patchbay, sys; sys.exit(patchbay.main({argv}) or 'ty' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
