from tests.support.app_samples import B
from tests.support.venvs import unified


async def test_a_change_to_the_files_or_the_catalog_shows_without_a_key(app, venv, catalog):
    async with app() as operator:
        venv.edit("vllm/a.py", "line_5 = 5", "line_5 = 'five'")
        catalog.diff("arrival", unified("vllm/b.py", B, "first = 1\n" + B))
        await operator.sees("● patched      alpha")
        await operator.sees("arrival")
