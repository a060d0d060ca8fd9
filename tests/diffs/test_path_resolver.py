import pytest

from patchbay._edits.kinds.diff import UnresolvedDiff
from patchbay._target.core.errors import PatchbayError
from tests.support.diffs import Tree
from tests.support.venvs import unified

SAME = "x = 1\n"
INSTALLED = [
    *(
        "vllm/envs.py",
        "vllm/utils.py",
        "vllm/models/llama.py",
        "vllm/models/utils.py",
        "vllm/v1/core/pool.py",
    ),
    *("vllm/tokenizers/__init__.py", "vllm/tokenizers/hf.py", "vllm/benchmarks/serve.py"),
    *(
        "tokenizers/__init__.py",
        "transformers/models/llama.py",
        "flashinfer/data/csrc/norm.cu",
        "tests/utils.py",
    ),
]
TREE = Tree(dict.fromkeys(INSTALLED, SAME))


def changing(*paths):
    return "".join(unified(path, SAME, "x = 2\n") for path in paths)


def adding(path):
    return unified(path, None, "n = 1\n")


def between(old, new):
    return f"--- {old}\n+++ {new}\n@@ -1 +1 @@\n-x = 1\n+x = 2\n"


def paths_of(diff, tree=TREE):
    return [edit.paths[-1] for edit in tree.bind(diff).edits]


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("vllm/envs.py", "vllm/envs.py"),
        ("./vllm//envs.py", "vllm/envs.py"),
        ("models/llama.py", "vllm/models/llama.py"),
        ("core/pool.py", "vllm/v1/core/pool.py"),
        ("pool.py", "vllm/v1/core/pool.py"),
        ("envs.py", "vllm/envs.py"),
        ("recipe/overlay/vllm/envs.py", "vllm/envs.py"),
        ("vllm/vllm/envs.py", "vllm/envs.py"),
        ("home/vllm/src/vllm/not_in_this_release.py", "vllm/not_in_this_release.py"),
        ("usr/local/lib/python3.12/dist-packages/vllm/envs.py", "vllm/envs.py"),
        ("opt/venv/lib/python3.12/site-packages/tokenizers/__init__.py", "tokenizers/__init__.py"),
        ("tokenizers/hf.py", "vllm/tokenizers/hf.py"),
        ("benchmarks/serve.py", "vllm/benchmarks/serve.py"),
        ("transformers/models/llama.py", "transformers/models/llama.py"),
        ("src/transformers/models/llama.py", "transformers/models/llama.py"),
        ("flashinfer/data/csrc/norm.cu", "flashinfer/data/csrc/norm.cu"),
        ("absent/utils.py", "absent/utils.py"),
        ("models/not_in_this_release.py", "vllm/models/not_in_this_release.py"),
    ],
)
def test_a_path_is_found_whatever_its_prefix(written, meant):
    assert paths_of(changing(written)) == paths_of(between(written, written)) == [meant]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("vllm/envs.py.orig", "vllm/envs.py"),
        ("envs.py", "envs.py.new"),
        ("vllm/envs.py", "/tmp/edited.py"),
        ("/tmp/backup.py", "/srv/vllm/envs.py"),
        ("vllm.orig/envs.py", "vllm/envs.py"),
        ("old/vllm/envs.py", "new/vllm/envs.py"),
        ("i/vllm/envs.py", "w/vllm/envs.py"),
    ],
)
def test_two_names_without_a_rename_mean_the_one_that_is_installed(old, new):
    assert paths_of(between(old, new)) == ["vllm/envs.py"]


@pytest.mark.parametrize(
    ("diff", "meant"),
    [
        (adding("models/new.py"), "vllm/models/new.py"),
        (adding("models/family/config/utils.py"), "vllm/models/family/config/utils.py"),
        (changing("models/llama.py") + adding("extra/new.py"), "vllm/extra/new.py"),
        (changing("models/llama.py") + adding("new.py"), "vllm/new.py"),
        (changing("vllm/envs.py") + adding("plugin/__init__.py"), "plugin/__init__.py"),
        (adding("overlay/vllm/models/new.py"), "vllm/models/new.py"),
        (adding("transformers/new.py"), "transformers/new.py"),
        (adding("hook.pth"), "hook.pth"),
    ],
)
def test_a_new_file_goes_where_its_folder_and_its_siblings_say(diff, meant):
    assert set(TREE.patched(diff)) - set(INSTALLED) == {meant}


@pytest.mark.parametrize(
    ("diff", "both"),
    [
        (changing("tokenizers/__init__.py"), ["tokenizers/__init__.py", "vllm/tokenizers/__init__.py"]),
        (adding("tokenizers/new.py"), ["tokenizers/new.py", "vllm/tokenizers/new.py"]),
        (changing("utils.py"), ["vllm/models/utils.py", "vllm/utils.py"]),
    ],
)
def test_where_two_files_fit_both_are_named(diff, both):
    with pytest.raises(PatchbayError, match="could be any of 2 files") as refusal:
        TREE.bind(diff)
    assert refusal.value.details == both


def test_of_two_files_with_one_name_the_hunks_pick_the_one_they_fit():
    tree = Tree({**TREE.files, "vllm/utils.py": "y = 1\n"})
    assert tree.patched(changing("utils.py"))["vllm/models/utils.py"] == b"x = 2\n"


def test_a_name_whose_hunks_fit_no_file_means_the_one_at_the_top_of_vllm():
    tree = Tree({"vllm/utils.py": "y = 1\n", "vllm/models/utils.py": "y = 1\n"})
    assert paths_of(changing("utils.py"), tree) == ["vllm/utils.py"]


def test_siblings_settle_a_name_that_is_both_a_package_and_a_folder_of_vllm():
    assert paths_of(changing("tokenizers/__init__.py", "models/llama.py"))[0] == "vllm/tokenizers/__init__.py"
    assert paths_of(changing("tokenizers/__init__.py", "vllm/envs.py"))[0] == "tokenizers/__init__.py"


@pytest.mark.parametrize(
    "path",
    [
        *(
            "tests/utils.py",
            "tests/kernels/x.cu",
            "docs/a.md",
            "examples/vllm/envs.py",
            "benchmarks/serve.py",
        ),
        *("tools/check.py", "setup.py", "README.md", ".github/ci.yml", "requirements/common.txt"),
        *("vllm/__pycache__/envs.cpython-312.pyc", "vllm/tests/test_envs.py"),
    ],
)
def test_a_file_that_no_wheel_has_is_left_out_with_a_note(path):
    for diff in (changing(path), adding(path)):
        edits, notes, *_ = TREE.bind(changing("vllm/envs.py") + diff)
        assert [edit.paths for edit in edits] == [("vllm/envs.py",)]
        assert notes == [f"Left out, because no wheel has them: {path}."]


def test_a_diff_of_nothing_installed_is_refused():
    with pytest.raises(PatchbayError, match="changes no file that a wheel installs"):
        TREE.bind(changing("tests/utils.py", "benchmarks/kernels/moe.py", "vllm"))


@pytest.mark.parametrize(
    "path", ["csrc/ops.h", "csrc/gen.py", "CMakeLists.txt", "cmake/x.cmake", "repo/csrc/a.cu"]
)
def test_compiled_sources_are_refused(path):
    with pytest.raises(PatchbayError, match="compiled sources") as refusal:
        TREE.bind(changing("vllm/envs.py", path))
    assert refusal.value.details == [path]
    with pytest.raises(PatchbayError) as alone:
        TREE.bind(changing(path))
    # Leaving them out is advised only where something would be left.
    assert alone.value.steps == refusal.value.steps[:-1]


@pytest.mark.parametrize(
    "path", ["../x.py", "vllm/../../x.py", ".patchbay/../x", "vllm-1.dist-info/RECORD", "vllm/\x1b[2J.py"]
)
def test_a_path_that_leaves_the_packages_is_refused(path):
    for diff in (changing(path), adding(path)):
        with pytest.raises(PatchbayError, match=r"x\.patch: the path"):
            TREE.bind(diff)


def test_an_absolute_path_outside_any_package_is_refused():
    with pytest.raises(PatchbayError, match="is absolute"):
        TREE.bind("--- /dev/null\n+++ /etc/cron.d/job\n@@ -0,0 +1 @@\n+x\n")


def test_exact_paths_are_taken_at_their_word():
    edits = TREE.bind(changing("tokenizers/__init__.py", "tests/utils.py"), exact_paths=True).edits
    assert [edit.paths[0] for edit in edits] == ["tokenizers/__init__.py", "tests/utils.py"]


def test_plain_paths_ask_the_environment_nothing():
    diff = UnresolvedDiff((changing("vllm/envs.py") + adding("vllm/new.py")).encode(), "x")
    assert len(diff.bind(object()).edits) == 2


def test_a_file_deleted_against_a_tree_elsewhere_is_the_installed_one():
    diff = "--- ../o/vllm/envs.py\n+++ vllm/envs.py\t1970-01-01 00:00:00 +0000\n@@ -1 +0,0 @@\n-x = 1\n"
    assert paths_of(diff) == ["vllm/envs.py"]


def test_an_ambiguous_name_is_quoted_without_gits_label():
    with pytest.raises(PatchbayError, match=r": utils\.py could be any"):
        paths_of(changing("utils.py"))


def dated_as_new(old, new):
    return f"--- {old}\t1970-01-01 00:00:00 +0000\n+++ {new}\n@@ -0,0 +1 @@\n+n = 1\n"


@pytest.mark.parametrize(
    ("diff", "meant"),
    [
        (changing("core/pool.py") + adding("core/new.py"), "vllm/v1/core/new.py"),
        (changing("pool.py") + adding("new.py"), "vllm/v1/core/new.py"),
        (changing("llama.py", "utils.py", "llama.py"), "vllm/models/llama.py"),
        (changing("llama.py", "utils.py"), "vllm/models/utils.py"),
        (changing("models/llama.py") + adding("run.sh"), "vllm/run.sh"),
        (changing("overlay/vllm/envs.py") + adding("overlay/plugin/x.py"), "plugin/x.py"),
        (changing("my/work/v1/core/pool.py") + adding("my/work/extra/x.py"), "vllm/extra/x.py"),
        (
            between("old/envs.py", "new/envs.py") + "--- /dev/null\n+++ new/n.py\n@@ -0,0 +1 @@\n+n\n",
            "vllm/n.py",
        ),
        (dated_as_new("old/models/n.py", "new/models/n.py"), "vllm/models/n.py"),
        (dated_as_new("vllm.orig/n.py", "vllm/n.py"), "vllm/n.py"),
    ],
)
def test_one_prefix_holds_for_the_whole_diff(diff, meant):
    assert paths_of(diff)[-1] == meant


FLASHINFER = Tree(
    TREE.files
    | dict.fromkeys(["flashinfer/jit/core.py", "flashinfer/data/include/flashinfer/math.cuh"], SAME)
    | {"flashinfer/envs.py": "f = 1\n", "torch/models/gone.py": "t = 1\n"}
)


@pytest.mark.parametrize(
    ("diff", "meant"),
    [
        (changing("csrc/norm.cu"), ["data/csrc/norm.cu"]),
        (changing("jit/core.py") + adding("jit/new.py"), ["jit/core.py", "jit/new.py"]),
        (changing("norm.cu") + adding("new.cu"), ["data/csrc/norm.cu", "data/csrc/new.cu"]),
        (unified("envs.py", "f = 1\n", "f = 2\n"), ["envs.py"]),
        (changing("flashinfer/jit/core.py") + adding("csrc/new.cu"), ["jit/core.py", "data/csrc/new.cu"]),
        (
            changing(
                "csrc/norm.cu", "flashinfer/jit/core.py", "include/flashinfer/math.cuh", "tests/utils.py"
            )
            + changing("README.md", "benchmarks/bench.py"),
            ["data/csrc/norm.cu", "jit/core.py", "data/include/flashinfer/math.cuh"],
        ),
    ],
)
def test_paths_may_start_inside_another_package(diff, meant):
    assert paths_of(diff, FLASHINFER) == [f"flashinfer/{path}" for path in meant]


def test_a_vllm_diff_does_not_stray_into_another_package():
    assert paths_of(changing("models/gone.py"), FLASHINFER) == ["vllm/models/gone.py"]
    for diff in (changing("vllm/envs.py", "csrc/norm.cu"), changing("csrc/ops.h")):
        with pytest.raises(PatchbayError, match="compiled sources"):
            FLASHINFER.bind(diff)


def test_a_path_that_two_other_packages_have_is_refused_with_both():
    with pytest.raises(PatchbayError, match="could be any of 2 files") as refusal:
        Tree(TREE.files | {"other/csrc/norm.cu": SAME}).bind(changing("csrc/norm.cu"))
    assert refusal.value.details == ["flashinfer/data/csrc/norm.cu", "other/csrc/norm.cu"]


def test_of_two_names_in_the_package_the_installed_one_is_meant():
    assert paths_of(between("vllm/envs.py", "vllm/envs_fixed.py")) == ["vllm/envs.py"]
    assert paths_of(between("vllm/envs_before.py", "vllm/envs.py")) == ["vllm/envs.py"]


def test_a_file_that_moves_out_of_the_package_is_not_quietly_kept():
    move = "diff --git a/vllm/utils.py b/examples/u.py\nrename from vllm/utils.py\nrename to examples/u.py\n"
    with pytest.raises(PatchbayError, match=r"vllm/utils\.py moves to examples/u\.py"):
        TREE.bind(move + changing("vllm/envs.py"))


def test_a_tests_folder_that_this_build_ships_is_patched():
    tree = Tree({"vllm/envs.py": SAME, "vllm/tests/t.py": SAME})
    assert paths_of(changing("vllm/envs.py", "vllm/tests/t.py"), tree) == ["vllm/envs.py", "vllm/tests/t.py"]


SUBPACKAGES = Tree(
    FLASHINFER.files | dict.fromkeys(["flashinfer/jit/__init__.py", "vllm/v1/core/__init__.py"], "")
)


@pytest.mark.parametrize(
    ("diff", "meant"),
    [
        (adding("csrc/new.cu"), ["flashinfer/data/csrc/new.cu"]),
        (adding("include/flashinfer/gemm/new.cuh"), ["flashinfer/data/include/flashinfer/gemm/new.cuh"]),
        (
            adding("csrc/moe/new.cu") + adding("flashinfer/new.py") + adding("tests/test_new.py"),
            ["flashinfer/data/csrc/moe/new.cu", "flashinfer/new.py"],
        ),
        (adding("jit/new.py"), ["flashinfer/jit/new.py"]),
        (adding("core/new.py"), ["vllm/v1/core/new.py"]),
        (adding("jit/__init__.py"), ["jit/__init__.py"]),
    ],
)
def test_a_diff_that_only_adds_files_is_placed_by_its_folders(diff, meant):
    assert paths_of(diff, SUBPACKAGES) == meant
    assert SUBPACKAGES.patched(diff).keys() - SUBPACKAGES.files.keys() == set(meant)


@pytest.mark.parametrize(
    "diff",
    [
        adding("csrc/quantization/new.cu"),
        unified("csrc/new.cu", None, "namespace vllm {}\n"),
        adding("csrc/new.cu") + adding("vllm/new.py"),
        adding("csrc/new.cu") + changing("CMakeLists.txt"),
    ],
)
def test_vllms_new_compiled_sources_are_not_taken_for_flashinfers(diff):
    with pytest.raises(PatchbayError, match="compiled sources"):
        SUBPACKAGES.bind(diff)
