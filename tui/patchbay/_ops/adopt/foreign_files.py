"""Undoes what macOS and Windows do to a mod's files."""

from __future__ import annotations

import codecs
import re

_CLUTTER = ("__MACOSX", ".DS_Store", "Thumbs.db", "desktop.ini")
_SHELL = re.compile(rb"#![^\r\n]*\b(ba|da|z)?sh\b")
_CODE_SUFFIXES = (".sh", ".py", ".patch", ".diff")
_MAX_NAMED = 3


def is_clutter(name: str) -> bool:
    """A file that the desktop added, and the author never saw."""
    is_stream = name.endswith(":Zone.Identifier")
    return is_stream or any(part in _CLUTTER or part.startswith("._") for part in name.split("/"))


def decoded(content: bytes) -> tuple[bytes, str | None]:
    """As UTF-8 with no byte-order mark; and the name of what was undone."""
    if content.startswith(codecs.BOM_UTF8):
        return content[3:], "a byte-order mark"
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif len(content) > 3 and not any(content[1:16:2]) and all(content[0:16:2]):
        encoding = "utf-16-le"
    elif len(content) > 3 and not any(content[0:16:2]) and all(content[1:16:2]):
        encoding = "utf-16-be"
    else:
        return content, None
    try:
        return content.decode(encoding).encode(), "UTF-16"
    except UnicodeError:
        return content, None


def repaired(files: dict[str, bytes], entry: str) -> tuple[dict[str, bytes], tuple[str, ...]]:
    """The files as Linux can run them, and a note for each kind of repair.

    A file that the mod may copy into place keeps its bytes, unless the mod could not have run as it is.
    """
    # If even run.sh has CRLF, git or an editor converted the whole folder.
    all_converted = entry.endswith(".sh") and _has_crlf(decoded(files[entry])[0])
    result, repairs = dict(files), dict[str, list[str]]()
    for name, content in files.items():
        text, encoding = decoded(content)
        is_script = name == entry or name.endswith(".sh") or bool(_SHELL.match(text))
        is_program = text.startswith(b"#!") and not name.endswith(".py")
        if encoding and (is_script or is_program or (encoding == "UTF-16" and name.endswith(_CODE_SUFFIXES))):
            result[name] = text
            repairs.setdefault(encoding, []).append(name)
        text = result[name]
        if b"\0" in text or (name == entry and name.endswith(".py")):
            continue  # Python reads any line ends.
        if (is_script or is_program or all_converted) and b"\n" in text and _has_crlf(text):
            result[name] = text.replace(b"\r\n", b"\n")
            repairs.setdefault("Windows line ends (CRLF)", []).append(name)
        elif is_script and b"\r" in text and b"\n" not in text:
            result[name] = text.replace(b"\r", b"\n")
            repairs.setdefault("old Mac line ends (CR)", []).append(name)
    return result, tuple(
        f"{_named(names)}: saved with {what}. Patchbay ran a converted copy; a launcher will not convert it."
        for what, names in repairs.items()
    )


def with_crlf(files: dict[str, bytes]) -> str:
    """Names the text files that still have Windows line ends; empty if none has."""
    return _named([name for name, content in files.items() if b"\r\n" in content and b"\0" not in content])


def _has_crlf(text: bytes) -> bool:
    """On most lines. A few may be meant, as in a here-document."""
    return text.count(b"\r\n") * 2 > text.count(b"\n") or (
        text[:2] == b"#!" and b"\r" in text.partition(b"\n")[0][-1:]
    )


def _named(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    return ", ".join(sorted(names, key=lambda name: name != "run.sh")[:_MAX_NAMED]) + more
