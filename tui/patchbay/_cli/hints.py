"""Suggested commands, made to mean what this one meant. Pasted bare, they could write to another vLLM."""

from __future__ import annotations

import re

from patchbay._cli.commands import COMMANDS
from patchbay._ops.environments import Scope

# A suggestion follows a colon, and runs to a semicolon, a `--` or the end of the line.
HINT = rf"(?m)(?<=: ) *(patchbay (?:{'|'.join(COMMANDS)})\b(?:(?!; | -- ).)*)"


def aimed(text: str, scope: Scope) -> str:
    if "patchbay " not in text or not (scope.on or scope.env or scope.patches):
        return text
    from shlex import join

    def complete(hint: re.Match[str]) -> str:
        words = hint[1].split()
        options = []
        if not {"--on", "--env"} & set(words):
            options += [word for target in scope.on for word in ("--on", target)]
            options += ["--env", scope.env] if scope.env else []
        if "--patches" not in words and words[1] not in ("undo", "redo", "log", "recover"):
            options += [word for folder in scope.patches for word in ("--patches", folder)]
        return hint[0] if "--help" in words or not options else f"{hint[0]} {join(options)}"

    return re.sub(HINT, complete, text)
