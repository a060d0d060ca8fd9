import ast
import re
import shlex
from pathlib import Path

import pytest

import patchbay
from patchbay._cli.terminal import Terminal
from patchbay._commands.declarations import COMMANDS
from patchbay._ops.environments import Scope
from patchbay._reports.lines import error_report, pasteable
from patchbay._target.core.errors import Hint, PatchbayError, option_hint
from tests.support.command import run_patchbay
from tests.support.venvs import Catalog, unified

SCOPE = Scope("/my venv", ["ssh:a"], ["it's"])


@pytest.fixture(scope="module")
def source_nodes():
    """The source's statements of one expression, calls and constants, each with its file."""
    return [
        (path, node)
        for path in Path(patchbay.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Expr | ast.Call | ast.Constant)
    ]


def test_a_hint_is_quoted_and_aimed_before_its_trailing_command():
    hint = Hint("Run it", "capture", ("a b",), ("--id", "x", "--", "sh", "-c", "a; b"))
    assert shlex.split(pasteable(hint, SCOPE)) == [
        *("patchbay", "capture", "a b", "--id", "x"),
        *("--on", "ssh:a", "--env", "/my venv", "--patches", "it's"),
        *("--", "sh", "-c", "a; b"),
    ]


def test_a_hint_with_its_own_environment_keeps_it():
    assert pasteable(Hint("Look", "log", scope=("--env", "/other")), SCOPE) == "patchbay log --env /other"


def test_an_option_is_named_by_itself_and_is_never_taken_for_a_command(capsys):
    look = Hint("Look", "log")
    error = PatchbayError("It is taken.", [], [option_hint("Choose another id", "--id", "ID"), look])
    Terminal(scope=SCOPE).complain(error_report(error))
    assert capsys.readouterr().err.splitlines()[1] == "Choose another id with --id ID."
    assert (error.one_line(), error.hint) == ("It is taken.", look)


def test_the_catalog_that_is_suggested_is_quoted(venv, tmp_path):
    catalog = Catalog(tmp_path / "my patches")
    catalog.folder("one", "")
    said = run_patchbay("status", "--env", venv.root, "--patches", catalog.root / "one").err
    assert shlex.split(said.partition("Name its catalog with:")[2]) == ["--patches", str(catalog.root)]


def test_a_command_in_json_acts_on_the_same_environment(venv, catalog):
    venv.ship({"vllm/a.py": "A = 1\n"})
    catalog.diff("p", unified("vllm/a.py", "A = 1\n", "A = 2\n"))
    venv.edit("vllm/a.py", "A = 1", "A = 3")
    options = ["--env", str(venv.root), "--patches", str(catalog.root)]
    reason = run_patchbay("status", "p", "--json", *options).patches["p"]["reason"]
    steps = run_patchbay("apply", "p", "--json", *options).json["error"]["next_step"].splitlines()
    assert [shlex.split(step.rpartition("with: ")[2]) for step in (reason, *steps)] == [
        ["patchbay", "diff", "p", *options],
        ["patchbay", "diff", "p", *options],
        ["patchbay", "restore", "vllm/a.py", *options],
    ]


def test_the_way_out_of_a_wrong_env_does_not_repeat_it(tmp_path):
    said = run_patchbay("status", "--env", tmp_path / "gone").err
    assert said.splitlines()[-1] == "List those that were found with: patchbay envs"


def test_a_title_that_looks_like_advice_is_left_alone(patchbay, catalog):
    edit = '[[edit]]\nkind = "append"\nfile = "vllm/a.py"\ncode = "X = 1"\n'
    catalog.folder("p", f'title = "Help: patchbay status"\n{edit}')
    assert "Help: patchbay status\n" in patchbay("status", "p").ok().out


def test_no_message_spells_out_a_command(source_nodes):
    spelled = re.compile(rf": +patchbay (?:{'|'.join(COMMANDS)})\b")
    found = [
        f"{path.name}:{node.lineno}"
        for path, node in source_nodes
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and spelled.search(node.value)
    ]
    assert found == []


def test_no_message_below_the_front_ends_advises_an_option_in_plain_text(source_nodes):
    """The app would show it as it is. A text that starts with the option is about one that was typed."""
    advised = re.compile(r"\w:? --(env|on|patches|yes|json|fetch|wheel|force|set|id|file|replace|release)\b")
    root = Path(patchbay.__file__).parent
    with_own_options = [root / name for name in ("_cli", "_app", "_commands", "_mod")]
    docstrings = {node.value for _, node in source_nodes if isinstance(node, ast.Expr)}
    found = [
        f"{path.name}:{node.lineno}"
        for path, node in source_nodes
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings
        if advised.search(node.value) and "\n" not in node.value  # Several lines are a file to export.
        if not any(map(path.is_relative_to, with_own_options))
    ]
    assert found == []


def test_every_hint_names_a_command(source_nodes):
    verbs = {
        node.args[1].value
        for _, node in source_nodes
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "Hint" and node.args[1:]
        if isinstance(node.args[1], ast.Constant)
    }
    assert "revert" in verbs and verbs <= {"", *COMMANDS}
