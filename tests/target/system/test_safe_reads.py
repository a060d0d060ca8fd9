import errno
import os
from pathlib import Path

import pytest

from patchbay._target.system.files import read_regular, text_or_empty


@pytest.mark.parametrize("size", [0, 1, 8191, 8192, 8193, 100_000])
def test_a_file_is_read_whole_up_to_its_limit(tmp_path, size):
    (path := tmp_path / "file").write_bytes(content := os.urandom(size))
    assert read_regular(path, size) == content
    path.write_bytes(content + b"x")
    with pytest.raises(OSError) as raised:
        read_regular(path, size)
    assert raised.value.errno == errno.EFBIG


def test_a_file_that_claims_to_be_empty_is_read_and_still_has_a_limit():
    assert os.stat("/proc/self/cmdline").st_size == 0
    assert read_regular("/proc/self/cmdline") == Path("/proc/self/cmdline").read_bytes()
    with pytest.raises(OSError, match="larger"):
        read_regular("/proc/self/maps", 10)


def test_a_pipe_is_refused_and_no_descriptor_stays_open(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    (large := tmp_path / "large").write_bytes(b"12")
    before = os.listdir("/proc/self/fd")
    for path in (pipe, tmp_path, large):
        with pytest.raises(OSError):
            read_regular(path, 1)
    assert os.listdir("/proc/self/fd") == before


def test_text_loses_one_byte_order_mark_and_keeps_bytes_that_are_not_utf8(tmp_path):
    (path := tmp_path / "file").write_bytes(b"\xef\xbb\xbfa\xff")
    assert os.fsencode(text_or_empty(path)) == b"a\xff"
