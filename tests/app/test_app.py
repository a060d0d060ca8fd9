from tests.support.app import opened
from tests.support.app_samples import FIVE


async def test_quitting_with_staged_toggles_asks_first(app):
    async with app() as operator:
        assert "not yet written" in await operator.press("space", "q")
        assert "1 staged" in await operator.press("n")
        await operator.press("q", "y")
        assert operator.app.return_code == 0


async def test_a_tiny_terminal_does_not_crash_any_page():
    async with opened(demo="", size=(12, 4)) as operator:
        for key in ("a", "h", "?", ":", "E", "enter"):
            await operator.press(key)
            await operator.press("escape")
        await operator.pilot.resize_terminal(80, 24)
        assert "draft-page" in await operator.press()


async def test_keys_sent_at_once_act_in_order_and_quit_comes_last(app, venv, patchbay):
    async with app() as operator:
        await operator.press("space", "j", "space", "w", "enter", "z", "Z", "x", "q", "z")
        assert operator.app.return_code == 0
    log = patchbay("log", "--json").json["environments"][0]["history"]
    assert [entry["action"] for entry in log] == ["revert", "redo", "undo", "apply"]
    assert venv.read("vllm/a.py") == FIVE and "thirty" not in venv.read("vllm/b.py")
