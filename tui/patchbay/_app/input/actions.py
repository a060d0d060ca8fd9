"""What can be done on a page. Keys, the footer, the palette and help are all drawn from this one list."""

from __future__ import annotations

from collections.abc import Callable, Coroutine

from patchbay._target.core.named_tuple import NamedTuple

HELP_KEYS = "? f1"

_SHOWN = {
    "escape": "esc",
    "up": "↑",
    "down": "↓",
    "left": "←",
    "right": "→",
    "pageup": "pgup",
    "pagedown": "pgdn",
}


class Action(NamedTuple):
    keys: str  # separated by spaces; empty for one that only the palette has
    description: str
    run: Callable[[], object]  # awaited, if it returns something to await
    label: str = ""  # with one, it is in the footer while it can act
    why_not: str | None = None
    group: str = ""
    aliases: str = ""  # further words that find it in the palette: the command line's, above all
    subject: str = ""  # what it would act on, for the footer to name
    keeps_place: bool = False  # it can act on other rows, so the footer leaves a gap for it
    unsure: bool = False  # it may be tried, but the footer does not offer it
    rereads: bool = False  # `why_not` is a claim about the disk, so that is read again before it is made

    @property
    def shown_keys(self) -> list[str]:
        return [_SHOWN.get(key, key) for key in self.keys.split()]


def unless(possible: object, reason: str) -> str | None:
    """Returns `reason` if the action is not possible, and else None: a value for `Action.why_not`."""
    return None if possible else reason


def grouped(group: str, *actions: Action) -> list[Action]:
    return [action._replace(group=group) for action in actions]


async def perform(act: Callable[[], object]) -> None:
    if isinstance(outcome := act(), Coroutine):
        await outcome
