"""What a container mounts, as its host sees it: the folders, what was replaced, and who else mounts it.

Nothing here writes.
"""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from patchbay._ops.environments import Environment
from patchbay._ops.origins import Inquiry, Mount, mounts_of
from patchbay._pipeline.verdict import Finding, Kind
from patchbay._target.audit.traces import (
    code_digests,
    inodes,
    on_host,
    start_digests,
)
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.install import Install
from patchbay._target.core.text import few_in_a_line
from patchbay._target.system.files import is_within
from patchbay._transports.containers import SIDECAR_LABEL
from patchbay._transports.engine import Container


def host_folder(inquiry: Inquiry, folder: str) -> Environment:
    """Such a folder as a node of a write. A volume's belongs to the engine, so the container enters it."""
    link, volume = inquiry.environment.link, None
    for mount in inquiry.mounts:
        if not mount.is_bind and mount.source == folder:
            folder, volume = mount.destination, folder
            break
    assert link.engine_host is not None
    install = Install(folder, f"{folder}/vllm", None, None, None, False, True, is_on_host=True, volume=volume)
    return Environment(link if volume else link.engine_host, install)


def mounted_mods(inquiry: Inquiry) -> list[str]:
    """The folder, in the container, of each exported mod that it mounts and runs at its start."""
    folders = [
        posixpath.dirname(script.path) for script in inquiry.scripts if script.is_mod and script.is_run
    ]
    return [folder for folder in folders if (mount := inquiry.mount_of(folder)) and mount.is_bind]


def with_histories(inquiry: Inquiry) -> list[Environment]:
    """The folders of the host in which Patchbay has written something that this container mounts."""
    link, install = inquiry.environment
    sources = [mount.source for mount in inquiry.mounts if mount.is_bind]
    mods = list(filter(None, map(inquiry.on_host, mounted_mods(inquiry))))
    volumes = {
        mount.destination: mount.source
        for mount in inquiry.mounts
        if not mount.is_bind and not mount.has_site_packages(install)
    }
    found = link.call(on_host, list(volumes)) if volumes else {}
    folders = [volumes[path] for path, place in found.items() if place.has_history_inside]
    if link.engine_host and sources:
        with suppress(PatchbayError):  # A host with no Python has had no write either.
            found = link.engine_host.call(on_host, [*sources, *mods])
            beside = [found[path].real for path in sources if found[path].has_history_beside]
            folders += map(posixpath.dirname, beside)
            folders += [found[path].real for path in mods if found[path].has_history_inside]
    return [host_folder(inquiry, folder) for folder in dict.fromkeys(folders)]


def hosts_of(environment: Environment) -> list[Environment]:
    """As `with_histories`, for any environment."""
    engine = environment.link.engine
    return with_histories(Inquiry(environment, engine, [])) if engine else []


class User(NamedTuple):
    container: Container
    places: dict[str, Mount]  # where it has each of the paths that it mounts, and by which mount


def other_users(environment: Environment, paths: Sequence[str]) -> dict[str, User]:
    """The engine's other containers that mount any of these paths of the host, by name."""
    engine, host, users = environment.link.engine, environment.link.engine_host, {}
    if not engine or not host or not paths:
        return {}
    with suppress(PatchbayError):
        ours, *everyone = engine.inspect_all([engine.name, *engine.run("ps", "--all", "--quiet").split()])
        others = [
            container
            for container in everyone
            if container.id != ours.id
            if SIDECAR_LABEL not in (container.inspected["Config"].get("Labels") or ())
        ]
        sources = sorted({mount.source for container in others for mount in mounts_of(container)})
        found = host.call(on_host, [*paths, *sources]) if sources else {}
        for container in others:
            places = {
                mount._replace(source=source).in_container(found[path].real): mount
                for mount in mounts_of(container)
                for path in paths
                if is_within(found[path].real, source := found[mount.source].real)
            }
            users[container.inspected["Name"].lstrip("/")] = User(container, places)
    return {name: users[name] for name in sorted(users) if users[name].places}


class Replaced(NamedTuple):
    """The host's paths of what the next start will read in place of what a running container has."""

    code: list[str]
    start: list[str]  # a script or a mod, of which nothing can then be said

    def findings(self, environment: Environment, then: str = "check it again") -> list[Finding]:
        if not (paths := sorted({*self.code, *self.start})) or not (engine := environment.link.engine):
            return []
        reason = (
            f"The next start runs other code: the host has replaced or removed {few_in_a_line(paths, 3)}. "
            f"Stop the container, so that it lets go of its copy, then {then}: {engine.typed('stop')}"
        )
        return [Finding(Kind.UNDONE_AT_START, None, reason, node=environment.label)]


def detached(environment: Environment, mounts: Iterable[Mount]) -> list[Mount]:
    """The mounts for which a running container still has a file or folder that the host no longer has there.

    An editor or git saves by renaming, and a mount keeps what it found at the start.
    """
    link, binds = environment.link, [mount for mount in mounts if mount.is_bind]
    if link.engine_host is None or not binds:
        return []
    inside = link.call(inodes, [mount.destination for mount in binds])
    try:
        outside = link.engine_host.call(inodes, [mount.source for mount in binds])
    except PatchbayError:  # The host has no Python.
        return []
    return [
        mount
        for mount, ours, theirs in zip(binds, inside, outside, strict=True)
        if ours and (ours.number != theirs.number if theirs else ours.is_removed)
    ]


def replaced_mounts(environment: Environment) -> Replaced:
    link, install = environment
    engine, host = link.engine, link.engine_host
    if not engine or not host or not (mounts := detached(environment, mounts_of(engine.inspect()))):
        return Replaced([], [])

    def differing(places: dict[str, Mount], digests: Callable[[list[str]], Sequence[object]]) -> list[str]:
        on_host = [mount.on_host(path) for path, mount in places.items()]
        found = zip(places.values(), link.call(digests, [*places]), host.call(digests, on_host), strict=True)
        return sorted({mount.source for mount, ours, theirs in found if ours is None or ours != theirs})

    code = {mount.destination: mount for mount in mounts if mount.has_code(install)}
    inquiry = Inquiry(environment, engine, [])
    start = {path: mount for path in inquiry.sought if (mount := inquiry.mount_of(path)) in mounts if mount}
    return Replaced(differing(code, code_digests), differing(start, start_digests))
