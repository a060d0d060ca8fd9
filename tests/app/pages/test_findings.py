from tests.support.app_samples import FIVE, A
from tests.support.venvs import unified

UNDEFINED = A + "\n\ndef later():\n    return shutil.which('nvcc')\n"


async def test_a_finding_shows_in_the_review_and_then_in_the_list(app, catalog):
    catalog.diff("aaa", unified("vllm/a.py", A, UNDEFINED))
    async with app(size=(80, 24)) as operator:
        await operator.choose("aaa")
        assert "aaa cannot run" in await operator.press("space", "w")
        await operator.press("enter")
        await operator.sees("▲ warn")


async def test_the_diff_page_keeps_what_is_staged_in_view_and_leads_to_the_review(app, venv):
    async with app(size=(80, 24)) as operator:
        await operator.press("space", "enter")
        assert "1 staged" in operator.footer and "review and write" in operator.footer
        await operator.press("enter")
        assert venv.read("vllm/a.py") == A
        await operator.press("enter")
    assert venv.read("vllm/a.py") == FIVE
