from tests.support import compiling
from tests.support.servers import serving


async def test_the_restart_command_shows_after_a_write_and_stays_a_key_away(app, venv):
    with serving(venv) as pid:
        async with app() as operator:
            assert f"kill {pid}" in await operator.press("space", "w", "enter")
            assert "t restarts it" in await operator.press("j") and "kill" not in operator.screen
            assert f"kill {pid}" in await operator.press("s")
            screen = await operator.press("escape", "z")
            assert "back to what vLLM" in screen and "estart needed" not in screen


async def test_a_cache_that_may_be_stale_has_a_banner_and_a_key(app, patchbay, venv):
    venv.write("vllm/envs.py", compiling.ENVS)
    patchbay("apply", "alpha", "--keep-caches").ok()
    async with app() as operator:
        await operator.sees("may hold code from before")
        assert "may be stale" in await operator.press("s")
        assert "may hold code" not in await operator.press("c", "escape")
    assert (venv.site / "_patchbay_cache.pth").exists()
