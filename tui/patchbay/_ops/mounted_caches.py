"""Keeps what other code compiled from a container that mounts code, and so may start with no cache hook.

Its plain caches are cleared whenever that code changes. Where the image or another container fills them, that
is not enough: the container gets the hook for good, and a new one fails gates until it has it too.
"""

from __future__ import annotations

import math
import posixpath
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import cached_property
from typing import NamedTuple

from patchbay._ops.environments import Environment, Scope
from patchbay._ops.host_folders import other_users
from patchbay._ops.origins import Mount, mount_of, mounts_of
from patchbay._pipeline.verdict import Finding, Kind, Weight
from patchbay._target.caches import folders, hook, hookless, in_mounts
from patchbay._target.caches.folders import SetAside
from patchbay._target.caches.in_mounts import CacheMounts, Caches, Cleared, PlainCache
from patchbay._target.caches.prebuilt import is_kernel_source
from patchbay._target.core.errors import Hint, Message, PatchbayError
from patchbay._target.system.files import is_within
from patchbay._transports.engine import LONGEST_START_SECONDS, Container, DownError, Engine, is_server_command

_STILL_STARTING = "A start with no cache hook, as in a new container, may run old code that compiles now."
_TOO_LARGE = "it is too large to search for caches"
_MAY_BE_STALE = "A start with no cache hook, as in a new container, may run old code from the compile cache."
_INHERITED = "Another container compiled what {} holds. If that had other code, this one runs it too."
_OWN_CACHE = "Give it a writable VLLM_CACHE_ROOT of its own."


class Said(NamedTuple):
    notes: list[Message]
    findings: list[Finding]


class _Unclearable(NamedTuple):
    root: str
    cause: str
    is_suspect: bool  # it may hold what other code compiled, by now
    is_shared: bool = False


def caches_at_risk(node: Environment, by_code: bool = True) -> MountedCaches | None:
    """Those of a container that has a mark, or, with `by_code`, that mounts code or shares such a cache."""
    if node.link.engine is None:
        return None
    caches = MountedCaches(node, node.link.engine)
    meets_mounted_code = by_code and (caches.mounts.code or node.link.call(in_mounts.emptied_at, []))
    return caches if meets_mounted_code or caches.is_marked else None


class MountedCaches:
    """One look at a container's plain caches."""

    def __init__(self, node: Environment, engine: Engine) -> None:
        self._node, self._engine, self._container = node, engine, engine.inspect()

    @cached_property
    def is_marked(self) -> bool:
        return self._node.call(in_mounts.is_marked, self.mounts)

    @property
    def may_be_stale(self) -> bool:
        """Whether a cache that can be cleared may hold what the mounted code compiled before a change."""
        return self._caches.is_unsettled or self._has_changed()

    @property
    def is_unproven(self) -> bool:
        """Whether a cache that earlier containers may have filled lacks a stamp."""
        unstamped = (cache for cache in self._clearable if not cache.stamped and self._mount_of(cache))
        return self._caches.is_filling or any(cache.oldest < math.inf for cache in unstamped)

    @property
    def is_doubted(self) -> bool:
        can_hook = self._node.install.writable
        return self.may_be_stale or bool(self._suspects_in_use() or (not can_hook and self._inherited))

    @property
    def needs_hook(self) -> bool:
        """Whether code or cache may change without Patchbay, which only the hook can follow.

        Nothing tells what code a container that is gone had.
        """
        is_changed = self._has_changed() and not self.is_marked
        return is_changed or bool(self._to_leave or self._inherited)

    def unclearable(self) -> list[Finding]:
        """For a write to the mounted code."""
        is_hooked = self._node.install.writable
        who, weight = ("A new", Weight.SAID) if is_hooked else ("This", Weight.FAILS_WRITE)
        return [
            Finding(Kind.NOT_LASTING, None, _may_run(f"{who} container", cache), None, weight)
            for cache in self._unclearable
        ]

    def stuck(self) -> list[SetAside]:
        return [SetAside(one.root, [], f"it {one.cause}") for one in self._unclearable if not one.is_shared]

    def findings(self) -> list[Finding]:
        reasons, weight = [_MAY_BE_STALE] if self.may_be_stale else self._suspects_in_use(), Weight.FAILS_GATE
        if not reasons:
            reasons, weight = list(map(_INHERITED.format, self._inherited_in_use())), Weight.SAID
        node = self._node
        return [
            Finding(Kind.STALE_CACHE, None, reason, _remedy(node), weight, node.label) for reason in reasons
        ]

    def set_aside(self, roots: Sequence[str] = (), with_kernels: bool = False) -> Cleared:
        mounts = self._with_running()._replace(with_kernels=with_kernels)
        return self._node.call(in_mounts.set_aside, mounts, list(roots))

    def before_start(self, by_command: bool) -> list[Message]:
        """A command may make a new container, with no hook, and nothing proves what a plain cache holds."""
        if self.needs_hook:
            with suppress(PatchbayError):  # `doubts_after_start` judges what comes of it.
                self._node.call(folders.leave_plain)
        if self.may_be_stale:
            # With no mounted code, its mark stands for an edit by hand, which may have been to a kernel.
            mounts = self.mounts._replace(with_kernels=not self.mounts.code)
            return _notes(self._node.call(in_mounts.set_aside_before_start, mounts))
        if by_command or not self._node.install.writable or not self.mounts.code:
            shared = [cache.root for cache in self._to_leave if cache.is_shared]
            roots = list(
                dict.fromkeys([*shared, *(self._built(before=math.inf) if by_command else self._inherited)])
            )
            return _notes(self._node.link.call(in_mounts.clear, roots, self.mounts))
        return []

    def doubts_after_start(self, by_command: bool) -> list[Message]:
        """A --restart-with command may have changed the code, or let the old server compile for a while."""
        if self.is_marked:
            is_stale = not self._node.call(in_mounts.settle_after_start, self._with_running())
        else:
            is_stale = (by_command and self._has_changed(trusts_stamp=True)) or bool(self._inherited_in_use())
        again = Hint("Clear the cache and start again", "restart")
        if is_stale:
            return [again, _name_the_cache("If that is not enough", "DIR")]
        suspects = self._suspects_in_use()
        return [*suspects, again] if suspects else []

    @cached_property
    def mounts(self) -> CacheMounts:
        mounts, package = mounts_of(self._container), self._node.install.package_dir
        code = [mount.destination for mount in self._code_of(self._container)]
        if f"{self._node.install.site_packages}/{hook.STARTER}" in code:  # An overlay brings the hook.
            code = []
        return CacheMounts(
            writable=[mount.destination for mount in mounts if mount.is_writable],
            read_only=[mount.destination for mount in mounts if not mount.is_writable],
            code=[package if is_within(package, place) else place for place in code],  # not a whole checkout
            container=self._container.id,
        )

    @cached_property
    def _caches(self) -> Caches:
        return self._node.call(in_mounts.look, self.mounts)

    @property
    def _clearable(self) -> list[PlainCache]:
        plain = self._caches.plain if self.mounts.code else ()
        return [cache for cache in plain if cache.needs_clearing and not self._is_baked(cache)]

    @property
    def _own(self) -> Sequence[PlainCache]:
        """The root that its variables name, if that is in use, else any. And any `cache_dir`."""
        plain = self._caches.plain
        is_in_use = any(cache.stamped or cache.oldest < math.inf for cache in plain[:1])
        return [cache for cache in plain if cache is plain[0] or cache.is_cache_dir or not is_in_use]

    @property
    def _inherited(self) -> list[str]:
        return self._built(before=self._container.created)

    def _built(self, before: float) -> list[str]:
        return [cache.root for cache in self._own if cache in self._clearable and cache.oldest < before]

    def _has_changed(self, trusts_stamp: bool = False) -> bool:
        """The same code may have been away and come back since its stamp, so times count too."""
        return any(
            cache.oldest < math.inf
            if cache.stamped and not cache.fits_stamp
            else cache.is_outdated and not (trusts_stamp and cache.fits_stamp)
            for cache in self._clearable
        )

    @cached_property
    def _unclearable(self) -> list[_Unclearable]:
        found = []
        for cache in self._own:
            if not self.mounts.code:
                if cache.stamped and cache.oldest < math.inf:
                    is_suspect = cache.oldest < self._container.started
                    found.append(
                        _Unclearable(cache.root, "served a container that mounts code", is_suspect, True)
                    )
            elif self._is_baked(cache):
                found.append(_Unclearable(cache.root, "comes with the image", True))
            elif not cache.is_writable and cache.oldest < math.inf:
                found.append(_Unclearable(cache.root, "is read-only", cache.is_outdated))
            elif others := self._with_other_code(cache):
                cause = f"it shares with {', '.join(others)}: either may run the other's code"
                is_suspect = any(self._may_have_filled(other, cache) for other in others.values())
                found.append(_Unclearable(cache.root, cause, is_suspect, is_shared=True))
        return found

    @property
    def _suspects(self) -> list[_Unclearable]:
        return [cache for cache in self._unclearable if cache.is_suspect]

    @property
    def _to_leave(self) -> list[_Unclearable]:
        """At the next start. What a container with no mounted code has built by then is suspect too."""
        return self._suspects if self.mounts.code else self._unclearable

    def _suspects_in_use(self) -> list[str]:
        return [_may_run("It", cache) for cache in self._suspects if self._is_in_use(cache.root)]

    def _inherited_in_use(self) -> list[str]:
        return list(filter(self._is_in_use, self._inherited))

    def _is_in_use(self, root: str) -> bool:
        return self._node.call(hook.next_folder, root) == root

    def _is_baked(self, cache: PlainCache) -> bool:
        return not self._mount_of(cache) and cache.oldest < self._container.created

    def _with_other_code(self, cache: PlainCache) -> dict[str, Container]:
        """The other containers that may serve from this cache, with other code."""
        mount = self._mount_of(cache)
        users = other_users(self._node, [mount.on_host(cache.root)]) if mount else {}
        return {
            name: other
            for name, (other, places) in users.items()
            if any(mount.is_writable and _may_cache_in(other, place) for place, mount in places.items())
            if other.starts_a_server or (other.is_running and self._serves(other))
            if not self._has_our_code(other)
        }

    def _serves(self, other: Container) -> bool:
        with suppress(PatchbayError):
            return is_server_command(self._engine.run("top", other.id))
        return False

    def _has_our_code(self, other: Container) -> bool:
        host, both = self._node.link.engine_host, (self._code_of(self._container), self._code_of(other))
        ours, theirs = ([mount.destination for mount in mounts] for mounts in both)
        if other.image_id != self._container.image_id or ours != theirs or not host:
            return False
        pairs = [(one.source, two.source) for one, two in zip(*both, strict=True) if one.source != two.source]
        return all(host.call(in_mounts.hold_same_code, *pair) for pair in pairs)

    def _may_have_filled(self, other: Container, cache: PlainCache) -> bool:
        """It has started since the cache was emptied, or was still starting when something was built."""
        if cache.oldest > (other.now if other.is_running else other.finished):
            return False
        compiled_until = min(other.started + LONGEST_START_SECONDS, self._container.started)
        return other.started > cache.stamped or cache.oldest < compiled_until

    def _mount_of(self, cache: PlainCache) -> Mount | None:
        return mount_of(mounts_of(self._container), cache.root)

    def _code_of(self, container: Container) -> list[Mount]:
        code = (mount for mount in mounts_of(container) if mount.outlives_hook(self._node.install))
        return sorted(code, key=lambda mount: mount.destination)

    def _with_running(self) -> CacheMounts:
        running = set(self._engine.run("ps", "--quiet", "--no-trunc").split())
        return self.mounts._replace(running=sorted(running - {self._container.id}))


def set_aside_after_write(node: Environment) -> Said:
    """For a write to mounted code, while its files are in place."""
    assert node.link.engine
    return _said(node, MountedCaches(node, node.link.engine).set_aside())


def set_aside_for_sharer(name: str, target: str, is_idle: bool) -> Said:
    """For a container that the write does not name, and whose code it changes, or finds changed already."""
    scope, on = Scope(on=[target]), ("--on", target)
    with closing(scope):
        try:
            found = ((node, caches_at_risk(node)) for node in scope.for_reading().environments)
            node, caches = next((node, caches) for node, caches in found if caches and caches.mounts.code)
            if is_idle and not caches.is_doubted and not caches.is_unproven:
                return Said([], [])
            if unclearable := caches.unclearable():
                node.call(folders.leave_plain)
            notes, findings = _said(node, caches.set_aside())
        except DownError:
            way = Hint("Once it can, clear that", "caches", flags=("--set-aside",), scope=on)
            reason = f"{name} cannot be opened, and may cache the old code."
            return Said([], [Finding(Kind.NOT_LASTING, None, reason, way, Weight.FAILS_WRITE)])
        except (PatchbayError, StopIteration):  # It has no vLLM that runs this code, or no Python.
            return Said([], [])
    findings = [
        finding._replace(
            reason=f"In {name}: {finding.reason}",
            next_step=finding.next_step and finding.next_step._replace(scope=on),
        )
        for finding in (*findings, *unclearable)
    ]
    return Said([f"In {name}: {note}" for note in notes], findings)


def set_aside_on_request(node: Environment, roots: Sequence[str]) -> list[SetAside] | None:
    """Its part of `caches --set-aside`. None if it has no mark, and mounts no code or `roots` are named."""
    caches = caches_at_risk(node, by_code=not roots)
    if caches is None:
        return None
    cleared = caches.set_aside(roots, with_kernels=True)
    if cleared.is_starting:
        return [SetAside(place, [], "a server is starting") for place in caches.mounts.writable or ["/"]]
    unsearched = [SetAside(mount, [], _TOO_LARGE) for mount in cleared.unsearched]
    return [*cleared.roots, *unsearched, *([] if node.install.writable else caches.stuck())]


def set_aside_for_successor(node: Environment, with_kernels: bool) -> list[SetAside]:
    """`caches --set-aside` in any other container, whose start may name a cache that its variables do not."""
    if node.link.engine:
        mounts = MountedCaches(node, node.link.engine).mounts
    else:  # Patchbay may itself run in the container.
        mounts = CacheMounts(node.call(hookless.caches_in_mounts), read_only=[], code=[], container="")
    mounts = mounts._replace(with_kernels=with_kernels)
    return node.call(in_mounts.clear_unless_starting, mounts) if mounts.writable or node.link.engine else []


def set_aside_stray_builds(node: Environment, paths: Sequence[str]) -> Said:
    """After a write, for files with edits whose builds no hook kept apart."""
    with_kernels = any(map(is_kernel_source, paths))
    try:
        node.call(folders.leave_plain)  # or those edits would fill it again, if they came back
        if node.link.engine:  # What must wait gets a mark, which gates and the next restart find.
            notes, findings = _said(node, MountedCaches(node, node.link.engine).set_aside((), with_kernels))
            return Said(notes, [finding._replace(weight=Weight.SAID) for finding in findings])
        roots = set_aside_for_successor(node, with_kernels)
    except PatchbayError as error:  # The write stands.
        roots = [SetAside("a mount", [], error.one_line())]
    if left := [root.root for root in roots if root.problem or root.is_in_use]:
        reason = f"A new container may run what those edits compiled, from a cache in {', '.join(left)}."
        way = Hint("Once no server is starting, clear it", "caches", flags=("--set-aside",))
        return Said(_notes(roots), [Finding(Kind.NOT_LASTING, None, reason, way, Weight.SAID, node.label)])
    return Said(_notes(roots), [])


def set_aside_before_start(node: Environment, by_command: bool) -> list[Message]:
    with suppress(PatchbayError):  # The start must follow. `doubts_after_start` then judges it.
        if caches := caches_at_risk(node):
            return caches.before_start(by_command)
    return []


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


def _may_cache_in(container: Container, place: str) -> bool:
    variables = dict(one.partition("=")[::2] for one in container.inspected["Config"].get("Env") or ())
    named = variables.get("VLLM_CACHE_ROOT")
    return posixpath.normpath(named) == place if named else place.endswith("/vllm")


def _may_run(who: str, cache: _Unclearable) -> str:
    return f"{who} may run other code from {cache.root}, which {cache.cause}. {_OWN_CACHE}"


def _remedy(node: Environment) -> Hint:
    if node.link.is_ephemeral():
        return Hint("Once the server is up, clear the cache", "caches", flags=("--set-aside",))
    return Hint("Stop it, clear the cache and start it again", "restart")


def _name_the_cache(lead: str, root: str) -> Hint:
    return Hint(f"{lead}, clear the cache by its name", "caches", flags=("--set-aside", "--cache-root", root))


def _notes(roots: list[SetAside]) -> list[Message]:
    cleared = [root.root for root in roots if root.paths and not root.problem]
    return [f"The compile cache in {root} was set aside, which costs one slower start." for root in cleared]
