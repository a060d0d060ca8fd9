"""The errors that an operator sees: what happened, why, and the next step."""

from __future__ import annotations

from collections.abc import Iterable
from shlex import join
from typing import NamedTuple, Union

from .text import public_text

_SAME_COMMAND = "(again)"


class Hint(NamedTuple):
    """A next step that is one of Patchbay's own commands."""

    lead: str  # what it achieves, with no full stop: "Take it off anyway"
    verb: str  # the command; empty for the app itself
    subjects: tuple[str, ...] = ()  # ids or paths
    flags: tuple[str, ...] = ()  # one word each, values too; any `--` comes last
    scope: tuple[str, ...] = ()  # --on and --env, where they are not the ones in use
    prefix: str = ""  # shown before the lead: an indent, or what it is about

    @property
    def opening(self) -> str:
        return self.prefix + self.lead

    @property
    def is_option(self) -> bool:
        """Made by `option_hint`: it names no command, only an option for the one in hand."""
        return self.verb == _SAME_COMMAND

    def command(self, options: Iterable[str] = ()) -> str:
        """Quoted for a shell. `options` choose the environment and the catalogs."""
        cut = self.flags.index("--") if "--" in self.flags else len(self.flags)
        verb = [self.verb] if self.verb else []
        return join(
            ["patchbay", *verb, *self.subjects, *self.flags[:cut], *self.scope, *options, *self.flags[cut:]]
        )

    def __str__(self) -> str:
        if self.is_option and self.subjects:
            return f"{self.opening} with: {join([*self.flags, *self.subjects])}"
        if self.is_option:
            return f"{self.opening} with {' '.join(self.flags)}."
        return f"{self.opening} with: {self.command()}"


# What an operator reads. `str` gives its plain form, whose command names no environment.
Message = Union[str, Hint]


def option_hint(lead: str, option: str, *placeholders: str, value: str | None = None) -> Hint:
    """Advice to try the same again with an option. The app, which has no options, names a field or a key.

    `value` is the very one to give, and is shown so that it can be pasted.
    """
    return Hint(lead, _SAME_COMMAND, (value,) if value else (), (option, *placeholders))


def command_hint(message: Message) -> Hint | None:
    """The message, if it is a hint with a whole command."""
    return message if isinstance(message, Hint) and not message.is_option else None


def prefixed(prefix: str, message: Message) -> Message:
    return message._replace(prefix=prefix + message.prefix) if isinstance(message, Hint) else prefix + message


def sentence(messages: Iterable[Message | None]) -> str | None:
    """The messages joined into one plain text, or None if there are none."""
    return " ".join(str(message) for message in messages if message) or None


class PatchbayError(Exception):
    """Refused or failed, with nothing changed. A URL in its text loses its login and query."""

    exit_status = 1

    def __init__(
        self, title: str, details: Iterable[Message] = (), next_step: Message | list[Message] | None = None
    ) -> None:
        self.title = public_text(title)
        self.details = [public_text(line) if isinstance(line, str) else line for line in details]
        super().__init__(self.title)
        steps = next_step if isinstance(next_step, list) else [next_step]
        self.steps: list[Message] = [step for step in steps if step]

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
        return " ".join(
            message for message in (self.title, *self.details, *self.steps) if isinstance(message, str)
        )


class UsageError(PatchbayError):
    """The request itself is wrong."""

    exit_status = 2


class IncompleteError(PatchbayError):
    """A write stopped part of the way, and `recover` has to finish or cancel it."""

    exit_status = 3


class StaleError(PatchbayError):
    """The files or the history moved after the plan was made. Planning again may well succeed."""


class DeniedError(PatchbayError):
    """Permission was denied to this user; root would have it."""


def error_class_for(error: OSError) -> type[PatchbayError]:
    return DeniedError if isinstance(error, PermissionError) else PatchbayError


def from_os_error(error: OSError) -> PatchbayError:
    subject = f"{error.filename}: " if error.filename else ""
    return error_class_for(error)(
        f"{subject}{error.strerror or error}.", next_step="Fix that, then try again."
    )
