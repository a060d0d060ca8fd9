"""A container as it would be if it were made anew from some image: its mounts, and what its start does."""

from __future__ import annotations

import re
from collections import Counter
from contextlib import ExitStack
from functools import cached_property
from typing import NamedTuple

from patchbay._ops.dialogue import Dialogue, long_call
from patchbay._ops.environments import Environment
from patchbay._ops.origins import mounts_of
from patchbay._ops.trial import Build
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.requests import Change
from patchbay._target.scripts import start_run
from patchbay._target.system.files import is_within
from patchbay._transports.engine import Container, Engine
from patchbay._transports.scratch import Image, Scratch, variables_of

START_SECONDS = 600
# Their sockets and devices take writes even when they are mounted read-only.
_OF_THE_HOST = ("/dev", "/proc", "/sys", "/run", "/var/run")


class Deployment(NamedTuple):
    """The container that is to get another image."""

    environment: Environment
    engine: Engine
    container: Container
    image: Image

    @property
    def variables(self) -> dict[str, str]:
        """Those that it sets itself."""
        given = variables_of(self.container.inspected["Config"])
        return dict(given.items() - self.image.variables.items())

    def setting_on(self, image: Image, key: str) -> str:
        own = self.container.inspected["Config"].get(key) or ""
        is_inherited = own.rstrip("/") == (self.image.config.get(key) or "").rstrip("/")
        return (image.config.get(key) or "") if is_inherited else own

    def command_on(self, image: Image) -> list[str]:
        """Its command, with what it took from its image taken from that one."""
        command = list(self.container.command)
        entrypoint, arguments = (self.image.config.get(key) or [] for key in ("Entrypoint", "Cmd"))
        rest = command[len(entrypoint) :]
        # Where the image has no entrypoint, a whole command of the container's own needs none.
        if command[: len(entrypoint)] != entrypoint or (not entrypoint and rest != arguments):
            return command
        rest = (image.config.get("Cmd") or []) if rest == arguments else rest
        return [*(image.config.get("Entrypoint") or ()), *rest] or command


class Rehearsal:
    """Throw-away containers of one image. Each is made when it is first needed, and ends with `stack`."""

    def __init__(self, deployment: Deployment, image: Image, stack: ExitStack) -> None:
        self._deployment, self.image, self._stack = deployment, image, stack

    def _scratch(self, mounts: dict[str, str]) -> Scratch:
        _, engine, container, _ = self._deployment
        return self._stack.enter_context(Scratch(engine, container, self.image, mounts))

    @cached_property
    def plain(self) -> Environment:
        """The image as it is."""
        link, live = self._scratch({}).link(), self._deployment.environment.install
        link.open(live.python)
        installs, searched = link.discover(None)
        found = [install for install in installs if install.site_packages == live.site_packages] or installs
        if len(found) != 1:
            title = f"{self.image.name} has {len(found) or 'no'} vLLM, and none in {live.site_packages}."
            places = [install.site_packages for install in found] or searched
            raise PatchbayError(title, places, "Check that it is the image that you mean.")
        return Environment(link, found[0])

    @cached_property
    def _mounts(self) -> dict[str, str]:
        mounts = {
            mount.destination: mount.source
            for mount in reversed(mounts_of(self._deployment.container))
            if mount.source != "/" and not any(is_within(mount.source, folder) for folder in _OF_THE_HOST)
        }
        plain = self._deployment.environment.link.call(start_run.plain_places, list(mounts))
        return {place: mounts[place] for place in plain}

    @cached_property
    def _with_mounts(self) -> Scratch:
        return self._scratch(self._mounts)

    @cached_property
    def deployed(self) -> Environment:
        """The image with the container's mounts, and after `start` with that one's changes."""
        link = self._with_mounts.link()
        link.open(self.plain.install.python)
        return Environment(link, self.plain.install)

    def start(self, dialogue: Dialogue) -> tuple[start_run.StartRun, dict[str, Change]]:
        """Runs the container's command, as far as its server."""
        deployment, (root, install) = self._deployment, self.deployed
        folder = deployment.setting_on(self.image, "WorkingDir") or "/"
        root.call(start_run.prepare, install, folder, list(self._mounts))
        link = self._with_mounts.link(deployment.setting_on(self.image, "User") or "0")
        link.open(install.python)
        command, label = deployment.command_on(self.image), f"Running its start on {self.image.name}"
        arguments = (install, command, deployment.variables, folder, START_SECONDS)
        ran = long_call(link, dialogue, label, start_run.run, *arguments)
        before, after = (Build(where).contents(ran.changed) for where in (self.plain, self.deployed))
        changes = [Change(path, before[path], after[path]) for path in ran.changed]
        return ran, {change.path: change for change in changes if change.before != change.after}


# Compares two changes to versions of one file. A script need not mind the lines around its own, so a
# patch's exact context would raise false alarms.


def _words(content: bytes | None) -> Counter[bytes]:
    return Counter(re.findall(rb"\w+|[^\w\s]", content or b""))


def _lines(content: bytes | None) -> Counter[bytes]:
    return Counter((content or b"").splitlines())


def does_the_same(change: Change, other: Change) -> bool:
    """Whether `other` adds and removes all the words that `change` does."""
    before, after, start, end = map(_words, (change.before, change.after, other.before, other.after))
    return other.before != other.after and after - before <= end - start and before - after <= start - end


def has_change(content: bytes | None, change: Change) -> bool:
    """Whether a text has the lines that a change adds, and lacks those that it removes."""
    if content == change.after or content is None or change.after is None:
        return content == change.after
    before, after, now = map(_lines, (change.before, change.after, content))
    added, removed = after - before, before - after
    return (
        bool(added or removed)
        and all(now[line] >= after[line] for line in added)
        and all(now[line] <= after[line] for line in removed)
    )
