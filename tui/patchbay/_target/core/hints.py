"""Advice as a value, which the command line shows as a command to paste and the app as a key."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Union

from .named_tuple import NamedTuple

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
        from shlex import join

        cut = self.flags.index("--") if "--" in self.flags else len(self.flags)
        verb = [self.verb] if self.verb else []
        return join(
            ["patchbay", *verb, *self.subjects, *self.flags[:cut], *self.scope, *options, *self.flags[cut:]]
        )

    def __str__(self) -> str:
        if self.is_option and self.subjects:
            from shlex import join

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
    return " ".join(str(each) for each in messages if each) or None
