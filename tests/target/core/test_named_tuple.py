"""Our `NamedTuple` behaves as the standard one does."""

from __future__ import annotations

import copy
import typing

import pytest

from patchbay._target.core import named_tuple


def define(base):
    class Place(base):
        """Where."""

        path: str
        line: int = 1
        count: tuple[int, ...] = ()  # hides a method of tuples

        @property
        def label(self):
            return f"{self.path}:{self.line}"

    return Place


def matched(kind):
    match kind("a", 2):
        case kind(path, line, count=()):
            return path, line


USES = {
    "by position": lambda kind: tuple(kind("a", 2, (3,))),
    "by keyword": lambda kind: tuple(kind(line=2, path="a")),
    "defaults": lambda kind: tuple(kind("a")),
    "getters": lambda kind: [getattr(kind("a", 2), name) for name in ("path", "line", "count", "label")],
    "text": lambda kind: (repr(kind("a")), kind.__doc__),
    "fields": lambda kind: (kind._fields, kind("a")._asdict(), typing.get_type_hints(kind)),
    "replacing": lambda kind: repr(kind("a")._replace(line=5)),
    "copying": lambda kind: repr(copy.deepcopy(kind("a", 2))),
    "comparing": lambda kind: (kind("a") == ("a", 1, ()), hash(kind("a")), kind("a") < kind("a", 2)),
    "matching": matched,
}
MISUSES = {
    "too few": lambda kind: kind(),
    "too many": lambda kind: kind(1, 2, 3, 4),
    "an unknown keyword": lambda kind: kind("a", field1=2),
    "replacing an unknown field": lambda kind: kind("a")._replace(column=2),
    "setting a field": lambda kind: setattr(kind("a"), "line", 2),
    "adding an attribute": lambda kind: setattr(kind("a"), "column", 2),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_a_use_gives_the_same_result(use):
    assert use(define(named_tuple.NamedTuple)) == use(define(typing.NamedTuple))


@pytest.mark.parametrize("misuse", MISUSES.values(), ids=MISUSES)
@pytest.mark.parametrize("base", [named_tuple.NamedTuple, typing.NamedTuple])
def test_a_misuse_is_refused(base, misuse):
    kind = define(base)
    with pytest.raises((TypeError, ValueError, AttributeError)):
        misuse(kind)


def test_classes_of_one_size_keep_their_own_names_and_defaults():
    class Size(named_tuple.NamedTuple):
        width: int
        height: int
        depth: int = 9

    place = define(named_tuple.NamedTuple)
    assert (Size(height=2, width=1), place(path="a")) == ((1, 2, 9), ("a", 1, ()))


def test_a_field_without_a_default_may_not_follow_one_with():
    with pytest.raises(TypeError, match="without a default"):

        class Wrong(named_tuple.NamedTuple):
            first: int = 0
            second: int
