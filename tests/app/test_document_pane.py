import re

from textual import events

from tests.support.app_samples import A
from tests.support.venvs import numbered, unified


def segments_on(operator, text):
    return [list(strip) for strip in operator.strips if text in strip.text][-1]


async def test_only_the_changed_word_is_marked_and_syntax_has_colour(app):
    async with app() as operator:
        segments = segments_on(operator, "+ line_5 = 'five'")
        name, value = (next(each for each in segments if word in each.text) for word in ("line_5", "five"))
        assert value.style.bgcolor != name.style.bgcolor and value.style.color != name.style.color


async def test_a_long_changed_line_is_shown_whole(app, catalog):
    words = [f"word{number}" for number in range(20)]
    catalog.diff("alpha", unified("vllm/a.py", A, f"names = [{', '.join(words)}]\n{A}"))
    async with app() as operator:
        assert all(word in operator.screen for word in words)


async def test_a_wide_pane_puts_a_line_opposite_its_replacement(app):
    async with app(size=(200, 55)) as operator:
        assert re.search("5 - line_5 = 5 +│ *5 \\+ line_5 = 'five'", operator.screen)
        assert re.search("5 +- line_5 = 5 +│\n.*5 \\+ line_5 = 'five'", await operator.press("|"))


async def test_side_by_side_every_line_of_both_versions_can_be_scrolled_to(app, catalog):
    after = A.replace("line_5 = 5\nline_6 = 6\n", f"long = {list(range(40))}\n").replace(
        "line_20 = 20\n", ""
    ) + numbered(60, "new")
    catalog.diff("alpha", unified("vllm/a.py", A, after))
    async with app(size=(130, 12)) as operator:
        seen = await operator.press("enter")
        for _ in range(15):
            seen += await operator.press("pagedown")
    assert all(f"- line_{number} " in seen for number in (5, 6, 20)) and "39]" in seen
    assert all(f"+ new_{number} " in seen for number in range(1, 61))


async def test_several_files_are_listed_and_a_click_leads_to_one(app, long_patch):
    async with app() as operator:
        assert re.search(r"2 files.*\n.*  vllm/a.py \+4 -4.*\n.*  vllm/b.py \+1 -40", operator.screen)
        assert "other_1 " in await operator.click("vllm/b.py")


async def test_a_hunk_names_the_function_of_its_change(app, venv, catalog):
    code = "def first():\n    pass\nclass Loader:\n    def load(self):\n        return 1\n"
    venv.ship({"vllm/a.py": code})
    catalog.diff("alpha", unified("vllm/a.py", code, code.replace("return 1", "return 2"), context=4))
    async with app() as operator:
        assert "@@ Loader.load" in operator.screen


async def test_the_wheel_scrolls_and_a_resize_keeps_the_place(app, long_patch):
    async with app() as operator:
        await operator.press("enter", "]", "]", "]")
        await operator.pilot.resize_terminal(150, 24)
        assert "line_300" in await operator.press() and "line_200" not in operator.screen
        pane = operator.app.screen.pane
        for _ in range(5):
            pane.post_message(events.MouseScrollUp(pane, 5, 5, 0, 0, 0, False, False, False))
        await operator.sees("line_200 = 200  # new  ")
