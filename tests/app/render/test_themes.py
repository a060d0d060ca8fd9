import pytest

from patchbay._app.render.themes import choose_theme
from tests.support.app_samples import A
from tests.support.venvs import unified


async def test_with_no_colour_the_cursor_and_changed_words_still_stand_out(app, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    async with app() as operator:
        segments = [each for strip in operator.strips for each in strip if each.style]
    colours = {
        colour.name for each in segments for colour in (each.style.color, each.style.bgcolor) if colour
    }
    assert colours == {"default"}
    marked = "".join(each.text for each in segments if each.style.reverse)
    assert "alpha" in marked and "five" in marked and "line_5" not in marked


@pytest.mark.parametrize(
    ("colours", "variables", "look"),
    [
        ("truecolor", {}, "dark"),
        ("256", {"COLORFGBG": "0;15"}, "light"),
        ("standard", {}, "terminal"),
        ("standard", {"PATCHBAY_THEME": "light"}, "light"),
        ("truecolor", {"PATCHBAY_THEME": "light", "NO_COLOR": "1"}, "terminal"),
    ],
)
def test_the_look_fits_the_terminal(colours, variables, look):
    assert choose_theme(colours, variables) == look


async def test_the_chosen_theme_is_there_at_the_next_start(app, monkeypatch):
    monkeypatch.delenv("PATCHBAY_THEME")
    async with app() as operator:
        assert "Colours: light, from now on" in await operator.press("T")
    async with app() as operator:
        assert operator.app.look.name == "light"


async def test_without_unicode_every_cell_is_ascii(app, catalog):
    catalog.diff("alpha", unified("vllm/a.py", A, A + "name = 'é漢'\n"))
    async with app(unicode=False) as operator:
        await operator.press("space")
        lines = [strip.text for strip in operator.strips]
    assert all(line.isascii() and len(line) == 80 for line in lines)
    assert any(">o pristine     alpha" in line for line in lines) and any("'???'" in line for line in lines)
