import pytest

from tests.support.app_samples import APPEND, FIVE, A, B
from tests.support.cluster import changing_line
from tests.support.servers import serving
from tests.support.writes import crash


async def test_x_z_and_shift_z_each_act_at_once(app, venv, patchbay):
    patchbay("apply", "alpha").ok()
    async with app() as operator:
        for key, content, said in (
            ("x", A, "✓ Done: revert alpha"),
            ("z", FIVE, "✓ Undone: alpha is back on"),
            ("Z", A, "✓ Redone: alpha is off"),
        ):
            assert said in await operator.press(key)
            assert venv.read("vllm/a.py") == content


async def test_a_file_edited_during_the_review_gets_a_new_review(app, venv):
    async with app() as operator:
        await operator.press("space", "w")
        venv.edit("vllm/a.py", "line_35 = 35", "line_35 = 'theirs'")
        assert "changed during the review" in await operator.press("enter", "enter")
        assert "five" not in venv.read("vllm/a.py")
        await operator.press("enter")
    assert venv.read("vllm/a.py") == FIVE.replace("line_35 = 35", "line_35 = 'theirs'")


async def test_an_interrupted_write_has_a_banner_and_r_recovers(app, venv):
    crash(venv, {"vllm/a.py": b"half = 1\n"})
    async with app() as operator:
        assert "A write was interrupted" in operator.screen and "r recover" in operator.footer
        assert "A write was interrupted" not in await operator.press("r")
    assert venv.read("vllm/a.py") == A


async def test_a_write_beneath_a_running_server_says_that_it_needs_a_restart(app, venv):
    with serving(venv):
        async with app(size=(120, 24)) as operator:
            await operator.sees("starting")  # It never listens.
            assert "Restart needed" in await operator.press("space", "w", "enter")


async def test_v_in_the_review_rolls_back_a_patch_that_breaks_the_import(app, venv, catalog):
    catalog.folder("aaa", APPEND.format("exec('from os import no_such_name')"))
    async with app() as operator:
        await operator.press("space", "w", "v")
        assert "no_such_name" in operator.words and "Not done" in operator.screen
    assert venv.read("vllm/a.py") == A


@pytest.mark.parametrize("page", [[], ["h"], ["a"]])
async def test_z_refuses_a_write_that_was_never_shown_and_names_it(app, venv, patchbay, unwatched, page):
    patchbay("apply", "alpha").ok()
    async with app() as operator:
        await operator.press(*page)
        patchbay("apply", "beta").ok()
        before = venv.contents()
        screen = await operator.press("z", "z")
        assert "Nothing was undone" in screen and "z now undoes #2 apply beta" in screen
        assert venv.contents() == before
        await operator.press("z")
    assert "five" in venv.read("vllm/a.py") and venv.read("vllm/b.py") == B


async def test_z_after_our_own_write_refuses_though_the_list_has_followed_another(app, venv, patchbay):
    async with app() as operator:
        await operator.press("space", "w", "enter")
        patchbay("apply", "beta").ok()
        await operator.sees("● patched      beta")
        assert "Nothing was undone" in await operator.press("z")
    assert "thirty" in venv.read("vllm/b.py")


async def test_shift_z_refuses_once_another_has_undone_more(app, venv, patchbay, unwatched):
    patchbay("apply", "alpha").ok()
    patchbay("apply", "beta").ok()
    async with app() as operator:
        await operator.press("z")
        patchbay("undo").ok()
        assert "Z now redoes #1 apply alpha" in await operator.press("Z")
    assert venv.read("vllm/a.py") == A


async def test_an_undo_that_a_broken_edit_blocks_can_be_forced_after_a_review(app, venv, patchbay):
    patchbay("apply", "alpha").ok()
    venv.write("vllm/a.py", FIVE + "def (\n")
    async with app() as operator:
        assert "1 file won't compile" in operator.lines[1]
        assert "f force" in await operator.press("z")
        assert "- def (" in await operator.press("f", "G")
        await operator.press("enter")
        assert "compiles" not in operator.screen
    assert venv.read("vllm/a.py") == A


async def test_the_key_that_the_banner_names_repairs_a_damaged_history(app, venv, patchbay):
    patchbay("apply", "alpha").ok()
    venv.write(".patchbay/state.json", "{bad")
    async with app() as operator:
        assert "press r" in operator.words
        await operator.press("r")
        assert "press r" not in operator.words
        await operator.press("z")
    assert "five" not in venv.read("vllm/a.py")


async def test_the_keys_that_each_refusal_names_get_a_broken_patch_off(app, venv, two_patches, patchbay):
    original = venv.contents()
    two_patches.diff("alpha", changing_line(10) + changing_line(10, "vllm/b.py"))
    patchbay("apply", "alpha").ok()
    venv.write("vllm/a.py", venv.read("vllm/a.py") + "def (\n")
    async with app() as operator:
        await operator.press("x")
        assert "press a, then x on vllm/a.py" in operator.words
        await operator.press("escape", "a", "x")
        assert "Restore it anyway: press f" in operator.words
        await operator.press("f", "enter")
        assert "x on alpha" in operator.words
        await operator.press("escape", "x", "enter")
        assert venv.contents() == original, operator.screen


async def test_a_staged_patch_that_was_applied_by_hand_meanwhile_gets_the_cache_hook(app, venv, unwatched):
    venv.write("vllm/envs.py", "# VLLM_CACHE_ROOT\n")
    async with app() as operator:
        await operator.press("space")
        venv.edit("vllm/a.py", "line_5 = 5\n", "line_5 = 'five'\n")
        await operator.press("w")
        await operator.sees("Nothing to change.")
    assert (venv.site / "_patchbay_cache.pth").exists()
