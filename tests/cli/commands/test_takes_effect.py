"""A patch whose bytes are in place, and that has no effect, or twice the effect."""

import subprocess

import pytest

from tests.support.venvs import numbered, unified

TEXT = numbered(40)
LINE = TEXT.splitlines(keepends=True)
FIXED = TEXT.replace(LINE[5], "fixed = 1\n", 1)


def python(venv, code):
    return subprocess.run([venv.python, "-B", "-c", code], capture_output=True, text=True).stdout.strip()


def kinds(ran):
    return [(finding["kind"], finding["patch"]) for finding in ran.json["findings"]]


@pytest.mark.parametrize(
    ("fixed", "later", "state"),
    [
        (FIXED, TEXT + "more = 1\n", "drifted"),
        (FIXED, TEXT.replace(LINE[6], "beside = 1\n", 1), "drifted"),
        (TEXT + "added = 1\n", "more = 1\n" + TEXT, "drifted"),
        (FIXED, FIXED.replace("fixed = 1", "fixed = 2"), "patched"),
        (TEXT + "added = 1\n", TEXT + "added = 2\n", "patched"),
        (TEXT + "added = 1\n", "added = 1\n" + TEXT, "patched"),
    ],
    ids=["copied over", "copied over and beside", "taken out", "built on", "reworded", "moved"],
)
def test_a_patch_that_a_later_one_erased_is_not_patched(patchbay, venv, catalog, fixed, later, state):
    catalog.diff("fix", unified("vllm/a.py", TEXT, fixed))
    manifest = 'needs = ["fix"]\n[[edit]]\nkind = "diff"\nfrom = "d.patch"\n'
    catalog.folder("later", manifest, {"d.patch": unified("vllm/a.py", fixed, later)})
    patchbay("apply", "fix", "later").ok()
    ran = patchbay("status", "--check", "--json")
    assert (ran.patches["fix"]["state"], ran.status) == (state, state != "patched")
    patchbay("revert", "--all").ok()
    assert venv.read("vllm/a.py") == TEXT


@pytest.mark.parametrize(("again", "found"), [("x += 1\n", [("applied_twice", "p")]), ("y = 1\n", [])])
def test_a_second_copy_of_one_hunk_fails_the_check(patchbay, venv, catalog, again, found):
    catalog.diff("p", unified("vllm/a.py", TEXT, "x = 1\n" + FIXED + "x += 1\n"))
    patchbay("apply", "p").ok()
    venv.write("vllm/a.py", venv.read("vllm/a.py") + again)
    assert kinds(patchbay("status", "--check", "--json")) == found
    if found:
        patchbay("restore", "vllm/a.py", "--yes").ok()
        patchbay("apply", "p").ok()
        patchbay("status", "--check").ok()


@pytest.mark.parametrize(
    ("name", "content", "state"),
    [
        ("m.py", "class Model: ...\n", "patched"),
        ("m.json", '{"size": 1}', "patched"),
        ("m.html", "<html></html>", "patched"),
        ("m.py", "", "drifted"),
        ("m.py", "class Model(\n", "drifted"),
        ("m.py", "Unauthorized", "drifted"),
        ("m.jinja", "\n<!DOCTYPE html><title>404</title>", "drifted"),
        ("m.jinja", "404: Not Found", "drifted"),
        ("m.jinja", "Entry not found", "drifted"),
        ("m.json", '{"error": "Repository not found"}', "drifted"),
        ("m.bin", '<?xml version="1.0"?>\n<Error><Code>AccessDenied</Code></Error>', "drifted"),
    ],
)
def test_a_failed_download_is_not_patched(patchbay, venv, catalog, name, content, state):
    catalog.folder(
        "p", f'[[edit]]\nkind = "add-file"\nfile = "vllm/{name}"\nurl = "https://models.invalid/m"\n'
    )
    venv.write(f"vllm/{name}", content)
    assert patchbay("status", "--json").patches["p"]["state"] == state


@pytest.mark.parametrize(
    "rival", ["none", "on the path", "package", "cache hook", "cache hook, then another"]
)
def test_a_sitecustomize_passes_the_check_only_if_python_runs_it(
    patchbay, venv, catalog, tmp_path, monkeypatch, rival
):
    manifest = '[[edit]]\nkind = "add-file"\nfile = "sitecustomize.py"\nfrom = "s.py"\n'
    catalog.folder("p", manifest, {"s.py": "print('ours')\n"})
    if rival == "package":
        venv.write("sitecustomize/__init__.py", "")
    if rival.startswith("cache hook"):
        venv.ship({"vllm/a.py": TEXT, "vllm/envs.py": "environment_variables = {'VLLM_CACHE_ROOT': str}\n"})
        catalog.diff("fix", unified("vllm/a.py", TEXT, FIXED))
        patchbay("overlay", "fix", "--full", "--output", tmp_path / "overlay").ok()
        (customizer,) = (tmp_path / "overlay").rglob("sitecustomize/__init__.py")
        monkeypatch.setenv("PYTHONPATH", f"{customizer.parents[1]}:{tmp_path}")
    elif rival == "on the path":
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    if rival in ("on the path", "cache hook, then another"):
        (tmp_path / "sitecustomize.py").write_text("")
    patchbay("apply", "p").ok()
    assert (patchbay("status", "p", "--check").status == 0) == ("ours" in python(venv, "pass"))


def hook(catalog, module, code):
    manifest = f'[[edit]]\nkind = "runtime-hook"\nmodule = "{module}"\nfunction = "go"\nfrom = "hook.py"\n'
    catalog.folder("p", manifest, {"hook.py": f"def go(module):\n    {code}\n"})


def test_verify_enters_a_circle_of_imports_where_the_server_does(patchbay, venv, catalog):
    main = "def main():\n    import vllm.entrypoints.cli.serve\n"
    files = {"vllm/entrypoints/cli/main.py": main, "vllm/entrypoints/cli/serve.py": "import vllm.b\n"}
    venv.ship({**files, "vllm/a.py": "", "vllm/b.py": "import vllm.a\nWIDTH = 2\n"})
    hook(catalog, "vllm.a", "from vllm.b import WIDTH; module.width = WIDTH")
    patchbay("apply", "p").ok()
    assert python(venv, "import vllm.a; print(vllm.a.width)") == "2"
    assert python(venv, "import vllm.entrypoints.cli.serve; print(vllm.a.width)") == ""
    assert patchbay("verify").status == 1


@pytest.mark.parametrize(
    ("start", "code", "status"), [("import fastapi_", "a = 1", 0), ("import vllm.a; vllm.a.f()", "f = 1", 1)]
)
def test_verify_blames_the_servers_start_only_if_the_patch_broke_it(
    patchbay, venv, catalog, start, code, status
):
    venv.ship({"vllm/entrypoints/cli/main.py": start, "vllm/a.py": "def f(): ...\n"})
    catalog.folder("p", f'[[edit]]\nkind = "append"\nfile = "vllm/a.py"\ncode = "{code}"\n')
    patchbay("apply", "p").ok()
    assert patchbay("verify", "--strict").status == status


@pytest.mark.parametrize("hooked", ["vllm.tools", "vllm.base"])
@pytest.mark.parametrize("order", [1, -1])
def test_verify_sees_a_name_that_was_imported_before_its_hook_fired(patchbay, venv, catalog, hooked, order):
    lines = ["from vllm.tools import f as g\n", "import vllm.base\n"][::order]
    venv.ship(
        {
            "vllm/tools.py": "def f(): return 'old'\n",
            "vllm/base.py": "import vllm.tools\n",
            "vllm/model.py": "".join(lines),
        }
    )
    hook(catalog, hooked, "import vllm.tools; vllm.tools.f = lambda: 'new'")
    patchbay("apply", "p").ok()
    seen = python(venv, "import vllm.model; print(vllm.model.g())")
    assert patchbay("verify").status == {"new": 0, "old": 1}[seen]


def test_a_recipes_copy_over_one_file_of_an_earlier_mod_stands_for_both(patchbay, venv, tmp_path):
    files = {
        "run-recipe.py": "",
        "recipes/r.yaml": "recipe_version: 1\nname: r\nmods: [mods/fix, mods/copy]\ncommand: vllm serve m\n",
        "mods/fix/run.sh": 'sed -i "5s/.*/fixed = 1/" "$VLLM_ROOT/a.py" "$VLLM_ROOT/b.py"\n',
        "mods/copy/run.sh": 'cp a.py "$VLLM_ROOT"\n',
        "mods/copy/a.py": TEXT + "more = 1\n",
    }
    for path, text in files.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    patchbay("add", tmp_path / "recipes/r.yaml", "--yes").ok()
    patchbay("sync", tmp_path / "recipes/r.yaml").ok()
    assert venv.read("vllm/a.py") == files["mods/copy/a.py"] and "fixed" in venv.read("vllm/b.py")
    assert patchbay("status", "--json").patches["fix"]["state"] != "patched"
    patchbay("sync", tmp_path / "recipes/r.yaml", "--check").ok()
