import ast
from pathlib import Path

import pytest

import patchbay
from patchbay._app.render.hint_keys import with_key
from patchbay._target.core.hints import Hint, option_hint


@pytest.mark.parametrize(
    ("hint", "shown"),
    [
        (Hint("Remove the cause", "recover"), "Remove the cause: press r."),
        (Hint("See where", "audit"), "See where: press a."),
        (Hint("Take them off", "revert", ("a", "b")), "Take them off: press space on a, b, then w."),
        (Hint("Overwrite it", "apply", ("a",), ("--force",)), "Overwrite it: press F on a."),
        (Hint("Find it", "audit", flags=("--fetch",)), "Find it: press a, then f."),
        (Hint("Check it", "apply", ("a",), ("--verify",)), "Check it: press space on a, then w, then v."),
        (Hint("Take it off", "revert", ("a",)), "Take it off: press x on a."),
        (Hint("Look", "log", scope=("--on", "ssh:b")), "Look with: patchbay log --on ssh:b"),
        (
            Hint("Start one", "new", ("a",)),
            "Start one with: patchbay new a (add this environment's --env or --on)",
        ),
    ],
)
def test_a_hint_is_a_key_unless_it_means_another_environment(hint, shown):
    assert with_key(hint) == shown


@pytest.mark.parametrize(
    ("hint", "shown"),
    [
        (option_hint("Choose another id", "--id"), "Choose another id: fill in Id."),
        (option_hint("Give it", "--set", "A=VALUE"), "Give it: fill in Variables, as in A=VALUE."),
        (option_hint("Name one", "--env"), "Name one: press e."),
        (option_hint("Name it", "--env", "PATH"), "Name it: press e, then c, and fill in Path there."),
        (option_hint("Use one", "--on", "image:NAME"), "Use one: fill in Image."),
        (option_hint("Read it", "--on", value="image:x"), "Read it: press e, then c, and give image:x."),
        (option_hint("Add it", "--patches", "DIR"), "Add it: start Patchbay again with --patches DIR."),
        (option_hint("Allow it longer", "--timeout"), "Allow it longer on the command line, with --timeout."),
    ],
)
def test_an_option_is_the_field_that_stands_for_it(hint, shown):
    assert with_key(hint) == shown


def test_every_option_that_an_operation_suggests_has_a_field_or_a_key():
    source = Path(patchbay.__path__[0])
    options = {
        node.args[1].value
        for path in source.rglob("*.py")
        if not path.is_relative_to(source / "_cli")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "option_hint"
    }
    shown = {each: with_key(option_hint("Try", each, "X")) for each in options}
    assert {each for each in options if "on the command line" in shown[each]} == {"--json", "--timeout"}
