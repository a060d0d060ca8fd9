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
from ..system.safe_reads import text_or_empty
from . import layout, roots
from .outcomes import MAX_START_SECONDS

NAME = "patchbay-cache-watcher"

Rights = tuple[int, int, tuple[int, ...]]  # user, group and further groups


def servers_to_watch(servers: Sequence[Process]) -> list[Process]:
    """The servers that may still be starting. Empty unless we may remove what each one writes."""
    young = [each for each in servers if time.time() - each.started < MAX_START_SECONDS]
    is_allowed = all(os.geteuid() in (0, supervisors.user_of(each.pid)) for each in young)
    return young if is_allowed and os.environ.get("PATCHBAY_CACHE_WATCH") != "off" else []


def watch(servers: Sequence[Process], since: float, notes_path: str, token: str) -> dict[str, int]:
    """Starts a watcher, and gives its pid for each cache that it watches. A later write replaces `token`."""
    from ..system import detached

    caches = list(dict.fromkeys((roots.root_of(each), _rights_of(each.pid)) for each in servers))
    lives = [(each.pid, supervisors.stat_field(each.pid, supervisors.START_TICKS)) for each in servers]
    until = max(each.started for each in servers) + MAX_START_SECONDS
    pid = detached.start(NAME, _keep_clear, caches, layout.KEY_FILES, lives, since, until, notes_path, token)
    return {root: pid for root, _ in caches} if pid else {}


def _rights_of(pid: int) -> Rights:
    """A process's effective user and group, and its further groups. Ours if it has just ended."""
    lines = (line.partition(":") for line in text_or_empty(f"/proc/{pid}/status").splitlines())
    ids = {key: tuple(map(int, value.split())) for key, _, value in lines if key in ("Uid", "Gid", "Groups")}
    if len(ids) < 3:
        return os.geteuid(), os.getegid(), tuple(os.getgroups())
    return ids["Uid"][1], ids["Gid"][1], ids["Groups"]


def _keep_clear(
    caches: list[tuple[str, Rights]],
    key_files: tuple[str, ...],
    lives: list[tuple[int, int | None]],
    since: float,
    until: float,
    notes_path: str,
    token: str,
) -> None:
    """The watcher's loop: deletes the key file of each entry that is written after `since`.

    It ends when the servers do, at `until`, or when `token` leaves the notes. Only the key file goes: the
    server may still write beside it, but never reads it again.
    """
    import contextlib
    import glob
    import os
    import time

    def read(path: str) -> bytes:
        """Up to 1 MiB of a file, or nothing.

        Like `safe_reads`, not importable here, it never hangs on a pipe.
        """
        with contextlib.suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            return file.read(1 << 20) or b""
        return b""

    def is_alive(pid: int, start_ticks: int | None) -> bool:
        fields = read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
        return bool(fields) and fields[0] != b"Z" and int(fields[19]) == start_ticks

    def take_rights(user: int, group: int, groups: tuple[int, ...]) -> None:
        """Switches to this user and these groups, if we are root.

        Root's own rights would follow the server's links to anywhere, and count for nothing on NFS.
        """
        with contextlib.suppress(OSError):  # Whoever is not root is the server's user already.
            os.seteuid(0)
            with contextlib.suppress(OSError):  # A user namespace may forbid this alone.
                os.setgroups(groups)
            os.setegid(group)
            os.seteuid(user)

    own_rights = os.geteuid(), os.getegid(), tuple(os.getgroups())
    while token.encode() in read(notes_path):
        is_last_round = time.time() > until or not any(is_alive(*each) for each in lives)
        began, used = time.time(), time.process_time()
        for cache, rights in caches:
            take_rights(*rights)
            for path in (path for each in key_files for path in glob.glob(f"{glob.escape(cache)}/{each}")):
                with contextlib.suppress(OSError):
                    # What is newer than this round may be the next server's. What came back has its old time.
                    if since < os.lstat(path).st_mtime <= began:
                        os.unlink(path)
        take_rights(*own_rights)
        if is_last_round:
            return
        time.sleep(max(0.05, 50 * (time.process_time() - used)))  # at most 2% of a core
