"""The connection to one target."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from patchbay._target.core.install import Install, Process

Params = ParamSpec("Params")
Result = TypeVar("Result")


class Link(ABC):
    """Safe to share between threads. Connects on first use."""

    name: str  # as given to --on, or "local"
    read_only = False  # an image

    @abstractmethod
    def call(self, function: Callable[Params, Result], *args: Params.args, **kwargs: Params.kwargs) -> Result:
        """Run a public function of the writer on the target. Every failure is a PatchbayError."""

    @abstractmethod
    def discover(self, env: str | None) -> tuple[list[Install], list[str]]:
        """The install at `env`, or all that can be found; and where the search looked."""

    @abstractmethod
    def serving(self, install: Install) -> list[Process]:
        """The live vLLM processes that run from `install`."""

    def is_ephemeral(self) -> bool:
        """Whether the target is a container that is removed when it stops."""
        return False

    def close(self) -> None:  # noqa: B027 - a local link has nothing to close
        """Hang up. A transaction that is still open there rolls back."""
