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
