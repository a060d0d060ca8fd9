from tests.support.app_samples import downloading


async def test_keys_typed_ahead_never_consent_to_a_download(app, venv, catalog, web):
    downloading(catalog, web.serve("/model.py", b"model = 1\n"))
    async with app() as operator:
        assert "Trust it?" in await operator.press("space", "w", "y", "enter")
        assert "Cancelled" in await operator.press("n")
        assert "vllm/model.py" not in venv.contents()
        await operator.press("w")
        assert "+ model = 1" in await operator.press("y")
        await operator.press("enter")
    assert venv.read("vllm/model.py") == "model = 1\n"


async def test_a_script_can_be_read_before_consenting_and_its_form_steps_aside(app, tmp_path):
    (script := tmp_path / "mod.sh").write_text("echo the-whole-script\n")
    async with app() as operator:
        await operator.press("A")
        screen = await operator.fill_in(script)
        assert "Allow this?" in screen and "Add a patch" not in screen
        assert "echo the-whole-script" in await operator.press("s")
        assert "Allow this?" in await operator.press("escape", "y")
        assert "Add a patch" in await operator.press("n")
