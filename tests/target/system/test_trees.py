import os

import pytest

from patchbay._target.system import files


@pytest.fixture
def top(tmp_path):
    for name in ("b/z", "b/c/d", "a", "e"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "b/loop").symlink_to(tmp_path)
    return str(tmp_path)


def names(top, **options):
    return [os.path.relpath(entry.path, top) for entry in files.walk(top, **options)]


def test_a_walk_is_in_order_and_follows_no_link(top):
    assert names(top) == ["a", "b", "b/c", "b/c/d", "b/loop", "b/z", "e"]


def test_a_skipped_folder_is_left_out_whole(top):
    assert names(top, skip=lambda entry: entry.name == "b") == ["a", "e"]


def test_a_folder_that_cannot_be_listed_raises_unless_someone_is_told(top):
    with pytest.raises(NotADirectoryError):
        names(f"{top}/a")
    told = []
    assert names(f"{top}/a", on_error=lambda folder, error: told.append(folder)) == []
    assert told == [f"{top}/a"]
