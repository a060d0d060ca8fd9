from patchbay._planning.state.status import State


async def test_help_starts_with_what_each_state_means(app):
    async with app() as operator:
        await operator.press("?")
        assert all(state.value in line for state, line in zip(State, operator.lines[3:9], strict=True))
