from tests.support.cluster import changing_line


async def test_the_keys_that_each_refusal_names_get_a_broken_patch_off(app, venv, two_patches, patchbay):
    original = venv.contents()
    two_patches.diff("alpha", changing_line(10) + changing_line(10, "vllm/b.py"))
    patchbay("apply", "alpha").ok()
    venv.write("vllm/a.py", venv.read("vllm/a.py") + "def (\n")
    async with app() as operator:
        await operator.press("x")
        assert "press a, then x on vllm/a.py" in operator.words
        await operator.press("escape", "a", "x")
        assert "Restore it anyway: press f" in operator.words
        await operator.press("f", "enter")
        assert "x on alpha" in operator.words
        await operator.press("escape", "x", "enter")
        assert venv.contents() == original, operator.screen
