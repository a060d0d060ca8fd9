"""What can become of one source given to `add`."""

from __future__ import annotations

from enum import Enum


class Outcome(Enum):
    ADOPTED = "adopted"
    PARTLY_ADOPTED = "partly adopted"
    UPSTREAM = "upstream"  # the mod found its change already there
    UNMANAGED = "unmanaged"  # all that it does is outside what a patch can hold
    NO_CHANGE = "no change"  # it did nothing, and did not say why
    REFUSED = "refused"

    @property
    def has_patch(self) -> bool:
        return self in (Outcome.ADOPTED, Outcome.PARTLY_ADOPTED)
