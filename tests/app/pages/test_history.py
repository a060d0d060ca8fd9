import re

from tests.support.app_samples import B


async def test_history_shows_each_write_with_its_diff_and_can_undo(app, venv, patchbay):
    patchbay("apply", "alpha").ok()
    patchbay("apply", "beta").ok()
    async with app() as operator:
        assert "+ other_30 = 'thirty'" in await operator.press("h")
        assert "+ line_5 = 'five'" in await operator.press("j")
        assert "3 writes" in await operator.press("z")
    assert "thirty" not in venv.read("vllm/b.py")


async def test_history_follows_the_disk_and_z_undoes_the_marked_row(app, venv, patchbay):
    patchbay("apply", "alpha").ok()
    async with app() as operator:
        await operator.press("h")
        patchbay("apply", "beta").ok()
        await operator.sees("2 writes")
        assert re.search("apply beta +z undoes", await operator.press())
        assert "Undone: beta is off. Z redoes it." in await operator.press("z")
    assert "five" in venv.read("vllm/a.py") and venv.read("vllm/b.py") == B


async def test_history_is_searched_by_patch_or_file(app, patchbay):
    for command in (("apply", "alpha"), ("apply", "beta"), ("revert", "alpha")):
        patchbay(*command).ok()
    async with app() as operator:
        assert (
            "2 of 3 writes" in await operator.press("h", "/", *"a.py", "enter")
            and "#2" not in operator.screen
        )
        assert "Nothing matches" in await operator.press("/", *"zz", "enter")
        assert "#2" in await operator.press("escape")


async def test_b_goes_back_to_an_entry_after_a_review_and_z_returns(app, venv, patchbay):
    patchbay("apply", "alpha").ok()
    then = venv.contents()
    patchbay("apply", "beta").ok()
    patchbay("revert", "alpha").ok()
    now = venv.contents()
    async with app() as operator:
        assert "nothing after it" in await operator.press("h", "b")
        assert "Go back to #1 (apply alpha)" in await operator.press("G", "b") and venv.contents() == now
        await operator.press("enter")
        assert venv.contents() == then
        await operator.press("z")
    assert venv.contents() == now


async def test_an_undo_names_the_entry_that_it_took_back(app, patchbay):
    for command in (("apply", "alpha"), ("revert", "alpha"), ("undo",), ("redo",)):
        patchbay(*command).ok()
    async with app(size=(200, 55)) as operator:
        for screen in (operator.screen, await operator.press("h"), patchbay("log").ok().out):
            assert "undo revert alpha (#2)" in screen and "redo revert alpha (#2)" in screen
