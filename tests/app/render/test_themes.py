import pytest

from patchbay._app.render.themes import fitting_look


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
    assert fitting_look(colours, variables) == look


async def test_the_chosen_theme_is_there_at_the_next_start(app, monkeypatch):
    monkeypatch.delenv("PATCHBAY_THEME")
    async with app() as operator:
        assert "Colours: light, from now on" in await operator.press("T")
    async with app() as operator:
        assert operator.app.look.name == "light"
