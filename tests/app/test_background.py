from tests.support.app_samples import B
from tests.support.venvs import unified


async def test_a_change_to_the_files_or_the_catalog_shows_without_a_key(app, venv, catalog):
    async with app() as operator:
        venv.edit("vllm/a.py", "line_5 = 5", "line_5 = 'five'")
        catalog.diff("arrival", unified("vllm/b.py", B, "first = 1\n" + B))
        await operator.sees("● patched      alpha")
        await operator.sees("arrival")


async def test_a_clean_install_has_no_banner(app, patchbay):
    patchbay("apply", "alpha").ok()
    async with app() as operator:
        assert "▲" not in operator.screen and "auditing" not in operator.screen


async def test_a_file_that_no_patch_touches_is_counted_with_no_key_pressed(app, venv):
    venv.write("vllm/stray.py", "stray = 1\n")
    venv.write("zz_hack.pth", "import os; os.environ['VLLM_HACK'] = '1'\n")
    async with app() as operator:
        assert "1 unexplained file, 1 unknown hook" in operator.lines[1]
        await operator.press("a", "x", "enter", "x", "enter")
        assert "▲" not in await operator.press("escape")
        assert "1 unknown hook" in await operator.press("z")


async def test_rereading_audits_again(app, venv):
    async with app() as operator:
        venv.write("vllm/stray.py", "stray = 1\n")
        assert "1 unexplained file" in await operator.press("R")
