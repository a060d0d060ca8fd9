import pytest

from tests.support.app_samples import B
from tests.support.mods import make_mod


async def test_loading_a_saved_profile_stages_what_differs(app, venv, patchbay):
    patchbay("apply", "alpha").ok()
    async with app() as operator:
        await operator.press("S", *"good", "enter", "x", "j", "space", "w", "enter")
        await operator.press("L", "enter")
        assert operator.app.session.staged == {"alpha": True, "beta": False}
        await operator.press("w", "enter")
    assert "five" in venv.read("vllm/a.py") and venv.read("vllm/b.py") == B


@pytest.mark.real
async def test_a_recipe_is_added_and_then_loaded_in_its_own_order(app, venv, tmp_path):
    for name, line in (("zeta", "first = 1"), ("early", "second = 2")):
        make_mod(tmp_path / "mods" / name, f'echo "{line}" >> "$VLLM_ROOT/a.py"')
    (recipe := tmp_path / "qwen.yaml").write_text("mods:\n  - mods/zeta\n  - mods/early\n")
    async with app() as operator:
        await operator.press("L")
        assert "has not been adopted" in await operator.fill_in(recipe)
        await operator.press("escape", "escape", "A")
        await operator.fill_in(recipe)
        await operator.press("y")
        await operator.press("escape", "L")
        assert "Staged 2 changes" in await operator.fill_in(recipe)
        await operator.press("w", "enter", "L")
        assert "Matches the recipe" in await operator.fill_in(recipe)
    assert venv.read("vllm/a.py").endswith("first = 1\nsecond = 2\n")
