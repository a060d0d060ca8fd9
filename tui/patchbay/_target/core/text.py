"""Text that an operator reads, made safe to show and to store."""

from __future__ import annotations

import codecs
import functools
import hashlib
import os
import re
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


def printable(text: str) -> str:
    """The text with its control characters, such as ESC, written as escapes. Newlines and tabs stay."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() or char in "\n\t" else ascii(char)[1:-1] for char in text)


def public_url(url: str) -> str:
    """The URL without its login, query and fragment, any of which may hold a secret.

    Use it wherever a URL is shown or stored.
    """
    # A password may be typed with a bare /, ? or #. What follows the colon is then not a port.
    url = re.sub(r"^([^/]*//)[^/?#:\[]*:(?!\d*(?:[/?#]|$))[^@]*@", r"\1", url)
    return re.sub(r"^([^/]*//)[^/]*@", r"\1", re.split("[?#]", url)[0])


# Keeps values that may be secret out of whatever is stored or shown.
#
# Nothing here guesses which values are secret. Every login, query, variable and argument is treated as one.

_URL_IN_TEXT = re.compile(r"://\S*[^\s.,:;'\"`)>]")
_WITHHELD = "#withheld-"
_ROUNDS = 100_000


def public_text(text: str) -> str:
    """Return the text with the login and query removed from each URL in it."""
    return _URL_IN_TEXT.sub(lambda url: public_url(url[0]) if _is_private(url[0]) else url[0], text)


def withheld_url(url: str) -> str:
    """Replace a URL's login and query with their fingerprint, so that a change to them is still noticed."""
    if not _is_private(url):
        return url
    public = public_url(url)
    return f"{public}{_WITHHELD}{fingerprint(url, salt=public)}"


def is_withheld(url: str) -> bool:
    """Whether `withheld_url` removed part of this URL, so that it no longer names the file."""
    return _WITHHELD in url


@functools.cache
def fingerprint(value: str, salt: str) -> str:
    """A digest to store in place of a value. It is salted and slow, to make guessing a password costly."""
    return hashlib.pbkdf2_hmac("sha256", os.fsencode(value), os.fsencode(salt), _ROUNDS, 16).hex()


def _is_private(url: str) -> bool:
    return "?" in url or public_url(url) != url.partition("#")[0]
