import subprocess

import pytest

from tests.support.venvs import numbered, unified

INNER = "dsl/packages/cutlass"
EDITED = numbered(9).replace("= 5", "= 50")
TYPED = (
    '[[edit]]\nkind = "replace"\nfile = "cutlass/__init__.py"\nold = "line_30 = 30"\nnew = "line_30 = 0"\n'
)


@pytest.mark.parametrize(
    "line",
    [
        "import sys, os, dsl; sys.path.insert(0, os.path.join(dsl.__path__[0], 'packages'))",
        "import sys, os, dsl; p = os.path.dirname(dsl.__file__) + '/packages'; sys.path.append(p)",
        "import sys, pathlib, dsl; sys.path.insert(0, str(pathlib.Path(dsl.__file__).parent / 'packages'))",
        "import sys, os; sys.path.insert(0, os.path.join(sitedir, 'dsl', 'packages'))",
        "import sys; sys.path.insert(0, '{site}/dsl/packages')",
        "import sys; sys.path.insert(0, sys._getframe(1).f_locals['sitedir'] + '/dsl/packages')",
        "import sys, dsl as d; sys.path.insert(0, f'{{d.__path__[0]}}/packages')",
        "import sys, sysconfig; sys.path.insert(0, sysconfig.get_path('purelib') + '/dsl/packages')",
        "import sys, site; sys.path.insert(0, site.getsitepackages()[0] + '/dsl/packages')",
        "import sys, importlib.util as u; s = u.find_spec('dsl');"
        " s and sys.path.insert(0, s.submodule_search_locations[0] + '/packages')",
        "dsl/packages",
    ],
)
def test_a_package_that_a_pth_adds_is_patched_where_python_imports_it(patchbay, venv, catalog, line):
    files = {f"{INNER}/__init__.py": numbered(9), "dsl.pth": line.format(site=venv.site) + "\n"}
    venv.ship(files, name="dsl")
    catalog.diff("fix", unified("cutlass/__init__.py", numbered(9), EDITED))
    patchbay("apply", "fix").ok()
    probe = [venv.python, "-B", "-c", "import cutlass; print(cutlass.line_5)"]
    assert subprocess.check_output(probe, text=True) == "50\n"
    patchbay("revert", "fix").ok()
    # RECORD vouches for it, so a release that ships the change is told from a patched one.
    venv.ship({**files, f"{INNER}/__init__.py": EDITED}, "0.36.0", name="dsl")
    assert patchbay("status", "--json").patches["fix"]["state"] == "upstream"


@pytest.mark.parametrize("applied", ["short", "long"])
def test_audit_lists_a_file_with_two_paths_once(patchbay, venv, catalog, applied):
    line = "import sys, os; sys.path.insert(0, os.path.join(sitedir, 'dsl', 'packages'))\n"
    venv.ship({f"{INNER}/__init__.py": numbered(9), "dsl.pth": line}, name="dsl")
    catalog.diff("short", unified("cutlass/__init__.py", numbered(9), EDITED))
    catalog.diff("long", unified(f"{INNER}/__init__.py", numbered(9), numbered(9).replace("= 5", "= 60")))
    patchbay("apply", applied).ok()
    assert "Patches account for every difference (1 file)." in patchbay("audit", "--check").ok().out
    venv.write(f"{INNER}/__init__.py", "by_hand = 1\n")
    assert "1 file differs" in patchbay("audit").out


@pytest.mark.parametrize("order", [["short", "long", "typed"], ["typed", "long", "short"]])
def test_patches_stack_on_a_file_whichever_of_its_paths_they_use(patchbay, venv, catalog, order):
    shipped, path = numbered(40), f"{INNER}/__init__.py"
    venv.ship({path: shipped, "dsl.pth": "dsl/packages\n"}, name="dsl")
    writers = {
        "short": lambda: catalog.diff(
            "short", unified("cutlass/__init__.py", shipped, shipped.replace("= 5\n", "= 50\n"))
        ),
        "long": lambda: catalog.diff("long", unified(path, shipped, shipped.replace("= 7\n", "= 70\n"))),
        "typed": lambda: (
            (catalog.root / "typed").mkdir() or (catalog.root / "typed/patch.toml").write_text(TYPED)
        ),
    }
    for name in order:
        writers[name]()
        patchbay("apply", name).ok()
    assert venv.read(path) == shipped.replace("= 5\n", "= 50\n").replace("= 7\n", "= 70\n").replace(
        "= 30\n", "= 0\n"
    )
    assert "Patches account for every difference (1 file)." in patchbay("audit", "--check").ok().out
    for name in order:
        patchbay("revert", name).ok()
    assert venv.read(path) == shipped
    patchbay("apply", *order).ok()


def test_the_code_in_a_pth_is_never_run(patchbay, venv, catalog, tmp_path):
    venv.write("x.pth", f"import sys; sys.path.insert(0, open('{tmp_path}/ran', 'w').name)\nimport (\n")
    catalog.diff("fix", unified("cutlass/__init__.py", numbered(9), EDITED))
    assert patchbay("status", "--json").patches["fix"]["state"] == "inapplicable"
    assert not (tmp_path / "ran").exists()
