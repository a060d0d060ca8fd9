"""What a write would do to an environment."""

from __future__ import annotations

from patchbay._catalog.journal_record import Record
from patchbay._planning.state.survey import Survey
from patchbay._target.core.hints import Message
from patchbay._target.core.named_tuple import NamedTuple
from patchbay._target.core.requests import Change, ExecuteBit


class Plan(NamedTuple):
    applied: tuple[str, ...]
    reverted: tuple[str, ...]
    changes: tuple[Change, ...]
    records: dict[str, Record | None]
    notes: tuple[Message, ...]
    after: Survey  # the environment as it will read
    steps: dict[str, tuple[Change, ...]]  # what each applied patch changes, in the order in which they go on
    bits: tuple[ExecuteBit, ...]
