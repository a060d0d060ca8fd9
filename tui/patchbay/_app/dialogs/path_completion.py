"""Completes a path on this machine, as tab does in a shell."""

from __future__ import annotations

import os
import shlex

from patchbay._target.core.named_tuple import NamedTuple
from patchbay._target.system.safe_reads import names_or_empty


class Completion(NamedTuple):
    text: str  # the whole field
    choices: list[str]  # the names that still fit, if there are several


def complete(typed: str, several: bool = False) -> Completion:
    """Completes a typed path as far as it is certain, and lists the names that still fit.

    With `several`, the field holds shell words, and the last one is completed.
    """
    whole = _complete(typed)
    if not several or " " not in typed or whole != Completion(typed, []):
        return whole
    before, _, last = typed.rpartition(" ")
    text, choices = _complete(last)
    return Completion(f"{before} {shlex.quote(text) if ' ' in text else text}", choices)


def _complete(typed: str) -> Completion:
    start = os.path.basename(typed)
    folder = os.path.expanduser(typed.removesuffix(start)) or "."
    names = sorted(names_or_empty(folder)) if typed else []
    if start in names:
        return Completion(typed, [])  # It is whole, so tab may go on to the next field.
    fitting = [
        name + "/" * os.path.isdir(os.path.join(folder, name))
        for name in names
        if name.startswith(start) and (start or not name.startswith("."))
    ]
    shared = os.path.commonprefix(fitting) or start  # noqa: RUF071 - of names, by the letter
    return Completion(typed.removesuffix(start) + shared, fitting if fitting[1:] else [])
