import re


async def test_the_audit_tells_patched_files_from_unexplained_ones(app, venv, patchbay):
    patchbay("apply", "alpha").ok()
    venv.write("vllm/deep/stray.py", "stray = 1\n")
    async with app() as operator:
        screen = await operator.press("a")
        assert (
            "1 file differs from the original" in screen and "● alpha" in screen and "+ stray = 1" in screen
        )
        assert "Patches account for every difference" in await operator.press("x", "enter")
    assert "vllm/deep/stray.py" not in venv.contents()


async def test_the_audit_says_when_it_was_taken_and_stops_vouching_after_a_change(app, venv):
    async with app() as operator:
        screen = await operator.press("a")
        assert "Clean" in screen and re.search(r"as of \d\d:\d\d:\d\d", screen) and "R again" in screen
        venv.edit("vllm/a.py", "line_35 = 35", "line_35 = 0")
        await operator.sees("Out of date")
        assert "Clean" not in await operator.press()
        assert "1 file differs from the original" in await operator.press("R")
