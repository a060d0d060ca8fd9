import os

import pytest

from patchbay._target.system.durable_writes import replace_file


@pytest.mark.parametrize("sync", [False, True])
def test_a_file_is_created_and_then_replaced_whole(tmp_path, sync):
    path = tmp_path / "new" / ("n" * 255)
    replace_file(str(path), b"first")
    with path.open("rb") as earlier:
        replace_file(str(path), b"second", 0o600, sync)
        assert earlier.read() == b"first"
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"second", 0o600)
    assert os.listdir(path.parent) == [path.name]


def test_a_replacement_that_fails_leaves_nothing_behind(tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(IsADirectoryError):
        replace_file(str(tmp_path / "taken"), b"text")
    assert os.listdir(tmp_path) == ["taken"]
