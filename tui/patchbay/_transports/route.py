"""Routes: how to start a process on a target, and what its failures mean."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable

from patchbay._target.core.errors import PatchbayError, UsageError

DEFAULT_TIMEOUT_SECONDS = 20.0
MAX_TIMEOUT_SECONDS = 86_400
QUOTED_LINES = 6
QUOTED_LINE_LENGTH = 300
TARGET_FORMS = "Use docker:NAME, podman:NAME, ssh:HOST, ssh:HOST/docker:NAME or image:NAME."

Facts = Callable[[str], str | None]  # by key: what a route's command reported when the link connected


class LinkError(PatchbayError):
    """The target cannot be reached, or the link ended. A call under way may or may not have run."""


class Route:
    """How to start a command on a target.

    This base class is the route to this machine. A scheme subclasses it, and reaches its target from the
    route that it is given. The attributes mean what those of `Link` do.
    """

    name = short_name = "local"
    host = ""
    is_image = False
    makes_its_target = False
    login = ""
    container: tuple[str, str] | None = None

    def command(self, argv: list[str]) -> list[str]:
        """A command for this machine that runs `argv` on the target, with its standard streams."""
        return argv

    def explain(self, complaint: str) -> tuple[str, str] | None:
        """The cause and the next step, if this route knows what its client printed."""
        return None

    def lacks(self, program: str, complaint: str) -> bool:
        """Whether the target was reached but has no such program, so that another may be tried."""
        return False

    def advise(self, error: PatchbayError, user_id: int) -> None:
        """Give a refusal from the target a next step that suits this kind of target."""

    def is_ephemeral(self, facts: Facts) -> bool:
        return False

    def image(self, facts: Facts) -> str | None:
        return None

    def image_id(self, facts: Facts) -> str | None:
        return self.image(facts)

    def clean_up(self) -> None:
        """Remove what `command` left behind."""


def bad_target(spec: str, cause: str) -> UsageError:
    return UsageError(f"{spec!r} is not a target: {cause}.", next_step=TARGET_FORMS)


def timeout_seconds() -> float:
    """How long a target may take to connect, or stay silent once it has."""
    text = os.environ.get("PATCHBAY_TIMEOUT")
    try:
        seconds = float(text or DEFAULT_TIMEOUT_SECONDS)
    except ValueError:
        seconds = 0
    if not 0 < seconds <= MAX_TIMEOUT_SECONDS:
        raise UsageError(
            f"PATCHBAY_TIMEOUT is {text!r}, not a number of seconds from 0 to {MAX_TIMEOUT_SECONDS}.",
            next_step="Correct it or unset it.",
        )
    return seconds


def first_match(complaint: str, causes: Iterable[tuple[str, str, str]]) -> tuple[str, str] | None:
    """Of (pattern, cause, next step) rows, the first whose pattern occurs."""
    return next(
        ((cause, step) for pattern, cause, step in causes if re.search(pattern, complaint, re.I)), None
    )


def masked(text: str) -> str:
    """Text from a target with its control characters replaced, so that it cannot drive the terminal."""
    return "".join(char if char.isprintable() or char in "\n\t" else "\ufffd" for char in text)


def quoted(complaint: str) -> list[str]:
    lines = [masked(line.strip())[:QUOTED_LINE_LENGTH] for line in complaint.splitlines() if line.strip()]
    return lines[-QUOTED_LINES:]
