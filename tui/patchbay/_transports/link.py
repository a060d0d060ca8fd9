"""The connection to one target."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ParamSpec, TypeVar

from patchbay._target.core.install import Install, Process
from patchbay._target.core.named_tuple import NamedTuple

Params = ParamSpec("Params")
Result = TypeVar("Result")


class EarlyCall(NamedTuple):
    """A call that only reads, for whichever installs a target turns out to have."""

    function: Callable[..., object]
    arguments: list[Any]  # after the install


class Link(ABC):
    """Runs `_target`'s functions on one target. It connects on first use, and threads may share it."""

    name: str  # as given to --on, or "local"; for showing, never for parsing
    short_name: str  # the host, else the container or image
    is_local = False  # in Patchbay's own process
    host = ""  # "ssh:HOST/" where ssh leads there: what goes before docker:NAME to name a neighbour
    login = ""  # what an operator types before a command to run it on that host, as in "ssh spark2 "
    container: tuple[str, str] | None = None  # the engine and the name of a running container
    is_image = False  # so it can only be read
    read_only = False  # by --read-only

    @property
    def image(self) -> str | None:
        """The name of an image: target, or of the image that a running container was started from."""
        return None

    @property
    def image_target(self) -> str | None:
        """The `--on` that reads that image. A container's is named by id, since its tag may have moved."""
        return None

    @abstractmethod
    def call(self, function: Callable[Params, Result], *args: Params.args, **kwargs: Params.kwargs) -> Result:
        """Run a public function of `_target` on the target. Every failure is a PatchbayError."""

    @abstractmethod
    def discover(self, env: str | None) -> tuple[list[Install], list[str]]:
        """The install at `env`, or all that can be found; and where the search looked."""

    @abstractmethod
    def serving(self, install: Install) -> list[Process]:
        """The live vLLM processes that run from `install`."""

    def open(self, env: str | None) -> None:  # noqa: B027 - a local link has nothing to open
        """Start to connect, without waiting. `env` helps to find a Python there."""

    def asking_ahead(self, questions: Sequence[EarlyCall]) -> AbstractContextManager[None]:
        """In this block, `discover` also asks `questions`, so the calls they cover need no round trip."""
        return nullcontext()

    def is_ephemeral(self) -> bool:
        """Whether the target is a container that is removed when it stops."""
        return False

    def close(self) -> None:  # noqa: B027 - a local link has nothing to close
        """Hang up. A transaction that is still open there rolls back."""
