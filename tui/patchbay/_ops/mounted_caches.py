"""Keeps what a mounted file's old code compiled from the next container, which has no cache hook."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import NamedTuple

from patchbay._ops.environments import Environment, Scope, attempt_each
from patchbay._ops.origins import mounts_of, other_users
from patchbay._pipeline.verdict import Finding, Kind, Weight
from patchbay._target.caches import in_mounts
from patchbay._target.caches.folders import SetAside
from patchbay._target.caches.in_mounts import CacheMounts, Cleared
from patchbay._target.core.errors import Hint, Message, PatchbayError
from patchbay._target.system.files import is_within
from patchbay._transports.engine import Container, Engine

_STILL_STARTING = "A start with no cache hook, as in a new container, may run old code that compiles now."
_TOO_LARGE = "it is too large to search for caches"
_MAY_BE_STALE = "A start with no cache hook, as in a new container, may run old code from the compile cache."


class Said(NamedTuple):
    notes: list[Message]
    findings: list[Finding]


def set_aside_after_write(node: Environment, sharers: Mapping[str, str | None]) -> Said:
    """For a write to mounted code, while its files are in place.

    `sharers` are the other containers that mount that code. It changes for them too, so their caches go too.
    """
    cleared = _set_aside(node)
    notes, findings = _said(node, cleared)
    unnamed = {name: target for name, target in sharers.items() if target}
    results = attempt_each(lambda name: _set_aside_for_sharer(name, unnamed[name]), list(unnamed))
    for (name, target), result in zip(unnamed.items(), results, strict=True):
        if isinstance(result, PatchbayError):
            lead = f"{name} cannot be opened, and may cache the old code. Clear that"
            notes.append(Hint(lead, "caches", flags=("--set-aside",), scope=("--on", target)))
        else:
            notes += result.notes
            findings += result.findings
    return Said([*notes, *_shared_with_other_code(node, cleared.roots, list(sharers))], findings)


def predates_code(node: Environment, paths: Sequence[str]) -> bool:
    """Whether any of these files is mounted, and has changed since a cache in the mounts was built."""
    engine = node.link.engine
    if not engine or not paths or node.link.read_only:
        return False
    container = engine.inspect()
    code = _code_mounts(node, container)
    return bool(code) and node.call(in_mounts.predates, _writable(container), code, list(paths))


def set_aside_on_request(node: Environment, roots: Sequence[str]) -> list[SetAside] | None:
    """Its part of `caches --set-aside`. None if it has no mark, and mounts no code or `roots` are named."""
    if (engine := node.link.engine) is None:
        return None
    mounts = _marked(node)
    if mounts is None:
        container = engine.inspect()
        if roots or not _code_mounts(node, container):
            return None
        mounts = _cache_mounts(engine, container)
    cleared = node.call(in_mounts.set_aside, mounts, list(roots))
    if cleared.is_starting:
        return [SetAside(mount, [], "a server is starting") for mount in mounts.writable or ["/"]]
    return [*cleared.roots, *(SetAside(mount, [], _TOO_LARGE) for mount in cleared.unsearched)]


def set_aside_before_start(node: Environment) -> list[Message]:
    """Clears what a server went on to compile after a write."""
    try:
        mounts = _marked(node)
        roots = node.call(in_mounts.set_aside_before_start, mounts) if mounts else []
    except PatchbayError:  # The start must follow. `doubts_after_start` then judges it.
        return []
    return _notes(roots)


def doubts_after_start(node: Environment) -> list[Message]:
    """With --restart-with, the old server may have compiled until that command stopped it."""
    mounts = _marked(node)
    if mounts is None or node.call(in_mounts.settle_after_start, mounts):
        return []
    again = Hint("Clear the cache and start again", "restart")
    return [again, _name_the_cache("If that is not enough", "DIR")]


def stale_caches(node: Environment) -> list[Finding]:
    """What an earlier write could not clear. Only reads."""
    mounts = _marked(node)
    if not mounts or not node.call(in_mounts.may_be_stale, mounts):
        return []
    return [Finding(Kind.STALE_CACHE, None, _MAY_BE_STALE, _remedy(node), node=node.label)]


def _set_aside(node: Environment) -> Cleared:
    engine = node.link.engine
    assert engine
    return node.call(in_mounts.set_aside, _cache_mounts(engine, engine.inspect()))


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


def _set_aside_for_sharer(name: str, target: str) -> Said:
    with closing(Scope(on=[target])) as scope:
        sharer = scope.for_reading().environments[0]
        notes, findings = _said(sharer, _set_aside(sharer))
    findings = [
        finding._replace(
            reason=f"In {name}: {finding.reason}",
            next_step=finding.next_step and finding.next_step._replace(scope=("--on", target)),
        )
        for finding in findings
    ]
    return Said([f"In {name}: {note}" for note in notes], findings)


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


def _code_mounts(node: Environment, container: Container) -> list[str]:
    """Those that bring code, and not the cache hook with it."""
    mounts = [mount for mount in mounts_of(container) if mount.has_code(node.install)]
    return [mount.destination for mount in mounts if not mount.has_site_packages(node.install)]


def _marked(node: Environment) -> CacheMounts | None:
    if (engine := node.link.engine) is None:
        return None
    container = engine.inspect()
    return _cache_mounts(engine, container) if node.call(in_mounts.is_marked, _writable(container)) else None


def _writable(container: Container) -> list[str]:
    return [mount.destination for mount in mounts_of(container) if mount.is_writable]


def _cache_mounts(engine: Engine, container: Container) -> CacheMounts:
    running = set(engine.run("ps", "--quiet", "--no-trunc").split()) - {container.id}
    return CacheMounts(_writable(container), container.id, sorted(running))


def _remedy(node: Environment) -> Hint:
    if node.link.is_ephemeral():
        return Hint("Once the server is up, clear the cache", "caches", flags=("--set-aside",))
    return Hint("Stop it, clear the cache and start it again", "restart")


def _name_the_cache(lead: str, root: str) -> Hint:
    return Hint(f"{lead}, clear the cache by its name", "caches", flags=("--set-aside", "--cache-root", root))


def _notes(roots: list[SetAside]) -> list[Message]:
    cleared = [root.root for root in roots if root.paths and not root.problem]
    return [f"The compile cache in {root} was set aside, which costs one slower start." for root in cleared]
