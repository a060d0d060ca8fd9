import pytest

from tests.support.app_samples import A, B

BREAKING = '[[edit]]\nkind = "append"\nfile = "vllm/c.py"\ncode = "__import__(\'os\').no_such_name"\n'


async def test_v_verifies_the_selected_patch(app, patchbay):
    patchbay("apply", "alpha").ok()
    async with app() as operator:
        assert "✓ passed alpha" in await operator.press("v")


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


async def test_a_wiped_patch_fails_the_check_as_on_the_command_line(app, venv, patchbay):
    patchbay("apply", "alpha", "beta").ok()
    venv.write("vllm/b.py", B)
    refused = patchbay("verify")
    assert refused.status == 1
    async with app() as operator:
        await operator.press("V")
        assert f"✗ {refused.err.strip()}" in operator.words and "✓ passed alpha" in operator.screen
        assert "✓ 2 passed" in await operator.press("P", "enter", "V")


async def test_bisect_names_the_culprit_and_stages_it_off(app, venv, patchbay):
    patchbay("apply", "alpha", "beta").ok()
    before = venv.contents()
    async with app() as operator:
        await operator.press("B")
        assert "beta makes the command fail" in await operator.fill_in(f"! grep thirty {venv.site}/vllm/b.py")
        assert operator.app.session.staged == {"beta": False}
    assert venv.contents() == before


async def test_the_matrix_is_a_table_of_patches_by_releases(app, index):
    index.publish("0.36.0", {"vllm/a.py": A, "vllm/b.py": B.replace("other_30 = 30", "other_30 = 'thirty'")})
    async with app() as operator:
        await operator.press("M")
        rows = (await operator.fill_in("0.36.0")).split("\n")
    assert any("alpha" in row and "○ pristine" in row for row in rows)
    assert any("beta" in row and "= upstream" in row for row in rows)


@pytest.mark.parametrize("limit", ["0", "soon", "1000000"])
async def test_a_timeout_that_the_command_refuses_is_refused(app, patchbay, limit):
    said = f"'{limit}' is not a number of seconds"
    assert said in patchbay("bisect", "--timeout", limit, "--", "true").err
    patchbay("apply", "alpha").ok()
    async with app() as operator:
        await operator.press("B")
        assert said in await operator.fill_in("true", limit)
