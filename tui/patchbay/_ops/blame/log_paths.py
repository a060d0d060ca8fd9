"""Maps the paths in a log, which may be another machine's, to the files of an environment."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable

from patchbay._ops.status import EnvironmentLayout, Reading
from patchbay._target.core.paths import path_problem


def locate(reading: Reading, logged: Iterable[str], also: Iterable[str]) -> tuple[Reading, dict[str, str]]:
    """Finds the logged paths among the environment's files.

    Returns a reading that includes those files and `also`, and the logical path of each one that was found.
    """
    packages = {"vllm", *(path.partition("/")[0] for path in reading.survey.snapshot.files)}
    guesses = {path: _guesses(path, packages) for path in logged}
    reading = reading.including([*also, *(guess for each in guesses.values() for guess in each)])
    files = reading.survey.snapshot.files
    found = {
        path: next((guess for guess in each if files.get(guess) is not None), "")
        for path, each in guesses.items()
    }
    if len(found) == 1 and not any(found.values()) and not path_problem(tail := next(iter(found))):
        # A lone PATH:LINE may give only the end of the path, as vLLM's own log lines do.
        matches = EnvironmentLayout(reading.environment).ending_with(tail)
        if len(matches) == 1:
            return reading.including(matches), {tail: matches[0]}
    return reading, {path: logical for path, logical in found.items() if logical}


def _guesses(logged: str, packages: set[str]) -> list[str]:
    """The logical paths that a logged path may stand for, the likeliest first."""
    path = posixpath.normpath(logged)
    *outside, inside = re.split(r"(?:site|dist)-packages/", path)
    parts = inside.split("/")
    guesses = [inside] if outside else []
    guesses += ["/".join(parts[start:]) for start, part in enumerate(parts) if part in packages]
    if not outside and not path.startswith(("/", "<")):
        guesses += [path, f"vllm/{path}"]
    return [guess for guess in dict.fromkeys(guesses) if not path_problem(guess) and guess[0] != "."]
