import os
import time
from pathlib import Path

import pytest

from tests.support.servers import serving


async def test_the_restart_command_shows_after_a_write_and_stays_a_key_away(app, venv):
    with serving(venv) as pid:
        async with app() as operator:
            assert f"kill {pid}" in await operator.press("space", "w", "enter")
            assert "s shows how" in await operator.press("j") and "kill" not in operator.screen
            assert f"kill {pid}" in await operator.press("s")
            screen = await operator.press("escape", "z")
            assert "back to what vLLM" in screen and "estart needed" not in screen


@pytest.fixture
def cache_entry():
    def fill():
        entry.mkdir(parents=True)
        (entry / "model").write_bytes(b"compiled")
        for path in (entry / "model", entry, entry.parent):
            os.utime(path, (time.time() - 3600,) * 2)
        return entry

    entry = Path(
        os.environ["VLLM_CACHE_ROOT"], "torch_compile_cache/torch_aot_compile", "ab" * 32, "rank_0_0"
    )
    return fill


async def test_a_write_says_that_it_set_the_cache_aside(app, cache_entry):
    entry = cache_entry()
    async with app() as operator:
        await operator.press("space", "w", "enter")
        assert "aside" in operator.words and not entry.exists()


async def test_a_cache_that_may_be_stale_has_a_banner_and_a_key(app, patchbay, cache_entry):
    entry = cache_entry()
    patchbay("apply", "alpha", "--keep-caches").ok()
    async with app() as operator:
        await operator.sees("may hold code from before")
        assert "may be stale" in await operator.press("s")
        assert "may hold code" not in await operator.press("c", "escape") and not entry.exists()
