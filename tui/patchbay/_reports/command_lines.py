"""A hint as a command that means what this one meant. Pasted bare, it could write to another vLLM."""

from __future__ import annotations

from patchbay._ops.environments import Scope
from patchbay._target.core.hints import Hint

_WITHOUT_CATALOG = ("undo", "redo", "log", "recover")


def pasteable(hint: Hint, scope: Scope) -> str:
    if "--help" in hint.flags or hint.verb == "targets":
        return hint.command()
    options = []
    if not hint.scope and "--demo" not in hint.flags:
        options += [word for target in scope.named for word in ("--on", target)]
        options += ["--env", scope.env] if scope.env else []
    if hint.verb not in _WITHOUT_CATALOG:
        options += [word for folder in scope.patches for word in ("--patches", folder)]
    return hint.command(options)
