import errno
import os
import subprocess
import sys

import pytest

from patchbay._target.system.files import remove_all, replace_file, sync_folders

SYNC_AT_EXIT = """
import atexit, os, sys
from patchbay._target.system.files import sync_folders
os.fsync = lambda descriptor: print(os.readlink(f"/proc/self/fd/{descriptor}"))
atexit.register(sync_folders, sys.argv[1:])
"""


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


@pytest.fixture
def folders(tmp_path):
    paths = [str(tmp_path / f"{number:02}") for number in range(40)]
    for path in paths:
        os.mkdir(path)
    return paths


def test_one_failed_fsync_among_many_is_raised_with_its_path(folders, monkeypatch):
    def fsync(descriptor):
        if os.path.samestat(os.fstat(descriptor), os.stat(folders[25])):
            raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OSError) as raised:
        sync_folders(folders)
    assert raised.value.filename == folders[25]


def test_many_folders_are_synced_while_python_exits(folders):
    """An open write rolls back then, when a thread pool takes no work."""
    ran = subprocess.run([sys.executable, "-c", SYNC_AT_EXIT, *folders], capture_output=True, text=True)
    assert (ran.stdout.split(), ran.stderr) == (folders, "")


def test_one_failed_removal_among_many_is_raised_with_its_path(folders):
    paths = [f"{folder}/spare" for folder in folders]
    for path in paths[1:]:
        replace_file(path, b"old")
    os.mkdir(paths[0])
    with pytest.raises(OSError) as raised:
        remove_all(paths)
    assert [raised.value.filename] == list(filter(os.path.exists, paths)) == paths[:1]
