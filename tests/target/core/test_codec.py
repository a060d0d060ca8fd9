from __future__ import annotations

import enum
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import pytest

from patchbay._target.core.codec import HEX, TEXT, DecodeError, checked, decode, encode, stored


class Colour(enum.Enum):
    RED = "red"


@stored(binary=HEX)
class Span(NamedTuple):
    start: int
    text: bytes | None


@stored("lines", binary=TEXT)
class Page(NamedTuple):
    rows: list[tuple[tuple[int, ...], bytes]]


@stored("name colour seconds spans page blob extra tags")
class Book(NamedTuple):
    title: str
    colour: Colour
    seconds: float
    spans: Mapping[int, Span]
    page: Page | None
    blob: bytes
    extra: dict[str, Any]
    tags: frozenset[str] = frozenset()


BOOK = Book(
    "t",
    Colour.RED,
    1.5,
    {7: Span(1, b"\xff"), 8: Span(2, None)},
    Page([((1, 2), b"caf\xe9\n")]),
    b"abc",
    {"any": [1, {"thing": None}]},
    frozenset("ba"),
)
DATA = {
    "name": "t",
    "colour": "red",
    "seconds": 1.5,
    "spans": {"7": [1, "ff"], "8": [2, None]},
    "page": {"lines": [[[1, 2], "caf\udce9\n"]]},
    "blob": "YWJj",
    "extra": {"any": [1, {"thing": None}]},
    "tags": ["a", "b"],
}


def test_a_record_is_stored_under_its_declared_keys():
    assert encode(BOOK) == DATA


def test_a_record_comes_back_from_json_with_its_types():
    book = decode(Book, json.loads(json.dumps(DATA)))
    assert book == BOOK
    assert (type(book.spans[7]), type(book.page)) == (Span, Page)


def test_unknown_keys_are_ignored_and_a_default_fills_an_absent_key():
    older = {key: value for key, value in DATA.items() if key != "tags"}
    assert decode(Book, {**older, "format": 1}) == BOOK._replace(tags=frozenset())


@pytest.mark.parametrize(
    ("change", "keys"),
    [
        ({"name": 1}, ("name",)),
        ({"name": None}, ("name",)),
        ({"colour": "blue"}, ("colour",)),
        ({"colour": []}, ("colour",)),
        ({"seconds": True}, ("seconds",)),
        ({"spans": []}, ("spans",)),
        ({"spans": {"x": [1, None]}}, ("spans",)),
        ({"spans": {"1": [1, None, 3]}}, ("spans",)),
        ({"spans": {"1": [1]}}, ("spans", "text")),
        ({"spans": {"1": [1, "no hex"]}}, ("spans", "text")),
        ({"page": {}}, ("page", "lines")),
        ({"page": [[]]}, ("page",)),
        ({"page": {"lines": [[[1], "a", "b"]]}}, ("page", "lines")),
        ({"page": {"lines": [[[1], "\ud800"]]}}, ("page", "lines")),
        ({"blob": "Y"}, ("blob",)),
        ({"tags": "ab"}, ("tags",)),
    ],
)
def test_data_of_the_wrong_type_is_refused_with_its_key(change, keys):
    with pytest.raises(DecodeError) as raised:
        decode(Book, {**DATA, **change})
    assert raised.value.keys == keys


def test_values_that_are_built_already_are_checked():
    assert checked(list[Book], [BOOK]) == [BOOK]
    for wrong in (
        BOOK._replace(title=b"t"),
        BOOK._replace(blob="YWJj"),
        DATA,
        Span(1, None),
        tuple(BOOK),
        None,
    ):
        with pytest.raises(DecodeError):
            checked(Book, wrong)


def test_a_record_needs_a_key_for_each_field():
    with pytest.raises(TypeError):
        stored("start")(Span)
