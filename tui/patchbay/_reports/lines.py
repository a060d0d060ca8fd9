"""The form of a report. The command line maps roles to colours and hints to commands; the app, to keys.

Roles: good, warning, bad, accent, strong, faint, and the name of each state. Several may be joined by spaces.
"""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from patchbay._ops.environments import Scope
from patchbay._planning.state.status import State
from patchbay._target.core.errors import Hint, Message, PatchbayError, command_hint
from patchbay._target.core.text import printable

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
_WITHOUT_CATALOG = ("undo", "redo", "log", "recover")


class Paragraph(NamedTuple):
    """Prose, which may be folded to the width, or a hint."""

    message: Message
    role: str = ""
    indent: int = 0


Report = list[Line | Paragraph]


def prose(messages: Iterable[Message | None], role: str = "", indent: int = 0) -> Report:
    return [Paragraph(message, role, indent) for message in messages if message]


def table(rows: Sequence[Line]) -> Report:
    """Lines in which each span is a cell, padded so that the columns line up."""
    widths = [max(len(printable(text)) for text, _ in column) for column in zip(*rows, strict=True)]
    report: Report = []
    for row in rows:
        line: Line = []
        for (text, role), width in zip(row[:-1], widths, strict=False):
            line += [(text, role), (" " * (width - len(printable(text)) + 2), "")]
        report.append([*line, row[-1]])
    return report


def under_names(reports: Mapping[str, Report], names: Mapping[str, str]) -> Report:
    """Joins the nodes' reports, each under its name if `names` has one. Both are keyed by label."""
    joined: Report = []
    for label, report in reports.items():
        if report and label in names:
            joined.append([(f"On {names[label]}:", "strong")])
        joined += report
    return joined


def state_span(state: State, width: int = 0) -> Span:
    return f"{GLYPHS[state]} {state.value}".ljust(width), state.value


def error_report(error: PatchbayError, indent: int = 0) -> Report:
    title = Paragraph(error.title, "bad strong", indent)
    return [title, *prose(error.details, indent=indent + 2), *prose(error.steps, indent=indent)]


def short_time(moment: float) -> str:
    """The hour if it was today, the day if it was this year, and else the date."""
    try:
        then, now = time.localtime(moment), time.localtime()
    except (OverflowError, OSError, ValueError):  # A file's time can be anything.
        return ""
    if then[:3] == now[:3]:
        return time.strftime("%H:%M", then)
    return time.strftime("%b %d" if then.tm_year == now.tm_year else "%Y-%m-%d", then)


def clock(seconds: float) -> str:
    return f"{int(seconds) // 60}:{int(seconds) % 60:02}"


def pasteable(hint: Hint, scope: Scope) -> str:
    if "--help" in hint.flags or hint.verb == "targets":
        return hint.command()
    options = []
    if not hint.scope and "--demo" not in hint.flags:
        options += [word for target in scope.named for word in ("--on", target)]
        # `envs` is suggested to find a better --env.
        options += ["--env", scope.env] if scope.env and hint.verb != "envs" else []
    return with_catalogs(hint, scope.patches, options)


def with_catalogs(hint: Hint, folders: Iterable[str], options: Iterable[str] = ()) -> str:
    """The command, with --patches if it reads a catalog."""
    catalogs = [word for folder in folders for word in ("--patches", folder)]
    return hint.command([*options, *(() if hint.verb in _WITHOUT_CATALOG else catalogs)])


def spelled(message: Message, scope: Scope) -> str:
    """The message as one text, with its command ready to paste."""
    hint = command_hint(message)
    return f"{hint.opening} with: {pasteable(hint, scope)}" if hint else str(message)
