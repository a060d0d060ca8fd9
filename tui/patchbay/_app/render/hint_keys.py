"""A hint as the key that does it. Pasted bare, its command could act on another vLLM."""

from __future__ import annotations

from patchbay._target.core.hints import Hint

_KEYS = {
    "add": "A",
    "audit": "a",
    "bisect": "B",
    "capture": "C",
    "envs": "e",
    "export": "E",
    "log": "h",
    "overlay": "O",
    "recover": "r",
    "redo": "Z",
    "status": "R",
    "undo": "z",
}


def with_key(hint: Hint) -> str:
    """The command stays where no key does the same."""
    keys = None if hint.scope else _keys_for(hint)
    return f"{hint.lead}: press {keys}." if keys else str(hint)


def _keys_for(hint: Hint) -> str | None:
    named, forced = ", ".join(hint.subjects), "--force" in hint.flags
    staging = f"space on {named}, then w"
    match hint.verb:
        case "apply":
            return "P" if "--wiped" in hint.flags else f"F on {named}" if forced else staging
        case "revert":
            return staging if hint.subjects[1:] and not forced else f"x on {named}"
        case "restore":
            return f"a, then x on {named}"
        case "diff" | "status" if named:
            return f"enter on {named}"
        case "caches" if "--cache-root" not in hint.flags:
            return "s on the patch list, then c" if "--set-aside" in hint.flags else "s"
        case "capture" if "--" in hint.flags:
            return ": and choose Capture what a command changes"
    return _KEYS.get(hint.verb)
