from pathlib import Path

import pytest

from patchbay._ops import target_sets
from patchbay._ops.user_folders import config_dir


@pytest.fixture
def pair():
    path = Path(config_dir(), "targets/pair")
    path.parent.mkdir(parents=True)
    return path


def test_a_file_written_by_hand_may_have_comments_and_windows_line_ends(pair):
    pair.write_bytes(b"\xef\xbb\xbfssh:a  # head\r\n\r\n  ssh:b")
    assert target_sets.all_sets() == ({"pair": ("ssh:a", "ssh:b")}, {})


def test_a_set_that_is_saved_again_keeps_its_comments(pair):
    pair.write_text("# rack 4\nssh:one  # head\nssh:two\n# spare: ssh:four\n")
    target_sets.save("pair", ["ssh:one", "ssh:three"])
    assert pair.read_text() == "# rack 4\nssh:one  # head\nssh:three\n# spare: ssh:four\n"
