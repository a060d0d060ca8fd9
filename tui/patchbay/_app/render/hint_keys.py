"""Spells a hint for the app: as the key to press, or the form's field to fill in."""

from __future__ import annotations

from shlex import quote

from patchbay._target.core.hints import Hint

_KEYS = {
    "add": "A",
    "audit": "a",
    "bisect": "B",
    "blame": "b",
    "capture": "C",
    "envs": "e",
    "export": "E",
    "log": "h",
    "matrix": "M",
    "overlay": "O",
    "recover": "r",
    "redo": "Z",
    "status": "R",
    "undo": "z",
}
# For each option that a hint can name: the field or key that stands for it.
_OPTIONS = {
    "--env": "press e",
    "--fetch": "press f in the audit",
    "--file": "give one local file",
    "--full": "set Whole package to yes",
    "--id": "fill in Id",
    "--in-order": "set Run mods in order to yes",
    "--on": "fill in Image",
    "--release": "fill in Also for releases",
    "--replace": "set Replace same id to yes",
    "--set": "fill in Variables",
    "--yes": "answer y when asked",
}


def with_key(hint: Hint) -> str:
    """Words a hint with the key or field that does it in the app, or with its command if there is none."""
    if hint.is_option:
        way = _way_for_option(hint)
        return (
            f"{hint.opening}: {way}."
            if way
            else f"{hint.opening} on the command line, with {' '.join(hint.flags)}."
        )
    if hint.scope or "--demo" in hint.flags:
        return str(hint)
    keys = _keys_for(hint)
    return f"{hint.opening}: press {keys}." if keys else f"{hint} (add this environment's --env or --on)"


def _way_for_option(hint: Hint) -> str | None:
    match [*hint.flags, *hint.subjects]:
        case ["--set", example]:
            return f"{_OPTIONS['--set']}, as in {example}"
        case ["--env", _]:
            return "press e, then c, and fill in Path there"
        case ["--on", target] if hint.subjects:
            return f"press e, then c, and give {target}"
        case ["--patches", folder]:
            return f"start Patchbay again with --patches {quote(folder)}"
    return _OPTIONS.get(hint.flags[0])


def _keys_for(hint: Hint) -> str | None:
    named, forced = ", ".join(hint.subjects), "--force" in hint.flags
    staging = f"space on {named}, then w"
    match hint.verb:
        case "apply" if "--verify" in hint.flags:
            return f"{staging}, then v"
        case "audit" if "--fetch" in hint.flags:
            return "a, then f"
        case "apply":
            return "P" if "--wiped" in hint.flags else f"F on {named}" if forced else staging
        case "revert":
            return staging if hint.subjects[1:] and not forced else f"x on {named}"
        case "restore":
            return "f" if forced else f"a, then x on {named}"
        case "diff" | "status" if named:
            return f"enter on {named}"
        case "caches" if "--cache-root" not in hint.flags:
            return "c on the server page (s)" if "--set-aside" in hint.flags else "s"
        case "undo" | "redo" if forced:
            return "f"
        case "blame" if hint.subjects[1:]:  # with a recipe
            return None
        case "port" if "--release" in hint.flags or "--from" in hint.flags:
            return None
        case "port":
            return f"p on {named or 'each'}"
        case "edit" if named:
            return f"i on {hint.subjects[0]}"
        case "verify":
            return f"v on {named}" if named else "V"
        case "remove" if named:
            return f"D on {named}"
        case "sync" if named and not hint.flags:
            return f"L, and give {named}"
        case "add" if "--changed" in hint.flags:
            return ": and choose Add changed mods again"
        case "add" if "--in-order" in hint.flags:
            return "A, and set Run mods in order to yes"
        case "capture" if "--into" in hint.flags:
            return f"C, give the id {hint.flags[hint.flags.index('--into') + 1]}, and choose existing"
        case "capture" if "--" in hint.flags:
            return ": and choose Capture what a command changes"
    return _KEYS.get(hint.verb)
