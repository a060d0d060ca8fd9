"""Repairs and diagnoses the encodings and line ends that macOS and Windows leave in a mod's files."""

from __future__ import annotations

import codecs
import re
import unicodedata

from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.text import few_in_a_line

_SHELL = re.compile(rb"#![^\r\n]*\b(ba|da|z)?sh\b")
_CODE_SUFFIXES = (".sh", ".py", ".patch", ".diff")
_SOURCED_SUFFIXES = (".sh", ".bash", ".env")
_ARCHIVE = re.compile(rb"\x1f\x8b|7z\xbc\xaf|Rar!\x1a|\xfd7zXZ|BZh\d1AY|(?s:.{257})ustar[\0 ]")
_MAX_NAMED = 3


def require_plain(name: str, content: bytes) -> None:
    if content.startswith(b"{\\rtf"):
        raise PatchbayError(
            f"{name} was saved as rich text (RTF).",
            next_step="Save it as plain text; in TextEdit, choose Format, then Make Plain Text.",
        )
    if _ARCHIVE.match(content):
        raise PatchbayError(
            f"{name} is packed, and is not a zip.", next_step="Unpack it, and add what it holds."
        )


def decoded(content: bytes) -> tuple[bytes, str | None]:
    """The content with UTF-16 converted to UTF-8 and no byte-order mark, and the name of what was undone."""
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
    mixed = []
    for name, content in files.items():
        text, encoding = decoded(content)
        is_script = name == entry or name.endswith(_SOURCED_SUFFIXES) or bool(_SHELL.match(text))
        is_program = text.startswith(b"#!") and not name.endswith(".py")
        if encoding and (is_script or is_program or (encoding == "UTF-16" and name.endswith(_CODE_SUFFIXES))):
            result[name] = text
            repairs.setdefault(encoding, []).append(name)
        text = result[name]
        if b"\0" in text or (name == entry and name.endswith(".py")):
            continue  # Python reads any line ends.
        if (is_script or is_program or all_converted) and b"\n" in text and _has_crlf(text):
            result[name] = re.sub(rb"\r+\n", b"\n", text)
            repairs.setdefault("Windows line ends (CRLF)", []).append(name)
        elif is_script and b"\r" in text and b"\n" not in text:
            result[name] = text.replace(b"\r", b"\n")
            repairs.setdefault("old Mac line ends (CR)", []).append(name)
        elif is_script and b"\r\n" in text:
            mixed.append(name)
    notes = [
        f"{_named(names)}: saved with {what}. Patchbay ran a converted copy; a launcher will not convert it."
        for what, names in repairs.items()
    ]
    if mixed:
        notes.append(f"{_named(mixed)}: a few lines have Windows line ends (CRLF), and ran with them.")
    return result, tuple(notes)


def likely_causes(files: dict[str, bytes], output: list[str]) -> list[str]:
    """What another system left in a mod's files that may explain its failure. `output` is the mod's."""
    texts = {name: content for name, content in files.items() if b"\0" not in content}
    scripts = {name: content for name, content in texts.items() if name.endswith((".sh", ".py"))}
    signs = {
        "have Windows line ends (CRLF)": [name for name, text in texts.items() if b"\r\n" in text],
        "have a byte-order mark before #!": [
            name for name, text in texts.items() if text.startswith(codecs.BOM_UTF8 + b"#!")
        ],
        "have no-break spaces or curly quotes": [
            name for name, text in scripts.items() if re.search(rb"\xc2\xa0|\xe2\x80[\x98\x99\x9c\x9d]", text)
        ],
        "are not saved as UTF-8": [
            name for name, text in scripts.items() if text.decode(errors="ignore").encode() != text
        ],
    }
    causes = [
        f"These {sign}, which may be the cause: {_named(names)}." for sign, names in signs.items() if names
    ]
    own = {_folded(part): part for name in files for part in name.split("/")}
    missing = (line for line in output if "No such file" in line or "not found" in line)
    for word in dict.fromkeys(word for line in missing for word in re.split(r"[\s/:'\"]+", line)):
        if "." in word and own.get(_folded(word), word) != word:
            causes.append(
                f"It asks for {word}, and the mod has {own[_folded(word)]}. "
                "Unlike macOS and Windows, Linux tells apart letter case and ways to write an accent."
            )
    return causes


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _has_crlf(text: bytes) -> bool:
    """Whether most lines, or the #! line, end in CRLF. A few may be intended, as in a here-document."""
    return text.count(b"\r\n") * 2 > text.count(b"\n") or (
        text[:2] == b"#!" and b"\r" in text.partition(b"\n")[0][-1:]
    )


def _named(names: list[str]) -> str:
    return few_in_a_line(sorted(names, key=lambda name: name != "run.sh"), _MAX_NAMED)
