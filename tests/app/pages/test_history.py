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
        assert "Done: undo apply beta. Z redoes it." in await operator.press("z")
    assert "five" in venv.read("vllm/a.py") and venv.read("vllm/b.py") == B
