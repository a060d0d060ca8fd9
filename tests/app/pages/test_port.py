import re

from tests.support.app_samples import A


async def test_a_hunk_shows_its_result_first_and_marks_what_upstream_changed(app, venv, index):
    venv.ship({"vllm/a.py": A.replace("line_4 = 4", "line_4 = 'moved on'")}, version="0.36.0")
    async with app(size=(100, 70)) as operator:
        await operator.choose("alpha")
        screen = await operator.press("p")
    order = [
        "+ line_5 = 'five'",
        "New vLLM (0.36.0)",
        "4 + line_4 = 'moved on'",
        "4 - line_4 = 4",
        "The patch",
    ]
    assert sorted(order, key=screen.index) == order
    assert (
        len(re.findall(r"│ ?\d+ [-+] line_", screen[screen.index("New vLLM") : screen.index("The patch")]))
        == 2
    )
