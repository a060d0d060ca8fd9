"""Which modules of a repository go into vLLM, and where, as told by what uses them."""

import pytest

from tests.support.adding import A, changed, diff
from tests.support.venvs import numbered, unified


@pytest.mark.parametrize(
    "plugin",
    [
        {"acme/__init__.py": "", "acme/core/b.py": changed(A, 5)},
        {"acme/__init__.py": "", "acme/own/__init__.py": "", "acme/own/b.py": changed(A, 5)},
        {"acme/ops.py": "FAST = 1\n", "acme/own/b.py": f"from acme.ops import FAST\n{A}"},
        {"acme/__init__.py": "", "acme/own/b.py": changed(A, 5)},
        {"acme/ops.py": "FAST = 1\n", "acme/vllm/core/b.py": f"from acme.ops import FAST\n{A}"},
        {"acme/__init__.py": "", "models/b.py": f"import acme\n{A}"},
        {"plugin.py": 'MODEL = "b_acme:Model"\n', "b_acme.py": changed(A, 5)},
        {"plugin.py": "from b_acme import Model\n", "b_acme.py": changed(A, 5)},
        {"serve.sh": "vllm serve m --tool-parser-plugin own/b_acme.py\n", "own/b_acme.py": changed(A, 5)},
    ],
    ids=["vllms-layout", "own-layout", "namespace", "gap", "vllm", "importer", "string", "import", "flag"],
)
def test_a_plugins_file_that_began_as_a_copy_replaces_nothing(adding, patchbay, venv, repository, plugin):
    venv.ship({"vllm/a.py": numbered(9, "other"), "vllm/core/b.py": A})
    root = repository({**plugin, "fix.patch": unified("vllm/core/b.py", A, changed(A, 30))})
    added = adding(root).ok()
    assert added.by_file == {"fix.patch": "fix", **dict.fromkeys(plugin)}
    copy = root / list(plugin)[-1]
    reason = added.reasons[list(plugin)[-1]]
    assert "own modules" in reason and "--at" in reason
    if copy.is_relative_to(root / "acme"):
        assert "--at vllm/core/b.py" in patchbay("add", copy).err
    adding(copy, at="vllm/core/b.py").ok()


def test_an_overlay_inside_a_package_is_still_one(adding, venv, repository):
    copy = changed(A, 5)
    root = repository({"acme/__init__.py": "", "acme/ops.py": "FAST = 1\n", "acme/vllm/a.py": copy})
    adding(root).ok().run_next_step()
    assert venv.read("vllm/a.py") == copy


def test_a_copy_that_a_file_puts_in_place_is_taken_though_it_is_imported(adding, venv, repository):
    files = {
        "a_fixed.py": changed(A, 5),
        "demo.py": "import a_fixed\n",
        "Dockerfile": "COPY a_fixed.py \\\n  /opt/site-packages/vllm/a.py\n",
        "setup.py": "import setuptools, sysconfig\nopen('version', 'w').write('1')\n",
    }
    adding(repository(files)).ok().run_next_step()
    assert venv.read("vllm/a.py") == changed(A, 5)


@pytest.mark.parametrize("edit", ["a.py", "fix.patch"])
@pytest.mark.parametrize(
    ("use", "module"),
    [
        ('BACKEND = "vllm.core.extra.Backend"', "new/extra.py"),
        ("from vllm.core import b, extra", "new/extra.py"),
        ("from .core import (  # (see there)\n    b,\n    extra,\n)", "new/extra.py"),
        ('BACKEND = ("vllm.core."\n    "extra:Backend")', "new/extra.py"),
        ('PARSERS = ["extra"]', "vllm/core/extra.py"),
    ],
)
def test_a_module_goes_in_with_the_edit_that_names_it(adding, venv, repository, edit, use, module):
    venv.ship({"vllm/a.py": A, "vllm/core/b.py": "B = 1\n"})
    text = f"{use}\n{A}"
    root = repository({edit: text if edit == "a.py" else diff(A, text), module: "N = 1\n"})
    adding(root).ok().run_next_step()
    assert (venv.read("vllm/a.py"), venv.read("vllm/core/extra.py")) == (text, "N = 1\n")


@pytest.mark.parametrize("edit", ["fix/a.py", "fix.patch", pytest.param("fix.sh", marks=pytest.mark.real)])
@pytest.mark.parametrize(("use", "at"), [("import extra", "extra.py"), ('P = ["extra"]', "vllm/PATH.py")])
def test_an_edit_is_left_out_while_its_module_has_no_place(adding, patchbay, repository, edit, use, at):
    forms = {
        "fix/a.py": f"{A}{use}\n",
        "fix.patch": diff(A, f"{A}{use}\n"),
        "fix.sh": f"echo '{use}' >> $VLLM_ROOT/a.py\n",
    }
    other = diff(A, A.replace("line_5 = 5", "import os.path"))
    files = {edit: forms[edit], "other.patch": other, "new/extra.py": "N = 1\n", "new/path.py": "N = 1\n"}
    root = repository(files)
    added = adding(root, yes=True).ok()
    assert [hint.command() for hint in added.hints("fix")] == [f"patchbay add {root}/new/extra.py --at {at}"]
    assert added.to_apply == ["other"]


@pytest.mark.real
def test_a_module_goes_in_with_the_script_that_names_it(adding, venv, repository):
    script = """echo 'B = "vllm.extra.Backend"' >> $VLLM_ROOT/a.py\n"""
    root = repository({"fix.sh": script, "new/extra.py": "N = 1\n"})
    adding(root, yes=True).ok().run_next_step()
    assert "vllm.extra" in venv.read("vllm/a.py") and venv.read("vllm/extra.py") == "N = 1\n"


MODELS = "vllm/model_executor/models"


REGISTRY = f'{A}_MODELS = {{\n    "Old": ("old", "Old"),\n}}\n'


REGISTERED = REGISTRY.replace("{\n", '{\n    "New": (\n        "old_v2",\n        "Old",\n    ),\n')


REGISTRY_DIFF = unified(f"{MODELS}/registry.py", REGISTRY, REGISTERED)


OLD_MODEL = f"{numbered(30, 'layer')}class Old: ...\n"


@pytest.mark.parametrize("model", ["class Old: ...\n", OLD_MODEL], ids=["new", "derived"])
@pytest.mark.parametrize(
    ("edit", "folder"),
    [
        ("registry.py", "."),
        ("models/registry.py", "models"),
        ("patches/registry.py", "model"),
        ("registry.patch", "model"),
        ("registry.patch", MODELS),
    ],
)
def test_a_registered_model_goes_in_with_its_entry(adding, patchbay, venv, repository, edit, folder, model):
    venv.ship({f"{MODELS}/registry.py": REGISTRY, f"{MODELS}/old.py": OLD_MODEL})
    files = {
        edit: REGISTERED if edit.endswith(".py") else REGISTRY_DIFF,
        f"{folder}/old_v2.py": f"from .parts import PART\n{model}",
        f"{folder}/parts.py": "PART = 1\n",
    }
    adding(repository(files)).ok().run_next_step()
    found = [venv.read(f"{MODELS}/{name}.py") for name in ("registry", "old_v2", "parts", "old")]
    assert found == [REGISTERED, f"from .parts import PART\n{model}", "PART = 1\n", OLD_MODEL]
    patchbay("status", "--check").ok()


def test_an_entry_without_its_model_fails_the_check(adding, patchbay, venv, repository):
    venv.ship({f"{MODELS}/registry.py": REGISTRY})
    adding(repository({"registry.patch": REGISTRY_DIFF})).ok().run_next_step()
    ran = patchbay("status", "--check")
    assert ran.status == 1 and "no module vllm.model_executor.models.old_v2" in ran.out + ran.err


def test_only_a_deep_path_or_a_real_import_places_a_new_module(adding, venv, repository):
    venv.ship({"vllm/a.py": A, "vllm/v1/core/b.py": "B = 1\n"})
    files = {
        "fix.patch": (diff(A, f"from vllm.v1.core import b\n{A}"), "fix"),
        "vllm/v1/core/new.py": ("N = 1\n", "new"),
        "vllm/v1/shallow.py": ("N = 1\n", None),
        "tool/core.py": ("N = 1\n", None),
    }
    root = repository({name: text for name, (text, _) in files.items()})
    found = adding(root).ok().by_file
    assert found == {name: patch for name, (_, patch) in files.items()}


def test_a_copys_import_of_what_upstream_removed_takes_no_package_of_the_repository(adding, repository):
    files = {"vllm/a.py": f"{A}def f():\n    import vllm.utils\n", "utils/__init__.py": "N = 1\n"}
    assert adding(repository(files)).patches["repo"].states[0][1].files == ("vllm/a.py",)


def test_a_diff_names_a_module_though_powershell_saved_it(adding, venv, repository):
    text = f"from . import extra\n{A}"
    saved = f"{diff(A, text)}-- \n2.43.0\n".replace("\n", "\r\n").encode("utf-16")
    adding(repository({"fix.patch": saved, "new/extra.py": "N = 1\n"})).ok().run_next_step()
    assert (venv.read("vllm/a.py"), venv.read("vllm/extra.py")) == (text, "N = 1\n")
