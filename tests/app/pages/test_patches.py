from tests.support.app_samples import A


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
        assert "No patch matches" in await operator.press("/", *"zqx", "enter")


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
