import re
from shlex import split

import pytest

from patchbay._target.core.errors import PatchbayError
from tests.support.app import opened
from tests.support.app_samples import FIVE, A, downloading
from tests.support.cluster import Cluster, changing_line
from tests.support.command import run_patchbay
from tests.support.venvs import unified


async def test_space_says_at_once_that_a_patch_collides_until_the_other_is_staged_off(app, catalog, patchbay):
    catalog.diff("rival", unified("vllm/a.py", A, A.replace("line_5 = 5", "line_5 = 'V'")))
    patchbay("apply", "rival").ok()
    async with app() as operator:
        assert re.search("cannot be written.*\n +alpha .*rival", await operator.press("g", "space"))
        assert "cannot be written" not in await operator.press("j", "j", "space")
        assert "2 staged" in operator.footer


async def test_space_says_at_once_that_a_patch_would_not_compile(app, catalog):
    catalog.diff("alpha", unified("vllm/a.py", A, A + "return\n"))
    async with app() as operator:
        assert "'return' outside function" in await operator.press("space")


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


async def test_a_patch_that_does_not_compile_is_refused_and_stops_the_keys_typed_after_it(
    app, venv, catalog, patchbay
):
    patchbay("apply", "beta").ok()
    catalog.diff("alpha", unified("vllm/a.py", A, A + "return\n"))
    before = venv.contents()
    async with app() as operator:
        assert "'return' outside function" in await operator.press("g", "space", "w", "enter", "z")
    assert venv.contents() == before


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
        review = await operator.press("g", "x")
        assert "takes them off together" in operator.words and "cover" in review
        assert "'V'" in venv.read("vllm/a.py")
        await operator.press("enter")
    assert venv.read("vllm/a.py") == A


async def test_a_collision_offers_to_take_the_other_patch_off(app, venv, catalog, patchbay):
    catalog.diff("rival", unified("vllm/a.py", A, A.replace("line_5 = 5", "line_5 = 'V'")))
    patchbay("apply", "rival").ok()
    async with app() as operator:
        assert "t take rival off too" in await operator.press("g", "space", "w")
        await operator.press("t", "enter")
    assert venv.read("vllm/a.py") == FIVE


async def test_patches_that_an_upgrade_wiped_can_be_put_back(app, venv, patchbay):
    patchbay("apply", "alpha").ok()
    async with app(size=(120, 24)) as operator:
        venv.ship({"vllm/a.py": A + "new = 1\n", "vllm/b.py": ""}, version="0.36.0")
        screen = await operator.press("R")
        assert "A reinstall wiped alpha" in screen and "vLLM 0.36.0" in operator.lines[0]
        assert "wiped" not in await operator.press("P", "enter")
    assert venv.read("vllm/a.py") == FIVE + "new = 1\n"


async def test_a_failed_download_offers_a_local_file(app, venv, catalog, tmp_path, web):
    downloading(catalog, web.serve("/model.py", b"<!DOCTYPE html><html></html>"))
    (local := tmp_path / "model.py").write_text("local = 1\n")
    async with app() as operator:
        assert "l use a local file" in await operator.press("space", "w")
        await operator.press("l")
        await operator.fill_in(local)
        await operator.press("enter")
    assert venv.read("vllm/model.py") == "local = 1\n"


@pytest.mark.parametrize("keys", [("x",), ("X", "enter")])
async def test_a_key_does_not_refuse_by_a_reading_that_is_out_of_date(app, venv, keys):
    shipped = venv.read("vllm/a.py")
    async with app() as operator:
        venv.edit("vllm/a.py", "line_5 = 5", "line_5 = 'five'")
        assert "The list was out of date" in await operator.press(keys[0])
        assert venv.read("vllm/a.py") != shipped
        await operator.press(*keys)
    assert venv.read("vllm/a.py") == shipped


async def test_a_patch_that_is_made_during_the_review_comes_off_with_all_the_others(
    app, venv, catalog, patchbay
):
    patchbay("apply", "alpha").ok()
    async with app() as operator:
        await operator.press("X")
        catalog.diff("late", "--- /dev/null\n+++ b/vllm/late.py\n@@ -0,0 +1 @@\n+late = 1\n")
        patchbay("apply", "late").ok()
        assert "changed during the review" in await operator.press("enter")
        await operator.press("enter")
    assert not (venv.site / "vllm/late.py").exists() and "five" not in venv.read("vllm/a.py")


@pytest.fixture
def cluster(tmp_path, catalog, monkeypatch):
    catalog.diff("alpha", changing_line(10))
    return Cluster(tmp_path, catalog, monkeypatch, "ab")


def on_both(cluster, catalog):
    return opened("venv", on=["ssh:a", "ssh:b"], patches=[catalog.root])


async def test_a_node_that_had_nothing_to_change_is_checked_again(cluster, catalog):
    shipped = cluster.contents()
    cluster.patchbay("apply", "alpha", on="a").ok()
    async with on_both(cluster, catalog) as operator:
        await operator.press("X")
        cluster.patchbay("apply", "alpha", on="b").ok()
        assert "changed during the review" in await operator.press("enter")
        await operator.press("enter")
    assert cluster.contents() == shipped


@pytest.mark.parametrize(
    ("key", "claim"),
    [("x", "nothing to roll back"), ("X", "No patch is applied"), ("r", "No write was interrupted")],
)
async def test_nothing_is_claimed_of_all_nodes_while_one_is_down(cluster, catalog, key, claim):
    cluster.patchbay("apply", "alpha", on="b").ok()
    async with on_both(cluster, catalog) as operator:
        with pytest.raises(PatchbayError):
            cluster.kill(operator.app.session.view.nodes[1].environment.link, for_good=True)
        assert "cannot be read" in await operator.press("R")
        said = await operator.press(key)
    assert claim not in said and "Not done" in said


async def test_the_copied_command_repeats_what_is_staged(app, venv):
    async with app() as operator:
        await operator.press("space", "Y")
        run_patchbay(*split(operator.app.clipboard)[1:]).ok()
    assert "five" in venv.read("vllm/a.py")
