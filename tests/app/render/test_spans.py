import ast
import json
from pathlib import Path

import pytest

import patchbay
from patchbay._app.render.hints import with_key
from patchbay._app.render.spans import wrap_points
from patchbay._target.core.errors import Hint, option_hint

HOSTILE = "[bold red]x[/] [@click=app.quit]y[/] [/] \x1b[2J\x1b]0;title\x07\x9b"


async def test_foreign_text_is_never_markup_or_an_escape_sequence(app, venv, catalog):
    path = "vllm/[red]x.py"
    manifest = f"title = {json.dumps(HOSTILE)}\nabout = {json.dumps(HOSTILE)}\n"
    catalog.folder(
        "aaa",
        f'{manifest}[[edit]]\nkind = "add-file"\nfile = "{path}"\nfrom = "x"\n',
        {"x": f"# {HOSTILE}\n"},
    )
    catalog.diff("[b]\x1b[31m", "nonsense")
    venv.write("vllm/[i]\x1b[5m.py", HOSTILE)
    async with app(size=(160, 40)) as operator:
        screens = [
            await operator.press(*keys) for keys in ("", "j", ["space", "w"], ["enter", "h"], ["escape", "a"])
        ]
        screens.append(await operator.press("escape", "/", *"[/]"))
    assert "[b]\\x1b[31m" in screens[0] and "[i]\\x1b[5m.py" in screens[4]
    for screen in screens[1:4]:
        assert "[bold red]x[/] [@click=app.quit]y[/] [/] \\x1b[2J" in screen, screen
    assert all(line.isprintable() for screen in screens for line in screen.split("\n"))


def test_a_path_that_is_too_long_for_a_row_is_cut_at_a_separator():
    path = "vllm/model_executor/layers/linear.py"
    assert [path[start:end] for start, end in wrap_points(path, 24)] == [
        "vllm/model_executor/",
        "layers/linear.py",
    ]
    assert wrap_points("x" * 10, 4) == [(0, 4), (4, 8), (8, 10)]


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
        if not path.is_relative_to(source / "_cli") and "option_hint" in path.read_text()
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "option_hint"
    }
    shown = {option: with_key(option_hint("Try", option, "X")) for option in options}
    assert {option for option in options if "on the command line" in shown[option]} == {
        "--json",
        "--timeout",
    }
