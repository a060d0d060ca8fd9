"""The ways in which a start can get the patched files without the cache hook."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress

from patchbay._catalog.catalog import Catalog
from patchbay._ops.environments import Environment
from patchbay._ops.origins import OriginKind, mounts_of, origins_of
from patchbay._ops.status import read
from patchbay._pipeline.verdict import Case, Finding, Kind, Weight, messages_of
from patchbay._planning.state.status import PatchStatus, State
from patchbay._target.caches import folders, hookless
from patchbay._target.core.errors import Hint, Message, PatchbayError
from patchbay._target.servers import relaunch


def missing_hook_findings(node: Environment, case: Case) -> list[Finding]:
    foreign = _foreign(case)
    missing = _missing_hook(node, _files_of(case.statuses), _files_of(foreign))
    if missing is None:
        return []
    reason = "The code is patched, and no cache hook covers that, so it may run old code."
    lead = f"Add the hook{'' if node.install.writable else ' as its owner'} (the next start is slower)"
    # Only `apply` makes the hook cover the other packages that they change.
    ids = tuple(status.id for status in foreign if status.state is State.PATCHED)
    way = Hint(lead, "apply", ids) if ids else Hint(lead, "caches", flags=("--set-aside",))
    weight = Weight.FAILS_GATE if missing.is_stale else Weight.SAID
    return [Finding(Kind.STALE_CACHE, None, reason, way, weight)]


def idle_worker_findings(node: Environment) -> list[Finding]:
    pids = [] if node.link.is_image else node.call(relaunch.workers_without_hooks)
    reason = (
        "Ray may run the next server in an idle worker that is older than Patchbay's hooks, and so with old "
        f"code. Patchbay's restart ends those. Before any other start, run: {node.link.typed_kill(pids)}"
    )
    return [Finding(Kind.STALE_CACHE, None, reason, node=node.label)] if pids else []


def cover_edits(node: Environment, foreign: Sequence[str], ours: Sequence[str] = ()) -> list[Message]:
    """Makes the next start run the patches that were found applied in these files. Returns notes."""
    if not (foreign or ours) or node.link.read_only or node.link.is_image:
        return []
    missing = _missing_hook(node, foreign, foreign) if node.link.engine else None
    notes = node.call(folders.cover_edits, foreign, ours)
    if missing and missing.is_stale:
        # Moving it unasked could pull it from under another container's start.
        way = Hint("Clear it while no server is starting", "caches", flags=("--set-aside",))
        return [*notes, "A new container with these edits may run old code, if it mounts this cache.", way]
    return [*notes]


def cover_before_start(node: Environment, catalog: Catalog) -> list[Message]:
    """Covers the patches that were put on by hand since the cache was built. Returns notes.

    A start script or a write of ours may only have written the same bytes again, so those stay warm.
    """
    with suppress(PatchbayError):  # The server may be down, so the start must follow.
        paths = _files_of(_foreign(read(node, catalog).case()))
        if (missing := _missing_hook(node, paths, paths)) and missing.is_stale:
            paths = node.call(hookless.edited_since_written, list(missing.paths))
            if node.link.engine:
                origins = origins_of(node, paths, name_steps=False)
                paths = [path for path in origins if origins[path].kind is OriginKind.CONTAINER]
            if (missing := _missing_hook(node, paths, paths)) and missing.is_stale:
                return cover_edits(node, paths)
    return []


def doubts_after_start(node: Environment, catalog: Catalog) -> list[Message]:
    """Only a live server shows which cache it uses, and what its start has patched."""
    with suppress(PatchbayError):
        return messages_of(missing_hook_findings(node, read(node, catalog).case()))
    return []


def _foreign(case: Case) -> list[PatchStatus]:
    """The patches that someone else put on."""
    return [one for one in case.statuses if one.is_on and not case.survey.on_disk(one.id).journaled]


def _files_of(statuses: Iterable[PatchStatus]) -> list[str]:
    return [path for status in statuses if status.is_on for path in status.files]


def _missing_hook(
    node: Environment, paths: Sequence[str], theirs: Sequence[str]
) -> hookless.MissingHook | None:
    created = 0.0
    if theirs and node.link.engine:
        container = node.link.engine.inspect()
        created = container.created
        if any(mount.outlives_hook(node.install) for mount in mounts_of(container)):
            origins = origins_of(node, theirs, name_steps=False)  # `MountedCaches` judges mounted code.
            theirs = [path for path in origins if origins[path].kind is not OriginKind.MOUNT]
    return node.call(hookless.missing_hook, paths, theirs, created) if paths else None
