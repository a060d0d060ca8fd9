import pytest

from patchbay._app.forms import complete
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


async def test_tab_completes_a_path_lists_the_choices_and_then_moves_on(app, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "fixes").mkdir()
    (tmp_path / "fixes/one.diff").write_text(unified("vllm/b.py", B, "first = 1\n" + B))
    (tmp_path / "fixes/other.diff").touch()
    async with app() as operator:
        screen = await operator.press("A", *"fi", "tab", "tab")
        assert "fixes/o " in screen and "one.diff  other.diff" in screen
        await operator.press("n", "tab", "tab", *"mine", "enter")
        assert "▌○ pristine     mine" in await operator.press("escape")


@pytest.mark.parametrize(
    ("typed", "several", "completed"),
    [
        ("", False, ""),
        ("no/such/fo", False, "no/such/fo"),
        ("~/my", False, "~/my mods/"),
        ("my mods/", True, "my mods/a.diff"),
        ("my mods/.h", False, "my mods/.hidden"),
        ("my mods", False, "my mods"),
        ("bash ru", True, "bash run.sh"),
        ("bash ru", False, "bash ru"),
        ("run.sh my", True, "run.sh 'my mods/'"),
    ],
)
def test_completion(tmp_path, monkeypatch, typed, several, completed):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "my mods").mkdir()
    for name in ("run.sh", "my mods/a.diff", "my mods/.hidden"):
        (tmp_path / name).touch()
    assert complete(typed, several).text == completed
