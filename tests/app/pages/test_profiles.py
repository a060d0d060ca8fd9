from shlex import split

import pytest

from patchbay._app import background
from tests.support.app_samples import B
from tests.support.command import run_patchbay
from tests.support.mods import make_mod


async def test_loading_a_saved_profile_stages_what_differs(app, venv, patchbay):
    patchbay("apply", "alpha").ok()
    async with app() as operator:
        await operator.press("S", *"good", "enter", "x", "j", "space", "w", "enter")
        await operator.press("L", "enter")
        assert operator.app.session.staged == {"alpha": True, "beta": False}
        await operator.press("w", "enter")
    assert "five" in venv.read("vllm/a.py") and venv.read("vllm/b.py") == B


@pytest.mark.real
async def test_a_recipe_is_added_and_then_loaded_in_its_own_order(app, venv, tmp_path):
    for name, line in (("zeta", "first = 1"), ("early", "second = 2")):
        make_mod(tmp_path / "mods" / name, f'echo "{line}" >> "$VLLM_ROOT/a.py"')
    (recipe := tmp_path / "qwen.yaml").write_text("mods:\n  - mods/zeta\n  - mods/early\n")
    async with app() as operator:
        await operator.press("L")
        assert "has not been adopted" in await operator.fill_in(recipe)
        await operator.press("escape", "escape", "A")
        await operator.fill_in(recipe)
        await operator.press("y")
        await operator.press("escape", "L")
        assert "Staged 2 changes" in await operator.fill_in(recipe)
        await operator.press("w", "enter", "L")
        assert "Matches the recipe" in await operator.fill_in(recipe)
    assert venv.read("vllm/a.py").endswith("first = 1\nsecond = 2\n")


def last_action(patchbay):
    return patchbay("log", "--json").json["environments"][0]["history"][0]["action"]


@pytest.fixture
def only_beta(tmp_path, patchbay, two_patches):
    patchbay("apply", "alpha").ok()
    (path := tmp_path / "beta.toml").write_text('patches = ["beta"]\n')
    return path


async def test_the_command_for_a_loaded_profile_is_sync(app, patchbay, only_beta):
    async with app() as operator:
        await operator.press("L")
        await operator.fill_in(only_beta)
        await operator.press("Y")
        words = split(operator.app.clipboard)
    assert words[:3] == ["patchbay", "sync", str(only_beta)]
    run_patchbay(*words[1:]).ok()
    patchbay("sync", only_beta, "--check").ok()


async def test_a_toggle_after_loading_writes_what_is_marked_and_not_the_profile(
    app, venv, patchbay, only_beta
):
    async with app() as operator:
        await operator.press("L")
        await operator.fill_in(only_beta)
        await operator.choose("alpha")
        await operator.press("space", "w", "enter")
    assert "five" in venv.read("vllm/a.py") and "thirty" in venv.read("vllm/b.py")
    assert last_action(patchbay) == "apply"


async def test_the_marks_of_a_loaded_profile_follow_a_later_write(app, venv, patchbay, tmp_path, only_beta):
    only_beta.write_text('patches = ["alpha", "beta"]\n')
    async with app() as operator:
        await operator.press("L")
        await operator.fill_in(only_beta)
        await operator.choose("alpha")
        await operator.press("x")
        assert operator.app.session.staged == {"alpha": True, "beta": True}
        await operator.press("w", "enter")
    patchbay("sync", only_beta, "--check").ok()


async def test_loading_and_saving_go_by_the_disk_and_not_by_the_list(app, patchbay, tmp_path, only_beta):
    patchbay("sync", only_beta).ok()
    async with app() as operator:
        await operator.press("L")
        patchbay("revert", "beta").ok()
        assert "Staged 1 change" in await operator.fill_in(only_beta)
        await operator.press("S")
        patchbay("apply", "alpha").ok()
        await operator.fill_in(saved := tmp_path / "now.toml")
    patchbay("sync", saved, "--check").ok()


async def test_a_match_is_no_longer_claimed_once_the_files_change(app, patchbay, monkeypatch, only_beta):
    monkeypatch.setattr(background, "FIRST_LOOK_SECONDS", 0.1)
    patchbay("sync", only_beta).ok()
    async with app() as operator:
        await operator.press("L")
        assert "Matches the profile" in await operator.fill_in(only_beta)
        patchbay("revert", "beta").ok()
        await operator.until(lambda: "Matches the profile" not in operator.screen)


@pytest.mark.parametrize("keys", [("L", "w"), ("X",)], ids=["sync", "revert --all"])
async def test_a_patch_that_goes_on_during_the_review_is_not_left_on(app, venv, patchbay, only_beta, keys):
    only_beta.write_text("patches = []\n")
    async with app() as operator:
        for key in keys:
            await operator.press(key)
            if key == "L":
                await operator.fill_in(only_beta)
        patchbay("apply", "beta").ok()
        assert "changed during the review" in await operator.press("enter")
        await operator.press("enter")
    patchbay("sync", only_beta, "--check").ok()


async def test_a_profile_that_needs_force_is_forced_as_a_sync(app, venv, patchbay, only_beta):
    venv.edit("vllm/a.py", "'five'", "'edited'")
    assert patchbay("sync", only_beta).status == 1
    async with app() as operator:
        await operator.press("L")
        await operator.fill_in(only_beta)
        assert "force" in await operator.press("w")
        await operator.press("f", "enter")
    patchbay("sync", only_beta, "--check").ok()
    assert last_action(patchbay) == "sync"
