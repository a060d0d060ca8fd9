from tests.support.servers import serving


async def test_the_heading_is_whole_when_a_restart_is_needed(app, venv):
    with serving(venv):
        async with app() as operator:
            await operator.sees("serving (pid")
            await operator.press("space", "w", "enter")
            assert operator.lines[0].rstrip().endswith("· restart needed")
