"""Turns the value of `--on` into a link."""

from __future__ import annotations

import atexit
import os
import threading
import time
from collections.abc import Callable
from typing import cast

from patchbay._target.core import codec
from patchbay._target.core.errors import Hint, PatchbayError, UsageError, option_hint
from patchbay._target.core.install import Discovery, Install, Process
from patchbay._target.core.requests import Prepared, is_write_step
from patchbay._target.discovery import vllm_processes
from patchbay._target.rpc import wire
from patchbay._transports import containers, sidecar, ssh
from patchbay._transports.connection import Connection
from patchbay._transports.engine import ENGINES, Container, DownError, Engine
from patchbay._transports.link import Link, LocalLink, Params, Result
from patchbay._transports.route import TARGET_FORMS, LinkError, Route, bad_target


class RemoteLink(Link):
    """A link that runs its calls over one connection. Once that is lost, the next call makes another."""

    def __init__(self, route: Route) -> None:
        self.name = route.name
        self.short_name = route.short_name
        self.host = route.host
        self.login = route.login
        self.container = route.container
        self.is_image = route.is_image
        self.route = route
        self._env: str | None = None
        self._lock = threading.Lock()
        self._connection: Connection | None = None
        self._has_ended = False

    def call(self, function: Callable[Params, Result], *args: Params.args, **kwargs: Params.kwargs) -> Result:
        reply = self._connected().call(function, args, kwargs)
        try:
            return cast(Result, codec.checked(codec.annotations_of(function)["return"], reply))
        except codec.DecodeError as error:
            raise LinkError(
                f"{self.name} sent a reply that makes no sense.",
                [f"It is not what {function.__name__} returns."],
                option_hint("Check its Python, or name another", "--env", "/path/to/bin/python"),
            ) from error

    def _discover_all(self) -> tuple[Discovery, vllm_processes.Servers]:
        return self.call(vllm_processes.discover_all)

    def open(self, env: str | None) -> None:
        self._env = env or self._env

    def serving(self, install: Install) -> list[Process]:
        return self.call(vllm_processes.serving, install)

    def is_ephemeral(self) -> bool:
        return self.route.is_ephemeral(self._fact)

    @property
    def image(self) -> str | None:
        return self.route.image(self._fact)

    @property
    def image_target(self) -> str | None:
        image = self.route.image_id(self._fact)
        return image and f"{self.host}image:{image}"

    def _fact(self, key: str) -> str | None:
        child = self._connected().established()
        return child.fact(key) if child else None

    def close(self) -> None:
        with self._lock:
            connection, self._connection = self._connection, None
        if connection:
            atexit.unregister(self.close)
            connection.close()
            self.route.clean_up()

    def end(self) -> None:
        self._has_ended = True
        self.close()

    def _require_open(self) -> None:
        if self._has_ended:
            raise LinkError(f"The link to {self.name} was closed.")

    def _connected(self) -> Connection:
        with self._lock:
            self._require_open()
            if self._connection is None:
                atexit.register(self.close)
            if self._connection is None or self._connection.failure:
                self._connection = Connection(self.route, self._env)
            return self._connection


STATE_KEPT_SECONDS = 2.0
JUST_STARTED_SECONDS = 5.0
_KILLED_STATUS = 137
# The parts of `_target` whose calls, write steps aside, only read, and so can be made twice.
_READERS = (
    *("audit", "caches", "core", "discovery", "packages", "store", "transaction", "verify"),
    *("servers.listening", "servers.start_secrets", "servers.asking.api_keys"),
)
_REPEATS = 2  # The engine may learn of the container's end only after our process there was killed by it.


class ContainerLink(RemoteLink):
    """Runs each call in the container if that is up, and else in a sidecar on its files.

    A container in a restart loop is written from the sidecar even while it is up, since its next crash would
    kill the writer. The engine is asked only once something has failed, so a healthy container pays nothing.
    """

    engine: Engine
    engine_host: Link

    def __init__(self, route: containers.ContainerRoute) -> None:
        super().__init__(route)
        self.engine = route.engine
        self.engine_host = RemoteLink(route.engine.via) if route.host else LocalLink()
        if route.host:
            self.engine_host.name = route.host.removesuffix("/")
        self._user = route.user
        self._choosing = threading.RLock()
        self._seen: Container | None = None  # kept while it is down or may be looping
        self._seen_when = (0.0, 0)  # the time, and the engine's count of changes
        self._sidecar: RemoteLink | None = None
        self._sidecar_of = ""  # the container's id
        self._calls_in_sidecar = 0
        self._open_writes: dict[str, bool] = {}  # by token: whether it is in the sidecar

    @property
    def container_state(self) -> str:
        return seen.state if (seen := self._seen) else "running"

    def call(self, function: Callable[Params, Result], *args: Params.args, **kwargs: Params.kwargs) -> Result:
        if is_write_step(function):
            return self._write(function, *args, **kwargs)
        in_sidecar, repeats = self._is_down(), 0
        while not in_sidecar:
            connection = self._connected()
            try:
                return super().call(function, *args, **kwargs)
            except LinkError:
                can_repeat = not connection.was_greeted or wire.name_of(function).startswith(_READERS)
                if not (self._has_gone_down(connection) and can_repeat and repeats < _REPEATS):
                    raise
            in_sidecar, repeats = self._seen is not None, repeats + 1
        return self._call_sidecar(function, *args, **kwargs)

    def _write(self, step: Callable[Params, Result], *args: Params.args, **kwargs: Params.kwargs) -> Result:
        token = args[0] if args and isinstance(args[0], str) else ""
        in_sidecar = self._open_writes[token] if token in self._open_writes else self._writes_in_sidecar()
        if in_sidecar and self._seen and step.__name__ == "recover":
            sidecar.remove_unstarted(self.engine, self._seen)
        try:
            result = (self._call_sidecar if in_sidecar else super().call)(step, *args, **kwargs)
        finally:
            if step.__name__ in ("finish", "abort"):
                self._open_writes.pop(token, None)
        if isinstance(result, Prepared):
            self._open_writes[result.token] = in_sidecar
        return result

    def _writes_in_sidecar(self) -> bool:
        if not self._is_down() and not self._seen:
            connection = self._connected()
            child = connection.established()
            if not connection.was_greeted:
                return self._has_gone_down(connection) and self._seen is not None
            if child and child.fact("restarts") not in ("0", "", None):
                self._look()
        seen = self._seen
        return seen is not None and (not seen.is_running or sidecar.can_reach(seen))

    def _is_down(self) -> bool:
        with self._choosing:
            when, changes = self._seen_when
            is_old = time.monotonic() - when > STATE_KEPT_SECONDS or changes != self.engine.changes
            if (self._seen or self._sidecar) and is_old:
                self._look()
            return self._seen is not None and not self._seen.is_running

    def _has_gone_down(self, connection: Connection) -> bool:
        """Whether the container's end explains why this connection failed. It may be up again by now."""
        child = connection.child
        if connection.was_closed or not child or self.engine.via.explain(child.complaint):
            return False
        try:
            container = self._look()
        except DownError:
            raise
        except PatchbayError:
            return False  # The first failure says more.
        has_just_started = container.now - container.started < JUST_STARTED_SECONDS
        return self._seen is not None or has_just_started or child.status == _KILLED_STATUS

    def _look(self) -> Container:
        """Asks the engine, and ends a sidecar that is no longer needed."""
        with self._choosing:
            changes = self.engine.changes
            container = self.engine.inspect()
            self._seen = container if not container.is_running or container.may_be_looping else None
            self._seen_when = (time.monotonic(), changes)
            is_idle = not self._calls_in_sidecar and not any(self._open_writes.values())
            if self._sidecar_of != container.id or (is_idle and not self._seen):
                self._close_sidecar()
            if container.status == "paused":
                self._seen_when = (0.0, changes)
                raise DownError(
                    f"Cannot reach {self.name}: the container is paused.",
                    next_step=f"Resume it with: {self.engine.typed('unpause')}",
                )
            return container

    def _call_sidecar(
        self, function: Callable[Params, Result], *args: Params.args, **kwargs: Params.kwargs
    ) -> Result:
        if not self.is_chosen:
            way = Hint("Open it", "status", scope=("--on", self.name))
            raise DownError(f"{self.name} has gone down since it was listed.", next_step=way)
        with self._choosing:
            if self._sidecar is None:
                container = self._seen or self.engine.inspect()
                self._sidecar = RemoteLink(
                    sidecar.SidecarRoute(self.route, self.engine, container, self._user)
                )
                self._sidecar_of = container.id
            link = self._sidecar
            self._calls_in_sidecar += 1
        try:
            self._require_open()  # Only now, so that `end` either finds the sidecar or is seen here.
            link.open(self._env)
            return link.call(function, *args, **kwargs)
        finally:
            with self._choosing:
                self._calls_in_sidecar -= 1

    def _fact(self, key: str) -> str | None:
        if not (seen := self._seen):
            return super()._fact(key)
        image: str = seen.inspected["Config"]["Image"]
        return {"auto-remove": str(seen.auto_remove).lower(), "image-id": seen.image_id, "image": image}[key]

    def close(self) -> None:
        super().close()
        self._close_sidecar()
        self.engine_host.close()

    def _close_sidecar(self) -> None:
        link, self._sidecar = self._sidecar, None
        if link:
            link.end()


LOCAL = "local"
MAX_TARGET_LENGTH = 1024


def connect(spec: str, workspace: str = ".") -> Link:
    """The link to the target that `spec` names.

    Nothing is started until the link is used. `workspace` replaces an image's working folder.
    """
    if spec == LOCAL:
        return LocalLink()
    if len(spec) > MAX_TARGET_LENGTH:
        raise UsageError(f"A target's name is longer than {MAX_TARGET_LENGTH} characters.", [], TARGET_FORMS)
    route = route_to(spec, spec, Route(), workspace)
    return ContainerLink(route) if isinstance(route, containers.ContainerRoute) else RemoteLink(route)


def route_to(spec: str, part: str, via: Route, workspace: str = ".") -> Route:
    """The route that `part` of `spec` names, starting from `via`."""
    match part.partition(":"):
        case (engine, ":", rest) if engine in ENGINES:
            return containers.ContainerRoute(engine, spec, rest, via)
        case ("image", ":", rest):
            return containers.ImageRoute(spec, rest, via, workspace)
        case ("ssh", ":", rest):
            host, slash, inner = rest.partition("/")
            to_host = ssh.SshRoute(spec, host, via)
            return route_to(spec, inner, to_host, workspace) if slash else to_host
    raise bad_target(spec, f"{part!r} starts with no known kind of target")


def listed_containers(link: Link | None = None) -> list[containers.Listed]:
    """Each container on that machine, or this one, that may hold vLLM. An absent or slow engine has none."""
    if os.environ.get("PATCHBAY_CONTAINERS") == "off" or (link and (link.container or link.is_image)):
        return []
    return containers.listed(link.route if isinstance(link, RemoteLink) else Route())
