"""Spells a hint as a command with the --on, --env and --patches in use, so that it acts on the same vLLM."""

from __future__ import annotations

from collections.abc import Iterable

from patchbay._ops.environments import Scope
from patchbay._target.core.hints import Hint, Message, command_hint

_WITHOUT_CATALOG = ("undo", "redo", "log", "recover")


def pasteable(hint: Hint, scope: Scope) -> str:
    if "--help" in hint.flags or hint.verb == "targets":
        return hint.command()
    options = []
    if not hint.scope and "--demo" not in hint.flags:
        options += [word for target in scope.named for word in ("--on", target)]
        # `envs` is suggested to find a better --env.
        options += ["--env", scope.env] if scope.env and hint.verb != "envs" else []
    return with_catalogs(hint, scope.patches, options)


def with_catalogs(hint: Hint, folders: Iterable[str], options: Iterable[str] = ()) -> str:
    """The command, with --patches if it reads a catalog."""
    catalogs = [word for folder in folders for word in ("--patches", folder)]
    return hint.command([*options, *(() if hint.verb in _WITHOUT_CATALOG else catalogs)])


def spelled(message: Message, scope: Scope) -> str:
    """The message as one text, with its command ready to paste."""
    hint = command_hint(message)
    return f"{hint.opening} with: {pasteable(hint, scope)}" if hint else str(message)
