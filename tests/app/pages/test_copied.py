import subprocess
from shlex import join

import pytest

from patchbay._app.pages.copied import continued


@pytest.mark.parametrize("width", [9, 20, 75])
def test_a_command_that_is_folded_on_the_screen_is_the_same_to_a_shell(width):
    words = ["a b  c", "it's", "/long" * 30, "--env", 'say "so" $HOME ' * 9]
    shown = continued(join(["printf", "%s\\n", *words]), width)
    assert max(map(len, shown.split("\n"))) <= width + 4
    assert subprocess.run(["sh", "-c", shown], capture_output=True, text=True).stdout.splitlines() == words
