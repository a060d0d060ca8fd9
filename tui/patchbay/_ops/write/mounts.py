"""The part of a container's write that belongs on its host: the files that the container mounts.

A folder of the host is one more node of the transaction, with a history that outlives the container.
"""

from __future__ import annotations

import posixpath
from collections.abc import Sequence

from patchbay._ops.environments import Environment
from patchbay._ops.host_folders import detached, host_folder
from patchbay._ops.origins import Inquiry, Mount
from patchbay._ops.write.proposal import Write
from patchbay._target.audit.traces import on_host
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.requests import Change, Request
from patchbay._target.packages import snapshots
from patchbay._target.store import history
from patchbay._target.transaction import phases

STEPS = ("undo", "redo")


def reach_mounts(write: Write, inquiry: Inquiry) -> Write:
    """Gives the write's changes of mounted files to the host."""
    link, request = write.environment.link.engine_host, write.request
    changed = {change.path: change for change in request.changes if change.path in inquiry.files}
    moded = {bit.path for bit in request.bits}
    mounts = {
        path: mount
        for path, change in changed.items()
        if change.before != change.after or path in moded
        if (mount := inquiry.mount_of(inquiry.files[path].real)) and not _holds_the_history(inquiry, mount)
    }
    if link is None or not mounts:
        return write._replace(request=request._replace(elsewhere=()))
    sources = sorted({mount.source for mount in mounts.values() if mount.is_bind})
    found = link.call(on_host, sources) if sources else {}
    # The container would not see the write, so it could neither check it nor undo it.
    if replaced := sorted(mount.source for mount in detached(write.environment, set(mounts.values()))):
        raise PatchbayError(
            "The container still has a file that was replaced on the host, so nothing was written.",
            replaced,
            f"Stop it, so that it lets go of that copy, then run this again: {inquiry.engine.typed('stop')}",
        )
    by_folder: dict[str, dict[str, str]] = {}  # each file's path in the folder, by its path in the container
    for path, mount in mounts.items():
        inside = inquiry.files[path].real[len(mount.destination) :]
        folder, name = posixpath.split(found[mount.source].real) if mount.is_bind else (mount.source, "")
        by_folder.setdefault(folder, {})[path] = (name + inside).lstrip("/")
    hosts: list[Write] = []
    elsewhere: list[str] = []
    for folder, names in by_folder.items():
        changes = tuple(changed[path]._replace(path=name) for path, name in names.items())
        bits = tuple(
            bit._replace(path=names[bit.path], as_before=None) for bit in request.bits if bit.path in names
        )
        host = host_write(write, host_folder(inquiry, folder), changes)
        host = host._replace(request=host.request._replace(bits=bits))
        own_sources = found.keys() & {mounts[path].source for path in names}
        try:
            _confirm(host, all(found[source].exists for source in own_sources))
        except PatchbayError:
            # The container's root may write what the host's user may not, to the same effect.
            if all(mounts[path].is_writable and not _is_a_mount(host, name) for path, name in names.items()):
                continue
            raise
        hosts.append(host)
        elsewhere += names
    request = request._replace(elsewhere=tuple(elsewhere))
    return write._replace(request=request, hosts=(*write.hosts, *hosts))


def _holds_the_history(inquiry: Inquiry, mount: Mount) -> bool:
    """Whether a write in the container outlives it as it is, or else is for the container to refuse."""
    return mount.has_site_packages(inquiry.environment.install) if mount.is_writable else not mount.is_bind


def _is_a_mount(host: Write, name: str) -> bool:
    """Whether this file of the host's folder is mounted by itself."""
    return "/" not in name and not host.environment.install.volume


def _confirm(host: Write, is_there: bool) -> None:
    link, install = host.environment
    changes, folder = host.request.changes, install.site_packages
    if not is_there:
        raise PatchbayError(
            "A mounted file is not where the engine says, so nothing was written.",
            [f"{folder}/{change.path}" for change in changes],
            "If the engine runs on another machine, reach it as ssh:HOST/docker:NAME.",
        )
    now = link.call(snapshots.snapshot, install, [change.path for change in changes])
    if now.unreadable:
        causes = [f"{folder}/{path}: {cause}" for path, cause in now.unreadable.items()]
        raise PatchbayError(
            "A mounted file cannot be read on the host.", causes, "Run it as the file's owner."
        )
    if gone := [change.path for change in changes if change.after is None and _is_a_mount(host, change.path)]:
        raise PatchbayError(
            "That would remove a file that is mounted by itself, so nothing was written.",
            [f"{folder}/{path}" for path in gone],
            "Take its mount out of the container's settings, and recreate the container.",
        )
    link.call(phases.check, install, host.request)


def host_write(write: Write, host: Environment, changes: tuple[Change, ...]) -> Write:
    """These changes as the host's part in a write. An undo or a redo moves the host's history with it."""
    action, summary, patches = write.request[:3]
    request = Request("follow" if action in STEPS else action, summary, patches, changes, {})
    if step := same_step(write, host):
        request = request._replace(action=action, steps=step)
    return Write(host, request)


def same_step(write: Write, host: Environment) -> int | None:
    """For an undo or a redo: the number of the host's part in that write, if it is the host's next too."""
    if write.request.steps is None:
        return None
    ledger = host.call(history.ledger)
    theirs = ledger.next_undo if write.request.action == "undo" else ledger.next_redo
    ours = write.environment.call(history.numbered_entries, [write.request.steps])
    return theirs.number if theirs and ours and theirs.group == ours[0].group else None


def with_shared_hosts(writes: Sequence[Write]) -> list[Write]:
    """Makes one node of each folder, however many containers on its host mount files from it."""
    shared: dict[tuple[str, str], Write] = {}

    def key(host: Write) -> tuple[str, str]:
        return host.environment.link.host, host.environment.install.outer_path

    for host in (host for write in writes for host in write.hosts):
        first = shared.setdefault(key(host), host)
        changes = tuple(dict.fromkeys([*first.request.changes, *host.request.changes]))
        if len({change.path for change in changes}) < len(changes):
            raise PatchbayError(
                f"Two containers need different bytes in {host.environment.label}, so nothing was written.",
                next_step="Write to one at a time, or give each its own copy to mount.",
            )
        shared[key(host)] = first._replace(request=first.request._replace(changes=changes))
    return [write._replace(hosts=tuple(shared[key(host)] for host in write.hosts)) for write in writes]
