from tests.support.app_samples import FIVE, A
from tests.support.venvs import unified

UPGRADED = A.replace("line_5 = 5", "line_5 = compute(other)")


async def test_a_conflict_is_settled_in_the_editor_and_the_ported_patch_goes_on(
    app, venv, catalog, index, monkeypatch, tmp_path
):
    catalog.diff("alpha", unified("vllm/a.py", A, FIVE.replace("line_30 = 30", "line_30 = 0")))
    venv.ship({"vllm/a.py": UPGRADED}, version="0.36.0")
    (tmp_path / "settled").write_text(FIVE)
    monkeypatch.setenv("VISUAL", f"cp {tmp_path}/settled")
    async with app() as operator:
        await operator.choose("alpha")
        assert "p port" in operator.footer
        assert "1 in conflict" in await operator.press("p")
        assert "still open" in await operator.press("w")
        assert "not ported yet" in await operator.press("escape")
        assert "w saves it" in await operator.press("p", "e")
        assert "○ pristine     alpha" in await operator.press("w"), operator.screen
        await operator.press("space", "w", "enter")
    assert venv.read("vllm/a.py") == FIVE.replace("line_30 = 30", "line_30 = 0")


async def test_an_applied_patch_is_edited_and_the_change_is_applied(app, venv, patchbay, monkeypatch):
    patchbay("apply", "alpha").ok()
    monkeypatch.setenv("VISUAL", "sed -i s/five/FIVE/")
    async with app() as operator:
        assert "✓ Done" in await operator.press("i", "enter")
        assert venv.read("vllm/a.py") == FIVE.replace("five", "FIVE")
        await operator.press("x")
    assert venv.read("vllm/a.py") == A


async def test_an_editor_that_fails_changes_nothing(app, catalog, monkeypatch):
    monkeypatch.setenv("VISUAL", "false")
    async with app() as operator:
        assert "ended with status 1" in await operator.press("i", "enter")
        assert "+ line_5 = 'five'" in await operator.press("escape", "escape")


async def test_deleting_asks_first(app):
    async with app() as operator:
        await operator.press("D", "n")
        assert "alpha" in operator.app.home.ids
        assert "Removed alpha" in await operator.press("D", "y")
        assert "alpha" not in operator.app.home.ids


async def test_deleting_a_patch_that_is_on_is_refused_without_a_question(app, patchbay):
    patchbay("apply", "alpha").ok()
    async with app() as operator:
        shown = await operator.press("D")
        assert "alpha is on" in shown and "Delete alpha?" not in shown
