"""Advice as a value, which the command line shows as a command to paste and the app as a key."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple, Union


class Hint(NamedTuple):
    """A next step that is one of Patchbay's own commands."""

    lead: str  # what it achieves, with no full stop: "Take it off anyway"
    verb: str  # the command; empty for the app itself
    subjects: tuple[str, ...] = ()  # ids or paths
    flags: tuple[str, ...] = ()  # one word each, values too; any `--` comes last
    scope: tuple[str, ...] = ()  # --on and --env, where they are not the ones in use

    def command(self, options: Iterable[str] = ()) -> str:
        """Quoted for a shell. `options` choose the environment and the catalogs."""
        from shlex import join

        cut = self.flags.index("--") if "--" in self.flags else len(self.flags)
        verb = [self.verb] if self.verb else []
        return join(
            ["patchbay", *verb, *self.subjects, *self.flags[:cut], *self.scope, *options, *self.flags[cut:]]
        )

    def __str__(self) -> str:
        return f"{self.lead} with: {self.command()}"


# What an operator reads. `str` gives its plain form, for JSON and logs.
Message = Union[str, Hint]


def prefixed(prefix: str, message: Message) -> Message:
    return message._replace(lead=prefix + message.lead) if isinstance(message, Hint) else prefix + message


def sentence(messages: Iterable[Message | None]) -> str | None:
    """All of them as one plain text, for JSON."""
    return " ".join(str(each) for each in messages if each) or None
