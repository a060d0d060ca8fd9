"""What is wrong with the patches of an environment that has been read. With no `ids`, all are meant."""

from __future__ import annotations

from collections.abc import Sequence

from patchbay._ops.status import Reading
from patchbay._planning.state.status import State
from patchbay._target.caches import prebuilt


def check_faults(reading: Reading, ids: Sequence[str]) -> list[str]:
    """Why `status --check` fails."""
    wrong = [status for status in reading.statuses(ids) if status.state in (State.DRIFTED, State.INVALID)]
    interrupted = ["a write was interrupted"] if reading.ledger.interrupted else []
    return interrupted + [f"{status.id} is {status.state.value}" for status in wrong]


def without_effect(reading: Reading, ids: Sequence[str]) -> list[str]:
    """Warns of kernel sources that are patched, where a prebuilt kernel is loaded instead."""
    link, install = reading.environment
    paths = [path for status in reading.statuses(ids) if status.is_on for path in status.files]
    sources = sorted(set(filter(prebuilt.is_kernel_source, paths)))
    return link.call(prebuilt.warnings, install, sources) if sources else []
