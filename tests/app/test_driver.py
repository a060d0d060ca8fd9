from pathlib import Path

import pytest

from patchbay._app.driver import looks_pasted
from patchbay._ops.user_folders import config_dir, state_dir


@pytest.mark.parametrize(
    ("burst", "pasted"),
    [
        (b" w\rzZxq", False),
        (b"A/home/someone/a/long/path/to/a/fix.patch\tmy-fix\tA title of several more words\r", False),
        (b'  File "/opt/venv/vllm/x.py", line 3, in f', True),
        (b"INFO 12-25 09:14:01 [core.py:95] Initializing an engine\r" * 3, True),
    ],
)
def test_a_log_is_told_from_keys_typed_ahead(burst, pasted):
    assert looks_pasted(burst) is pasted


def actions(patchbay):
    history = patchbay("log", "--json").json["environments"][0]["history"]
    return [entry["action"] for entry in reversed(history)]


@pytest.mark.parametrize(
    ("text", "written", "way_back"),
    [
        ("xkx", ["revert"], "z"),
        ("x\x1b[Ik\x1b[Ix", ["revert"], "z"),  # with other events between the keys
        ("zz", ["undo"], "Z"),
        ("zkx", ["undo"], "Z"),
        (" w\rkx", ["revert"], "z"),
        ("xzZkx", ["revert", "undo", "redo"], "z"),
    ],
)
async def test_one_key_takes_back_all_that_an_unmarked_paste_wrote(
    app, venv, patchbay, text, written, way_back
):
    patchbay("apply", "alpha").ok()
    patchbay("apply", "beta").ok()
    before = venv.contents()
    async with app() as operator:
        assert operator.app.home.selected == "beta"
        assert "came all at once" in await operator.paste_unmarked(text)
        assert actions(patchbay)[2:] == written
        await operator.paste_unmarked(way_back)
    assert venv.contents() == before


@pytest.mark.parametrize(
    "text",
    [
        "Btouch ran\r",  # bisect runs a command
        "t\ttouch ran\r",  # so does a restart
        "Error: no rope\r",  # an export
        "Size\r",  # a profile
        "The end",  # the theme
        "jDy",  # deletes a patch
        "sc",  # sets the cache aside
        "j wt",  # writes and restarts
        ":new patch\rmine\r",
    ],
)
async def test_an_unmarked_paste_does_nothing_that_z_would_not_take_back(
    app, patchbay, tmp_path, monkeypatch, text
):
    def files():
        folders = (tmp_path, Path(config_dir()), Path(state_dir()))
        return {path: path.read_bytes() for folder in folders for path in folder.rglob("*") if path.is_file()}

    monkeypatch.chdir(tmp_path)
    patchbay("apply", "alpha").ok()
    async with app() as operator:
        operator.app.session.restart_commands[False] = "touch ran"
        before = files()
        assert "came all at once" in await operator.paste_unmarked(text)
        assert operator.app.session.trial is None and files() == before


async def test_a_key_of_its_own_sends_the_form_that_a_paste_filled_in(app, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with app() as operator:
        await operator.paste_unmarked("S./mine.toml\r")
        assert not (tmp_path / "mine.toml").exists()
        await operator.paste_unmarked("\r")
    assert (tmp_path / "mine.toml").exists()
