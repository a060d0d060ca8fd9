import os
import shutil
import subprocess

import pytest

from patchbay._edits.edit import EditState
from patchbay._edits.registry import build_edits
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.install import digest
from tests.support.command import run_patchbay
from tests.support.edits import table
from tests.support.venvs import Venv, unified

COUNTING = "def hook(module):\n    module.fired.append(module.__name__)\n"
SHOW = "import sys; print(sys.modules['vllm.b.c'].fired)"
ONCE = "['vllm.b.c']\n"


def hook_edits(code=COUNTING, patch_id="my-hook", function="hook"):
    keys = {"kind": "runtime-hook", "module": "vllm.b.c", "function": function, "code": code}
    return build_edits(table(keys, patch_id=patch_id))


def install(venv, **keys):
    for edit in hook_edits(**keys):
        venv.write(edit.paths[0], edit.apply({})[edit.paths[0]])


def python(venv, *args, **env):
    return subprocess.run(
        [venv.python, *args], env=os.environ | env, capture_output=True, text=True, check=True
    )


@pytest.fixture
def hooked(venv):
    venv.ship({"vllm/b/__init__.py": "", "vllm/b/c.py": "fired = []\n"})
    install(venv)
    return venv


@pytest.mark.parametrize(
    "importing",
    [
        "import vllm.b.c; import vllm.b.c",
        "from vllm.b import c",
        "from vllm.b.c import fired",
        "import importlib; importlib.import_module('vllm.b.c')",
        "import importlib.util; importlib.util.find_spec('vllm.b.c'); import vllm.b.c",
        "import site; site.main(); import vllm.b.c",
    ],
)
def test_a_hook_fires_once_however_the_module_is_imported(hooked, importing):
    assert python(hooked, "-c", f"{importing}; {SHOW}").stdout == ONCE


def test_hooks_on_a_module_that_is_run_as_a_program_fire_before_its_main_block(hooked):
    hooked.write("vllm/b/c.py", 'fired = []\nif __name__ == "__main__":\n    print(sorted(fired))\n')
    install(hooked, patch_id="other", code="def hook(module):\n    module.fired.append('second')\n")
    assert python(hooked, "-m", "vllm.b.c").stdout == "['__main__', 'second']\n"


def test_a_hook_fires_on_a_module_that_was_already_loaded(hooked):
    hooked.write("0-early.pth", "import vllm.b.c\n")
    assert python(hooked, "-c", SHOW).stdout == ONCE


def test_a_hook_fires_in_a_spawned_worker(hooked):
    code = "import multiprocessing as m; m.get_context('spawn').Process(target=exec, args=[{!r}]).start()"
    assert python(hooked, "-c", code.format(f"import vllm.b.c; {SHOW}")).stdout == ONCE


def test_a_hook_fires_though_a_later_pth_puts_its_own_finder_first(hooked):
    finder = "__import__('importlib.machinery').machinery.PathFinder"
    hooked.write("z-editable.pth", f"import sys; sys.meta_path.insert(0, {finder})\n")
    install(hooked, patch_id="other", code="def hook(module):\n    module.fired.append('second')\n")
    shown = python(hooked, "-c", "from vllm.b.c import fired; print(sorted(fired))").stdout
    assert shown == "['second', 'vllm.b.c']\n"


def test_a_hook_fires_on_a_folder_with_no_init_file(venv):
    venv.ship({"vllm/b/c/d.py": ""})
    install(venv, code="def hook(module):\n    module.fired = [module.__name__]\n")
    assert python(venv, "-c", f"import vllm.b.c.d; {SHOW}").stdout == ONCE


def test_two_patches_hook_one_module(hooked):
    install(hooked, patch_id="my_hook", code="def hook(module):\n    module.fired.append('second')\n")
    shown = python(hooked, "-c", "from vllm.b.c import fired; print(sorted(fired))").stdout
    assert shown == "['second', 'vllm.b.c']\n"


def test_the_module_keeps_its_own_loader(hooked):
    code = "from vllm.b import c; print(type(c.__loader__).__name__, c.__spec__.loader is c.__loader__)"
    assert python(hooked, "-c", code).stdout == "SourceFileLoader True\n"


def test_one_variable_turns_hooks_off(hooked):
    assert python(hooked, "-c", f"import vllm.b.c; {SHOW}", PATCHBAY_HOOKS="off").stdout == "[]\n"


def test_a_failing_hook_is_logged_by_id_and_the_import_goes_on(hooked):
    install(hooked, patch_id="faulty", code="def hook(module):\n    raise KeyError('oops')\n")
    ran = python(hooked, "-c", f"import vllm.b.c; {SHOW}")
    assert ran.stdout == ONCE
    assert "patchbay: faulty: Its hook on vllm.b.c failed: KeyError: 'oops'" in ran.stderr


def test_starting_python_loads_no_further_module(hooked):
    code = "import sys; print(*sys.modules)"
    with_hook = set(python(hooked, "-c", code).stdout.split())
    (pth,) = hooked.site.glob("*.pth")
    pth.write_text("# nothing\n")  # From 3.13, reading any .pth at all loads a codec.
    assert with_hook - set(python(hooked, "-c", code).stdout.split()) == set()


def test_the_runtime_that_an_earlier_patchbay_wrote_is_still_intact():
    runtime = hook_edits()[1]
    files = {runtime.paths[0]: b"# an earlier runtime\n"}
    assert runtime.inspect(files, digest(b"# an earlier runtime\n")).form is EditState.AFTER
    assert runtime.inspect(files, runtime.remember({})).form is EditState.NEITHER


def test_a_function_that_the_code_lacks_is_refused():
    with pytest.raises(PatchbayError, match="names other, which `code` does not define"):
        hook_edits(function="other")


def test_status_says_when_the_hooked_module_is_not_there(patchbay, catalog, venv):
    manifest = '[[edit]]\nkind = "runtime-hook"\nmodule = "vllm.c"\nfunction = "hook"\nfrom = "hook.py"'
    catalog.folder("mine", manifest, {"hook.py": COUNTING})
    assert "no module vllm.c" in patchbay("status", "mine").out
    venv.ship({"vllm/c.py": ""})
    assert "no module vllm.c" not in patchbay("status", "mine").out


def hook_patch(catalog, code="def hook(module): module.value = 2", module="vllm.a", more=""):
    manifest = (
        f'{more}[[edit]]\nkind = "runtime-hook"\nmodule = "{module}"\nfunction = "hook"\nfrom = "hook.py"'
    )
    catalog.folder("mine", manifest, {"hook.py": code})


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"module": "vllm.gone"}, "no module vllm.gone"),
        ({"code": "async def hook(module): ..."}, "no async or yield"),
        ({"code": "def hook(module): yield"}, "no async or yield"),
        ({"code": "def hook(): ..."}, "one argument"),
        ({"code": "def hook(module, *, more): ..."}, "one argument"),
    ],
)
def test_a_hook_that_could_never_fire_is_refused(patchbay, catalog, keys, cause):
    hook_patch(catalog, **keys)
    ran = patchbay("apply", "mine")
    assert (ran.status, cause in ran.err) == (1, True)


def test_a_hook_is_refused_where_python_would_not_read_its_pth_file(catalog, venv, tmp_path):
    hook_patch(catalog)
    borrower = Venv(tmp_path / "borrower")
    for own in borrower.site.iterdir():
        own.rename(tmp_path / own.name)
    borrower.write("lender.pth", f"{venv.site}\n")
    on_pythonpath = shutil.copytree(venv.site, tmp_path / "target")
    for env in (borrower.root, on_pythonpath):
        ran = run_patchbay("--env", env, "--patches", catalog.root, "apply", "mine")
        assert (ran.status, "does not run the .pth files" in ran.err) == (1, True)


def test_a_hook_may_wait_for_a_module_that_a_patch_it_needs_adds(patchbay, catalog, venv):
    catalog.diff("adds", unified("vllm/new.py", None, "value = 1\n"))
    hook_patch(catalog, module="vllm.new", more='needs = ["adds"]\n')
    patchbay("apply", "mine").ok()
    assert patchbay("status", "--json").patches["mine"]["state"] == "patched"
    assert python(venv, "-c", "import vllm.new; print(vllm.new.value)").stdout == "2\n"


def test_a_hook_whose_module_an_upgrade_removed_is_not_patched_and_comes_off(patchbay, catalog, venv):
    hook_patch(catalog)
    patchbay("apply", "mine").ok()
    venv.ship({"vllm/b.py": ""}, version="0.36.0")
    assert patchbay("status", "--json").patches["mine"]["state"] == "drifted"
    patchbay("revert", "mine").ok()
    assert not list(venv.site.glob("_patchbay*"))
