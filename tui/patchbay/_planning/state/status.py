"""What is reported of a patch."""

from __future__ import annotations

from enum import Enum
from typing import TYPE_CHECKING

from patchbay._target.core.hints import Hint, Message
from patchbay._target.core.named_tuple import NamedTuple

if TYPE_CHECKING:
    from patchbay._edits.edit import Finding


class State(Enum):
    PRISTINE = "pristine"
    PATCHED = "patched"
    DRIFTED = "drifted"
    UPSTREAM = "upstream"
    INAPPLICABLE = "inapplicable"
    INVALID = "invalid"  # the patch itself cannot be read


class Verdict(NamedTuple):
    state: State
    reason: str | None = None
    findings: tuple[Finding, ...] = ()
    covered_by: tuple[str, ...] = ()
    collides_with: tuple[str, ...] = ()
    traces: bool = False  # some of it is on the disk, and did not ship
    incomplete: bool = False  # some of its files have the change, and others do not
    final: bool = False  # drift that --force does not overwrite
    hint: Hint | None = None
    needs_port: bool = False  # it was written for another build; nobody has edited it here


class Wiped(NamedTuple):
    """We applied the patch, and a reinstall or upgrade took it away."""

    applied_on: str | None  # the vLLM version
    left_behind: tuple[str, ...]
    fits: bool  # `apply --wiped` would put it back
    edited: tuple[str, ...] = ()  # files that it added, which outlived it with edits that no patch has


class PatchStatus(NamedTuple):
    id: str
    state: State
    reason: str | None
    title: str = ""
    about: str = ""
    files: tuple[str, ...] = ()
    source: str | None = None
    needs: tuple[str, ...] = ()
    covered_by: tuple[str, ...] = ()
    collides_with: tuple[str, ...] = ()
    outdated: bool = False  # an earlier text of the patch is applied
    lost: Wiped | None = None
    shadows: tuple[str, ...] = ()
    notes: tuple[Message, ...] = ()
    hint: Hint | None = None  # the next step that `reason` calls for
    needs_port: bool = False  # drifted because the release differs, and not because someone edited it
    misfits: tuple[str, ...] = ()  # a line for each hunk that does not fit
    idle: bool = False  # it is applied, but its hook cannot fire here
    wrong_mode: bool = False  # its lines are in, but an execute bit is not as it says

    @property
    def is_on(self) -> bool:
        return self.state is State.PATCHED or self.outdated or self.idle or self.wrong_mode

    @property
    def is_out_of_play(self) -> bool:
        """Whether this build gives nothing to put on or take off."""
        return self.state in (State.UPSTREAM, State.INAPPLICABLE)

    def would_change(self, on: bool) -> bool:
        """Whether applying it (if `on`) or reverting it (if not) would change anything."""
        return not (self.state is State.PATCHED or self.is_out_of_play) if on else self.is_on
