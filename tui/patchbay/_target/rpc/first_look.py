"""Finds the installs and answers several questions about each, all in one round trip."""

from __future__ import annotations

from contextlib import suppress

from ..core.errors import PatchbayError
from ..core.install import Discovery, Install
from ..discovery import install_finder
from . import wire


def first_look(
    env: str | None, questions: list[tuple[str, list[object]]]
) -> tuple[Discovery, list[dict[int, object]]]:
    """Finds the install at `env`, or all installs, and answers the questions for each.

    A question is a function's name, and its arguments after the install. Each install gets its answers by
    number. One that fails is left out, and is asked again on its own.
    """
    if env is None:
        from ..discovery.proc_table import discover_all

        found = discover_all()
    else:
        found = Discovery([install_finder.at_path(env)], [env])
    return found, [_answers(install, questions) for install in found.installs]


def _answers(install: Install, questions: list[tuple[str, list[object]]]) -> dict[int, object]:
    answers = {}
    for number, (name, arguments) in enumerate(questions):
        with suppress(PatchbayError, OSError):
            answers[number] = wire.named(name)(install, *arguments)
    return answers
