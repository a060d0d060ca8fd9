from tests.support.app_samples import A
from tests.support.venvs import unified


async def test_without_unicode_every_cell_is_ascii(app, catalog):
    catalog.diff("alpha", unified("vllm/a.py", A, A + "name = 'é漢'\n"))
    async with app(unicode=False) as operator:
        await operator.press("space")
        lines = [strip.text for strip in operator.strips]
    assert all(line.isascii() and len(line) == 80 for line in lines)
    assert any(">o pristine     alpha" in line for line in lines) and any("'???'" in line for line in lines)
