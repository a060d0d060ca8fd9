"""What was done to a cache, in words. An exported mod prints these too."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from shlex import join, quote

from ..core.text import count
from . import layout
from .outcomes import CacheMoves

_MAX_PATHS_IN_COMMAND = 4


def describe_moves(moves: Sequence[CacheMoves]) -> list[str]:
    return [
        line
        for each in moves
        for line in (what_moved(each), what_is_stuck(each), what_is_watched(each))
        if line
    ]


def what_moved(moves: CacheMoves) -> str | None:
    aside, back = (count(len(paths), "entry", "entries") for paths in (moves.set_aside, moves.brought_back))
    cache = f"vLLM's cache in {moves.root}"
    if not moves.brought_back:
        return f"Set aside {aside} of {cache}: the next start is slower, once." if moves.set_aside else None
    swapped = f", and set aside {len(moves.set_aside):,}" if moves.set_aside else ""
    is_compiled = any(layout.is_entry(path, layout.COMPILED) for path in moves.brought_back)
    cost = (
        "the next start can reuse what it compiled before" if is_compiled else "the next start compiles anew"
    )
    return f"Brought back {back} of {cache}, built from this same code{swapped}: {cost}."


def what_is_watched(moves: CacheMoves) -> str | None:
    if moves.watcher is None:
        return None
    return f"If the live server is still starting, a watcher (pid {moves.watcher}) removes what it caches."


def what_is_stuck(moves: CacheMoves, as_root: Callable[[str], str] = "sudo {}".format) -> str | None:
    """A warning about entries that could not be set aside, with the command that removes them; or None.

    `as_root` turns a command into the one that runs it as root where the cache is.
    """
    if not moves.problem:
        return None
    if 0 < len(moves.stuck) <= _MAX_PATHS_IN_COMMAND:
        command = join(["rm", "-rf", *(f"{moves.root}/{path}" for path in moves.stuck)])
    else:
        patterns = " ".join(layout.KEY_PATTERNS)
        command = join(["sh", "-c", f"cd {quote(moves.root)} && rm -rf {patterns}"])
    what = f"{count(len(moves.stuck), 'entry', 'entries')} of " if moves.stuck else ""
    return (
        f"Could not set aside {what}vLLM's cache in {moves.root} ({moves.problem}), "
        f"so the next start may run the old code. Before it, run: {as_root(command)}"
    )
