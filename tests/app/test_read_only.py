from patchbay._app.forms import FormDialog
from patchbay._app.pages.review import ReviewPage
from patchbay._app.session import Session
from tests.support.app_samples import B
from tests.support.venvs import unified


async def test_read_only_writes_nothing_and_says_why(app, venv, patchbay):
    patchbay("apply", "alpha").ok()
    before = venv.contents(store=True)
    async with app(read_only=True) as operator:
        assert "READ-ONLY" in operator.lines[0] and "toggle" not in operator.footer
        for key in ("space", "w", "x", "F", "z", "Z", "X", "P", "L", "B", "r"):
            assert "--read-only" in await operator.press(key), key
        assert "--read-only" in await operator.command("capture what a command")
        assert "--read-only" in await operator.press("a", "j", "x")
    assert venv.contents(store=True) == before


async def go_through_with(operator, page, answers):
    """Answers whatever the last key opened in the way that would write, and returns to the page."""
    for _ in range(3):
        top = operator.app.screen
        if isinstance(top, FormDialog):
            await operator.fill_in(*(answers.get(field.name) for field in top.fields))
        elif isinstance(top, ReviewPage):
            await operator.press("enter")
        elif "Allow this?" in operator.screen:
            await operator.press("y")
    if "enter keep" in operator.footer:
        await operator.press("escape")
    while operator.app.screen is not page:
        await operator.press("escape")


async def test_no_action_of_any_page_writes(app, venv, patchbay, index, tmp_path, monkeypatch):
    """With the guard on the app's keys taken away, each write has to be refused where it is committed."""
    for command in (("apply", "alpha"), ("apply", "beta"), ("undo",)):
        patchbay(*command).ok()
    venv.write("vllm/stray.py", "stray = 1\n")
    (tmp_path / "new.diff").write_text(unified("vllm/b.py", B, "first = 1\n" + B))
    (tmp_path / "none.toml").write_text("patches = []\n")
    monkeypatch.setattr(Session, "why_not_write", None)
    before, tried = venv.contents(store=True), 0
    async with app(read_only=True) as operator:
        for opening in ([], ["a"], ["h", "j"], ["s"]):
            await operator.press(*opening)
            page = operator.app.screen
            for action in page.actions():
                if action.group in ("Move", "Diff", "Anywhere"):
                    continue
                tried += 1
                answers = {
                    "id": f"new-{tried}",
                    "sources": tmp_path / "new.diff",
                    "trailing": f"echo 'more = 1' >> {venv.site}/vllm/b.py",
                    "output": tmp_path / f"out-{tried}",
                    "profile": tmp_path / "none.toml",
                }
                operator.app.home.select("alpha")
                await (
                    operator.press(action.keys.split()[0])
                    if action.keys
                    else operator.command(action.description)
                )
                if page.finished:
                    await operator.press(*opening)
                    page = operator.app.screen
                await go_through_with(operator, page, answers)
                assert venv.contents(store=True) == before, action.description
            await operator.press("escape")
    assert any("vllm/stray.py" in each["files"] for each in patchbay("status", "--json").patches.values())
