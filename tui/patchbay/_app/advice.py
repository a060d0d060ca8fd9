"""Operations suggest shell commands. Pasted bare, one could act on another vLLM, so the app names its key."""

from __future__ import annotations

import re

_KEYS = {
    "add": "A",
    "audit": "a to audit",
    "bisect": "B",
    "export": "E",
    "log": "h",
    "overlay": "O",
    "recover": "r",
    "status": "R",
}
_SUGGESTION = re.compile(
    r"(?P<lead> with:|, then run:| and use:|(?<! by):) +(?:git diff \| )?patchbay (?P<verb>[a-z]+)"
    r"(?P<rest>(?:(?!; |\. |, or ).)*)"
)


def with_keys(text: str) -> str:
    text = re.sub(r" See the difference with: patchbay diff \S+$", "", text)  # It is on the screen.
    text = _SUGGESTION.sub(_keyed, text).replace(", or patchbay export", " Or press E.")
    return text.replace("see: press", "press").replace("See: press", "Press")


def _keyed(found: re.Match[str]) -> str:
    verb, words = found["verb"], found["rest"].split()
    named = ", ".join(word for word in words if not word.startswith("-"))
    if {"--on", "--env"} & set(words):
        return found[0]
    if verb == "audit" and named:
        return f": {named}"
    keys = _KEYS | {
        "apply": "P" if "--wiped" in words else f"F on {named}" if "--force" in words else _staging(named),
        "revert": _staging(named) if words[1:] and "--force" not in words else f"x on {named}",
        "restore": f"a, then x on {named}",
        "diff": f"enter on {named}",
        "capture": ": and choose Capture what a command changes" if "--" in words else "C",
        **({"status": f"enter on {named}"} if named else {}),
    }
    stop = "" if found.string.startswith((";", "."), found.end()) else "."
    return f": press {keys[verb]}{stop}" if verb in keys else found[0]


def _staging(ids: str) -> str:
    return f"space on {ids}, then w"
