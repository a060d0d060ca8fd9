"""What an operator wants of an environment, and what may stand in the way."""

from __future__ import annotations

from collections.abc import Iterable

from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.hints import Hint, Message, prefixed
from patchbay._target.core.named_tuple import NamedTuple


class Intent(NamedTuple):
    on: tuple[str, ...] = ()
    off: tuple[str, ...] = ()
    force: bool = False
    others_off: bool = False  # every applied patch that `on` does not name or need comes off
    put_back: bool = False  # every patch that a reinstall wiped, and that fits, goes on


class Problem(NamedTuple):
    patch: str
    headline: str  # completes a sentence that starts with the patch's id
    details: tuple[str, ...] = ()
    next_step: Message | None = None
    blockers: tuple[str, ...] = ()  # taking these off as well would solve it
    forceable: bool = False
    may_go_first: bool = False  # it collides with a patch that the same plan puts on before it
    last_resort: Hint | None = None

    @property
    def steps(self) -> list[Message]:
        return [step for step in (self.next_step, self.last_resort) if step]


class RefusedError(PatchbayError):
    """Raised when a plan cannot be made. It lists all the problems at once."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = list(dict.fromkeys(problems))
        first = self.problems[0]
        if len(self.problems) == 1:
            title = f"{first.patch} {first.headline}, so nothing was written."
            super().__init__(title, first.details, first.steps)
            return
        details: list[Message] = []
        for problem in self.problems:
            details.append(f"{problem.patch} {problem.headline}.")
            details += [prefixed("  ", line) for line in (*problem.details, *problem.steps) if line]
        super().__init__(f"{len(self.problems)} problems, so nothing was written.", details)

    @property
    def blockers(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(blocker for problem in self.problems for blocker in problem.blockers))

    @property
    def forceable(self) -> bool:
        return all(problem.forceable or problem.blockers for problem in self.problems)
