"""The ways in which a start can get the patched files without the cache hook."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from patchbay._catalog.catalog import Catalog
from patchbay._ops.environments import Environment
from patchbay._ops.origins import OriginKind, mounts_of, origins_of
from patchbay._ops.status import read
from patchbay._pipeline.verdict import Case, Finding, Kind, Weight
from patchbay._planning.state.status import PatchStatus, State
from patchbay._target.caches import folders, hookless
from patchbay._target.core.errors import Hint, Message, PatchbayError
from patchbay._target.servers import relaunch


def missing_hook_findings(node: Environment, case: Case) -> list[Finding]:
    missing = _missing_hook(node, case)
    if missing is None:
        return []
    reason = "The code is patched, and no cache hook covers that, so it may run old code."
    lead = f"Add the hook{'' if node.install.writable else ' as its owner'} (the next start is slower)"
    # Only `apply` makes the hook cover the other packages that they change.
    ids = tuple(status.id for status in _foreign(case) if status.state is State.PATCHED)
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


def cover_edits(node: Environment, foreign: Sequence[str], ours: Sequence[str] = ()) -> list[str]:
    if not (foreign or ours) or node.link.read_only or node.link.is_image:
        return []
    return node.call(folders.cover_edits, foreign, ours)


def cover_before_start(node: Environment, catalog: Catalog) -> list[Message]:
    """Adds the hook where a gate would fail for want of it. Returns notes."""
    with suppress(PatchbayError):  # The server may be down, so the start must follow.
        case = read(node, catalog).case()
        if (missing := _missing_hook(node, case)) and missing.is_stale:
            return [*cover_edits(node, missing.paths)]
    return []


def _foreign(case: Case) -> list[PatchStatus]:
    """The patches that someone else put on."""
    return [one for one in case.statuses if one.is_on and not case.survey.on_disk(one.id).journaled]


def _missing_hook(node: Environment, case: Case) -> hookless.MissingHook | None:
    paths = [path for status in case.statuses if status.is_on for path in status.files]
    theirs, created = [path for status in _foreign(case) for path in status.files], 0.0
    if theirs and node.link.engine:
        container = node.link.engine.inspect()
        created = container.created
        if any(mount.outlives_hook(node.install) for mount in mounts_of(container)):
            origins = origins_of(node, theirs, name_steps=False)  # `MountedCaches` judges mounted code.
            theirs = [path for path in origins if origins[path].kind is not OriginKind.MOUNT]
    return node.call(hookless.missing_hook, paths, theirs, created) if paths else None
