"""A hint as the app words it: with the key or the field that does it."""

from __future__ import annotations

from shlex import quote

from patchbay._commands.declarations import COMMANDS
from patchbay._commands.options import Takes
from patchbay._target.core.errors import Hint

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
    "restart": "t",
    "redo": "Z",
    "status": "R",
    "undo": "z",
}
# What stands for an option that is not simply a field of a form.
_OPTIONS = {
    "--env": "press e",
    "--fetch": "press f in the audit",
    "--file": "give one local file",
    "--force": "press f",
    "--on": "fill in Image",
    "--restart": "press t in its review",
    "--yes": "answer y when asked",
}


def with_key(hint: Hint) -> str:
    """Words a hint with the key or field that does it in the app, or with its command if there is none."""
    if hint.is_option:
        if way := _way_for_option(hint):
            return f"{hint.opening}: {way}."
        return f"{hint.opening} on the command line, with {' '.join(hint.flags)}."
    if hint.scope or "--demo" in hint.flags:
        return str(hint)
    keys = _keys_for(hint)
    return f"{hint.opening}: press {keys}." if keys else f"{hint} (add this environment's --env or --on)"


def _way_for_option(hint: Hint) -> str | None:
    match [*hint.flags, *hint.subjects]:
        case ["--set", example]:
            return f"{_field_for('--set')}, as in {example}"
        case ["--env", _]:
            return "press e, then c, and fill in Path there"
        case ["--on", target] if hint.subjects:
            return f"press e, then c, and give {target}"
        case ["--patches", folder]:
            return f"start Patchbay again with --patches {quote(folder)}"
    return _OPTIONS.get(hint.flags[0]) or _field_for(hint.flags[0])


def _field_for(flag: str) -> str | None:
    """How to set this option in a form, or None if no form has a field for it."""
    for command in ("add", "export", "overlay", "restart"):
        for option in COMMANDS[command].options:
            if option.flag == flag and option.label:
                is_switch = option.takes is Takes.NOTHING
                return f"set {option.label} to yes" if is_switch else f"fill in {option.label}"
    return None


def _keys_for(hint: Hint) -> str | None:
    named, forced = ", ".join(hint.subjects), "--force" in hint.flags
    staging = f"space on {named}, then w"
    match hint.verb:
        case "apply" if "--verify" in hint.flags:
            return f"{staging}, then v"
        case "audit" if "--fetch" in hint.flags:
            return "a, then f"
        case "apply" if "--wiped" in hint.flags:
            return "P"
        case "apply":
            return f"F on {named}" if forced else staging
        case "revert":
            return staging if hint.subjects[1:] and not forced else f"x on {named}"
        case "restore":
            return "f" if forced else f"a, then x on {named}"
        case "diff" | "status" if named:
            return f"enter on {named}"
        case "caches" if "--cache-root" not in hint.flags:
            return "c on the server page (s)" if "--set-aside" in hint.flags else "s"
        case "undo" if "--last-good" in hint.flags:
            return None
        case "undo" | "redo" if forced:
            return "f"
        case "blame" if hint.subjects[1:]:  # with a recipe
            return None
        case "port" if "--release" in hint.flags or "--from" in hint.flags:
            return None
        case "port":
            return f"p on {hint.subjects[-1]}" if named else "U"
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
            return f"A, and {_field_for('--in-order')}"
        case "capture" if "--into" in hint.flags:
            return f"C, give the id {hint.flags[hint.flags.index('--into') + 1]}, and choose existing"
        case "capture" if "--all" in hint.flags:
            return ": and choose Capture all"
        case "export" if "image" in hint.flags:
            return ": and choose Make an image"
        case "capture" if "--" in hint.flags:
            return ": and choose Capture what a command changes"
    return _KEYS.get(hint.verb)
