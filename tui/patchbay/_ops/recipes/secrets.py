"""Tells which of a script's variables and arguments must not be stored. In doubt, it is a secret."""

from __future__ import annotations

import re
from collections.abc import Sequence

_NAME = re.compile(
    r"token(?!s|iz)|secret|passw|passphrase|cred|auth|cookie|key(?![a-z])|(?<![a-z])(pass|pwd?|pat)(?![a-z])"
)
_VALUE = re.compile(
    r"\b(hf_|gh[pousr]_|github_pat_|glpat-|sk-|nvapi-|xox.-|AKIA|eyJ)[\w-]{6,}"  # well-known tokens
    r"|://[^/\s]*@|://\S*\?\S*="  # an address with a login or a query
    r"|(?i:bearer )|PRIVATE KEY"
    r"|(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{24,}"  # a long run of letters and digits
)


def is_secret(name: str, value: str) -> bool:
    return bool(value and (_NAME.search(name.lower()) or _VALUE.search(value)))


def hold_a_secret(arguments: Sequence[str]) -> bool:
    """Whether any argument looks like a secret, or names one, as `--token VALUE` and `--token=VALUE` do."""
    names = [word.partition("=")[0] for word in arguments if word.startswith("-") or "=" in word]
    return any(is_secret(name, "set") for name in names) or any(is_secret("", word) for word in arguments)
