"""A script written against an earlier release keeps working: its flags, exit statuses and JSON keys."""

import json

import pytest

import patchbay
from patchbay._cli.arguments import command_parser, main_parser
from tests.support.command import run_patchbay
from tests.support.venvs import Catalog, Venv, numbered, unified

pytestmark = pytest.mark.slow

ARGUMENTS = """
import json
from patchbay._cli.arguments import command_parser, main_parser
from patchbay._cli.commands import COMMANDS
parsers = {"": main_parser(), **{name: command_parser(name) for name in COMMANDS}}
facts = lambda each: [each.option_strings, each.nargs, each.required, list(each.choices or ())]
print(json.dumps({name: list(map(facts, parser._actions)) for name, parser in parsers.items()}))
"""
# They described cache entries that were moved, and the cache now goes by key. CHANGELOG.md has the step.
RETIRED_KEYS = (".environments[].caches", ".environments[].cache_moves")
A = numbered(40)
STORY = """
envs
status
diff one
apply one --dry-run
apply one --verify
apply stale
status --check
verify
bisect -- sh -c {check}
sync {home}/profile.toml --save
export one --format mod --output {home}/mod
undo
sync {home}/profile.toml --check
overlay one --output {home}/overlay
overlay --check {home}/overlay
redo
revert one
sync {home}/profile.toml
log
recover
new fresh
add {home}/two.diff
add {home}/three.diff {home}/missing.diff
EDIT
audit --diff
audit --check
capture --id mine
restore vllm/a.py
matrix one --release not-a-version
apply one
UPGRADE
status
apply nonesuch
"""


def shapes(value, path=""):
    """Each key's path, with its value's type unless that is null."""
    if isinstance(value, dict):
        return {
            shape
            for key, inner in value.items()
            for shape in {f"{path}.{key}", *shapes(inner, f"{path}.{key}")}
        }
    if path.endswith(".notes"):  # Whether there is a note is no contract; that each is text is.
        return {f"{path}: list of text"} if all(isinstance(note, str) for note in value) else set()
    if isinstance(value, list):
        return {f"{path}: list"}.union(*(shapes(inner, f"{path}[]") for inner in value))
    return set() if value is None else {f"{path}: {type(value).__name__}"}


def play(run, home):
    venv, catalog = Venv(home / "venv"), Catalog(home / "catalog")
    catalog.diff("one", unified("vllm/a.py", A, A.replace("line_5 = 5", "line_5 = 50")))
    catalog.diff("stale", unified("vllm/b.py", "x = 1\n", "x = 2\n"))
    for name in ("two", "three"):
        (home / f"{name}.diff").write_text(unified(f"vllm/{name}.py", None, "X = 1\n"))
    check = f"! grep -q 'line_5 = 50' {venv.site}/vllm/a.py"
    for line in STORY.strip().splitlines():
        if line == "EDIT":
            venv.edit("vllm/a.py", "line_30 = 30", "line_30 = 0")
            venv.write("hook.pth", "import os; 'vllm'\n")
        elif line == "UPGRADE":
            venv.ship({"vllm/a.py": A + "NEW = 1\n"}, "0.36.0")
        else:
            words = [word.format(home=home, check=check) for word in line.split()]
            ran = run("--json", "--env", venv.root, "--patches", catalog.root, *words)
            yield line, ran.status, shapes(ran.json)


def test_every_command_keeps_its_arguments(release):
    for name, arguments in json.loads(release.python(ARGUMENTS).ok().out).items():
        actions = (command_parser(name) if name else main_parser())._actions
        for flags, count, _, choices in arguments:
            matching = [each for each in actions if set(flags) <= set(each.option_strings)]
            matching = [each for each in matching if bool(flags) == bool(each.option_strings)]
            assert any(each.nargs in (count, "*" if count == "+" else count) for each in matching), (
                name,
                flags,
            )
            assert set(choices) <= set(matching[0].choices or choices), (name, flags)
        was_required = {flag for flags, _, required, _ in arguments if required for flag in flags}
        assert {flag for each in actions if each.required for flag in each.option_strings} <= was_required


def test_every_command_keeps_its_exit_status_and_json_keys(release, tmp_path):
    for name in ("old", "new"):
        (tmp_path / name).mkdir()
    stories = zip(play(release, tmp_path / "old"), play(run_patchbay, tmp_path / "new"), strict=True)
    for (line, old_status, old_shapes), (_, status, new_shapes) in stories:
        lost = {shape for shape in old_shapes - new_shapes if not shape.startswith(RETIRED_KEYS)}
        assert (line, status, lost) == (line, old_status, set())


@pytest.mark.parametrize("name", ["main", "__version__"])
def test_the_python_interface_is_kept(name):
    assert name in patchbay.__all__ and hasattr(patchbay, name)
