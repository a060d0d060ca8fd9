import pytest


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


@pytest.mark.parametrize("page", ["h", "a", "v", "?", "enter", "e"])
async def test_a_key_of_the_patch_list_says_so_on_another_page(app, patchbay, page):
    patchbay("apply", "alpha").ok()
    async with app() as operator:
        assert "w acts on the patch list" in await operator.press(page, "w")
