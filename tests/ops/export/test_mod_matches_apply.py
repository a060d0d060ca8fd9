"""On any build, a mod writes and records what `apply` does there, and refuses what it refuses."""

import json
import os
import random
import shutil

import pytest

from patchbay._mod.main import main
from patchbay._ops.user_folders import record_functions, recorded_functions
from patchbay._target.store import history
from tests.support.command import run_patchbay
from tests.support.exports import A, changing, export
from tests.support.venvs import Venv, unified

pytestmark = pytest.mark.slow

PATH = "vllm/a.py"


def records(venv):
    """Less the hunks' functions, of which a mod also knows those of the exporting build."""
    remembered = history.ledger(venv.install).remembered
    return {name: {**json.loads(kept.record), "functions": None} for name, kept in remembered.items()}


@pytest.fixture
def compare(patchbay, catalog, tmp_path, capsys):
    """Exports the patches, prepares two other environments alike, and says who accepted: (mod, apply)."""

    def run(ids, prepare):
        for name in ("mod", "by_mod", "by_apply"):
            shutil.rmtree(tmp_path / name, ignore_errors=True)
        bundle = (export(patchbay, "mod", tmp_path / "mod", *ids) / "mod/patches.json").read_bytes()
        by_mod, by_apply = Venv(tmp_path / "by_mod"), Venv(tmp_path / "by_apply")

        def on(venv):
            return lambda *args: run_patchbay("--env", venv.root, "--patches", catalog.root, *args)

        for venv in (by_mod, by_apply):
            prepare(venv, on(venv))
        before = by_mod.contents()
        applied = on(by_apply)("apply", *ids)
        if main(lambda: bundle, "mod", ["--env", str(by_mod.root)]) != 0:
            assert by_mod.contents() == before
            return False, applied.status == 0
        assert applied.status == 0, applied.err
        assert by_mod.contents() == by_apply.contents()
        assert records(by_mod) == records(by_apply)
        capsys.readouterr()
        assert main(lambda: bundle, "mod", ["--env", str(by_mod.root)]) == 0
        assert capsys.readouterr().out.endswith("unchanged: nothing to do.\n")
        states = [on(venv)("status", *ids, "--json").patches for venv in (by_mod, by_apply)]
        assert [states[0][each]["state"] for each in ids] == [states[1][each]["state"] for each in ids]
        assert on(by_mod)("revert", *ids).status == on(by_apply)("revert", *ids).status
        assert by_mod.contents() == by_apply.contents()
        return True, True

    return run


def shipping(text, version="0.36.0", then=(), **others):
    def prepare(venv, patchbay):
        venv.ship({PATH: text, **{f"vllm/{name}.py": code for name, code in others.items()}}, version)
        for patch_id in then:
            patchbay("apply", patch_id).ok()

    return prepare


def manifest(head="", **edit):
    return f"{head}\n[[edit]]\n" + "".join(
        f"{k} = {json.dumps(v)}\n" for k, v in {"file": PATH, **edit}.items()
    )


def module(**limits):
    lines = ("def {}(x):", "a = 1", "b = 2", "c = 3", "limit = {}", "d = 4", "e = 5", "return x\n\n\n")
    body = "\n    ".join(lines)
    return (
        "import os\n\nA = 1\nB = 2\n\n\n" + "".join(body.format(*each) for each in limits.items()) + "Z = 2\n"
    )


@pytest.mark.parametrize(
    "version", ["0.35.0rc1.dev5", "0.36.0.dev1", "0.35.0.post1", "0.34.9", "0.35.0+cu130"]
)
@pytest.mark.parametrize("versions", [">=0.35", "==0.35.0", "<=0.35.0", ">0.34.9,<0.36"])
def test_versions(compare, catalog, versions, version):
    catalog.folder("p", manifest(f'versions = "{versions}"', kind="append", code="X = 1"))
    by_mod, by_apply = compare(["p"], shipping(A, version))
    assert by_mod == by_apply


def test_appended_code_fits_a_build_whose_file_ends_otherwise(compare, catalog):
    catalog.folder("p", manifest(kind="append", code="X = 1"))
    assert compare(["p"], shipping(A + "NEW = 1\n")) == (True, True)


BOUNDARY = '[[check]]\nkind = "import-boundary"\npackage = "vllm"\nroots = ["a"]\nforbid = ["torch"]'


@pytest.mark.parametrize(("helper", "holds"), [("import os\n", True), ("import torch\n", False)])
def test_an_import_boundary_is_held_on_the_other_build(compare, catalog, venv, helper, holds):
    venv.ship({PATH: A, "vllm/helper.py": ""})
    catalog.folder("p", manifest(BOUNDARY, kind="append", code="from vllm import helper"))
    assert compare(["p"], shipping(A, helper=helper)) == (holds, holds)


def test_the_import_boundary_of_an_applied_patch_is_held(compare, catalog):
    catalog.folder("guard", manifest(BOUNDARY, kind="replace", old="_5 = 5", new="_5 = 0"))
    catalog.folder("p", manifest(kind="append", code="import torch"))
    assert compare(["p"], shipping(A, then=["guard"])) == (False, False)


@pytest.mark.parametrize("declared_by", ["p", "rival"])
@pytest.mark.parametrize("history", ["kept", "deleted"])
def test_a_conflict_holds_whoever_declares_it(compare, catalog, declared_by, history):
    for name, other, number in (("p", "rival", 5), ("rival", "p", 30)):
        head = f'conflicts = ["{other}"]' if name == declared_by else ""
        catalog.folder(
            name, manifest(head, kind="replace", old=f"_{number} = {number}", new=f"_{number} = 0")
        )

    def prepare(venv, patchbay):
        patchbay("apply", "rival").ok()
        if history == "deleted":
            shutil.rmtree(venv.site / ".patchbay")

    assert compare(["p"], prepare) == (False, False)
    assert compare(["p"], shipping(A)) == (True, True)


@pytest.mark.parametrize(("there", "accepted"), [(changing(A, 20), True), (A.replace("_19 ", "_x "), False)])
def test_a_need_that_was_upstream_at_export_is_still_needed(compare, catalog, there, accepted):
    catalog.diff("need", unified(PATH, changing(A, 20), A))
    catalog.folder("p", manifest('needs = ["need"]', kind="replace", old="_5 = 5", new="_5 = 0"))
    assert compare(["p", "need"], shipping(there)) == (accepted, accepted)


@pytest.mark.parametrize(("here", "there"), [([5], []), ([], [5]), ([5], [30]), ([], [5, 30])])
def test_hunks_that_shipped_on_either_build(compare, catalog, venv, here, there):
    catalog.diff("p", unified(PATH, A, changing(A, 5, 30)))
    venv.ship({PATH: changing(A, *here)})
    assert compare(["p"], shipping(changing(A, *there))) == (True, True)


def test_all_of_a_diffs_context_counts(compare, catalog):
    catalog.diff("p", unified(PATH, A, changing(A, 20), context=8))
    assert compare(["p"], shipping(changing(A, 13))) == (False, False)
    catalog.diff("other", unified(PATH, A, changing(A, 38)))

    def edited_by_hand(venv, patchbay):
        patchbay("apply", "other").ok()
        venv.edit(PATH, "line_13 = 13", "line_13 = 0")

    assert compare(["p"], edited_by_hand) == (False, False)


def test_a_new_file_whose_name_shipped_and_was_deleted(compare, catalog):
    catalog.diff("p", unified("vllm/c.py", None, "mine = 1\n"))

    def prepare(venv, patchbay):
        shipping(A, c="theirs = 1\n")(venv, patchbay)
        (venv.site / "vllm/c.py").unlink()

    assert compare(["p"], prepare) == (False, False)


@pytest.mark.parametrize("other", ["shift", "lookalike"])
@pytest.mark.parametrize("tail", ["", "NEW = 1\n"], ids=["same build", "another build"])
def test_twin_blocks_among_other_patches(compare, catalog, venv, other, tail):
    text = module(one=None, two=None)
    venv.ship({PATH: text})
    catalog.diff("p", unified(PATH, text, module(one=None, two=7)))
    catalog.diff("shift", unified(PATH, text, "# x\n" * 10 + text))
    catalog.diff("lookalike", unified(PATH, text, module(new=7, one=None, two=None)))
    assert compare(["p"], shipping(text + tail, then=[other])) == (True, True)


def test_a_patch_beside_one_that_changed_its_context(compare, catalog):
    catalog.diff("p", unified(PATH, A, changing(A, 5)))
    catalog.diff("neighbour", unified(PATH, A, changing(A, 7)))
    assert compare(["p"], shipping(A, then=["neighbour"])) == (True, True)


CODE = (
    A
    + "\n\ndef run(x):\n    a = 1\n    b = 2\n    c = 3\n    go(x, size=1)\n    d = 4\n    e = 5\n    f = 6\n"
)
CODE += "    return x\n\n\nTABLE = {\n" + "".join(f"    'k{n}': {n},\n" for n in range(9)) + "}\n"
EDITS = {
    "replace": ({"old": "line_5 = 5", "new": "line_5 = 0"}, CODE + "line_5 = 5\n"),
    "add-definition": ({"code": "def new():\n    pass\n"}, "def new():\n    return 1\n" + CODE),
    "add-entries": ({"dictionary": "TABLE", "entries": "'n': 1,"}, CODE.replace("'k0'", "'n'")),
    "set-argument": (
        {"function": "run", "call": "go", "argument": "size", "old": "1", "new": "2"},
        CODE.replace("def run", "def renamed"),
    ),
    "rewrite-statements": (
        {"function": "run", "old": "go(x, size=1)", "new": "print()"},
        CODE.replace("    return x", "    go(x, size=1)\n    return x"),
    ),
}


@pytest.mark.parametrize("kind", EDITS)
def test_an_edit_relies_on_more_than_its_hunk(compare, catalog, venv, kind):
    edit, spoiled = EDITS[kind]
    venv.ship({PATH: CODE})
    catalog.folder("p", manifest(kind=kind, **edit))
    assert compare(["p"], shipping(spoiled)) == (False, False)
    assert compare(["p"], shipping("import os\n" + CODE)) == (True, True)


@pytest.mark.parametrize("kind", EDITS)
def test_an_edit_needs_no_context(compare, catalog, venv, kind):
    venv.ship({PATH: CODE})
    catalog.folder("p", manifest(kind=kind, **EDITS[kind][0]))
    changed = changing(CODE, 4).replace("c = 3", "c = 0").replace("'k8': 8", "'z': (1, 2)") + "Z = 1\n"
    assert compare(["p"], shipping(changed)) == (True, True)


@pytest.mark.parametrize("kind", EDITS)
def test_an_edit_that_shipped_in_the_exporting_build(compare, catalog, venv, patchbay, kind):
    venv.ship({PATH: CODE})
    catalog.folder("p", manifest(kind=kind, **EDITS[kind][0]))
    catalog.folder("q", manifest(kind="add-import", code="import sys"))
    patchbay("apply", "p").ok()
    venv.ship({PATH: venv.read(PATH)}, "0.37.0")
    assert compare(["p", "q"], shipping(CODE)) == (True, True)


@pytest.mark.parametrize("call", ["go({})", "go(\n        {},  # why\n    )", "go({},)"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_new_argument_follows_whichever_came_last(compare, catalog, venv, call, line_end):
    def code(arguments):
        return CODE.replace("go(x, size=1)", call.format(arguments)).replace("\n", line_end)

    venv.ship({PATH: code("x")})
    catalog.folder("p", manifest(kind="set-argument", function="run", call="go", argument="fast", new="True"))
    assert compare(["p"], shipping(code("y, more=[1]"))) == (True, True)


def test_entries_follow_those_of_a_patch_that_the_mod_does_not_have(compare, catalog, venv):
    venv.ship({PATH: CODE})
    for name in ("p", "other"):
        catalog.folder(name, manifest(kind="add-entries", dictionary="TABLE", entries=f"'{name}': 1,"))
    assert compare(["p"], shipping(CODE, then=["other"])) == (True, True)


def test_a_layout_that_libcst_has_not_seen_is_refused(compare, catalog, venv):
    venv.ship({PATH: CODE})
    catalog.folder("p", manifest(kind="add-entries", **EDITS["add-entries"][0]))
    assert compare(["p"], shipping("TABLE = {'k': 0}\n")) == (False, True)


def test_a_folder_that_is_taken(compare, catalog):
    catalog.folder("p", manifest(kind="add-tree", file="extra", **{"from": "x"}), {"x/__init__.py": ""})
    assert compare(["p"], lambda venv, _: venv.write("extra/mine.py", "")) == (False, False)


def test_a_hook_on_a_module_that_the_build_lacks(compare, catalog):
    hook = 'kind = "runtime-hook"\nmodule = "vllm.b"\nfunction = "f"\ncode = "def f(m): pass"\n'
    catalog.folder("p", f"[[edit]]\n{hook}")
    assert compare(["p"], shipping(A)) == (False, False)
    assert compare(["p"], shipping(A, b="")) == (True, True)


def edited(chance, lines, name):
    lines = list(lines)
    for _ in range(chance.randint(1, 2)):
        at = chance.randrange(len(lines))
        copied = lines[chance.randrange(len(lines)) :][:8]
        new = chance.choice([[f"{name}_{at} = 1\n"], [f"{name}_{at} = 1\n"], [], copied])
        lines[at : at + chance.randint(not new, 1)] = new
    return lines


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.real
def test_generated_builds_with_repeated_blocks(compare, catalog, venv, patchbay, seed):
    chance, outcomes = random.Random(seed), []
    block = [f"same_{n} = {n}\n" for n in range(8)]
    for _ in range(25):
        lines = [line for n in range(5) for line in [*block, *(f"own_{n}_{k} = 0\n" for k in range(n * 2))]]
        text = "".join(lines)
        results = {name: edited(chance, lines, name) for name in ("p", "q", "other")}
        for name, result in results.items():
            catalog.diff(name, unified(PATH, text, "".join(result), chance.choice([1, 3, 3])))
        venv.ship({PATH: text})
        ids = chance.choice([["p"], ["p", "q"]])
        if patchbay("apply", *ids, "--dry-run").status or any(each == lines for each in results.values()):
            continue
        there = "".join(chance.choice([lines, edited(chance, lines, "new"), results["p"]]))
        how = chance.choice(["fresh", "patched", "edited by hand"])

        other = (catalog.root / "other.patch").read_text()

        def prepare(venv, patchbay, there=there, how=how, other=other):
            venv.ship({PATH: there}, "0.36.0")
            catalog.diff("other", other)
            if how != "fresh":
                patchbay("apply", "other")
            # A mod has no catalog to recognise it by, and none of the originals that Patchbay keeps.
            (catalog.root / "other.patch").unlink()
            learnt = dict(recorded_functions(["p", "q"]))  # That much it does carry.
            shutil.rmtree(os.environ["XDG_STATE_HOME"], ignore_errors=True)
            for patch_id, functions in learnt.items():
                record_functions(patch_id, functions)
            if how == "edited by hand":
                shutil.rmtree(venv.site / ".patchbay", ignore_errors=True)

        outcomes.append(compare(ids, prepare))
    assert (True, True) in outcomes and (False, True) not in outcomes


IMPORTING = '"""Doc."""\nimport os\n' + A


@pytest.mark.parametrize("beside", ["", manifest(kind="replace", old="_25 = 25", new="_25 = 0")])
@pytest.mark.parametrize("exported_from", [IMPORTING, IMPORTING + "import sys\n"], ids=["lacking", "having"])
@pytest.mark.parametrize(
    ("text", "then"),
    [
        (IMPORTING.replace("line_9 ", "import sys\nline_9 "), []),
        (IMPORTING.replace("line_9 ", "import re; import sys\nline_9 "), []),
        ("# Licence\n\nimport re\n" + A, []),
        (IMPORTING, ["other"]),
    ],
    ids=["elsewhere", "on a shared line", "other first lines", "from another patch"],
)
def test_an_import_goes_by_what_the_build_imports(compare, venv, catalog, text, then, exported_from, beside):
    venv.ship({PATH: exported_from, "vllm/b.py": A})
    elsewhere = manifest(kind="append", code="B = 1", file="vllm/b.py")
    catalog.folder("p", manifest(kind="add-import", code="import sys") + beside + elsewhere)
    catalog.diff("other", unified(PATH, IMPORTING, IMPORTING.replace("line_9 ", "import sys\nline_9 ")))
    assert compare(["p"], shipping(text, then=then, b=A)) == (True, True)


def test_an_import_that_only_another_patch_brought_gets_a_copy(compare, catalog):
    importing = f'[[edit]]\nkind = "add-import"\nfile = "{PATH}"\ncode = "import sys"\n'
    using = f'[[edit]]\nkind = "replace"\nfile = "{PATH}"\nold = "line_40 = 40"\nnew = "line_40 = sys"\n'
    catalog.folder("p", importing)
    catalog.folder("other", importing + using)
    assert compare(["p"], lambda venv, patchbay: patchbay("apply", "other").ok()) == (True, True)


def test_such_an_import_gets_a_copy_also_where_the_rest_of_the_patch_has_shipped(compare, venv, catalog):
    venv.ship({PATH: A, "vllm/b.py": A})
    importing = manifest(kind="add-import", code="import sys")
    catalog.folder("p", importing + manifest(kind="replace", old="_25 = 25", new="_25 = 0", file="vllm/b.py"))
    catalog.folder("other", importing + manifest(kind="replace", old="line_40 = 40", new="line_40 = sys"))
    assert compare(["p"], shipping(A, then=["other"], b=A.replace("_25 = 25", "_25 = 0"))) == (True, True)


def test_an_export_names_a_patch_that_is_partly_adopted(patchbay, catalog, venv, tmp_path):
    venv.ship({PATH: A})
    manifest = f'partly = "a step failed"\n[[edit]]\nkind = "append"\nfile = "{PATH}"\ncode = "z = 1"\n'
    catalog.folder("p", manifest)
    said = patchbay("export", "p", "--format", "mod", "--output", tmp_path / "mod").ok().out
    assert "p: Only partly adopted" in said


def test_a_patch_that_was_upstream_at_the_export_is_judged_as_apply_judges_it(compare, catalog, venv):
    lacking = A + "def f():\n    return 1\n"
    shipped = lacking.replace("return 1", "return nowhere")
    catalog.diff("p", unified(PATH, lacking, shipped))
    catalog.diff("q", unified(PATH, lacking, "import os\n" + lacking))
    venv.ship({PATH: shipped})
    assert compare(["p", "q"], shipping(lacking, "0.37.0")) == (True, True)
