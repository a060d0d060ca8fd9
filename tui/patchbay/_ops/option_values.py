"""Reads the values that an operator types, as an option or into a form."""

from __future__ import annotations

from patchbay._target.core.errors import UsageError

MAX_SECONDS = 1_000_000
MOD_SECONDS = 600.0  # what launchers allow a mod
VERIFY_SECONDS = 300.0  # for one patch's imports and probe; vLLM alone takes 5 to 13 s
START_SECONDS = 3600.0  # A large model can take over 20 minutes to load and compile.


def parse_seconds(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal() or not 0 < float(text) < MAX_SECONDS:
        raise UsageError(f"{text!r} is not a number of seconds above 0 and below {MAX_SECONDS:,}.")
    return float(text)


def parse_variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not name.isidentifier():
        raise UsageError(
            "A variable must be given as NAME=VALUE, with only letters, digits and _ in its name."
        )
    return name, value
