"""A link to a target other than this machine."""

from __future__ import annotations

import atexit
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

from .._writer.install import Discovery, Install, Process
from .link import Link, Params, Result
from .route import LinkError, Route
from .shapes import has_shape, hints_of

if TYPE_CHECKING:
    from .connection import Connection


class RemoteLink(Link):
    """Keeps one connection. Once that is lost, the next call makes another."""

    def __init__(self, route: Route) -> None:
        self.name = route.name
        self.read_only = route.read_only
        self._route = route
        self._env: str | None = None
        self._lock = threading.Lock()
        self._connection: Connection | None = None

    def call(self, function: Callable[Params, Result], *args: Params.args, **kwargs: Params.kwargs) -> Result:
        from .._writer.wire import name_of

        return cast(Result, self._ask(name_of(function), hints_of(function)["return"], args, kwargs))

    def discover(self, env: str | None) -> tuple[list[Install], list[str]]:
        # By name, so that this side need not import them.
        if env is None:
            installs, searched = self._ask("processes.discover_all", Discovery, (), {})
            return installs, searched
        self._env = env
        return [self._ask("discovery.at_path", Install, (env,), {})], [env]

    def serving(self, install: Install) -> list[Process]:
        return cast("list[Process]", self._ask("processes.serving", list[Process], (install,), {}))

    def is_ephemeral(self) -> bool:
        child = self._connected().established()
        return child is not None and self._route.is_ephemeral(child)

    def close(self) -> None:
        with self._lock:
            connection, self._connection = self._connection, None
        if connection:
            atexit.unregister(self.close)
            connection.close()
            self._route.clean_up()

    def _ask(self, name: str, shape: Any, args: object, kwargs: object) -> Any:
        reply = self._connected().call(name, args, kwargs)
        if not has_shape(reply, shape):
            raise LinkError(
                f"{self.name} sent a reply that makes no sense.",
                [f"It is not what {name} returns."],
                "Check its Python, or name another with: --env /path/to/bin/python",
            )
        return reply

    def _connected(self) -> Connection:
        from .connection import Connection

        with self._lock:
            if self._connection is None:
                atexit.register(self.close)
            if self._connection is None or self._connection.failure:
                self._connection = Connection(self._route, self._env)
            return self._connection
