"""A link to a target other than this machine. What `open` does not need is imported later."""

from __future__ import annotations

import atexit
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import cast

from patchbay._target.core.hints import option_hint
from patchbay._target.core.install import Discovery, Install, Process
from patchbay._target.rpc import wire
from patchbay._transports.connection import Connection
from patchbay._transports.early_answers import EarlyAnswers
from patchbay._transports.link import EarlyCall, Link, Params, Result
from patchbay._transports.reply_types import has_shape, hints_of
from patchbay._transports.route import LinkError, Route


class RemoteLink(Link):
    """A link that runs its calls over one connection. Once that is lost, the next call makes another."""

    def __init__(self, route: Route) -> None:
        self.name = route.name
        self.short_name = route.short_name
        self.host = route.host
        self.login = route.login
        self.container = route.container
        self.is_image = route.is_image
        self._route = route
        self._env: str | None = None
        self._questions: Sequence[EarlyCall] = ()
        self._early = EarlyAnswers()
        self._lock = threading.Lock()
        self._connection: Connection | None = None

    def call(self, function: Callable[Params, Result], *args: Params.args, **kwargs: Params.kwargs) -> Result:
        early = [] if kwargs else self._early.to(function, args)
        reply = early[0] if early else self._checked(function, self._connected().call(function, args, kwargs))
        return cast(Result, reply)

    def discover(self, env: str | None) -> tuple[list[Install], list[str]]:
        from patchbay._target.discovery import install_finder, proc_table

        self._env = env or self._env
        if self._questions:
            return self._discover_and_ask(env, self._questions)
        if env is None:
            return self.call(proc_table.discover_all)
        return [self.call(install_finder.at_path, env)], [env]

    def open(self, env: str | None) -> None:
        self._env = env or self._env
        self._connected()

    @contextmanager
    def asking_ahead(self, questions: Sequence[EarlyCall]) -> Iterator[None]:
        self._questions = questions
        try:
            yield
        finally:
            self._questions, self._early = (), EarlyAnswers()

    def serving(self, install: Install) -> list[Process]:
        from patchbay._target.discovery import proc_table

        return self.call(proc_table.serving, install)

    def is_ephemeral(self) -> bool:
        return self._route.is_ephemeral(self._fact)

    @property
    def image(self) -> str | None:
        return self._route.image(self._fact)

    @property
    def image_target(self) -> str | None:
        image = self._route.image_id(self._fact)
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
            self._route.clean_up()

    def _discover_and_ask(self, env: str | None, questions: Sequence[EarlyCall]) -> Discovery:
        from patchbay._target.rpc.first_look import first_look

        named = [(wire.name_of(function), arguments) for function, arguments in questions]
        reply = self._connected().call(first_look, (env, named), {}, [each.function for each in questions])
        found, answers = cast("tuple[Discovery, list[dict[int, object]]]", self._checked(first_look, reply))
        for install, by_number in zip(found.installs, answers, strict=False):
            for number, question in enumerate(questions):
                if number in by_number:
                    self._early.add(install, question, self._checked(question.function, by_number[number]))
        return found

    def _checked(self, function: Callable[..., object], reply: object) -> object:
        if not has_shape(reply, hints_of(function)["return"]):
            raise LinkError(
                f"{self.name} sent a reply that makes no sense.",
                [f"It is not what {function.__name__} returns."],
                option_hint("Check its Python, or name another", "--env", "/path/to/bin/python"),
            )
        return reply

    def _connected(self) -> Connection:
        with self._lock:
            if self._connection is None:
                atexit.register(self.close)
            # The failure of a connection that `open` began is kept for the first call to report.
            if self._connection is None or (self._connection.failure and self._connection.was_used):
                self._connection = Connection(self._route, self._env)
            return self._connection
