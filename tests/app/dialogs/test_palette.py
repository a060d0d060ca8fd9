from patchbay._cli.commands import COMMANDS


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
