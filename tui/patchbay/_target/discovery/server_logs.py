"""The logs that a server keeps on the target: the file that it writes to, or its systemd unit's journal."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from ..core.install import Install, Process, Supervisor
from ..store.store_files import Store
from ..system import files, subprocesses
from . import vllm_processes
from .supervisors import all_pids, in_container, opened

MAX_BYTES = 8 << 20
MAX_LINES = 20_000
_LAUNCHER_LOGS = ("/tmp/sparkrun_serve.log",)
_HAS_STARTED = b"Application startup complete"
_SYSTEMD_SECONDS = 5.0
_UNIT_FACTS = "--property=Id,ExecStart,ActiveState"


class OwnLog(NamedTuple):
    source: str  # a file's path, or the command that shows it
    content: bytes
    written: float  # when it last grew, or 0 if that is not known


def find(install: Install, redirected: Sequence[str]) -> list[OwnLog]:
    """The ends of the logs of this install's servers.

    If none runs, they are those that a dead one left: the remembered files, a launcher's, a failed unit's,
    and the files in `redirected`, to which a container's command sends its output.
    """
    processes = vllm_processes.serving(install)
    paths = [path for process in processes for path in _output_files(process)]
    units = [process.supervisor for process in processes if process.supervisor.kind.endswith("service")]
    if not processes:
        paths = [*redirected, *_LAUNCHER_LOGS] if in_container() else []
        paths += filter(None, os.fsdecode(files.bytes_or_empty(_record(install))).split("\0"))
        units = [] if in_container() else failed_units(install)
    logs = [*map(_end_of, dict.fromkeys(paths)), *map(_journal, dict.fromkeys(units))]
    return [log for log in logs if log and log.content.strip()]


def remember(install: Install, processes: Sequence[Process]) -> None:
    """Notes which files these servers write to, since nothing shows that once they are dead."""
    remember_files(install, [path for process in processes for path in _output_files(process)])


def remember_files(install: Install, paths: Sequence[str]) -> None:
    noted = b"\0".join(map(os.fsencode, dict.fromkeys(paths)))
    if noted != files.bytes_or_empty(_record(install)):
        with suppress(OSError):  # Then the log has to be named.
            Store(install.site_packages).replace(_record(install), noted)


def _record(install: Install) -> str:
    return os.path.join(Store(install.site_packages).folder, "server-logs")


def _output_files(process: Process) -> list[str]:
    """The files that get a process's errors and output, also through a pipe to `tee`."""
    outputs = [opened(process.pid, name) for name in ("fd/2", "fd/1")]
    if any(output.startswith("pipe:") for output in outputs):
        for reader in [pid for pid in all_pids() if opened(pid, "fd/0") in set(outputs) - {""}]:
            outputs += [opened(reader, f"fd/{name}") for name in files.names_or_empty(f"/proc/{reader}/fd")]
    return [output for output in outputs if output.startswith("/") and os.path.isfile(output)]


def _end_of(path: str) -> OwnLog | None:
    with suppress(OSError):
        descriptor, size = files.open_regular(path)
        with open(descriptor, "rb") as file:
            file.seek(max(0, size - MAX_BYTES))
            content = file.read(MAX_BYTES)
            # What failed before the latest good start has been cured.
            return OwnLog(path, content[max(content.rfind(_HAS_STARTED), 0) :], os.fstat(descriptor).st_mtime)
    return None


def failed_units(install: Install) -> list[Supervisor]:
    """The units that have failed or await their restart, and whose name or command speaks of this vLLM."""
    prefix = os.path.dirname(install.python or "")
    own_programs = [f"{prefix}/"] if prefix not in ("", "/usr/bin", "/usr/local/bin", "/bin") else []
    found = []
    for kind in ("service", "user-service"):
        for block in _ask(["systemctl", *_manager(kind), "show", _UNIT_FACTS, "*.service"]).split(b"\n\n"):
            text = os.fsdecode(block)
            name = re.search(r"(?m)^Id=(.+)", text)
            is_down = re.search(r"(?m)^ActiveState=(failed|activating)$", text)
            if name and is_down and any(sign in text for sign in ("vllm", *own_programs)):
                found.append(Supervisor(kind, name[1]))
    return found


def _journal(unit: Supervisor) -> OwnLog:
    command = ["journalctl", *_manager(unit.kind), f"--unit={unit.name}"]
    content = _ask([*command, "--output=cat", "--no-pager", "--all", f"--lines={MAX_LINES}"])
    # systemd notes each start in the unit's journal. The newest that has a traceback is the one that failed.
    starts = re.split(rb"(?m)^(?=Started )", content[-MAX_BYTES:])
    last = next((start for start in reversed(starts[-2:]) if b"Traceback" in start), starts[-1])
    return OwnLog(" ".join(command), last, 0)


def _manager(kind: str) -> list[str]:
    return ["--user"] if kind == "user-service" else []


def _ask(command: list[str]) -> bytes:
    try:
        status, output, _ = subprocesses.run(command, _SYSTEMD_SECONDS)
    except OSError:
        return b""
    return output if status == 0 else b""
