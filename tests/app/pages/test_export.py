from tests.support.app_samples import A
from tests.support.venvs import unified


async def test_export_writes_the_applied_patches_in_the_chosen_format(app, patchbay, tmp_path):
    patchbay("apply", "beta").ok()
    async with app() as operator:
        screen = await operator.press("E", *str(tmp_path / "out.diff"), "tab", "right", "enter")
        assert "Exported: beta" in screen
    assert "+other_30 = 'thirty'" in (tmp_path / "out.diff").read_text()


async def test_an_overlay_is_built_and_its_check_sees_the_install_change(app, venv, tmp_path):
    async with app() as operator:
        await operator.press("O")
        assert "Built: " in await operator.fill_in(tmp_path / "overlay")
        assert venv.read("vllm/a.py") == A
        venv.edit("vllm/a.py", "line_35 = 35", "line_35 = 0")
        await operator.press("escape")
        await operator.command("check an overlay")
        screen = await operator.fill_in(tmp_path / "overlay")
        assert "as it was built" in screen and "Check failed" in screen


async def test_an_export_that_cannot_run_is_forced_with_a_key(app, catalog, tmp_path):
    catalog.diff("aaa", unified("vllm/a.py", A, "import vllm.gone\n" + A))
    async with app() as operator:
        screen = await operator.press("E", *str(tmp_path / "mod"), "enter")
        assert "Do it anyway: press f" in screen and not (tmp_path / "mod").exists()
        assert "Not done" not in await operator.press("escape")
        await operator.press("enter")
        assert "Exported: aaa" in await operator.press("f")
