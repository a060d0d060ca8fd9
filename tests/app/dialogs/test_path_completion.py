import pytest

from patchbay._app.dialogs.path_completion import complete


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
