"""The errors that an operator sees: what happened, why, and what to do next."""

from __future__ import annotations

from collections.abc import Iterable

from .hints import Hint, Message, command_hint


class PatchbayError(Exception):
    """Refused or failed, with nothing changed."""

    exit_status = 1

    def __init__(
        self, title: str, details: Iterable[Message] = (), next_step: Message | list[Message] | None = None
    ) -> None:
        super().__init__(title)
        self.title = title
        self.details = list(details)
        self.steps = next_step if isinstance(next_step, list) else [next_step] if next_step else []

    def __str__(self) -> str:
        details = [f"  {line}" for detail in self.details for line in str(detail).splitlines()]
        return "\n".join([self.title, *details, *filter(None, [self.next_step])])

    @property
    def next_step(self) -> str | None:
        """The steps as plain text."""
        return "\n".join(map(str, self.steps)) or None

    @property
    def hint(self) -> Hint | None:
        return next(filter(None, map(command_hint, self.steps)), None)

    def in_brief(self) -> tuple[Message, ...]:
        """Its text on one line, and then its first command, if it has one."""
        return (self.one_line(), *filter(None, [self.hint]))

    def one_line(self) -> str:
        """The error's text on one line, without its hints, which only a front end can show."""
        return " ".join(each for each in (self.title, *self.details, *self.steps) if isinstance(each, str))


class UsageError(PatchbayError):
    """The request itself is wrong."""

    exit_status = 2


class IncompleteError(PatchbayError):
    """A write stopped part of the way, and `recover` has to finish or cancel it."""

    exit_status = 3


class StaleError(PatchbayError):
    """The files or the history moved after the plan was made. Planning again may well succeed."""


class DeniedError(PatchbayError):
    """This user may not do it, and root could."""


def kind_for(error: OSError) -> type[PatchbayError]:
    return DeniedError if isinstance(error, PermissionError) else PatchbayError


def from_os_error(error: OSError) -> PatchbayError:
    subject = f"{error.filename}: " if error.filename else ""
    return kind_for(error)(f"{subject}{error.strerror or error}.", next_step="Fix that, then try again.")
