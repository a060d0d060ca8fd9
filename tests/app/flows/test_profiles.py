from tests.support.app_samples import B


async def test_loading_a_saved_profile_stages_what_differs(app, venv, patchbay):
    patchbay("apply", "alpha").ok()
    async with app() as operator:
        await operator.press("S", *"good", "enter", "x", "j", "space", "w", "enter")
        await operator.press("L", "enter")
        assert operator.app.session.staged == {"alpha": True, "beta": False}
        await operator.press("w", "enter")
    assert "five" in venv.read("vllm/a.py") and venv.read("vllm/b.py") == B
