import json

from patchbay._app.render.spans import folds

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
    assert [path[start:end] for start, end in folds(path, 24)] == ["vllm/model_executor/", "layers/linear.py"]
    assert folds("x" * 10, 4) == [(0, 4), (4, 8), (8, 10)]
