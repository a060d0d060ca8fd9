import re

from tests.support.app_samples import A
from tests.support.venvs import unified


async def test_a_hunk_shows_its_result_first_and_marks_what_upstream_changed(app, venv, index):
    venv.ship({"vllm/a.py": A.replace("line_4 = 4", "line_4 = 'moved on'")}, version="0.36.0")
    async with app(size=(100, 70)) as operator:
        await operator.choose("alpha")
        screen = await operator.press("p")
    order = ["Proposal", "The patch", "New vLLM (0.36.0)", "4 + line_4 = 'moved on'", "4 - line_4 = 4"]
    assert sorted(order, key=screen.index) == order
    assert len(re.findall(r"│ ?\d+ [-+] line_", screen[screen.index("New vLLM") :])) == 2


async def test_a_conflict_opens_on_the_patchs_own_change(app, venv, patchbay, index):
    patchbay("apply", "alpha").ok()
    venv.ship({"vllm/a.py": A.replace("line_5 = 5", "line_5 = 'theirs'")}, version="0.36.0")
    async with app(size=(80, 24)) as operator:
        await operator.choose("alpha")
        assert "line_5 = 'five'" in await operator.press("p")


async def test_upgrade_day_works_down_its_table_and_puts_the_patches_on(app, venv, catalog, patchbay, index):
    catalog.diff("late", unified("vllm/a.py", A, A.replace("line_35 = 35", "line_35 = 0")))
    patchbay("apply", "alpha", "late").ok()
    new = A.replace("line_4 = 4\n", "line_4 = 'moved on'\n").replace("line_32 = 32", "line_32 = 1")
    venv.ship({"vllm/a.py": new}, version="0.36.0")
    async with app(size=(80, 24)) as operator:
        assert "needs an answer   alpha" in await operator.press("U")
        screen = await operator.press("enter", "t", "w")
        assert "needs an answer" not in screen and re.search(r"late +It has a new form", screen)
        assert (await operator.press("w", "enter")).count("It is on.") >= 2
    assert "line_5 = 'five'" in venv.read("vllm/a.py") and "line_35 = 0" in venv.read("vllm/a.py")
