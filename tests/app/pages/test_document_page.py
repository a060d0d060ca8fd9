async def test_jumps_go_by_hunk_and_by_file(app, long_patch):
    async with app() as operator:
        assert "line_300" not in operator.screen
        assert "line_300" in await operator.press("]", "]", "]")
        assert "Hunk 2 of 5" in await operator.press("[")
        assert "other_1 " in await operator.press("}")


async def test_search_goes_from_match_to_match(app, long_patch):
    async with app() as operator:
        assert "Match 1 of 4" in await operator.press("ctrl+f", *"# NEW", "enter")
        assert "line_400 = 400  # new" in await operator.press("N")
        assert "No line matches" in await operator.press("/", *"(*")


async def test_context_grows_and_shrinks(app):
    async with app() as operator:
        assert "line_11" not in operator.screen
        assert "line_11" in await operator.press("+")
        assert "line_8" not in await operator.press("-", "-")


async def test_a_copied_diff_is_also_shown(app):
    async with app() as operator:
        assert "+line_5 = 'five'" in await operator.press("y")
        assert operator.app.clipboard.startswith("diff --git a/vllm/a.py b/vllm/a.py\n")
