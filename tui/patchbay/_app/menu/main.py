"""All the actions of the patch list, in the order in which the footer offers them."""

from __future__ import annotations

from patchbay._app.input.actions import Action
from patchbay._app.menu.read_actions import making, read_actions
from patchbay._app.menu.write_actions import write_actions
from patchbay._app.shell import Shell

_FOOTER_FIRST = ("space", "w", "r", "x", "o", "p", "a", "F", "b")  # A narrow footer has room for only a few.
_ALIASES = {
    "space": "apply enable disable",
    "w": "apply commit",
    "x": "revert rollback",
    "L": "sync",
    "h": "log",
    "s": "caches",
    "e": "envs targets",
    "R": "status refresh reload",
}


def menu(shell: Shell) -> list[Action]:
    actions = [*write_actions(shell), *read_actions(shell), *making(shell)]
    actions.sort(
        key=lambda each: _FOOTER_FIRST.index(each.keys) if each.keys in _FOOTER_FIRST else len(_FOOTER_FIRST)
    )
    return [each._replace(aliases=_ALIASES.get(each.keys, each.aliases)) for each in actions]
