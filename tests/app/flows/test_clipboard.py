from shlex import split

from tests.support.command import run_patchbay


async def test_the_copied_command_repeats_what_is_staged(app, venv):
    async with app() as operator:
        await operator.press("space", "Y")
        run_patchbay(*split(operator.app.clipboard)[1:]).ok()
    assert "five" in venv.read("vllm/a.py")
