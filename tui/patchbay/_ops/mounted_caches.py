"""Keeps what a mounted file's old code compiled from the next container, which has no cache hook."""

from __future__ import annotations

from collections.abc import Sequence

from patchbay._ops.environments import Environment
from patchbay._ops.origins import mounts_of
from patchbay._pipeline.verdict import Finding, Kind, Weight
from patchbay._target.caches import in_mounts
from patchbay._target.caches.folders import SetAside
from patchbay._target.caches.in_mounts import CacheMounts
from patchbay._target.core.errors import Hint, Message, PatchbayError
from patchbay._transports.engine import Container, Engine

_STILL_STARTING = "A start with no cache hook, as in a new container, may run old code that compiles now."
_TOO_LARGE = "it is too large to search for caches"
_MAY_BE_STALE = "A start with no cache hook, as in a new container, may run old code from the compile cache."


def set_aside_after_write(node: Environment) -> tuple[list[Message], list[Finding]]:
    """For a write to mounted code, while its files are in place. Returns notes and findings."""
    engine = node.link.engine
    assert engine
    cleared = node.call(in_mounts.set_aside, _cache_mounts(engine, engine.inspect()))
    causes = [(root.root, root.problem, root.root) for root in cleared.roots if root.problem]
    causes += [(mount, _TOO_LARGE, "DIR") for mount in cleared.unsearched]
    findings = []
    for place, problem, named in causes:
        reason = f"A new container may run old code from {place}: {problem}."
        way = _name_the_cache("With the server stopped", named)
        findings.append(Finding(Kind.NOT_LASTING, None, reason, way, Weight.FAILS_WRITE, node.label))
    if cleared.is_starting or cleared.may_be_starting:
        weight = Weight.FAILS_WRITE if cleared.is_starting else Weight.SAID
        findings.append(Finding(Kind.STALE_CACHE, None, _STILL_STARTING, _remedy(engine), weight, node.label))
    return _notes(cleared.roots), findings


def set_aside_on_request(node: Environment, roots: Sequence[str]) -> list[SetAside] | None:
    """Its part of `caches --set-aside`. None if it has no mark, and mounts no code or `roots` are named."""
    if (engine := node.link.engine) is None:
        return None
    mounts = _marked(node)
    if mounts is None:
        container, install = engine.inspect(), node.install
        code = [mount for mount in mounts_of(container) if mount.has_code(install)]
        if roots or all(mount.has_site_packages(install) for mount in code):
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
    engine, mounts = node.link.engine, _marked(node)
    if not engine or not mounts or not node.call(in_mounts.may_be_stale, mounts):
        return []
    return [Finding(Kind.STALE_CACHE, None, _MAY_BE_STALE, _remedy(engine), node=node.label)]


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


def _remedy(engine: Engine) -> Hint:
    if engine.inspect().auto_remove:
        return Hint("Once the server is up, clear the cache", "caches", flags=("--set-aside",))
    return Hint("Stop it, clear the cache and start it again", "restart")


def _name_the_cache(lead: str, root: str) -> Hint:
    return Hint(f"{lead}, clear the cache by its name", "caches", flags=("--set-aside", "--cache-root", root))


def _notes(roots: list[SetAside]) -> list[Message]:
    cleared = [root.root for root in roots if root.paths and not root.problem]
    return [f"The compile cache in {root} was set aside, which costs one slower start." for root in cleared]
