from tests.support.app_samples import APPEND, A


async def test_long_work_shows_progress_and_escape_rolls_it_back(app, venv, catalog):
    catalog.folder("aaa", APPEND.format("import time; time.sleep(600)"))
    async with app() as operator:
        operator.send("space", "w", "v")
        await operator.sees("Verifying aaa")
        assert "esc cancel" in operator.footer
        assert "Cancelled" in await operator.press("escape")
    assert venv.read("vllm/a.py") == A


async def test_progress_counts_the_patches_and_the_keys_that_wait(app, catalog, patchbay):
    catalog.folder(
        "slow", '[[edit]]\nkind = "append"\nfile = "vllm/b.py"\ncode = "import time; time.sleep(600)"\n'
    )
    patchbay("apply", "alpha", "slow").ok()
    async with app() as operator:
        operator.send("V", "j")
        await operator.sees("Verifying slow (2 of 2)")
        await operator.sees("1 key waiting")
        assert "Cancelled" in await operator.press("escape")
