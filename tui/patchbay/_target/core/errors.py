"""The errors that an operator sees: what happened, why, and what to do next."""

from __future__ import annotations

from collections.abc import Iterable


class PatchbayError(Exception):
    """Refused or failed, with nothing changed."""

    exit_status = 1

    def __init__(self, title: str, details: Iterable[str] = (), next_step: str | None = None) -> None:
        super().__init__(title)
        self.title = title
        self.details = list(details)
        self.next_step = next_step

    def __str__(self) -> str:
        details = [f"  {line}" for detail in self.details for line in detail.splitlines()]
        return "\n".join([self.title, *details, *([self.next_step] if self.next_step else [])])

    def one_line(self) -> str:
        return " ".join([self.title, *self.details, *([self.next_step] if self.next_step else [])])


class UsageError(PatchbayError):
    """The request itself is wrong."""

    exit_status = 2


class IncompleteError(PatchbayError):
    """A write stopped part of the way, and `recover` has to settle it."""

    exit_status = 3


class StaleError(PatchbayError):
    """The files or the history moved after the plan was made. Planning again may well succeed."""
