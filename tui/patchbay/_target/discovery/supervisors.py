"""What started a process, which decides how it is restarted. Reads only /proc."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from ..core.install import Supervisor
from ..system import libc
from ..system.files import bytes_or_empty, names_or_empty, text_or_empty

PARENT, SESSION, TERMINAL, START_TICKS = 4, 6, 7, 22  # fields of /proc/PID/stat, numbered as in proc(5)
# Marks what we start in a container, which would pass for the work of pid 1 once that has adopted it.
RELAUNCHED = "PATCHBAY_RELAUNCHED"
IDLE_COMMAND = r"sleep inf\w*|tail -[fF] /dev/null|ray start [^;&|]*--block[^;&|]*"
_SHELLS = ("sh", "bash", "dash", "zsh", "ash", "fish")
_LOGIN_SERVICES = ("ssh", "sshd", "cron", "crond", "getty", "serial-getty", "user")
_ENGINE_MARKS = (("podman", "/run/.containerenv"), ("docker", "/.dockerenv"))
_MANAGERS = ("supervisord", "runsv", "s6-supervise", "PM2")
_INITS = ("dumb-init", "tini", "docker-init", "podman-init", "catatonit")
_WATCHDOG = re.compile(r"\bcat (/[\w./-]+).*\bkill -0 .*\bkill (?:-\w+ )?1\b", re.S)
_LOOP = re.compile(r"\b(?:while\s+(?:true|:)(?:(?!\bdone\b).)*?|until\s+\S*)\bvllm\b", re.S)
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


def opened(pid: int, name: str) -> str:
    """Where a link such as "cwd" or "fd/1" leads. Empty if that is hidden from us."""
    try:
        return os.readlink(f"/proc/{pid}/{name}")
    except OSError:
        return ""


@contextmanager
def as_owner(pid: int) -> Iterator[None]:
    """Lets this thread open files as the process's user, if we are a root that cannot look into it.

    Docker's root has no SYS_PTRACE, and sparkrun runs the server as another user.
    """
    if os.geteuid() or not libc.IS_AVAILABLE or opened(pid, "cwd") or not (user := user_of(pid)):
        yield
        return
    group = re.search(r"\nGid:\s*(\d+)", text_or_empty(f"/proc/{pid}/status"))
    our_group, our_user = libc.call("setfsgid", int(group[1]) if group else -1), libc.call("setfsuid", user)
    try:
        yield
    finally:
        libc.call("setfsuid", our_user)
        libc.call("setfsgid", our_group)


def shares_namespace(pid: int, kind: str) -> bool:
    ours = opened(os.getpid(), f"ns/{kind}")
    with as_owner(pid):
        return opened(pid, f"ns/{kind}") == ours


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
    # `pid` is not asked again, since it may end meanwhile.
    own = [pid, *(ancestor for ancestor in line[1:] if stat_field(ancestor, SESSION) == session)]
    if pid != 1 and (service := _service(pid, own[-1])):
        return service
    name, engine = os.uname().nodename, container_engine()
    if engine and watchdog_over(line):
        return Supervisor("exec", name, engine, has_watchdog=True)
    if own[1:] and own[-1] != 1 and _is_loop(own[1]):
        return Supervisor("manager", "A shell loop")
    if any(map(_is_prompt, own)):
        return Supervisor()
    # Its own session's processes, and the one that opened that session.
    programs = map(_program, line[1 : len(own) + 1])
    if own[-1] != 1 and (managers := [program for program in programs if program.startswith(_MANAGERS)]):
        return Supervisor("manager", managers[0])
    if own[-1] == 1:
        return Supervisor("container", name, engine, True) if pid == 1 or engine else Supervisor()
    if (own[-1] != line[-1] and not engine) or _was_relaunched(pid) or any(map(_is_prompt, line)):
        return Supervisor()
    if line[-1] == 1:  # It was given a session of its own, or pid 1 has only adopted it.
        kind = "container" if _ends_with(line[len(own) - 1 :]) else ""
        return Supervisor(kind, name, engine, is_under_command=bool(kind) or not is_idle())
    # A parent outside this pid namespace shows as 0: the engine put it here, as `docker exec` does.
    if stat_field(line[-1], PARENT) != 0:
        return Supervisor()
    with as_owner(line[-1]):  # `exec -d` gives no input.
        has_input = opened(line[-1], "fd/0") != os.devnull
    kind = "exec" if own[-1] == line[-1] else ""
    ticks = stat_field(line[-1], START_TICKS) or 0
    return Supervisor(kind, name, engine, exec_ticks=ticks, is_awaited=has_input)


def _was_relaunched(pid: int) -> bool:
    with as_owner(pid):
        return f"{RELAUNCHED}=1" in words_in(pid, "environ")


def is_idle(pid: int = 1) -> bool:
    """Whether a container's command has come to something that goes on, whatever becomes of a server."""
    words = words_in(pid, "cmdline")
    program, children = _program(pid), _children(pid)
    if program.startswith(_INITS):
        return bool(children) and is_idle(children[0])
    if program.startswith(_MANAGERS) or _is_prompt(pid):
        return True
    if words and os.path.basename(words[0]) in _SHELLS:
        jobs = [child for child in children if stat_field(child, SESSION) == stat_field(pid, SESSION)]
        return bool(jobs) and all(map(is_idle, jobs))
    return bool(re.fullmatch(rf"(?:\S*python\S* )?(?:\S*/)?(?:{IDLE_COMMAND})", " ".join(words)))


def starts_no_server() -> bool:
    """Whether this container's command is through with starting things, or has made it a worker of Ray's."""
    if runs("raylet") and not runs("gcs_server"):  # Only the head has that.
        return True
    return all(is_idle(pid) for pid in all_pids() if ancestry(pid)[-1] == 1 and words_in(pid, "cmdline"))


def runs(program: str) -> bool:
    return any(_program(pid) == program for pid in all_pids())


def has_exec_client(name: str, container_id: str, exec_ticks: int) -> bool:
    """On a container's host: whether a client still runs that could have begun this exec.

    Its command tells nothing, since any script may start a server. But it is older than its exec.
    """
    for pid in all_pids():
        client, *words = words_in(pid, "cmdline") or [""]
        if os.path.basename(client) not in ("docker", "podman") or "exec" not in words:
            continue
        names_it = any(word == name or (word[2:] and container_id.startswith(word)) for word in words)
        is_ours = any(word.startswith("--env=PATCHBAY_WORKSPACE=") for word in words)
        is_login = os.path.basename(words[-1]) in _SHELLS and stat_field(pid, TERMINAL)
        if names_it and not is_ours and not is_login and (stat_field(pid, START_TICKS) or 0) <= exec_ticks:
            return True
    return False


def all_pids() -> list[int]:
    return [int(name) for name in names_or_empty("/proc") if name.isdigit()]


def _program(pid: int) -> str:
    return text_or_empty(f"/proc/{pid}/comm").strip()


def _children(parent: int) -> list[int]:
    """The oldest first."""
    children = (pid for pid in all_pids() if stat_field(pid, PARENT) == parent and words_in(pid, "cmdline"))
    return sorted(children, key=lambda pid: stat_field(pid, START_TICKS) or 0)


def _ends_with(line: list[int]) -> bool:
    """Whether pid 1 ends with the first of this ancestry, though that has a session of its own.

    Each ancestor must be waiting for its child. pid 1 also adopts orphans, so only its oldest child counts.
    """
    return all(map(_waits_for_a_child, line[1:])) and _children(1)[:1] == [line[-2]]


def _waits_for_a_child(pid: int) -> bool:
    if _program(pid).startswith(_INITS):
        return True  # They wait for its signal.
    with as_owner(pid):
        return text_or_empty(f"/proc/{pid}/wchan") == "do_wait"


def watchdog_over(line: list[int]) -> tuple[int, str] | None:
    """A shell that will send `kill 1` when one of these processes ends, and the file that names that one."""
    for pid in all_pids():
        if _program(pid) in _SHELLS:
            script = _WATCHDOG.search(" ".join(words_in(pid, "cmdline")))
            if script and text_or_empty(script[1]).strip() in map(str, line):
                return pid, script[1]
    return None


def _is_prompt(pid: int) -> bool:
    """Whether the process is an interactive shell. Starting that again would not start the server."""
    command, *rest = words_in(pid, "cmdline") or [""]
    is_bare = os.path.basename(command).lstrip("-") in _SHELLS and all(word[:1] == "-" for word in rest)
    return is_bare and bool(stat_field(pid, TERMINAL))  # With no terminal, its input is a script.


def _is_loop(pid: int) -> bool:
    """Whether the process is a shell whose script starts the server again whenever it ends."""
    command, *rest = words_in(pid, "cmdline") or [""]
    if os.path.basename(command) not in _SHELLS or not rest:
        return False
    script = rest[-1] if "-c" in rest else text_or_empty(os.path.join(f"/proc/{pid}/cwd", rest[0]))
    return bool(_LOOP.search(script))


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
