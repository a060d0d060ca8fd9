"""What a server with no cache hook has built, or could still build, from the files that a write changes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from patchbay._ops.origins import OriginKind, origins_of
from patchbay._ops.serving import started_before
from patchbay._ops.write.proposal import Write
from patchbay._target.caches.hookless import (
    caches_in_mounts,
    changes_a_kernel,
    kernels_safe_since,
    live_kernel_error,
    patched_without_hook,
)
from patchbay._target.core.errors import option_hint
from patchbay._target.core.requests import HistoryEntry
from patchbay._target.store import history


def has_live_kernel_build(writes: Sequence[Write]) -> bool:
    """Whether a server must be stopped before these writes."""
    for node in (
        write.environment for write in writes if changes_a_kernel(write.request) and not write.force
    ):
        safe_since = node.call(kernels_safe_since)
        if any(started_before(node, server, safe_since) for server in node.link.serving(node.install)):
            return True
    return False


def require_no_live_kernel_build(writes: Sequence[Write], can_restart: bool = True) -> None:
    """For writes before which Patchbay stops no server."""
    if has_live_kernel_build(writes):
        if can_restart and writes[0].request.action != "capture":
            raise live_kernel_error(option_hint("Stop the server first, or have it restarted", "--restart"))
        raise live_kernel_error("Stop the server first.")


def stray_edits(write: Write, changed: Sequence[str]) -> list[str]:
    """The files whose edits filled a cache that outlives the container. After the write, nothing shows that.

    They are those of `changed` that lose someone else's edit, and those that an older Patchbay patched.
    """
    node = write.environment
    paths = [*changed] if changed and _may_remove_stray_edits(write) else []
    paths += node.call(patched_without_hook) if write.is_made_here else []
    if node.link.engine is None:  # Patchbay may itself run in a container.
        return paths if paths and node.call(caches_in_mounts) else []
    origins = origins_of(node, paths, name_steps=False)
    # What the image has, a new container has too.
    return [path for path in origins if origins[path].kind is not OriginKind.IMAGE]


def _may_remove_stray_edits(write: Write) -> bool:
    """Whether it takes off, or overwrites, anything that Patchbay did not put on."""
    if write.plan is None or write.case is None or (before := write.case.past.survey) is None:
        return write.request.action == "restore"
    swapped = [patch_id for patch_id in write.plan.applied if before.status(patch_id).outdated]
    leaving = [*write.plan.reverted, *swapped]
    return write.force or bool(leaving and not are_ours(write, leaving, lambda entry: entry.mod is not None))


def never_ran_unpatched(write: Write) -> bool:
    """Whether a mod made its first write. Then nothing shows what code filled the plain folder."""
    link, install = write.environment
    if link.read_only or not write.is_made_here or not write.request.changes:
        return False
    return any(entry.is_by_mod for entry in link.call(history.numbered_entries, install, [1]))


def are_ours(write: Write, ids: Sequence[str], counts: Callable[[HistoryEntry], bool]) -> bool:
    """Whether Patchbay's own writes put these patches on, or a mod whose entry `counts` as one."""
    remembered = write.environment.call(history.ledger).remembered
    if not set(ids) <= remembered.keys():
        return False
    numbers = sorted({remembered[patch_id].number for patch_id in ids})
    entries = write.environment.call(history.numbered_entries, numbers)
    return all(
        entry.action != "capture" and entry.files and (not entry.is_by_mod or counts(entry))
        for entry in entries
    )
