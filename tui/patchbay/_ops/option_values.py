"""Reads the values that an operator types, as an option or into a form."""

from __future__ import annotations

from patchbay._target.core.errors import UsageError

MAX_SECONDS = 1_000_000


def parse_seconds(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal() or not 0 < float(text) < MAX_SECONDS:
        raise UsageError(f"{text!r} is not a number of seconds above 0 and below {MAX_SECONDS:,}.")
    return float(text)


def parse_variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not name.isidentifier():
        raise UsageError(f"{text!r} is not NAME=VALUE.")
    return name, value
