"""What the second release stored of command lines, variables and URLs still opens, and goes no further."""

import email.policy
import shutil

import pytest

from tests.support.command import run_patchbay
from tests.support.mods import make_mod
from tests.support.venvs import Catalog, Venv, numbered
from tests.test_secrets import APPEND, CANARY, FORMATS, files_with_canary, write_download

pytestmark = pytest.mark.slow


@pytest.fixture
def old(second_release, venv, catalog):
    return lambda *args: second_release("--env", venv.root, "--patches", catalog.root, *args).ok()


@pytest.mark.parametrize("only_in_history", [False, True])
def test_an_export_leaves_them_out(old, patchbay, venv, catalog, web, tmp_path, monkeypatch, only_in_history):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "s").write_text(APPEND)
    old("capture", "--id", "c", "--", "sh", "s", CANARY)
    web.serve(f"/f.py?s={CANARY}", b"x = 1\n")
    write_download(catalog, f"{web.url}/f.py?s={CANARY}")
    old("apply", "f")
    assert files_with_canary(venv.site) and len(files_with_canary(catalog.root)) == 2
    for name in ("c", "f") if only_in_history else ():
        shutil.rmtree(catalog.root / name)
    (tmp_path / "exports").mkdir()
    for name in FORMATS:
        patchbay("export", "c", "f", "--format", name, "--output", tmp_path / "exports" / name).ok()
    assert files_with_canary(tmp_path / "exports") == []
    patchbay("revert", "c", "f").ok()


def test_status_and_diff_leave_out_a_captured_command_line(old, patchbay, catalog, tmp_path):
    (tmp_path / "s").write_text(APPEND)
    old("capture", "--id", "c", "--", "sh", tmp_path / "s", CANARY)
    assert files_with_canary(catalog.root)
    for command in (("status", "--json"), ("status", "c"), ("diff", "c", "--json")):
        assert CANARY not in patchbay(*command).ok().out


@pytest.mark.parametrize(
    ("kind", "options", "script"),
    [
        ("mod", (), APPEND),
        ("mail", (), APPEND),
        ("mail", ("--id", "c"), r'printf "X = 1\r\n" >> "$VLLM_ROOT/a.py"'),  # a mail in base64
    ],
)
def test_its_export_is_added_again_without_them(old, venv, tmp_path, monkeypatch, kind, options, script):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "s").write_text(script)
    old("capture", "--id", "c", "--", "sh", "s", CANARY, "é" if options else "e")
    old("export", "c", "--format", kind, "--output", tmp_path / "old")

    (tmp_path / "new").mkdir()
    other, catalog = Venv(tmp_path / "new/venv"), Catalog(tmp_path / "new/catalog")
    other.ship({"vllm/a.py": numbered(40)})
    there = ("--env", other.root, "--patches", catalog.root)
    said = run_patchbay(*there, "add", tmp_path / "old", *options).ok().out
    run_patchbay(*there, "apply", "c").ok()
    run_patchbay(*there, "export", "c", "--format", "mod", "--output", tmp_path / "new/mod").ok()
    assert (other.site / "vllm/a.py").read_bytes() == (venv.site / "vllm/a.py").read_bytes()
    assert files_with_canary(tmp_path / "new") == [] and CANARY not in said
    for path in catalog.root.rglob("*.patch"):
        mail = email.message_from_bytes(path.read_bytes(), policy=email.policy.default)
        assert CANARY not in f"{mail['Subject']} {mail.get_payload(decode=True)}"


def test_a_records_values_serve_once_more_and_are_then_dropped(old, patchbay, venv, catalog, tmp_path):
    script = 'echo "x = ${{#A}}, ${{#B}}, ${{#1}}, ${{#TOKEN}}, {}" > "$VLLM_ROOT/m.py"'
    make_mod(tmp_path / "m", script.format(1))
    recipe = tmp_path / "r.yaml"
    recipe.write_text(f"model: m\nmods: [m]\nenv: {{A: {CANARY}, TOKEN: abc}}\n")
    old("add", recipe, "--yes", "--set", f"B={CANARY}-b", "--", f"{CANARY}-arg")
    assert files_with_canary(catalog.root)
    patchbay("sync", recipe).ok()
    make_mod(tmp_path / "m", script.format(2))
    patchbay("add", "--changed", "--yes").ok()
    assert patchbay("sync", recipe, "--json").ok().json["unmanaged"] == []
    assert venv.read("vllm/m.py") == "x = 12, 14, 16, 3, 2\n"
    assert files_with_canary(catalog.root) == []
