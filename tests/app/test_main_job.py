import pytest

from tests.support.app import opened
from tests.support.servers import serving
from tests.support.venvs import numbered, unified
from tests.support.writes import crash

A = numbered(40)
FIVE = A.replace("line_5 = 5", "line_5 = 'five'")


async def test_the_first_screen_has_states_and_a_numbered_diff(app):
    async with app() as operator:
        assert "○ pristine     alpha" in operator.screen
        assert "- inapplicable draft-page" in operator.screen
        assert "5 - line_5 = 5" in operator.screen
        assert "5 + line_5 = 'five'" in operator.screen


async def test_nothing_is_written_until_enter_in_the_review(app, venv):
    async with app() as operator:
        assert "→ on" in await operator.press("space")
        review = await operator.press("w")
        assert "Apply alpha" in review and "✓ 1 Python file compiled" in review
        assert "1 staged" in await operator.press("escape")
        assert not (venv.site / ".patchbay").exists() and venv.read("vllm/a.py") == A

        assert "● patched      alpha" in await operator.press("w", "enter")
        assert venv.read("vllm/a.py") == FIVE
        assert "staged" not in operator.footer


async def test_x_z_and_shift_z_each_act_at_once(app, venv, patchbay):
    patchbay("apply", "alpha").ok()
    async with app() as operator:
        for key, content in (("x", A), ("z", FIVE), ("Z", A)):
            assert "✓ Done" in await operator.press(key)
            assert venv.read("vllm/a.py") == content


async def test_keys_sent_at_once_act_in_order_and_quit_comes_last(app, venv, patchbay):
    async with app() as operator:
        await operator.press("space", "j", "space", "w", "enter", "z", "Z", "x", "q", "z")
        assert operator.app.return_code == 0
    log = patchbay("log", "--json").json["environments"][0]["history"]
    assert [entry["action"] for entry in log] == ["revert", "redo", "undo", "apply"]
    assert venv.read("vllm/a.py") == FIVE and "thirty" not in venv.read("vllm/b.py")


async def test_a_patch_that_does_not_compile_is_refused_and_stops_the_keys_typed_after_it(
    app, venv, catalog, patchbay
):
    patchbay("apply", "beta").ok()
    catalog.diff("alpha", unified("vllm/a.py", A, A + "return\n"))
    before = venv.contents()
    async with app() as operator:
        assert "'return' outside function" in await operator.press("space", "w", "enter", "z")
    assert venv.contents() == before


async def test_a_file_edited_during_the_review_gets_a_new_review(app, venv):
    async with app() as operator:
        await operator.press("space", "w")
        venv.edit("vllm/a.py", "line_35 = 35", "line_35 = 'theirs'")
        assert "changed during the review" in await operator.press("enter", "enter")
        assert "five" not in venv.read("vllm/a.py")
        await operator.press("enter")
    assert venv.read("vllm/a.py") == FIVE.replace("line_35 = 35", "line_35 = 'theirs'")


async def test_x_on_drift_first_shows_what_it_would_overwrite(app, venv, patchbay):
    patchbay("apply", "alpha").ok()
    venv.edit("vllm/a.py", "'five'", "'mine'")
    async with app() as operator:
        assert "▲ drifted" in operator.screen and "- expected   + found" in operator.words
        assert "- line_5 = 'mine'" in await operator.press("x")
        assert "mine" in venv.read("vllm/a.py")
        await operator.press("enter")
        assert venv.read("vllm/a.py") == A
        await operator.press("z")
        assert "mine" in venv.read("vllm/a.py")


@pytest.mark.parametrize("ways", [[["F", "enter"]], [["space", "w"], ["f", "enter"]]])
async def test_a_drifted_patch_can_be_forced_on(app, venv, ways):
    venv.edit("vllm/a.py", "line_5 = 5", "line_5 = 'mine'")
    async with app() as operator:
        for keys in ways:
            await operator.press(*keys)
    assert venv.read("vllm/a.py") == FIVE


async def test_x_on_a_covered_patch_offers_to_take_both_off(app, venv, catalog, patchbay):
    catalog.diff("cover", unified("vllm/a.py", FIVE, FIVE.replace("'five'", "'V'")))
    patchbay("apply", "alpha", "cover").ok()
    async with app() as operator:
        review = await operator.press("x")
        assert "takes them off together" in operator.words and "cover" in review
        assert "'V'" in venv.read("vllm/a.py")
        await operator.press("enter")
    assert venv.read("vllm/a.py") == A


async def test_a_collision_offers_to_take_the_other_patch_off(app, venv, catalog, patchbay):
    catalog.diff("rival", unified("vllm/a.py", A, A.replace("line_5 = 5", "line_5 = 'V'")))
    patchbay("apply", "rival").ok()
    async with app() as operator:
        assert "t take rival off too" in await operator.press("space", "w")
        await operator.press("t", "enter")
    assert venv.read("vllm/a.py") == FIVE


async def test_history_shows_each_write_with_its_diff_and_can_undo(app, venv, patchbay):
    patchbay("apply", "alpha").ok()
    patchbay("apply", "beta").ok()
    async with app() as operator:
        assert "+ other_30 = 'thirty'" in await operator.press("h")
        assert "+ line_5 = 'five'" in await operator.press("j")
        assert "3 writes" in await operator.press("z")
    assert "thirty" not in venv.read("vllm/b.py")


async def test_enter_keeps_a_filter_and_escape_clears_it(app):
    async with app() as operator:
        screen = await operator.press("/", *"bet", "enter", "space")
        assert "alpha" not in screen and operator.app.session.staged == {"beta": True}
        assert "alpha" in await operator.press("escape")
        assert "No patch matches" in await operator.press("/", *"zqx", "enter")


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


async def test_an_interrupted_write_has_a_banner_and_r_recovers(app, venv):
    crash(venv, {"vllm/a.py": b"half = 1\n"})
    async with app() as operator:
        assert "A write was interrupted" in operator.screen and "r recover" in operator.footer
        assert "A write was interrupted" not in await operator.press("r")
    assert venv.read("vllm/a.py") == A


async def test_a_write_beneath_a_running_server_says_that_it_needs_a_restart(app, venv):
    with serving(venv) as pid:
        async with app(size=(120, 24)) as operator:
            await operator.sees(f"serving (pid {pid})")
            assert "Restart needed" in await operator.press("space", "w", "enter")


async def test_patches_that_an_upgrade_wiped_can_be_put_back(app, venv, patchbay):
    patchbay("apply", "alpha").ok()
    async with app(size=(120, 24)) as operator:
        venv.ship({"vllm/a.py": A + "new = 1\n", "vllm/b.py": ""}, version="0.36.0")
        screen = await operator.press("R")
        assert "A reinstall wiped alpha" in screen and "vLLM 0.36.0" in operator.lines[0]
        assert "wiped" not in await operator.press("P", "enter")
    assert venv.read("vllm/a.py") == FIVE + "new = 1\n"


async def test_the_sample_is_labelled_and_both_built_ins_toggle():
    async with opened(demo="") as operator:
        assert "SAMPLE" in operator.lines[0] and "▲ drifted" in operator.screen
        screen = await operator.press("space", "j", "j", "space", "w", "enter")
        assert "● patched  draft-page" in screen and "● patched  hybrid-loader" in screen
        assert "○ pristine hybrid-loader" in await operator.press("z")
