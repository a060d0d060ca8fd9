from tests.support.app_samples import B
from tests.support.venvs import unified


async def test_a_form_keeps_what_was_typed_when_it_is_refused(app, tmp_path):
    source = tmp_path / "fix.diff"
    async with app() as operator:
        assert "Fill in Source" in await operator.press("A", "enter")
        assert "Not done" in await operator.fill_in(source, "my-fix")
        source.write_text(unified("vllm/b.py", B, "first = 1\n" + B))
        assert "Added: " in await operator.press("escape", "enter")
        assert "+ first = 1" in await operator.press("escape")
