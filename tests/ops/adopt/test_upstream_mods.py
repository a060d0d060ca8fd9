"""A mod that finds its change already there: `upstream` only if that change shipped."""

import pytest

from tests.support.mods import EDIT, FAR_AWAY, make_mod, make_recipe
from tests.support.venvs import numbered, unified

pytestmark = pytest.mark.real

GUARDED = f'if grep -q "line_5 = 500" "$VLLM_ROOT/a.py"; then echo "Already patched"; exit; fi\n{EDIT}'


def test_an_edit_that_misses_is_not_upstream(patchbay, tmp_path):
    script = 'grep -q "line_5 =" "$VLLM_ROOT/a.py" || exit 1; sed -i "s/line_5 = old/new/" "$VLLM_ROOT/a.py"'
    assert "changed nothing" in patchbay("add", make_mod(tmp_path / "m", script), "--yes").err


@pytest.mark.parametrize(
    "script",
    [
        GUARDED,
        f'grep -q "line_5 = 500" "$VLLM_ROOT/a.py" || {EDIT}',
        'cp a.py "$VLLM_ROOT"',
        'patch -N -p1 -d "$PYTHON_ROOT" < x.diff || true',
        'git -C "$PYTHON_ROOT" apply "$PWD/x.diff"',
    ],
)
def test_a_mod_that_finds_its_change_is_upstream_on_that_build_only(patchbay, venv, tmp_path, script):
    edited = numbered(40).replace("line_5 = 5", "line_5 = 500")
    path = make_recipe(tmp_path / "spark", "r", {"fix": None})
    own = {"x.diff": unified("vllm/a.py", numbered(40), edited)} if "x.diff" in script else {"a.py": edited}
    mod = make_mod(path.parent.parent / "mods/fix", script, own)
    venv.ship({"vllm/a.py": edited})
    assert "fix is upstream" in patchbay("add", mod, "--yes").ok().out
    assert "Matches the recipe." in patchbay("sync", path, "--check").ok().out
    venv.ship({"vllm/a.py": numbered(40)}, "0.34.0")
    assert patchbay("sync", path, "--check").status == 1
    patchbay("add", path, "--yes").ok()
    patchbay("sync", path).ok()
    assert venv.read("vllm/a.py") == edited
    venv.ship({"vllm/a.py": edited})
    patchbay("sync", path, "--check").ok()


@pytest.mark.parametrize(
    ("said", "is_upstream"),
    [
        ("File is not already patched, patching", False),
        ("Checking whether a.py is already patched", False),
        ("git is already installed", False),
        ("Backup already exists", False),
        ("fix 1 already applied\nfix 2: anchor missing", False),
        ("fix 1 already applied\nsed: c.py: No such file or directory", False),
        ("The fix is not present upstream", False),
        ("Fix is present upstream; nothing to do.", True),
        ("This patch is no longer needed", True),
        ("[fix-oom-error] Already patched", True),
        ("Already patched, not applying again", True),
        ("The missing import is already there", True),
        ("Patch not needed: vLLM already has it", True),
    ],
)
def test_only_a_clear_word_from_a_mod_makes_it_upstream(patchbay, tmp_path, said, is_upstream):
    ran = patchbay("add", make_mod(tmp_path / "m", f'echo "{said}"'), "--yes")
    assert (ran.status, "m is upstream" in ran.out) == (0 if is_upstream else 1, is_upstream)


def test_a_mod_that_fails_on_finding_its_change_is_refused_for_that(patchbay, tmp_path):
    refused = patchbay("add", make_mod(tmp_path / "m", "echo already patched; exit 1"), "--yes")
    assert refused.status == 1 and "its change is there already" in refused.err


def test_a_change_that_someone_made_here_is_not_upstream(patchbay, venv, tmp_path):
    venv.edit("vllm/a.py", "line_5 = 5", "line_5 = 500")
    refused = patchbay("add", make_mod(tmp_path / "fix", GUARDED), "--yes")
    assert refused.status == 1 and "seems to have run" in refused.err
    assert (
        "had been edited already" in patchbay("add", make_mod(tmp_path / "far", FAR_AWAY), "--yes").ok().out
    )


def test_a_mod_that_ran_here_is_not_upstream_though_it_never_names_its_file(patchbay, venv, tmp_path):
    mod = make_mod(tmp_path / "m", 'grep -rq "= 500" "$VLLM_ROOT" && echo "Already applied"')
    venv.edit("vllm/a.py", "line_5 = 5\n", "line_5 = 500\n")
    ran = patchbay("add", mod, "--yes")
    assert ran.status == 1 and "seems to have run" in " ".join(ran.err.split())
