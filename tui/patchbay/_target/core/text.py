"""Small helpers for text that an operator reads."""

from __future__ import annotations

from collections.abc import Sequence


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def first_few(names: Sequence[str], limit: int) -> list[str]:
    """The first `limit` of them, and then a line that counts the rest."""
    return [*names[:limit], f"and {len(names) - limit:,} more"] if len(names) > limit else list(names)


def few_in_a_line(names: Sequence[str], limit: int) -> str:
    """As `first_few`, in one phrase: "a, b and 3 more"."""
    shown = first_few(names, limit)
    return " ".join([", ".join(shown[:limit]), *shown[limit:]])


def printable(text: str) -> str:
    """The text with its control characters, such as ESC, written as escapes. Newlines and tabs stay."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() or char in "\n\t" else ascii(char)[1:-1] for char in text)
