"""The app suggests the same tried steps as the command line."""


async def test_a_refused_undo_offers_force_and_no_roll_back_of_a_drifted_patch(app, venv, patchbay):
    original = venv.read("vllm/b.py")
    patchbay("apply", "beta").ok()
    venv.write("vllm/b.py", original.replace("other_30 = 30", "other_30 = 'mine'"))
    async with app() as operator:
        await operator.press("z")
        assert "press enter on beta" in operator.words and "press x on beta" not in operator.words
        await operator.press("f", "enter")
    assert venv.read("vllm/b.py") == original
