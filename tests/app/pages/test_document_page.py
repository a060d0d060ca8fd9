import subprocess
from shlex import join

import pytest

from patchbay._app.pages.document_page import continued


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


@pytest.mark.parametrize("width", [9, 20, 75])
def test_a_command_that_is_folded_on_the_screen_is_the_same_to_a_shell(width):
    words = ["a b  c", "it's", "/long" * 30, "--env", 'say "so" $HOME ' * 9]
    shown = continued(join(["printf", "%s\\n", *words]), width)
    assert max(map(len, shown.split("\n"))) <= width + 4
    assert subprocess.run(["sh", "-c", shown], capture_output=True, text=True).stdout.splitlines() == words
