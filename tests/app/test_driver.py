from pathlib import Path

import pytest

from patchbay._ops.user_folders import config_dir, state_dir

pytestmark = pytest.mark.slow


def actions(patchbay):
    history = patchbay("log", "--json").json["environments"][0]["history"]
    return [entry["action"] for entry in reversed(history)]


@pytest.mark.parametrize(
    ("bursts", "written", "left_on"),
    [
        ([" w\rz"], ["revert", "undo"], ["alpha", "beta"]),
        (["kkjx"], ["revert"], ["alpha"]),
        (["\x1b[Ax"], ["revert"], ["beta"]),
        (["/alpha\rx"], ["revert"], ["beta"]),
        (["/al", "pj\x7fha\rx"], ["revert"], ["beta"]),
        ([" w", "\x1b\r"], [], ["alpha", "beta"]),
        (["hj", "\x1bz"], ["undo"], ["alpha"]),
        (["z", "ZzZ"], ["undo"], ["alpha"]),
        ([" w", "# lazy load\r"], [], ["alpha", "beta"]),
        (["/", "a\rlazy\r"], [], ["alpha", "beta"]),
        ([":", "undo\r"], [], ["alpha", "beta"]),
    ],
)
async def test_keys_typed_ahead_act_and_text_does_not(app, patchbay, bursts, written, left_on):
    patchbay("apply", "alpha").ok()
    patchbay("apply", "beta").ok()
    async with app() as operator:
        for burst in bursts:
            await operator.paste_unmarked(burst)
        assert sorted(operator.app.session.view.applied) == left_on
    assert actions(patchbay)[2:] == written


async def test_any_one_key_acts_among_moves(app):
    async with app() as operator:
        assert "Export" in await operator.paste_unmarked("jkE")
        assert operator.app.page is not operator.app.home


@pytest.mark.parametrize("before", ["", "b"])
async def test_a_short_log_that_is_not_marked_is_blamed(app, patchbay, before):
    patchbay("apply", "alpha").ok()
    log = 'Traceback (most recent call last):\r  File "/x/vllm/a.py", line 5, in f\rValueError: rope\r'
    async with app() as operator:
        await operator.press(*before)
        assert "Likeliest cause: alpha" in await operator.paste_unmarked(log)


@pytest.mark.parametrize(
    "text",
    [
        *("# lazy load\r", "x = 1", "x\r", "xxx", "zz", "xz", "gz", "/opt/x\rx", " w\rkx"),
        "x\x1b[Ik\x1b[Ix",  # with other events between the keys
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
async def test_an_unmarked_paste_does_nothing(app, patchbay, tmp_path, monkeypatch, text):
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
        assert operator.app.page is operator.app.home and not operator.app.session.staged


async def test_a_key_of_its_own_sends_the_form_that_a_paste_filled_in(app, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with app() as operator:
        await operator.press("S")
        await operator.paste_unmarked("./mine.toml\r")
        assert not (tmp_path / "mine.toml").exists()
        await operator.paste_unmarked("\r")
    assert (tmp_path / "mine.toml").exists()
