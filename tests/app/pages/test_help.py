from patchbay._commands.declarations import COMMANDS
from patchbay._planning.state.status import State


async def test_help_starts_with_what_each_state_means(app):
    async with app() as operator:
        await operator.press("?")
        assert all(state.value in line for state, line in zip(State, operator.lines[3:9], strict=True))


async def test_a_wide_screen_has_the_keys_and_the_words_side_by_side(app):
    async with app(size=(200, 55)) as operator:
        screen = await operator.press("?")
        assert all(text in screen for text in ("pristine", "Roll back", "Next row", "a launcher's YAML file"))


async def test_the_palette_and_help_list_every_action(app):
    async with app(size=(100, 140)) as operator:
        actions = operator.app.home.actions()
        keys = [key for action in actions for key in action.keys.split()]
        assert len(keys) == len(set(keys))
        helped = await operator.press("?")
        offered = await operator.press("escape", ":")
        for action in actions:
            assert action.description in helped
            assert action.description in offered or action.keys.startswith(":")
        assert "→ on" in await operator.press(*"toggle", "enter")


async def test_the_palette_knows_every_verb_of_the_command_line(app):
    async with app() as operator:
        await operator.press(":")
        for verb in [*(COMMANDS.keys() - {"completion"}), "rollback"]:
            assert "Nothing matches" not in await operator.press("ctrl+u", *verb), verb
        assert "▌Roll back the patch now" in await operator.press("ctrl+u", *"revert")
        assert "Nothing matches" in await operator.press("z", "q")
