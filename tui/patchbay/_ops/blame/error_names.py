"""The names in an error message that a change may have taken away."""

from __future__ import annotations

import re

from patchbay._target.core.named_tuple import NamedTuple

_ABOUT_NAMES = ("NameError", "UnboundLocalError", "AttributeError", "ImportError", "KeyError", "TypeError")


class ErrorName(NamedTuple):
    word: str
    is_local: bool = False  # it can only have been defined in a file of the traceback
    callee: bytes | None = None  # for a call that does not fit: text that the file of the function holds
    owner: bytes | None = None  # for a missing attribute: text that the file of its class holds

    def definitions_in(self, lines: list[bytes]) -> list[int]:
        """Which of these lines define it: as a function, class, variable, parameter, import or key."""
        word = self.word.encode()
        found = [number for number, line in enumerate(lines) if word in line]
        if not found:
            return []
        defining = re.compile(
            rb"^\s*(?:async def|def|class|from|import|for|with)\b.*\bW\b|\bW\s*(?::|=(?!=))|^\s*W,?\s*$"
            rb"|^[\w\s,.]*\bW,[\w\s,.]*=(?!=)|[\"']W[\"']".replace(b"W", re.escape(word))
        )
        return [number for number in found if defining.search(lines[number])]


def names_in(error: str) -> list[ErrorName]:
    kind, _, message = error.partition(": ")
    message = message.partition("Did you mean")[0]
    if not kind.endswith(_ABOUT_NAMES):
        return []
    quoted = re.findall(r"'([A-Za-z_]\w*)'", message)
    if kind.endswith("TypeError"):
        call = re.match(r"(?:[\w<>.]*?(\w+)\.)?(\w+)\(\) (?:got|missing|takes)", message)
        if not call:
            return []
        is_class = call[2] == "__init__" and call[1]
        callee = f"class {call[1]}" if is_class else f"def {call[2]}("
        return [ErrorName(word, callee=callee.encode()) for word in [*quoted, call[2]]]
    if kind.endswith("AttributeError"):
        of_class = re.match(r"(?:type object )?'(\w+)'", message)
        owner = f"class {of_class[1]}".encode() if of_class else None
        return [ErrorName(word, owner=owner) for word in re.findall(r"attribute '?(\w+)", message)]
    if kind.endswith("ImportError"):
        quoted = quoted[:1]
    return [ErrorName(word, is_local=kind.endswith(("NameError", "LocalError"))) for word in quoted]


def module_files_in(error: str) -> list[str]:
    """The possible file paths of the modules that an error names."""
    modules = re.findall(r"(?:module|from|named) '([\w.]+)'", error)
    modules += [f"{module}.{name}" for name, module in re.findall(r"name '(\w+)' from '([\w.]+)'", error)]
    stems = [module.replace(".", "/") for module in modules]
    return [path for stem in stems for path in (f"{stem}.py", f"{stem}/__init__.py")]
