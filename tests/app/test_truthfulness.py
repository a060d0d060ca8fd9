"""No page acts on, or vouches for, what has changed under it; and none leads nowhere."""

import re

import pytest

from patchbay._cli.commands import COMMANDS
from patchbay._ops.user_folders import user_catalog
from tests.support.app import opened
from tests.support.index import Index
from tests.support.servers import serving
from tests.support.venvs import Catalog, Venv, numbered, unified

A, B = numbered(40), numbered(40, "other")
BREAKING = '[[edit]]\nkind = "append"\nfile = "vllm/c.py"\ncode = "from os import no_such_name"\n'


@pytest.fixture
def unwatched(monkeypatch):
    monkeypatch.setattr("patchbay._app.state.poller.FIRST_LOOK_SECONDS", 3600)


@pytest.fixture
def own_catalog(tmp_path):
    folder = tmp_path / user_catalog()
    folder.parent.mkdir(parents=True, exist_ok=True)
    Catalog(folder).diff("mine", unified("vllm/a.py", A, "first = 1\n" + A))


async def test_history_follows_the_disk_and_z_undoes_the_marked_row(app, venv, patchbay):
    patchbay("apply", "alpha").ok()
    async with app() as operator:
        await operator.press("h")
        patchbay("apply", "beta").ok()
        await operator.sees("2 writes")
        assert re.search("apply beta +z undoes", await operator.press())
        assert "Done: undo apply beta. Z redoes it." in await operator.press("z")
    assert "five" in venv.read("vllm/a.py") and venv.read("vllm/b.py") == B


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


async def test_the_audit_says_when_it_was_taken_and_stops_vouching_after_a_change(app, venv):
    async with app() as operator:
        screen = await operator.press("a")
        assert "Clean" in screen and re.search(r"as of \d\d:\d\d:\d\d", screen) and "R again" in screen
        venv.edit("vllm/a.py", "line_35 = 35", "line_35 = 0")
        await operator.sees("Out of date")
        assert "Clean" not in await operator.press()
        assert "1 unexplained file" in await operator.press("R")


async def test_verify_selects_the_failed_patch_and_x_rolls_it_back(app, venv, catalog, patchbay):
    venv.ship({"vllm/a.py": A, "vllm/b.py": B, "vllm/c.py": "c = 1\n"})
    catalog.folder("culprit", BREAKING)
    patchbay("apply", "alpha", "culprit").ok()
    async with app() as operator:
        screen = await operator.press("V")
        assert "1 failed, 1 passed" in screen and "▌✗ failed culprit" in screen
        assert operator.app.home.selected == "culprit"
        assert "Out of date" in await operator.press("x")
        assert "✓ 1 passed" in await operator.press("V")
    assert venv.read("vllm/c.py") == "c = 1\n" and "five" in venv.read("vllm/a.py")


@pytest.mark.parametrize("page", ["h", "a", "v", "?", "enter", "e"])
async def test_a_key_of_the_patch_list_says_so_on_another_page(app, patchbay, page):
    patchbay("apply", "alpha").ok()
    async with app() as operator:
        assert "w acts on the patch list" in await operator.press(page, "w")


async def test_the_palette_knows_every_verb_of_the_command_line(app):
    async with app() as operator:
        await operator.press(":")
        for verb in [*(COMMANDS.keys() - {"completion"}), "rollback"]:
            assert "Nothing matches" not in await operator.press("ctrl+u", *verb), verb
        assert "▌Roll back the patch now" in await operator.press("ctrl+u", *"revert")
        assert "Nothing matches" in await operator.press("z", "q")


async def test_drift_offers_force_only_where_it_can_work(app, venv):
    venv.edit("vllm/b.py", "other_30 = 30", "other_30 = 'mine'")
    venv.write("vllm/a.py", A.replace("line_", "row_", 7))
    async with app() as operator:
        assert "▲ drifted      alpha" in operator.screen and "cannot be forced" in operator.words
        assert "roll back" not in operator.footer and "force" not in operator.footer
        await operator.press("x")
        assert "press a, then x on vllm/a.py" in operator.words and "patchbay restore" not in operator.words
        await operator.press("escape", "j")
        assert "x forces it off, F on" in operator.words and "F force on" in operator.footer


async def test_the_sample_goes_without_the_operators_own_catalog(own_catalog):
    async with opened(demo="") as operator:
        assert "mine" not in operator.app.home.ids and operator.screen.count("▲ drifted") == 1


async def test_the_demo_on_a_release_has_the_operators_catalog_and_one_drifted_patch(
    own_catalog, monkeypatch
):
    with Index(monkeypatch) as index:
        index.publish("0.36.0", {"vllm/a.py": A, "vllm/version.py": "# SPDX\n" + B})
        async with opened(demo="0.36.0") as operator:
            assert "○ pristine     mine" in operator.screen and "▲ drifted      sample-d" in operator.screen


async def test_the_heading_is_whole_when_a_restart_is_needed(app, venv):
    with serving(venv):
        async with app() as operator:
            await operator.sees("serving (pid")
            await operator.press("space", "w", "enter")
            assert operator.lines[0].rstrip().endswith("· restart needed")


async def test_the_ways_out_stay_in_a_full_footer(app, patchbay):
    patchbay("apply", "alpha").ok()
    async with app() as operator:
        for keys in ([], ["space"], ["w"], ["escape", "a"]):
            await operator.press(*keys)
            assert all(each in operator.footer for each in (": commands", "q quit", "? help")), keys


async def test_banners_leave_the_nodes_table_whole_and_a_lost_node_can_be_left_out(tmp_path, two_patches):
    nodes = [Venv(tmp_path / name) for name in ("head", "worker")]
    for number in range(4):
        two_patches.diff(f"more-{number}", unified("vllm/a.py", A, f"first = {number}\n" + A))
    async with opened(among=[node.root for node in nodes], patches=[two_patches.root]) as operator:
        await operator.press("space", "j", "space", "enter", "space", "w", "enter")
        nodes[1].root.rename(tmp_path / "gone")
        screen = await operator.press("R")
        assert re.search(r"1 of \d+ on ─╯", screen)
        assert "To go on without a node" in await operator.press("j", "space", "w")
        await operator.press("escape", "u", "e", "j", "space", "enter", "x")
    assert nodes[0].read("vllm/a.py") == A


async def test_an_unexplained_hook_can_be_removed_and_brought_back(app, venv):
    venv.write("zz_hack.pth", "import os; os.environ['VLLM_HACK'] = '1'\n")
    async with app() as operator:
        assert "x removes it" in await operator.press("a")
        assert "Clean" in await operator.press("x", "enter")
        assert "zz_hack.pth" not in venv.contents()
        await operator.press("z", "G", "c")
        assert "Added: " in await operator.fill_in("hack")


async def test_a_patch_that_another_tool_applied_hints_at_the_audit_until_it_is_taken(app, venv):
    venv.edit("vllm/a.py", "line_5 = 5", "line_5 = 'five'")
    async with app() as operator:
        assert "a audits every file" in operator.screen
        assert "audits every file" not in await operator.press("a", "escape")


async def test_a_wheel_that_was_fetched_once_serves_the_next_audit_unasked(app, venv, monkeypatch):
    venv.edit("vllm/b.py", "other_2 = 2", "other_2 = 'theirs'")
    with Index(monkeypatch) as index:
        index.publish("0.35.0", {"vllm/a.py": A, "vllm/b.py": B})
        async with app() as operator:
            await operator.press("a")
            assert "f fetch" in operator.footer and "not at hand" in operator.screen
            assert "- other_2 = 2" in await operator.press("f", "escape", "a")


async def test_a_script_can_be_read_before_consenting_and_its_form_steps_aside(app, tmp_path):
    (script := tmp_path / "mod.sh").write_text("echo the-whole-script\n")
    async with app() as operator:
        await operator.press("A")
        screen = await operator.fill_in(script)
        assert "Your consent" in screen and "Add a patch" not in screen
        assert "echo the-whole-script" in await operator.press("s")
        assert "Your consent" in await operator.press("escape", "y")
        assert "Add a patch" in await operator.press("n")


async def test_progress_counts_the_patches_and_the_keys_that_wait(app, catalog, patchbay):
    catalog.folder(
        "slow", '[[edit]]\nkind = "append"\nfile = "vllm/b.py"\ncode = "import time; time.sleep(600)"\n'
    )
    patchbay("apply", "alpha", "slow").ok()
    async with app() as operator:
        operator.send("V", "j")
        await operator.sees("Verifying slow (2 of 2)")
        await operator.sees("1 key waiting")
        assert "Cancelled" in await operator.press("escape")
