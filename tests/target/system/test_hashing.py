import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from patchbay._target.caches import hook, hook_runtime


def refuse(*_, **__):
    raise RuntimeError("cannot schedule new futures after interpreter shutdown")


@pytest.mark.parametrize("has_threads", [True, False])
def test_a_write_finds_the_digests_that_a_server_will(tmp_path, monkeypatch, has_threads):
    for number in range(40):
        (tmp_path / f"{number}.so").write_bytes(os.urandom(number**2 * 500))
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "dangling").symlink_to("nowhere")
    (tmp_path / "link").symlink_to("3.so")
    if not has_threads:
        monkeypatch.setattr(ThreadPoolExecutor, "submit", refuse)
    for root, size in ((tmp_path, 43), (tmp_path / "3.so", 1), (tmp_path / "absent", 0)):
        found = hook.file_digests(str(root))
        assert found == hook_runtime.file_digests(str(root)) and len(found) == size
