from patchbay._planning.state.status import State


async def test_help_starts_with_what_each_state_means(app):
    async with app() as operator:
        await operator.press("?")
        assert all(state.value in line for state, line in zip(State, operator.lines[3:9], strict=True))


async def test_a_wide_screen_has_the_keys_and_the_words_side_by_side(app):
    async with app(size=(200, 55)) as operator:
        screen = await operator.press("?")
        assert all(text in screen for text in ("pristine", "Roll back", "Next row", "a launcher's YAML file"))
