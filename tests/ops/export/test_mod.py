import hashlib
import os
import subprocess
import zipfile

import pytest

from tests.support.command import run_patchbay
from tests.support.containers import SITE, Engine
from tests.support.exports import A, changing, export, run_mod, several, succeeds
from tests.support.interpreters import real_python
from tests.support.releases import install_release
from tests.support.venvs import Venv, numbered, unified
from tests.support.writes import crash, tree


@pytest.fixture
def other(tmp_path):
    return Venv(tmp_path / "other")


@pytest.fixture
def mod(patchbay, catalog, tmp_path):
    several(catalog)
    return export(patchbay, "mod", tmp_path / "mod", "several")


def refusal(mod, venv):
    before = tree(venv.site, times=True)
    ran = run_mod(mod, venv)
    assert (ran.returncode, tree(venv.site, times=True)) == (1, before), ran.stdout
    assert "Traceback" not in ran.stderr
    return ran.stderr


def test_a_mod_writes_what_apply_does_and_is_safe_to_run_twice(mod, patchbay, venv, other):
    pristine, shipped_mod = tree(other.site), tree(mod)
    assert succeeds(run_mod(mod, other, "--dry-run")) == "would change"
    assert tree(other.site) == pristine
    assert succeeds(run_mod(mod, other)) == "changed"
    patched = tree(other.site, times=True)
    assert succeeds(run_mod(mod, other)) == "unchanged"
    assert (tree(other.site, times=True), tree(mod)) == (patched, shipped_mod)
    patchbay("apply", "several").ok()
    assert other.contents() == venv.contents()


@pytest.mark.parametrize("command", [["undo"], ["revert", "several"]])
def test_patchbay_shows_and_takes_off_what_a_mod_did_with_no_catalog(mod, other, command):
    before = other.contents()
    succeeds(run_mod(mod, other))
    assert run_patchbay("--env", other.root, "status", "--json").patches["several"]["state"] == "patched"
    run_patchbay("--env", other.root, *command).ok()
    assert other.contents() == before


def test_a_mod_has_no_dotfile_and_is_readable_whatever_the_umask(patchbay, catalog, tmp_path):
    catalog.diff("hidden", unified("vllm/.hidden", None, "x\n"))
    umask = os.umask(0o077)
    try:
        mod = export(patchbay, "mod", tmp_path / "mod", "hidden")
    finally:
        os.umask(umask)
    assert not list(mod.rglob(".*"))
    assert {facts[0] & 0o777 for facts in tree(mod).values()} == {0o644, 0o755}


def test_a_mod_carries_hunks_and_no_copy_of_a_shipped_file(mod):
    assert not [path for path in mod.rglob("*") if path.is_file() and b"line_17 = 17" in path.read_bytes()]
    assert b"line_5 = 'new'" in (mod / "mod/patches.json").read_bytes()


def test_on_another_build_it_fits_where_the_code_only_moved(mod, other):
    other.ship({"vllm/a.py": "import os\n" * 50 + A, "vllm/b.py": numbered(40, "other")}, "0.36.0")
    succeeds(run_mod(mod, other))
    assert other.read("vllm/a.py") == "import os\n" * 50 + changing(A, 5, 30)


@pytest.mark.parametrize(
    ("path", "content", "said"),
    [
        ("vllm/a.py", A.replace("line_6 = 6", "line_6 = 0"), "vllm/a.py:2, hunk 1"),
        ("vllm/a.py", changing(A, 5), "vllm/a.py:27, hunk 2"),
        ("vllm/a.py", changing(A, 5, 30), "vllm/new/c.py:"),
        ("vllm/a.py", A + "def (", "does not compile"),
        ("vllm/b.py", "mine = 1\n", "vllm/b.py:1"),
        ("vllm/new/c.py", "mine = 1\n", "vllm/new/c.py:1"),
    ],
    ids=["context", "half a file", "half the files", "broken", "removed", "added"],
)
def test_drift_is_refused_by_place(mod, other, path, content, said):
    other.write(path, content)
    assert said in refusal(mod, other)


def test_a_damaged_mod_is_refused(mod, other):
    (mod / "mod/patches.json").write_text("{")
    assert "patches.json is damaged" in refusal(mod, other)


def test_a_mod_settles_an_interrupted_write_first(mod, other):
    crash(other, {"vllm/a.py": ""})
    assert run_mod(mod, other, "--dry-run").returncode == 3
    succeeds(run_mod(mod, other))
    assert other.read("vllm/a.py") == changing(A, 5, 30)


def stack(catalog, needs):
    catalog.diff("lower", unified("vllm/a.py", A, changing(A, 5)))
    catalog.folder(
        "upper",
        f'needs = {needs}\n[[edit]]\nkind = "replace"\nfile = "vllm/a.py"\nold = "new"\nnew = "newer"\n',
    )
    return changing(A, 5).replace("new", "newer")


@pytest.mark.parametrize("applied_there", [[], ["lower"], ["upper"]])
def test_a_stack_brings_its_needs_and_completes_what_is_there(
    patchbay, catalog, other, tmp_path, applied_there
):
    expected = stack(catalog, ["lower"])
    mod = export(patchbay, "mod", tmp_path / "mod", "upper")
    if applied_there:
        run_patchbay("--env", other.root, "--patches", catalog.root, "apply", *applied_there).ok()
    succeeds(run_mod(mod, other))
    assert succeeds(run_mod(mod, other)) == "unchanged"
    assert other.read("vllm/a.py") == expected


def test_mods_that_cover_one_another_can_all_run_again(patchbay, catalog, other, tmp_path):
    expected = stack(catalog, [])
    patchbay("apply", "lower", "upper").ok()
    lower = export(patchbay, "mod", tmp_path / "lower", "lower")
    assert (
        "on top of" in patchbay("export", "upper", "--format", "mod", "--output", tmp_path / "upper").ok().out
    )
    assert [succeeds(run_mod(mod, other)) for mod in (lower, tmp_path / "upper") * 2] == [
        *["changed"] * 2,
        *["unchanged"] * 2,
    ]
    assert other.read("vllm/a.py") == expected
    other.edit("vllm/a.py", "newer", "mine")
    refusal(lower, other)


@pytest.mark.parametrize("neighbour", [[], [6]])
def test_it_fits_with_or_without_a_neighbouring_patch(patchbay, catalog, other, tmp_path, neighbour):
    for number in (5, 6):
        edit = f'kind = "replace"\nfile = "vllm/a.py"\nold = "line_{number} = {number}\\n"\n'
        catalog.folder(f"p{number}", f"[[edit]]\n{edit}new = \"line_{number} = 'new'\\n\"\n")
    patchbay("apply", "p5", "p6").ok()
    other.write("vllm/a.py", changing(A, *neighbour))
    succeeds(run_mod(export(patchbay, "mod", tmp_path / "mod", "p5"), other))
    assert other.read("vllm/a.py") == changing(A, 5, *neighbour)


@pytest.mark.parametrize("applied_here", [False, True])
def test_a_download_is_embedded_and_fetched_once(patchbay, catalog, web, other, tmp_path, applied_here):
    body = b"model = 1\n"
    source = f'url = "{web.serve("/m.py", body)}"\nsha256 = "{hashlib.sha256(body).hexdigest()}"\n'
    catalog.folder("model", f'[[edit]]\nkind = "add-file"\nfile = "vllm/m.py"\n{source}')
    if applied_here:
        patchbay("apply", "model").ok()
    succeeds(run_mod(export(patchbay, "mod", tmp_path / "mod", "model"), other))
    assert (other.read("vllm/m.py"), len(web.seen)) == ("model = 1\n", 1)


@pytest.mark.parametrize(
    ("head", "said"),
    [
        ('versions = "<0.36"', "<0.36"),
        (
            '[[require]]\nfile = "vllm/c.py"\nstrings = ["feature"]',
            "vllm/c.py",
        ),
        ('[[edit]]\nkind = "add-file"\nfile = "flash/x.py"\nfrom = "x.py"', "flash is not installed"),
    ],
)
def test_a_patch_s_conditions_hold_in_its_mod(patchbay, catalog, venv, other, tmp_path, head, said):
    venv.write("vllm/c.py", "c = 'feature'\n")
    venv.ship({}, name="flash")
    other.ship({"vllm/a.py": A, "vllm/c.py": "# 'feature'\n"}, "0.36.0")
    catalog.folder(
        "p", f'{head}\n[[edit]]\nkind = "append"\nfile = "vllm/a.py"\ncode = "z = 1"\n', {"x.py": ""}
    )
    assert said in refusal(export(patchbay, "mod", tmp_path / "mod", "p"), other)


def test_a_patch_that_upstream_absorbed_does_not_block_the_launch(patchbay, catalog, other, tmp_path):
    edit = '[[edit]]\nkind = "append"\nfile = "vllm/a.py"\ncode = "z = 1"\n'
    catalog.folder("p", f'[[upstream]]\nfile = "vllm/a.py"\nstrings = ["native"]\n{edit}')
    other.ship({"vllm/a.py": "z = 'native'\n"}, "0.36.0")
    assert succeeds(run_mod(export(patchbay, "mod", tmp_path / "mod", "p"), other)) == "unchanged"


def test_a_rename_moves_the_file_of_that_build(patchbay, catalog, other, tmp_path):
    catalog.diff("p", "diff --git a/vllm/a.py b/vllm/z.py\nrename from vllm/a.py\nrename to vllm/z.py\n")
    mod = export(patchbay, "mod", tmp_path / "mod", "p")
    other.ship({"vllm/a.py": "theirs = 1\n"}, "0.36.0")
    assert [succeeds(run_mod(mod, other)) for _ in range(2)] == ["changed", "unchanged"]
    assert (other.read("vllm/z.py"), "vllm/a.py" in other.contents()) == ("theirs = 1\n", False)


@pytest.mark.parametrize("variable", ["PATH", "VLLM_ROOT", "SITE_PACKAGES"])
def test_a_mod_patches_the_vllm_that_the_launcher_means(mod, venv, other, variable):
    for each in (venv, other):
        (each.root / "bin/vllm").touch(0o755)
    named = {"PATH": other.root / "bin", "VLLM_ROOT": other.site / "vllm", "SITE_PACKAGES": other.site}
    variables = {
        "PATH": venv.root / "bin",
        "VLLM_CACHE_ROOT": os.environ["VLLM_CACHE_ROOT"],
        variable: named[variable],
    }
    succeeds(subprocess.run([mod / "run.sh"], env=variables, capture_output=True, text=True))
    assert (venv.read("vllm/a.py"), other.read("vllm/a.py")) == (A, changing(A, 5, 30))


def test_a_zip_holds_the_same_mod(mod, patchbay, tmp_path):
    with zipfile.ZipFile(export(patchbay, "mod", tmp_path / "mod.zip", "several")) as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == {
            name: facts[3] for name, facts in tree(mod).items() if facts[3] is not None
        }


IMPORT_ALL = """
import importlib, pkgutil, sys
sys.path.insert(0, sys.argv[1])
import patchbay
for module in pkgutil.walk_packages(patchbay.__path__, "patchbay."):
    importlib.import_module(module.name)
"""


@pytest.mark.real
@pytest.mark.parametrize("version", ["3.9", "3.13"])
def test_every_kind_of_edit_runs_on_the_oldest_and_newest_python(
    patchbay, catalog, venv, other, tmp_path, version
):
    code = "def run(x):\n    y = 1\n    return go(x)\n\n\nTABLE = {'a': 1}\n"
    edits = [
        'kind = "add-import"\ncode = "import sys"',
        'kind = "replace"\nold = "1}"\nnew = "2}"',
        'kind = "append"\ncode = "Z = 1"',
        'kind = "add-definition"\nbefore = "run"\ncode = "def new(): pass"',
        'kind = "add-entries"\ndictionary = "TABLE"\nentries = "1: 2"',
        'kind = "set-argument"\nfunction = "run"\ncall = "go"\nargument = "fast"\nnew = "True"',
        'kind = "rewrite-statements"\nfunction = "run"\nold = "y = 1"\nnew = "y = 2"',
    ]
    for number, edit in enumerate(edits):
        catalog.folder(f"p{number}", f'versions = ">=0.3"\n[[edit]]\nfile = "vllm/c.py"\n{edit}')
    hook = 'kind = "runtime-hook"\nmodule = "vllm.c"\nfunction = "f"\ncode = "def f(m): pass"'
    catalog.folder("hook", f"[[edit]]\n{hook}")
    several(catalog)
    for env in (venv, other):
        env.ship({"vllm/a.py": A, "vllm/b.py": numbered(40, "other"), "vllm/c.py": code})
    ids = ["several", "hook", *(f"p{number}" for number in range(len(edits)))]
    python = [real_python(version), "-I", "-S", "-B"]
    program = export(patchbay, "ansible", tmp_path / "role", *ids) / "files/patches.pyz"
    subprocess.run([*python, "-c", IMPORT_ALL, program], check=True)
    command = [*python, program, "--this-python", "--env", other.root]
    runs = [subprocess.run(command, capture_output=True, text=True) for _ in range(2)]
    assert list(map(succeeds, runs)) == ["changed", "unchanged"]
    patchbay("apply", *ids).ok()
    assert other.contents() == venv.contents()


@pytest.mark.real
def test_an_old_python_on_path_does_not_have_to_parse_vllm(patchbay, catalog, other, tmp_path):
    python = tmp_path / "bin/python3"
    python.parent.mkdir()
    python.symlink_to(real_python("3.9"))
    code = "match 1:\n    case 1: pass\n"
    other.ship({"vllm/a.py": code})
    catalog.folder("p", '[[edit]]\nkind = "add-import"\nfile = "vllm/a.py"\ncode = "import sys"')
    succeeds(run_mod(export(patchbay, "mod", tmp_path / "mod", "p"), other, python=python))
    assert other.read("vllm/a.py") == "import sys\n" + code


@pytest.mark.real
def test_built_ins_from_a_real_release_run_twice_in_a_container_without_patchbay(tmp_path, monkeypatch):
    release = install_release("0.35.0", tmp_path / "release")
    ids, path = ["hybrid-loader", "kv-scale-remap"], "vllm/model_executor/model_loader/__init__.py"
    mod = export(lambda *args: run_patchbay("--env", release.root, *args), "mod", tmp_path / "mod", *ids)
    with Engine() as engine:
        engine.use(monkeypatch)
        name = engine.start(engine.image(release, on_path=False), "--rm", "--volume", f"{mod}:/mod:ro")
        runs = [engine.podman("exec", "--workdir=/mod", name, "./run.sh").splitlines() for _ in range(2)]
        assert [lines[-1].partition(":")[0] for lines in runs] == ["changed", "unchanged"]
        assert "resolved_load_config" in engine.podman("exec", "--user=server", name, "cat", f"{SITE}/{path}")
        states = run_patchbay("--on", f"podman:{name}", "status", *ids, "--json").ok().patches
        assert [states[each]["state"] for each in ids] == ["patched"] * 2
        run_patchbay("--on", f"podman:{name}", "undo").ok()
        assert engine.read(name, path) == release.read(path)


def test_a_patch_brings_those_that_it_lies_on_without_naming_them(patchbay, catalog, other, tmp_path):
    expected = stack(catalog, [])
    patchbay("apply", "lower", "upper").ok()
    succeeds(run_mod(export(patchbay, "mod", tmp_path / "mod", "upper"), other))
    assert other.read("vllm/a.py") == expected


def test_a_stack_is_exported_in_a_working_order_however_it_is_named(patchbay, catalog, other, tmp_path):
    expected = stack(catalog, [])
    succeeds(run_mod(export(patchbay, "mod", tmp_path / "mod", "upper", "lower"), other))
    assert other.read("vllm/a.py") == expected
