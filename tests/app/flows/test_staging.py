import re

from tests.support.app_samples import A
from tests.support.venvs import unified


async def test_space_says_at_once_that_a_patch_collides_until_the_other_is_staged_off(app, catalog, patchbay):
    catalog.diff("rival", unified("vllm/a.py", A, A.replace("line_5 = 5", "line_5 = 'V'")))
    patchbay("apply", "rival").ok()
    async with app() as operator:
        assert re.search("cannot be written.*\n +alpha .*rival", await operator.press("g", "space"))
        assert "cannot be written" not in await operator.press("j", "j", "space")
        assert "2 staged" in operator.footer


async def test_space_says_at_once_that_a_patch_would_not_compile(app, catalog):
    catalog.diff("alpha", unified("vllm/a.py", A, A + "return\n"))
    async with app() as operator:
        assert "'return' outside function" in await operator.press("space")
