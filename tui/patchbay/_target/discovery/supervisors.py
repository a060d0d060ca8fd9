"""What started a process, which decides how it is restarted. Reads only what /proc shows to every user."""

from __future__ import annotations

import os

from ..core.install import Supervisor
from ..system.safe_reads import bytes_or_empty, text_or_empty

PARENT, SESSION, START_TICKS = 4, 6, 22  # fields of /proc/PID/stat, numbered as in proc(5)
_SHELLS = ("sh", "bash", "dash", "zsh", "ash", "fish")
_LOGIN_SERVICES = ("ssh", "sshd", "cron", "crond", "getty", "serial-getty", "user")
_ENGINE_MARKS = (("podman", "/run/.containerenv"), ("docker", "/.dockerenv"))
_MAX_DEPTH = 64


def stat_field(pid: int, number: int) -> int | None:
    # The second field is a name that may hold spaces and brackets.
    fields = bytes_or_empty(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    return int(fields[number - 3]) if len(fields) > number - 3 else None


def words_in(pid: int, name: str) -> list[str]:
    text = os.fsdecode(bytes_or_empty(f"/proc/{pid}/{name}")).rstrip("\0")
    return text.split("\0") if text else []


def user_of(pid: int) -> int | None:
    _, found, rest = text_or_empty(f"/proc/{pid}/status").partition("\nUid:")
    return int(rest.split()[0]) if found else None


def ancestry(pid: int) -> list[int]:
    """The process, its parent, and so on."""
    line = [pid]
    while len(line) < _MAX_DEPTH and (parent := stat_field(line[-1], PARENT)):
        line.append(parent)
    return line


def container_engine() -> str:
    """The engine of the container that we run in ("kubernetes", "podman" or "docker"), or empty outside one.

    podman's mark is there even when the docker client drives it.
    """
    if "KUBERNETES_SERVICE_HOST" in os.environ:
        return "kubernetes"
    return next((engine for engine, mark in _ENGINE_MARKS if os.path.exists(mark)), "")


def in_container() -> bool:
    return bool(container_engine())


def supervisor_of(pid: int) -> Supervisor:
    line = ancestry(pid)
    session = stat_field(pid, SESSION)
    own = [pid, *(each for each in line[1:] if stat_field(each, SESSION) == session)]  # It may end meanwhile.
    if pid != 1 and (service := _service(pid, own[-1])):
        return service
    if own[-1] != line[-1] or any(map(_is_prompt, own)):
        return Supervisor()
    name, engine = os.uname().nodename, container_engine()
    if own[-1] == 1:
        return Supervisor("container", name, engine) if pid == 1 or engine else Supervisor()
    # A parent outside this pid namespace shows as 0: the engine put it here, as `docker exec` does.
    return Supervisor("exec", name, engine) if stat_field(own[-1], PARENT) == 0 else Supervisor()


def _is_prompt(pid: int) -> bool:
    """Whether the process is an interactive shell. Starting that again would not start the server."""
    command, *rest = words_in(pid, "cmdline") or [""]
    return os.path.basename(command).lstrip("-") in _SHELLS and all(word[:1] == "-" for word in rest)


def _service(pid: int, leader: int) -> Supervisor | None:
    group = _control_group(pid)
    unit = os.path.basename(group)
    if not unit.endswith(".service") or unit.removesuffix(".service").partition("@")[0] in _LOGIN_SERVICES:
        return None
    # A unit that opens sessions for others, as an editor's server does, is not the server's own.
    parent = stat_field(leader, PARENT)
    if leader == 1 or not parent or _control_group(parent) == group:
        return None
    return Supervisor("user-service" if "/user@" in group else "service", unit)


def _control_group(pid: int) -> str:
    rows = (line.split(":", 2) for line in text_or_empty(f"/proc/{pid}/cgroup").splitlines())
    groups = {row[1]: row[2] for row in rows if len(row) == 3}
    return groups.get("name=systemd") or groups.get("", "")
