"""Hashes many files at once. Every byte is read: a file's size only decides which thread takes it."""

from __future__ import annotations

import hashlib
import os
from collections import deque
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from .files import open_regular
from .tasks import Task, usable_cores

MAX_THREADS = 8
_CHUNK_BYTES = 256 << 10  # stays in the processor's cache between the read and the hash


class Hashed(NamedTuple):
    digest: str
    object_id: str  # as git names these bytes, if that was asked for


def git_hash(like: str, size: int) -> hashlib._Hash:
    """Starts the hash of a git blob of `size` bytes, with the algorithm that the object id `like` uses."""
    return hashlib.new("sha1" if len(like) == 40 else "sha256", b"blob %d\0" % size, usedforsecurity=False)


def hash_files(files: Mapping[str, str], task: Task) -> dict[str, Hashed | OSError]:
    """Hashes the files in several threads, and returns each one's hashes or its read error.

    `files` maps each real path to git's id for it, or to an empty string.
    """
    results: dict[str, Hashed | OSError] = {}
    sized = []
    for path in files:
        try:
            sized.append((os.stat(path).st_size, path))
        except OSError as error:
            results[path] = error
    task.total = sum(size for size, _ in sized)
    waiting = deque(path for _, path in sorted(sized))

    def work(largest_first: bool) -> None:
        buffer = memoryview(bytearray(_CHUNK_BYTES))
        while not task.cancelled:
            try:
                path = waiting.pop() if largest_first else waiting.popleft()
            except IndexError:
                return
            try:
                results[path] = _hash(path, files[path], buffer, task)
            except OSError as error:
                results[path] = error

    # Small files are mostly Python's own work, and threads that share them only fight for its lock.
    threads = max(2, min(usable_cores(), MAX_THREADS))
    helpers = []
    with ThreadPoolExecutor(threads - 1) as pool:
        try:
            for _ in range(threads - 1):
                helpers.append(pool.submit(work, largest_first=True))
            work(largest_first=False)
        finally:
            waiting.clear()  # or Ctrl-C would wait for all the rest
    for helper in helpers:
        helper.result()
    task.check()
    return results


def _hash(path: str, object_id: str, buffer: memoryview, task: Task) -> Hashed:
    descriptor, size = open_regular(path)
    try:
        content = hashlib.sha256()
        blob = git_hash(object_id, size) if object_id else None
        while not task.cancelled and (count := os.readv(descriptor, [buffer])):
            content.update(buffer[:count])
            if blob:
                blob.update(buffer[:count])
            task.done += count
    finally:
        os.close(descriptor)
    return Hashed(content.hexdigest(), blob.hexdigest() if blob else "")
