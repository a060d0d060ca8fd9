"""Finds what is wrong with a merged result, and the hunk to blame for it."""

from __future__ import annotations

import ast
import warnings
from collections.abc import Callable, Mapping
from functools import lru_cache

from patchbay._edits.edit import Files
from patchbay._porting.outcomes import Replacement, replaced
from patchbay._target.core.hunks import lines_of
from patchbay._target.core.named_tuple import NamedTuple


class MergeFault(NamedTuple):
    path: str
    line: int  # in the merged file
    text: str
    name: str = ""  # the name at fault; empty for a syntax error
    kind: str = ""  # what is wrong with the name

    @property
    def key(self) -> str:
        """Identifies the fault, wherever its line moves and however it is worded."""
        return f"{self.path}:{self.kind}:{self.name}"


# Takes the merged files, and returns their faults.
ResultCheck = Callable[[Files], list[MergeFault]]


def faults_by_hunk(
    files: Files, hunks: Mapping[int, list[Replacement]], find_faults: ResultCheck
) -> dict[int, list[MergeFault]]:
    merged = replaced(files, [each for its in hunks.values() for each in its])
    blamed: dict[int, list[MergeFault]] = {}
    for fault in find_faults(merged):
        blamed.setdefault(_to_blame(fault, files, hunks), []).append(fault)
    return blamed


def compiles(path: str, tree: ast.Module) -> bool:
    """Whether a parsed module compiles.

    Some errors, such as a `return` outside a function, show only after parsing.
    """
    return _error_in(path, tree) is None


def new_syntax_error(path: str, before: bytes | None, after: bytes | None) -> MergeFault | None:
    """Returns the syntax error in `after`, unless `before` had one too.

    A file that did not compile before is for a newer Python than this one, and `apply` checks it there.
    """
    fault = _syntax_error(path, after)
    return fault if fault and not _syntax_error(path, before) else None


@lru_cache(maxsize=64)
def _syntax_error(path: str, source: bytes | None) -> MergeFault | None:
    return _error_in(path, source) if source is not None and path.endswith(".py") else None


def _error_in(path: str, source: bytes | ast.Module) -> MergeFault | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compile(source, path, "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        cause = getattr(error, "msg", None) or str(error) or "it is nested too deeply"
        return MergeFault(path, getattr(error, "lineno", None) or 1, f"the file does not compile: {cause}")
    return None


def _to_blame(fault: MergeFault, files: Files, hunks: Mapping[int, list[Replacement]]) -> int:
    """The nearest hunk, of those that mention the name or whose absence lets the file compile."""
    placed = [(each, number) for number, its in hunks.items() for each in its]
    distances = dict.fromkeys(hunks, float("inf"))
    shift = 0
    for each, number in sorted(placed, key=lambda pair: pair[0][:3]):
        if each.path == fault.path:
            first, size = each.start + shift + 1, len(lines_of(each.text or b""))
            distances[number] = min(
                distances[number], max(first - fault.line, fault.line - first - size + 1, 0)
            )
            shift += size - (each.end - each.start)

    def is_suspect(number: int) -> bool:
        if not fault.name:
            rest = [each for each, other in placed if other != number and each.path == fault.path]
            return not _syntax_error(fault.path, replaced(files, rest).get(fault.path))
        texts = [
            (each.text or b"") + b"".join(lines_of(files[each.path] or b"")[each.start : each.end])
            for each in hunks[number]
        ]
        return distances[number] == 0 or any(fault.name.encode() in text for text in texts)

    nearest_first = sorted(hunks, key=lambda number: distances[number])
    return next(filter(is_suspect, nearest_first), nearest_first[0])
