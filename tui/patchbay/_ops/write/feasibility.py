"""Whether a write would work. Only planning can tell, so it is planned and the plan thrown away."""

from __future__ import annotations

from collections.abc import Sequence

from patchbay._ops.status import Reading
from patchbay._ops.write.commit import dry_run_writes
from patchbay._ops.write.proposal import propose_from
from patchbay._planning.change.intent import Intent
from patchbay._target.core.errors import PatchbayError, StaleError
from patchbay._target.core.named_tuple import NamedTuple


class ForceOptions(NamedTuple):
    """The directions in which --force can move a drifted patch."""

    off: bool
    on: bool


def force_options(reading: Reading, patch_id: str) -> ForceOptions:
    def works(intent: Intent) -> bool:
        try:
            return not all(write.is_empty for write in propose_from([reading], intent, None))
        except PatchbayError:
            return False

    return ForceOptions(works(Intent(off=(patch_id,), force=True)), works(Intent(on=(patch_id,), force=True)))


def obstacle(readings: Sequence[Reading], intent: Intent) -> PatchbayError | None:
    """Why this would be refused, as far as can be told without downloading anything."""
    try:
        dry_run_writes(propose_from(readings, intent, None))
    except StaleError:
        return None  # The real write plans afresh.
    except PatchbayError as error:
        return error
    return None
