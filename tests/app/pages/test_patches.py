import os
import re
import time

import pytest

from tests.support.app_samples import APPEND, FIVE, A, B


async def test_the_mouse_selects_a_row_presses_a_key_and_opens_a_diff(app):
    async with app() as operator:
        assert "thirty" in await operator.click("beta")
        assert "1 staged" in await operator.click("space toggle")
        assert "Patches" not in await operator.click("alpha", times=2)


async def test_the_first_screen_has_states_and_a_numbered_diff(app):
    async with app() as operator:
        assert "○ pristine     alpha" in operator.screen
        assert "- inapplicable draft-page" in operator.screen
        assert "5 - line_5 = 5" in operator.screen
        assert "5 + line_5 = 'five'" in operator.screen


async def test_enter_keeps_a_filter_and_escape_clears_it(app):
    async with app() as operator:
        screen = await operator.press("/", *"bet", "enter", "space")
        assert "alpha" not in screen and operator.app.session.staged == {"beta": True}
        assert "alpha" in await operator.press("escape")
        assert "Nothing matches" in await operator.press("/", *"zqx", "enter")


async def test_drift_offers_force_only_where_it_can_work(app, venv):
    venv.edit("vllm/b.py", "other_30 = 30", "other_30 = 'mine'")
    venv.write("vllm/a.py", A.replace("line_", "row_", 7))
    async with app() as operator:
        assert "▲ drifted      alpha" in operator.screen and "cannot be forced" in operator.words
        assert "roll back" not in operator.footer and "force" not in operator.footer
        await operator.press("x")
        assert "press a, then x on vllm/a.py" in operator.words and "patchbay restore" not in operator.words
        await operator.press("escape", "j")
        assert "x forces it off, F on" in operator.words and "F force on" in operator.footer


async def test_the_cursor_starts_on_the_patch_applied_last_so_x_takes_that_one_off(app, venv, patchbay):
    patchbay("apply", "alpha").ok()
    patchbay("apply", "beta").ok()
    async with app() as operator:
        assert 'z undo "apply beta"' in operator.footer
        await operator.press("x")
        assert 'z undo "revert beta"' in operator.footer
    assert venv.read("vllm/a.py") == FIVE and venv.read("vllm/b.py") == B


async def test_a_patch_that_another_tool_applied_later_counts_as_the_last(app, venv, patchbay):
    patchbay("apply", "alpha").ok()
    venv.edit("vllm/b.py", "other_30 = 30", "other_30 = 'thirty'")
    os.utime(venv.site / "vllm/b.py", (time.time() + 5,) * 2)
    async with app() as operator:
        assert "▌● patched      beta" in operator.screen and "Not applied by Patchbay" in operator.screen


async def test_a_row_says_when_its_patch_went_on_and_by_whom(app, patchbay, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "ada")
    patchbay("apply", "alpha").ok()
    async with app(size=(200, 55)) as operator:
        assert re.search(r"● patched +alpha +\d\d:\d\d +ada@", operator.screen)
        await operator.pilot.resize_terminal(80, 24)
        assert re.search(r"alpha +\d\d:\d\d", await operator.press()) and "by ada@" in operator.words


async def test_what_a_patch_is_for_comes_above_its_diff(app, catalog):
    catalog.folder("aaa", 'about = "Its purpose.\\n\\nA detail."\n' + APPEND.format("added = 1"))
    for size, order in (
        ((80, 24), ["Its purpose", "added = 1", "A detail"]),
        ((200, 55), ["Its purpose", "A detail", "added = 1"]),
    ):
        async with app(size=size) as operator:
            assert sorted(order, key=operator.screen.index) == order


async def test_the_filter_matches_file_names(app):
    async with app() as operator:
        await operator.press("/", *"vllm/b.py")
        assert operator.app.home.ids == ["beta"]


async def test_a_click_on_a_recent_write_opens_it_in_the_history(app, patchbay):
    patchbay("apply", "alpha").ok()
    patchbay("apply", "beta").ok()
    async with app(size=(120, 40)) as operator:
        screen = await operator.click("  apply alpha")
        assert "▌#1" in screen and "+ line_5 = 'five'" in screen


async def test_the_whole_description_moves_above_the_diff_when_the_terminal_grows(app, catalog):
    catalog.folder("aaa", 'about = "Its purpose.\\n\\nA detail."\n' + APPEND.format("added = 1"))
    async with app() as operator:
        await operator.pilot.resize_terminal(200, 55)
        screen = await operator.press()
        assert screen.index("A detail") < screen.index("added = 1")


async def test_a_long_id_keeps_its_time_on_a_small_screen(app, catalog, patchbay):
    catalog.folder("a-rather-long-name", APPEND.format("added = 1"))
    patchbay("apply", "a-rather-long-name").ok()
    async with app(size=(84, 24)) as operator:
        assert re.search(r"● patched +a-rather-long-name \d\d:\d\d", operator.screen)
        assert "- inapplicable draft-page" in operator.screen


async def test_every_action_of_the_main_page_can_be_begun_and_left(app, patchbay):
    patchbay("apply", "alpha").ok()
    async with app() as operator:
        for action in operator.app.home.actions():
            if action.group in ("Look", "Make"):
                await (
                    operator.press(action.keys) if action.keys else operator.command(action.description[:14])
                )
                await operator.press("escape")
                assert operator.app.screen is operator.app.home, action.description


@pytest.mark.parametrize("page", ["h", "a", "v", "?", "e"])
async def test_a_key_of_the_patch_list_says_so_on_another_page(app, patchbay, page):
    patchbay("apply", "alpha").ok()
    async with app() as operator:
        assert "w acts on the patch list" in await operator.press(page, "w")
