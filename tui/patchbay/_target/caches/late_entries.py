"""Removes what a server that is still starting caches from the old code, after the write has ended.

vLLM cannot be told to skip an entry, and the entry's name is unknown until the server compiles. So a
watcher stays behind, and the restart is safe however it is made.
"""

from __future__ import annotations

import os
import time
from collections.abc import Sequence

from ..core.install import Process
from ..discovery import supervisors
from . import layout, roots
from .outcomes import MAX_START_SECONDS

NAME = "patchbay-cache-watcher"


def servers_to_watch(servers: Sequence[Process]) -> list[Process]:
    """Those that may still be starting. None of them, unless we may remove what each one writes."""
    young = [each for each in servers if time.time() - each.started < MAX_START_SECONDS]
    is_allowed = all(os.geteuid() in (0, supervisors.user_of(each.pid)) for each in young)
    return young if is_allowed and os.environ.get("PATCHBAY_CACHE_WATCH") != "off" else []


def watch(servers: Sequence[Process], since: float, notes_path: str, token: str) -> dict[str, int]:
    """Starts a watcher, and gives its pid for each cache that it watches. A later write replaces `token`."""
    from ..system import detached

    caches = list(dict.fromkeys(map(roots.root_of, servers)))
    lives = [(each.pid, supervisors.stat_field(each.pid, supervisors.START_TICKS)) for each in servers]
    until = max(each.started for each in servers) + MAX_START_SECONDS
    pid = detached.start(NAME, _keep_clear, caches, layout.KEY_FILES, lives, since, until, notes_path, token)
    return dict.fromkeys(caches, pid) if pid else {}


def _keep_clear(
    caches: list[str],
    key_files: tuple[str, ...],
    lives: list[tuple[int, int | None]],
    since: float,
    until: float,
    notes_path: str,
    token: str,
) -> None:
    """Only an entry's key file goes: the server may still write beside it, but never reads it again."""
    import contextlib
    import glob
    import os
    import time

    def read(path: str) -> bytes:
        with contextlib.suppress(OSError), open(path, "rb") as file:
            return file.read()
        return b""

    def is_alive(pid: int, start_ticks: int | None) -> bool:
        fields = read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
        return bool(fields) and fields[0] != b"Z" and int(fields[19]) == start_ticks

    patterns = [os.path.join(glob.escape(cache), each) for cache in caches for each in key_files]
    while token.encode() in read(notes_path):
        is_last_round = time.time() > until or not any(is_alive(*each) for each in lives)
        began, used = time.time(), time.process_time()
        for path in (path for pattern in patterns for path in glob.glob(pattern)):
            with contextlib.suppress(OSError):
                # What is newer than this round may be the next server's. What came back has its old time.
                if since < os.lstat(path).st_mtime <= began:
                    os.unlink(path)
        if is_last_round:
            return
        time.sleep(max(0.05, 50 * (time.process_time() - used)))  # at most 2% of a core
