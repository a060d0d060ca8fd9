from tests.support.app_samples import A, B

BREAKING = '[[edit]]\nkind = "append"\nfile = "vllm/c.py"\ncode = "from os import no_such_name"\n'


async def test_v_verifies_the_selected_patch(app, patchbay):
    patchbay("apply", "alpha").ok()
    async with app() as operator:
        assert "✓ passed alpha" in await operator.press("v")


async def test_verify_selects_the_failed_patch_and_x_rolls_it_back(app, venv, catalog, patchbay):
    venv.ship({"vllm/a.py": A, "vllm/b.py": B, "vllm/c.py": "c = 1\n"})
    catalog.folder("culprit", BREAKING)
    patchbay("apply", "alpha", "culprit").ok()
    async with app() as operator:
        screen = await operator.press("V")
        assert "1 failed, 1 passed" in screen and "▌✗ failed culprit" in screen
        assert operator.app.home.selected == "culprit"
        assert "Out of date" in await operator.press("x")
        assert "✓ 1 passed" in await operator.press("V")
    assert venv.read("vllm/c.py") == "c = 1\n" and "five" in venv.read("vllm/a.py")
