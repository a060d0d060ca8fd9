"""Keeps what a mounted file's old code compiled from any start that has no cache hook."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

from patchbay._ops.environments import Environment, Scope
from patchbay._ops.host_folders import other_users
from patchbay._ops.origins import mounts_of
from patchbay._pipeline.verdict import Finding, Kind, Weight
from patchbay._target.caches import in_mounts
from patchbay._target.caches.folders import SetAside
from patchbay._target.caches.in_mounts import CacheMounts, Cleared
from patchbay._target.core.errors import Hint, Message, PatchbayError
from patchbay._target.system.files import is_within
from patchbay._transports.engine import DownError

_STILL_STARTING = "A start with no cache hook, as in a new container, may run old code that compiles now."
_TOO_LARGE = "it is too large to search for caches"
_MAY_BE_STALE = "A start with no cache hook, as in a new container, may run old code from the compile cache."


class Said(NamedTuple):
    notes: list[Message]
    findings: list[Finding]


def set_aside_after_write(node: Environment, sharers: Sequence[str]) -> Said:
    """For a write to mounted code, while its files are in place. `sharers` mount that code too."""
    cleared = _set_aside(node)
    notes, findings = _said(node, cleared)
    return Said([*notes, *_shared_with_other_code(node, cleared.roots, sharers)], findings)


def set_aside_for_sharer(name: str, target: str) -> Said:
    """For a container that the write does not name, and whose code it changes all the same."""
    scope, on = Scope(on=[target]), ("--on", target)
    with closing(scope):
        try:
            sharers = [node for node in scope.for_reading().environments if _mounts(node).code]
            notes, findings = _said(sharers[0], _set_aside(sharers[0])) if sharers else Said([], [])
        except DownError:
            lead = f"{name} cannot be opened, and may cache the old code. Once it can, clear that"
            return Said([Hint(lead, "caches", flags=("--set-aside",), scope=on)], [])
        except PatchbayError:  # It has no vLLM, or no Python.
            return Said([], [])
    findings = [
        finding._replace(
            reason=f"In {name}: {finding.reason}",
            next_step=finding.next_step and finding.next_step._replace(scope=on),
        )
        for finding in findings
    ]
    return Said([f"In {name}: {note}" for note in notes], findings)


def may_be_stale(node: Environment, is_idle: bool) -> bool:
    """For a write. One with nothing to change says that the code is in place, so it wants proof."""
    mounts = _at_risk(node, by_code=True)
    return mounts is not None and node.call(in_mounts.may_be_stale, mounts, is_idle)


def stale_caches(node: Environment, is_thorough: bool) -> list[Finding]:
    """Only reads. Unless `is_thorough`, it searches only where a write has left a mark."""
    mounts = _at_risk(node, by_code=is_thorough)
    if mounts is None or not node.call(in_mounts.may_be_stale, mounts):
        return []
    return [Finding(Kind.STALE_CACHE, None, _MAY_BE_STALE, _remedy(node), node=node.label)]


def set_aside_on_request(node: Environment, roots: Sequence[str]) -> list[SetAside] | None:
    """Its part of `caches --set-aside`. None if it has no mark, and mounts no code or `roots` are named."""
    if (mounts := _at_risk(node, by_code=not roots)) is None:
        return None
    cleared = node.call(in_mounts.set_aside, _with_running(node, mounts), list(roots))
    if cleared.is_starting:
        return [SetAside(mount, [], "a server is starting") for mount in mounts.writable or ["/"]]
    return [*cleared.roots, *(SetAside(mount, [], _TOO_LARGE) for mount in cleared.unsearched)]


def set_aside_before_start(node: Environment) -> list[Message]:
    try:
        mounts = _at_risk(node, by_code=True)
        return _notes(node.call(in_mounts.set_aside_before_start, mounts)) if mounts else []
    except PatchbayError:  # The start must follow. `doubts_after_start` then judges it.
        return []


def doubts_after_start(node: Environment, by_command: bool) -> list[Message]:
    """A --restart-with command may have changed the code, or let the old server compile for a while."""
    mounts = _at_risk(node, by_code=by_command)
    if mounts is None:
        return []
    if node.call(in_mounts.is_marked, mounts):
        is_stale = not node.call(in_mounts.settle_after_start, _with_running(node, mounts))
    else:
        is_stale = node.call(in_mounts.may_be_stale, mounts, trusts_stamp=True)
    if not is_stale:
        return []
    again = Hint("Clear the cache and start again", "restart")
    return [again, _name_the_cache("If that is not enough", "DIR")]


def _mounts(node: Environment) -> CacheMounts:
    assert node.link.engine
    container = node.link.engine.inspect()
    mounts, package = mounts_of(container), node.install.package_dir
    code = [mount.destination for mount in mounts if mount.outlives_hook(node.install)]
    return CacheMounts(
        writable=[mount.destination for mount in mounts if mount.is_writable],
        read_only=[mount.destination for mount in mounts if not mount.is_writable],
        code=[package if is_within(package, place) else place for place in code],  # not a whole checkout
        container=container.id,
    )


def _at_risk(node: Environment, by_code: bool) -> CacheMounts | None:
    """The mounts of a container that has a mark, or, with `by_code`, that mounts code."""
    if node.link.engine is None:
        return None
    mounts = _mounts(node)
    if by_code and mounts.code:
        return mounts
    return mounts if node.call(in_mounts.is_marked, mounts) else None


def _with_running(node: Environment, mounts: CacheMounts) -> CacheMounts:
    assert node.link.engine
    running = set(node.link.engine.run("ps", "--quiet", "--no-trunc").split())
    return mounts._replace(running=sorted(running - {mounts.container}))


def _set_aside(node: Environment) -> Cleared:
    return node.call(in_mounts.set_aside, _with_running(node, _mounts(node)))


def _said(node: Environment, cleared: Cleared) -> Said:
    causes = [(root.root, root.problem, root.root) for root in cleared.roots if root.problem]
    causes += [(mount, _TOO_LARGE, "DIR") for mount in cleared.unsearched]
    findings = []
    for place, problem, named in causes:
        reason = f"A new container may run old code from {place}: {problem}."
        way = _name_the_cache("With the server stopped", named)
        findings.append(Finding(Kind.NOT_LASTING, None, reason, way, Weight.FAILS_WRITE, node.label))
    if cleared.is_starting or cleared.may_be_starting:
        weight = Weight.FAILS_WRITE if cleared.is_starting else Weight.SAID
        findings.append(Finding(Kind.STALE_CACHE, None, _STILL_STARTING, _remedy(node), weight, node.label))
    return Said(_notes(cleared.roots), findings)


def _shared_with_other_code(
    node: Environment, roots: list[SetAside], sharers: Sequence[str]
) -> list[Message]:
    """With no hook, nothing keeps two codes apart in one plain folder."""
    assert node.link.engine
    mounts = mounts_of(node.link.engine.inspect()) if roots else []
    paths = [
        mount.on_host(root.root)
        for root in roots
        for mount in mounts
        if is_within(root.root, mount.destination)
    ]
    others = [name for name in other_users(node, paths) if name not in sharers]
    if not others:
        return []
    return [
        f"Its cache is also mounted by {', '.join(others)}, without that code. A new container has no cache "
        "hook to keep the two apart, so give it a VLLM_CACHE_ROOT of its own."
    ]


def _remedy(node: Environment) -> Hint:
    if node.link.is_ephemeral():
        return Hint("Once the server is up, clear the cache", "caches", flags=("--set-aside",))
    return Hint("Stop it, clear the cache and start it again", "restart")


def _name_the_cache(lead: str, root: str) -> Hint:
    return Hint(f"{lead}, clear the cache by its name", "caches", flags=("--set-aside", "--cache-root", root))


def _notes(roots: list[SetAside]) -> list[Message]:
    cleared = [root.root for root in roots if root.paths and not root.problem]
    return [f"The compile cache in {root} was set aside, which costs one slower start." for root in cleared]
