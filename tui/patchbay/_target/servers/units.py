"""Stops and starts a systemd unit, and reads how its latest start is going."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import NamedTuple

from ..core.errors import DeniedError, PatchbayError
from ..core.install import Supervisor
from ..system import subprocesses

_ASKING_SECONDS = 20.0
_STOPPING_SECONDS = 30 * 60


class UnitState(NamedTuple):
    is_down: bool  # failed, ended, or waiting for systemd to start it once more
    invocation: str  # differs for each start
    has_restarted: bool  # by its policy


def require_control(unit: Supervisor) -> None:
    """Raises unless we may stop and start the unit without a password."""
    if _sudo(unit):
        try:
            for verb in (["stop"], ["start", "--no-block"]):
                _run(["sudo", "-n", "-l", "systemctl", *verb, unit.name])
        except PatchbayError:
            raise DeniedError(f"Only root may restart {unit.name}, and sudo wants a password.") from None
    elif _show(unit).get("LoadState") != "loaded":
        raise PatchbayError(f"systemctl does not know {unit.name} for this user.")


def stop(unit: Supervisor) -> None:
    _run([*_sudo(unit), "systemctl", *_manager(unit), "stop", unit.name], _STOPPING_SECONDS)


def start(unit: Supervisor) -> None:
    command = [*_sudo(unit), "systemctl", *_manager(unit)]
    with suppress(PatchbayError):  # After a restart loop, the unit has reached its limit of starts.
        _run([*command, "reset-failed", unit.name])
    _run([*command, "start", "--no-block", unit.name])


def state(unit: Supervisor) -> UnitState:
    facts = _show(unit)
    has_ended = facts.get("ActiveState") in ("failed", "inactive") and facts.get("Job", "") in ("", "0")
    is_down = has_ended or facts.get("SubState", "").startswith("auto-restart")
    invocation = "" if facts.get("Job", "") not in ("", "0") else facts.get("InvocationID", "")
    return UnitState(is_down, invocation, facts.get("NRestarts", "0") != "0")


def journal(unit: Supervisor, since: float, lines: int) -> bytes:
    options = [f"--unit={unit.name}", f"--since=@{since:.6f}", f"--lines={lines}"]
    with suppress(PatchbayError):
        return _run(["journalctl", *_manager(unit), *options, "--output=cat", "--no-pager", "--all"])
    return b""


def _show(unit: Supervisor) -> dict[str, str]:
    wanted = "--property=LoadState,ActiveState,SubState,Job,InvocationID,NRestarts"
    lines = os.fsdecode(_run(["systemctl", *_manager(unit), "show", wanted, unit.name])).splitlines()
    return {name: value for name, _, value in (line.partition("=") for line in lines)}


def _manager(unit: Supervisor) -> list[str]:
    return ["--user"] if unit.kind == "user-service" else []


def _sudo(unit: Supervisor) -> list[str]:
    return ["sudo", "-n"] if os.geteuid() and unit.kind == "service" else []


def _run(command: list[str], seconds: float = _ASKING_SECONDS) -> bytes:
    try:
        status, output, complaint = subprocesses.run(command, seconds)
    except OSError as error:
        raise PatchbayError(f"{command[0]} cannot be run: {error.strerror}.") from error
    if status != 0:
        raise PatchbayError(f"`{' '.join(command)}` failed.", os.fsdecode(complaint).splitlines()[-3:])
    return output
