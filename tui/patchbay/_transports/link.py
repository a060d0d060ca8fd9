"""The connection to one target. On this machine, `_target` runs in our own process."""

from __future__ import annotations

import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import ParamSpec, TypeVar

import psutil

from patchbay._target.core.errors import from_os_error
from patchbay._target.core.install import Discovery, Install, Process
from patchbay._target.discovery import install_finder
from patchbay._target.discovery.vllm_processes import Attribution, ProcessTable, Servers, discover_with
from patchbay._transports.engine import Engine

Params = ParamSpec("Params")
Result = TypeVar("Result")


class Link(ABC):
    """Runs `_target`'s functions on one target. It connects on first use, and threads may share it."""

    name: str  # as given to --on, or "local"; for showing, never for parsing
    short_name: str  # the host, else the container or image
    is_local = False  # in Patchbay's own process
    host = ""  # "ssh:HOST/" where ssh leads there: what goes before docker:NAME to name a neighbour
    login = ""  # what an operator types before a command to run it on that host, as in "ssh spark2 "
    container: tuple[str, str] | None = None  # the engine and the name of a container
    engine: Engine | None = None  # of a container
    engine_host: Link | None = None  # of a container: the machine that has its mounted files
    is_image = False  # so it can only be read
    read_only = False  # by --read-only
    is_chosen = True  # False for a container that was only listed, until the operator opens it
    _servers_at_discovery: Mapping[str, list[Process]] = {}

    @property
    def image(self) -> str | None:
        """The name of an image: target, or of the image that a running container was started from."""
        return None

    @property
    def image_target(self) -> str | None:
        """The `--on` that reads that image. A container's is named by id, since its tag may have moved."""
        return None

    @property
    def container_state(self) -> str | None:
        """The container's state at the latest call, as its engine names it: "running", "exited", ..."""
        return None

    @abstractmethod
    def call(self, function: Callable[Params, Result], *args: Params.args, **kwargs: Params.kwargs) -> Result:
        """Run a public function of `_target` on the target. Every failure is a PatchbayError."""

    def discover(self, env: str | None) -> Discovery:
        """The install at `env`, or all that can be found; and where the search looked."""
        if env is not None:
            self.open(env)
            return Discovery([self.call(install_finder.at_path, env)], [env])
        found, self._servers_at_discovery = self._discover_all()
        return found

    @abstractmethod
    def _discover_all(self) -> tuple[Discovery, Servers]: ...

    @abstractmethod
    def serving(self, install: Install) -> list[Process]:
        """The vLLM processes that run from `install` now. Each call scans the target's processes."""

    def serving_at_discovery(self, install: Install) -> list[Process]:
        """As `serving`, but reuses the scan that `discover` made, if any. For a command that only looks."""
        servers = self._servers_at_discovery.get(install.site_packages)
        return self.serving(install) if servers is None else servers

    def open(self, env: str | None) -> None:  # noqa: B027 - a local link needs no other Python
        """Names an environment whose Python can run our code there, for a caller that skips `discover`."""

    def typed(self, command: str, as_root: bool = False) -> str:
        """The line that runs `command` on the target from the operator's own shell."""
        if self.container:
            engine, name = self.container
            command = f"{engine} exec {'-u 0 ' if as_root else ''}{name} {command}"
        elif as_root:
            command = f"sudo {command}"
        is_plain = not set(command) & set("'\"*&")
        return self.login + (command if is_plain or not self.login else shlex.quote(command))

    def typed_kill(self, pids: list[int]) -> str:
        kill = f"kill {' '.join(map(str, pids))}"
        return self.typed(f"sh -c '{kill}'" if self.container else kill)  # A slim image has no /bin/kill.

    def is_ephemeral(self) -> bool:
        """Whether the target is a container that is removed when it stops."""
        return False

    def close(self) -> None:  # noqa: B027 - a local link has nothing to close
        """Hang up. A transaction that is still open there rolls back."""

    def end(self) -> None:
        """Hang up for good. After `close`, work on another thread would connect again."""
        self.close()


# This machine's process table, through psutil.

Fact = TypeVar("Fact")


class PsutilTable(ProcessTable):
    def __init__(self) -> None:
        self._processes: dict[int, psutil.Process] = {}

    def _ask(self, pid: int, question: Callable[[psutil.Process], Fact], hidden: Fact) -> Fact:
        try:
            if pid not in self._processes:
                self._processes[pid] = psutil.Process(pid)
            return question(self._processes[pid])
        except (psutil.Error, OSError):
            return hidden

    def pids(self) -> list[int]:
        return psutil.pids()

    def arguments(self, pid: int) -> list[str]:
        return self._ask(pid, psutil.Process.cmdline, [])

    def executable(self, pid: int) -> str:
        return self._ask(pid, psutil.Process.exe, "")

    def folder(self, pid: int) -> str:
        return self._ask(pid, psutil.Process.cwd, "")

    def variables(self, pid: int) -> dict[str, str]:
        return self._ask(pid, psutil.Process.environ, {})

    def parent(self, pid: int) -> int | None:
        return self._ask(pid, psutil.Process.ppid, None)

    def seconds_after_boot(self, pid: int) -> float | None:
        return self._ask(pid, lambda process: process.create_time() - psutil.boot_time(), None)


# This machine: `_target` runs in our own process.


class LocalLink(Link):
    name = short_name = "local"
    is_local = True

    def call(self, function: Callable[Params, Result], *args: Params.args, **kwargs: Params.kwargs) -> Result:
        try:
            return function(*args, **kwargs)
        except OSError as error:
            raise from_os_error(error) from error

    def _discover_all(self) -> tuple[Discovery, Servers]:
        return self.call(discover_with, PsutilTable())

    def serving(self, install: Install) -> list[Process]:
        return self.call(Attribution(PsutilTable()).serving, install)
