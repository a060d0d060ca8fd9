"""The form of a report. The command line maps roles to colours and hints to commands; the app, to keys.

Roles: good, warning, bad, accent, strong, faint, and the name of each state. Several may be joined by spaces.
"""

from __future__ import annotations

from collections.abc import Iterable

from patchbay._planning.state.status import State
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.hints import Message
from patchbay._target.core.named_tuple import NamedTuple

Span = tuple[str, str]  # text, and its roles
Line = list[Span]

GLYPHS = {
    State.PATCHED: "●",
    State.PRISTINE: "○",
    State.DRIFTED: "▲",
    State.UPSTREAM: "=",
    State.INAPPLICABLE: "-",
    State.INVALID: "!",
}
ASCII_GLYPHS = {**GLYPHS, State.PATCHED: "*", State.PRISTINE: "o", State.DRIFTED: "^"}


class Paragraph(NamedTuple):
    """Prose, which may be folded to the width, or a hint."""

    message: Message
    role: str = ""
    indent: int = 0


Report = list[Line | Paragraph]


def prose(messages: Iterable[Message | None], role: str = "", indent: int = 0) -> Report:
    return [Paragraph(message, role, indent) for message in messages if message]


def state_span(state: State, width: int = 0) -> Span:
    return f"{GLYPHS[state]} {state.value}".ljust(width), state.value


def error_report(error: PatchbayError, indent: int = 0) -> Report:
    title = Paragraph(error.title, "bad strong", indent)
    return [title, *prose(error.details, indent=indent + 2), *prose(error.steps, indent=indent)]
