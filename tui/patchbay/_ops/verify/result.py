"""What running a patch showed."""

from __future__ import annotations

from enum import Enum

from patchbay._target.core.hints import Hint
from patchbay._target.core.named_tuple import NamedTuple

DEFAULT_SECONDS = 300.0  # for one patch's imports and probe; vLLM alone takes 5 to 13 s


class VerifyOutcome(Enum):
    PASSED = "passed"
    FAILED = "failed"
    NOT_VERIFIABLE = "not verifiable"


class Proof(NamedTuple):
    id: str
    outcome: VerifyOutcome
    summary: str  # a sentence or two
    detail: str = ""  # the end of a traceback, or of the probe's output
    modules: tuple[str, ...] = ()
    hint: Hint | None = None

    def describe(self) -> str:
        return f"{self.id}: {self.outcome.value}. {self.summary}"
