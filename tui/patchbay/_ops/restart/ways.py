"""The ways in which a server runs on one node: how each is stopped, started, watched and read."""

from __future__ import annotations

import os
import re
import time
from contextlib import suppress

from patchbay._ops.environments import Environment
from patchbay._ops.serving import container_loss, own_log
from patchbay._target.core.errors import Hint, Message, PatchbayError, option_hint
from patchbay._target.core.install import Supervisor
from patchbay._target.discovery import server_logs, supervisors
from patchbay._target.discovery.server_logs import MAX_LINES
from patchbay._target.servers import listening, relaunch, units
from patchbay._target.servers.listening import Look, ServerProcess
from patchbay._transports.engine import LONGEST_START_SECONDS, Container, DownError, Engine, NoContainerError
from patchbay._transports.route import LinkError

PATIENCE_SECONDS = 10.0  # for a server to appear, once the command that restarts it has ended
RESTART_WITH = option_hint("Say how to restart it", "--restart-with", "COMMAND")
_FORGOTTEN = RESTART_WITH._replace(lead="Its command ended with it. Next time, say how to restart it")
_BYTES_A_LINE = 400
_SOCKET_OPTION = re.compile(r"""--uds[= ]+["']?([^\s"';]+)""")
# Of a container that is down, only its command's text can tell.
_IDLE = re.compile(rf"\b(?:{supervisors.IDLE_COMMAND})|(?:^|[ /])(?:ba|da|z|a)?sh$")
_RAY_WORKER = re.compile(r"\bray start [^;&|]*--address")
_COMMAND = Supervisor("container", is_under_command=True)


class StartError(PatchbayError):
    """This start of the server has failed."""


class Way:
    """A node's part in a restart. This base class is a node of Ray's workers, which the head starts anew."""

    needs_server = False  # whether a start has to bring a `vllm serve` here
    is_booting = False  # whether --restart-with has started its container anew

    def __init__(self, environment: Environment, found: list[ServerProcess]) -> None:
        self.environment = environment
        self.link = environment.link
        self.found = found  # before anything was stopped
        self.is_head = any(server.has_api for server in found)
        # Whether it is seen to be crashing, and else whether a server with an API may yet come up by itself.
        container = self.link.engine.inspect() if self.link.engine else None
        self.has_crashed = container is not None and (not container.is_running or container.may_be_looping)
        self.may_be_up = self.is_head or (
            container is not None
            and not found
            and container.is_running
            and container.now - container.started < LONGEST_START_SECONDS
            and not self.link.call(supervisors.is_idle)
        )
        self._seen: set[tuple[int, int]] = set()
        watched = [server.process.pid for server in found if server.process.supervisor.has_watchdog]
        self._watchdog = self.link.call(relaunch.watchdog_of, watched[0]) if watched else None
        self._is_disarmed = False

    def stop(self) -> None:
        if self._watchdog and not self._is_disarmed:
            self.link.call(relaunch.disarm, self._watchdog)
            self._is_disarmed = True

    def end_idle_workers(self) -> None:
        """Or Ray may run the new server in one that has none of the hooks."""
        with suppress(DownError, NoContainerError):
            if self.link.engine is None or self.link.engine.inspect().is_running:
                self.environment.call(relaunch.end_workers_without_hooks)

    def start(self) -> None:
        self._seen = set()

    def watch(self) -> list[ServerProcess]:
        """The servers of the latest start. Raises StartError if that has failed."""
        servers = self.look().servers
        identities = {server.identity for server in servers}
        if self._seen - identities:
            raise StartError("The server ended.")
        self._seen = identities
        return servers

    def log(self, lines: int) -> bytes:
        """About the last `lines` of the latest start's log."""
        return b""

    def look(self) -> Look:
        return _look(self.environment, self.link.engine.inspect() if self.link.engine else None)

    def settle(self) -> list[Message]:
        """Ends the node's part, and returns what the operator should know."""
        if not self._watchdog or not self._is_disarmed:
            return []
        with suppress(PatchbayError):
            servers = self.look().servers
            if servers and (servers[0].is_ready or not servers[0].has_api):
                self.link.call(relaunch.arm, self._watchdog, servers[0].process.pid)
                return []
        return [f"The launcher's watchdog in {self.link.name} stays off, since it would end the container."]

    def _remove_socket_files(self) -> None:
        with suppress(PatchbayError):  # It may be in mid-crash.
            for server in self.look().servers:
                self.link.call(relaunch.remove_socket_file, server.process.pid)


class _MainProcess(Way):
    needs_server = True

    def __init__(
        self, environment: Environment, found: list[ServerProcess], engine: Engine, container: Container
    ) -> None:
        super().__init__(environment, found)
        if not found:
            self.is_head = "--headless" not in " ".join(container.command) and not _is_ray_worker(container)
        self._engine, self._container = engine, container
        self._since = container.now
        # A crash leaves the file of --uds, which would block the next start, and no process to name it.
        folder = container.inspected["Config"].get("WorkingDir") or "/"
        named = [os.path.join(folder, path) for path in _SOCKET_OPTION.findall(" ".join(container.command))]
        in_use = [self.link.call(relaunch.socket_file_of, server.process.pid) for server in found]
        self._socket_files = {*named, *in_use} - {""}

    def stop(self) -> None:
        self._remove_socket_files()
        self._engine.stop()
        for path in self._socket_files:
            with suppress(PatchbayError):  # The start must follow, whatever happens here.
                self.link.call(relaunch.remove_socket, path)

    def start(self) -> None:
        super().start()
        if self._engine.inspect().state != "exited":  # Its policy has outrun the stop.
            self.stop()
        self.link.close()  # First, since podman gives back no mount of a container that runs.
        self._since = self._engine.inspect().now
        self._engine.start()
        self._container = self._engine.inspect()

    def watch(self) -> list[ServerProcess]:
        container = self._engine.inspect()
        if not container.is_running:
            raise StartError(f"The container exited with status {container.exit_code}.")
        if container.started != self._container.started or container.restarts:
            raise StartError("The container exited, and its restart policy started it again.")
        servers = super().watch()
        self.needs_server = bool(self.found or servers) or not self.link.call(supervisors.starts_no_server)
        return servers

    def log(self, lines: int) -> bytes:
        content = self._engine.logs(self._since, lines).encode()
        # Its command may send the server's output to a file.
        other = own_log(self.environment) if b"Traceback" not in content and lines == MAX_LINES else None
        return other.content if other and other.written > self._since else content


class _Unit(Way):
    needs_server = True

    def __init__(self, environment: Environment, look: Look, unit: Supervisor) -> None:
        super().__init__(environment, look.servers)
        self.link.call(units.require_control, unit)
        self.is_head = self.is_head or not look.servers
        self.has_crashed = self.link.call(units.state, unit).has_restarted
        self._unit, self._since, self._invocation = unit, look.now, ""

    def stop(self) -> None:
        self._remove_socket_files()
        self.link.call(units.stop, self._unit)

    def start(self) -> None:
        super().start()
        self._since, self._invocation = self.look().now, ""
        self.link.call(units.start, self._unit)

    def watch(self) -> list[ServerProcess]:
        state = self.link.call(units.state, self._unit)
        self._invocation = self._invocation or state.invocation
        if state.is_down or state.invocation != self._invocation:
            raise StartError(f"{self._unit.name} failed.")
        return super().watch()

    def log(self, lines: int) -> bytes:
        return self.link.call(units.journal, self._unit, self._since, lines)


class _Processes(Way):
    """Servers that a shell or a launcher's exec started, and that nothing else will start again."""

    needs_server = True

    def __init__(self, environment: Environment, found: list[ServerProcess]) -> None:
        super().__init__(environment, found)
        self._launches = [self.link.call(relaunch.launch_of, server.process.pid) for server in found]
        self._running = [server.identity for server in found]

    def stop(self) -> None:
        super().stop()
        for pid, ticks in self._running:
            self.link.call(relaunch.stop, pid, ticks)

    def start(self) -> None:
        for number, launch in enumerate(self._launches):
            if not self.link.call(relaunch.is_alive, *self._running[number]):  # A stop may have failed.
                self._running[number] = self.link.call(relaunch.start, launch)

    def watch(self) -> list[ServerProcess]:
        for pid, ticks in self._running:
            if not self.link.call(relaunch.is_alive, pid, ticks):
                status = self.link.call(relaunch.exit_status, pid)
                raise StartError(f"The server ended{'' if status is None else f' with status {status}'}.")
        servers = self.environment.call(listening.look).servers
        ours = [server for server in servers if server.identity in self._running]
        return ours if len(ours) == len(self._running) else []

    def log(self, lines: int) -> bytes:
        size = lines * _BYTES_A_LINE
        return b"".join(self.link.call(relaunch.log_of, pid, size) for pid, _ in self._running)

    def settle(self) -> list[Message]:
        notes = super().settle()
        with suppress(PatchbayError):
            self.link.call(relaunch.release_pipes)
            if not all(self.link.call(relaunch.is_alive, *identity) for identity in self._running):
                notes.append(_FORGOTTEN)
        return notes


class RestartCommand:
    """The command of --restart-with, which runs on this machine, once for all nodes. It may be the server."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._pid = 0
        self._busy_at = 0.0

    def run(self) -> None:
        launch = relaunch.Launch(["sh", "-c", self._text], dict(os.environ), os.getcwd())
        self._pid, _ = relaunch.start(launch)
        self._busy_at = time.monotonic()

    def has_ended(self) -> bool:
        """Raises StartError if it has failed."""
        if status := relaunch.exit_status(self._pid):
            raise StartError(f"The --restart-with command ended with status {status}.")
        return status == 0

    def is_long_over(self) -> bool:
        if not self.has_ended() or relaunch.left_something_running(self._pid):
            self._busy_at = time.monotonic()
        return time.monotonic() - self._busy_at > PATIENCE_SECONDS

    def log(self, lines: int) -> bytes:
        return relaunch.log_of(self._pid, lines * _BYTES_A_LINE)


class _ByCommand(Way):
    """A node that --restart-with restarts. Patchbay only watches."""

    def __init__(self, environment: Environment, found: list[ServerProcess], command: RestartCommand) -> None:
        super().__init__(environment, found)
        self.needs_server, self.is_head = bool(found), self.is_head or not found
        self._command = command
        self._stale: set[tuple[int, int]] = set()
        self._seen_at = self._since = self._container_started = 0.0

    def stop(self) -> None:
        """A command for a server that was dead may only know how to start one."""
        super().stop()
        if self.found:
            return
        for server in self.look().servers:
            supervisor = server.process.supervisor
            is_plain = supervisor.kind in ("", "exec") and not supervisor.has_watchdog
            if server.identity in self._seen and is_plain and not container_loss(self.link, supervisor):
                self.link.call(relaunch.stop, *server.identity)

    def start(self) -> None:
        super().start()
        look = self.look()
        self._stale, self._since = {server.identity for server in look.servers}, look.now
        if self.link.engine:
            container = self.link.engine.inspect()
            self._container_started, self._since, self.is_booting = container.started, container.now, False

    def watch(self) -> list[ServerProcess]:
        has_ended = self._command.has_ended()
        everyone = self.environment.call(listening.look).servers if self._is_up(has_ended) else []
        servers = [server for server in everyone if server.identity not in self._stale]
        identities = {server.identity for server in servers}
        if self._seen - identities and (has_ended or time.monotonic() - self._seen_at > PATIENCE_SECONDS):
            raise StartError("The server ended.")
        if servers:
            self._seen, self._seen_at = identities, time.monotonic()
        if len(servers) < len(everyone):  # The old server could answer for the new one.
            if self._command.is_long_over() or any(server.is_ready for server in servers):
                raise StartError("The --restart-with command did not stop the old server.")
            return []
        if self.needs_server and not servers and not self.is_booting and self._command.is_long_over():
            raise StartError("The --restart-with command has ended, and no server is running.")
        return servers

    def _is_up(self, has_ended: bool) -> bool:
        if not self.link.engine:
            return True
        try:
            container = self.link.engine.inspect()
        except NoContainerError:
            return False  # The command may be making it anew.
        if container.started != self._container_started:
            self._container_started, self.is_booting = container.started, True
            self.link.close()
        if has_ended and (not container.is_running or (self.is_booting and container.restarts)):
            raise StartError("The container exited.")
        return container.is_running

    def log(self, lines: int) -> bytes:
        content = self._command.log(lines)
        if b"Traceback" in content or (content and lines < MAX_LINES):
            return content
        if self.link.engine:
            content += self.link.engine.logs(self._since, lines).encode()
        own = own_log(self.environment) if b"Traceback" not in content and lines == MAX_LINES else None
        return own.content if own and (not own.written or own.written > self._since) else content


def way_of(environment: Environment, command: RestartCommand | None) -> Way:
    """How this node's server is restarted. Raises if that cannot be told, or would lose a container."""
    link = environment.link
    container = link.engine.inspect() if link.engine else None
    look = _look(environment, container)
    runners = {_supervisor(server.process.supervisor, container) for server in look.servers}
    if container and not runners and _runs_a_server(container):
        runners = {_COMMAND}
    at_stake = runners
    if command and container and not runners and _may_yet_start_one(environment, look, container):
        at_stake = {_COMMAND}
    for supervisor in at_stake:
        if loss := container_loss(link, supervisor):
            raise _would_lose(loss, supervisor)
    try:
        if command:
            return _ByCommand(environment, look.servers, command)
        return _own_way(environment, look, runners, container)
    except LinkError:
        raise
    except PatchbayError as error:
        raise type(error)(
            "The server cannot be restarted, so nothing was changed.",
            [error.title, *error.details],
            [*error.steps, *([] if command else [RESTART_WITH])],
        ) from error


def _look(environment: Environment, container: Container | None) -> Look:
    return Look([], [], 0) if container and not container.is_running else environment.call(listening.look)


def _own_way(
    environment: Environment, look: Look, runners: set[Supervisor], container: Container | None
) -> Way:
    link, install = environment
    if not runners:
        if link.call(supervisors.runs, "raylet") or look.ray_workers:
            return Way(environment, [])
        runners = set() if container else set(link.call(server_logs.failed_units, install))
        if len(runners) != 1:
            raise PatchbayError("No server is running, and nothing tells how it was started.")
    if all(supervisor.kind in ("", "exec") for supervisor in runners):
        return _Processes(environment, look.servers)
    supervisor, *others = runners
    if others:
        raise PatchbayError("Several servers run from this environment, and were started in different ways.")
    if supervisor.kind.endswith("service"):
        return _Unit(environment, look, supervisor)
    if supervisor.kind == "manager":
        raise PatchbayError(f"{supervisor.name} runs it, and would start a second one.")
    if not link.engine or not container:
        way = option_hint("From the container's host, name it", "--on", "docker:NAME")
        raise PatchbayError("It is the main process of the container that Patchbay is in.", next_step=way)
    return _MainProcess(environment, look.servers, link.engine, container)


def _supervisor(shown: Supervisor, container: Container | None) -> Supervisor:
    """An init or a wrapper gives the main process a session of its own, as if a shell had."""
    return _COMMAND if container and not shown.kind and container.starts_a_server else shown


def _runs_a_server(container: Container) -> bool:
    """Whether a container with no server in sight would start one, or a node for one, by itself."""
    if container.starts_a_server:
        return True
    is_down = not container.is_running or container.may_be_looping
    return is_down and (_is_ray_worker(container) or not _IDLE.search(" ".join(container.command)))


def _may_yet_start_one(environment: Environment, look: Look, container: Container) -> bool:
    """Any command may, until it is seen to be idle."""
    return container.is_running and not look.ray_workers and not environment.link.call(supervisors.is_idle)


def _is_ray_worker(container: Container) -> bool:
    return bool(_RAY_WORKER.search(" ".join(container.command))) and not container.starts_a_server


def _would_lose(loss: str, supervisor: Supervisor) -> PatchbayError:
    keep = Hint(
        "Or give a new container the change", "export", ("ID",), ("--format", "mod", "--output", "DIR")
    )
    if supervisor.engine == "kubernetes":
        way = "Build the change into its image."
    else:
        way = f"Launch it {'with -d' if supervisor.exec_ticks else 'without --rm'}, and repeat this."
    return PatchbayError("A restart could lose the container, so nothing was changed.", [loss], [way, keep])
