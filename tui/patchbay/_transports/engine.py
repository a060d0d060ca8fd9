"""Asks docker or podman about a container, on this machine or behind SSH."""

from __future__ import annotations

import json
import math
import re
import time
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

from patchbay._target.core.errors import PatchbayError
from patchbay._transports.client import run_briefly
from patchbay._transports.route import LinkError, Route, first_match, quoted, timeout_seconds

ENGINES = ("docker", "podman")
LONGEST_START_SECONDS = 30 * 60
SAFE_RESTART_DOCKER = 24
# podman has no state for the moment between a crash and its restart.
_RESTART_GAP_SECONDS = 2.0
_STOP_TRIES = 5  # One that crashes at once may never be caught running.
_STOPPED_STATUSES = (0, 137, 143)  # as `docker stop` leaves
NO_SUCH_CONTAINER = "no such container|no container with name"
_SERVER_COMMAND = r"\bvllm serve\b|vllm\.entrypoints"
_WITH_THE_TIME = 'date +%s.%N && exec "$@"'


class NoContainerError(LinkError):
    """The engine answered, and has no container of that name."""


class DownError(LinkError):
    """The container is there, but is paused, or is down and cannot or may not be opened."""


class Container(NamedTuple):
    """What the engine says of a container. Times are in seconds, on the clock of the engine's host."""

    id: str
    status: str  # "running", "restarting", "paused", "exited", "created", ...
    exit_code: int
    started: float  # the latest start, or 0 if there was none
    finished: float
    now: float
    restarts: int  # by its policy, since it was last started by hand
    restart_policy: str  # "no", "always", "unless-stopped" or "on-failure"
    auto_remove: bool  # --rm
    image_id: str
    command: tuple[str, ...]  # of its main process
    inspected: dict[str, Any]  # all of `inspect`. It holds the container's secrets: never show or store it.

    def __repr__(self) -> str:
        return f"Container({self.id[:12]}, {self.status})"

    @property
    def is_running(self) -> bool:
        return self.status == "running"

    @property
    def created(self) -> float:
        return seconds_of(self.inspected["Created"])

    @property
    def starts_a_server(self) -> bool:
        """Whether its own command is seen to start vLLM."""
        return is_server_command(" ".join(self.command))

    @property
    def may_be_looping(self) -> bool:
        """Whether its policy is about to restart it, or did so lately, so that this start may fail too."""
        if self.status == "restarting":
            return True
        if self.is_running:
            return self.restarts > 0 and self.now - self.started < LONGEST_START_SECONDS
        return self.is_podmans and self.restarts > 0 and self.now - self.finished < _RESTART_GAP_SECONDS

    @property
    def state(self) -> str:
        """Its status, with podman's gap between two starts as "restarting"."""
        return "restarting" if self.status == "exited" and self.may_be_looping else self.status

    @property
    def has_crashed(self) -> bool:
        was_stopped = self.exit_code in _STOPPED_STATUSES and not self.inspected["State"].get("OOMKilled")
        return self.status == "restarting" or (self.status == "exited" and not was_stopped)

    @property
    def speaks_podman(self) -> bool:
        """Whether the client is podman, also under the name docker."""
        return "OCIRuntime" in self.inspected

    @property
    def is_podmans(self) -> bool:
        """Whether podman runs it, also behind Docker's client."""
        return self.speaks_podman or self.inspected.get("Driver") == "overlay"


class Engine:
    """The engine that runs one container. Every failure is a PatchbayError."""

    def __init__(self, client: str, name: str, via: Route) -> None:
        self.client = client  # "docker" or "podman"
        self.name = name
        self.via = via  # the route to the engine's host
        self.changes = 0  # how often we have stopped or started the container

    def run(self, *words: str, seconds: float | None = None) -> str:
        """What the client prints for any of its commands, as in `run("diff", engine.name)`."""
        return self.run_on_host([self.client, *words], words[0], seconds)

    def inspect(self) -> Container:
        """Raises NoContainerError if the container is gone."""
        return self.inspect_all([self.name])[0]

    def inspect_all(self, names: list[str]) -> list[Container]:
        """Other containers of the same engine, in one question."""
        ask = ["sh", "-c", _WITH_THE_TIME, "sh", self.client, "container", "inspect", *names]
        said = re.search(r"(?ms)^(\d+(?:\.\d+)?)\S*\n(\[\s*\{.*)", self.run_on_host(ask, "inspect"))
        now, text = said.groups() if said else ("", "")
        try:
            return [_container(inspected, float(now)) for inspected in json.loads(text)]
        except (ValueError, LookupError, TypeError) as error:
            raise LinkError(
                f"{self.client} says something of {self.name} that makes no sense.",
                next_step=f"See it with: {self.typed('inspect')}",
            ) from error

    def stop(self, grace: float | None = None) -> None:
        """Also ends a restart loop. This deletes a container that was run with --rm."""
        for _ in range(_STOP_TRIES):
            self._change("stop", grace)
            if self._stays_down():
                return

    def _stays_down(self) -> bool:
        """podman ignores a stop that comes between a crash and its restart, and yet reports success."""
        while True:
            container = self.inspect()
            if not container.is_podmans or container.restart_policy == "no":
                return True
            if container.is_running or not 0 <= container.now - container.finished < _RESTART_GAP_SECONDS:
                return not container.is_running
            time.sleep(0.1)

    def start(self) -> None:
        self._change("start", None)

    @cached_property
    def restarts_despite_rm(self) -> bool:
        """podman's restart deletes a --rm container, and an older Docker's now and then does (moby 43751)."""
        try:
            major = self.run("version", "--format={{.Server.Version}}").partition(".")[0]
            return self.client == "docker" and int(major) >= SAFE_RESTART_DOCKER
        except (PatchbayError, ValueError):
            return False

    def logs(self, since: float | None = None, lines: int | None = None) -> str:
        """The container's output and errors in their order, from `since` on; at most the last `lines`."""
        flags = [f"--since={since:.6f}"] if since else []
        flags += [f"--tail={lines}"] if lines else []
        both = 'said=$("$@" 2>&1) && printf "%s\\n" "$said" || { echo "$said" >&2; exit 1; }'
        return self.run_on_host(["sh", "-c", both, "sh", self.client, "logs", *flags, self.name], "logs")

    def typed(self, verb: str) -> str:
        """What an operator types to do this to the container."""
        return f"{self.via.login}{self.client} {verb} {self.name}"

    def _change(self, verb: str, grace: float | None) -> None:
        flags = [] if grace is None else ["-t", str(math.ceil(grace))]
        try:
            self.run(verb, *flags, self.name, seconds=LONGEST_START_SECONDS)
        finally:
            self.changes += 1

    def run_on_host(self, argv: list[str], verb: str, seconds: float | None = None) -> str:
        """What any command prints on the engine's host. `verb` is the client's command, for an error."""
        succeeded, said = run_briefly(self.via.command(argv), seconds or timeout_seconds())
        if succeeded:
            return said
        raise self._failure(verb, said)

    def _failure(self, verb: str, complaint: str) -> PatchbayError:
        title = f"`{self.via.login}{self.client} {verb}` failed for {self.name}"
        if re.search(NO_SUCH_CONTAINER, complaint, re.I):
            listing = f"List them with: {self.via.login}{self.client} ps --all"
            return NoContainerError(f"{title}: there is no such container.", next_step=listing)
        if explained := explain_engine(self.client, complaint) or self.via.explain(complaint):
            return LinkError(f"{title}: {explained[0]}.", quoted(complaint), explained[1])
        return PatchbayError(f"{title}.", quoted(complaint), f"See its state with: {self.typed('inspect')}")


def _container(inspected: dict[str, Any], now: float) -> Container:
    state, settings = inspected["State"], inspected["HostConfig"]
    return Container(
        inspected["Id"],
        "exited" if state["Status"] == "stopped" else state["Status"],
        state["ExitCode"],
        seconds_of(state["StartedAt"]),
        seconds_of(state["FinishedAt"]),
        now,
        inspected["RestartCount"],
        (settings.get("RestartPolicy") or {}).get("Name") or "no",
        bool(settings.get("AutoRemove")),
        inspected["Image"].removeprefix("sha256:"),
        (inspected["Path"], *(inspected["Args"] or ())),
        inspected,
    )


def is_server_command(text: str) -> bool:
    return bool(re.search(_SERVER_COMMAND, text))


def seconds_of(stamp: str) -> float:
    """Reads an engine's time. Python 3.10 takes neither its nanoseconds nor its Z."""
    fraction = re.search(r"\.\d+", stamp)
    whole = datetime.strptime(re.sub(r"\.\d+", "", stamp), "%Y-%m-%dT%H:%M:%S%z")
    return 0 if whole.year == 1 else whole.timestamp() + float(fraction[0] if fraction else 0)


def explain_engine(engine: str, complaint: str) -> tuple[str, str] | None:
    causes = [
        (
            f"{engine}: (not found|command not found|No such file)",
            f"{engine} is not installed there, or not on PATH",
            f"Install {engine}, or name the other engine.",
        ),
        (
            r"permission denied while trying to connect|connect: permission denied",
            f"this user may not use {engine}'s socket",
            f"Join the group that owns the socket (usually {engine}) and log in again, or use sudo.",
        ),
        (
            "cannot connect to|unable to connect to|error during connect|failed to connect to",
            f"{engine}'s service does not answer",
            f"Start it, or check {'DOCKER_HOST' if engine == 'docker' else 'CONTAINER_HOST'}.",
        ),
    ]
    return first_match(complaint, causes)
