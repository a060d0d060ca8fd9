"""Changes the values in a TOML file that a user wrote, and keeps its comments and layout."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from patchbay._catalog.patch import (
    is_table_list,
    manifest_text,
    toml_value,
)
from patchbay._target.core.errors import PatchbayError

if TYPE_CHECKING:
    from tomlkit.items import AoT, Array, Item

if sys.version_info >= (3, 11):
    pass
else:
    pass


def updated_toml(text: str, wanted: dict[str, Any]) -> str:
    """The text with the keys of `wanted` and no others.

    The comments of a key or table that goes stay where it was. Those of a list item move with it.
    """
    import tomlkit
    from tomlkit.exceptions import TOMLKitError
    from tomlkit.items import AoT

    try:
        document = tomlkit.parse(text.replace("\r\n", "\n").removesuffix("\n") + "\n")
    except TOMLKitError as error:
        raise PatchbayError(f"This is not valid TOML: {error}.") from None
    if document.unwrap() == wanted:
        return text
    head, tables, missing = [], [], dict(wanted)
    for key, item in document.body:
        if key is None:
            head.append(item.as_string())
        elif isinstance(item, AoT) and is_table_list(missing.get(key.key)):
            tables.append(_updated_tables(key.key, item, missing.pop(key.key)))
        elif key.key in missing and not is_table_list(missing[key.key]):
            head.append(_updated_key(key.key, item, missing.pop(key.key)))
        else:
            (tables if tables else head).extend(_comments(item))
    # New keys go after the last old one, and so above the comments that introduce the first table.
    place = len(head)
    while place and head[place - 1].strip()[:1] in ("", "#"):
        place -= 1
    plain = {key: value for key, value in missing.items() if not is_table_list(value)}
    head.insert(place, manifest_text(plain).decode())
    tables += ["\n" + manifest_text({key: missing[key]}).decode() for key in missing if key not in plain]
    updated = "".join([*head, *tables])
    return updated.replace("\n", "\r\n") if "\r\n" in text else updated


def _updated_key(key: str, item: Item, value: object) -> str:
    from tomlkit.items import Array

    if isinstance(item, Array) and isinstance(value, list):
        written = _updated_list(item, value)
    else:
        written = item.as_string() if item.unwrap() == value else toml_value(value)
    return f"{key} = {written}{item.trivia.comment_ws}{item.trivia.comment}\n"


def _updated_list(array: Array, values: list[Any]) -> str:
    if array == values:
        return array.as_string()
    text = array.as_string()
    if "\n" not in text:
        return toml_value(values)
    opening, entries, closing = _entries(array)
    indent = found[1] if (found := re.search(r"\n([ \t]+)[^\s\]]", text)) else "  "
    kept = [
        next((old for old in entries if old.value == value), _Entry(value, toml_value(value), []))
        for value in values
    ]
    # An item that goes is commented out, or its comments would seem to be about the next one.
    placed = list(kept)
    for number, entry in enumerate(entries):
        if entry not in placed and (any(entry.above) or entry.beside):
            after = [placed.index(earlier) + 1 for earlier in entries[:number] if earlier in placed]
            placed.insert(after[-1] if after else 0, entry)
    lines = []
    for entry in placed:
        written = entry.written if entry in kept else "# " + entry.written.replace("\n", "\n# ")
        lines += [*entry.above, f"{written},{entry.beside}"]
    body = "".join(f"{indent}{line}\n" if line else "\n" for line in [*lines, *closing])
    return f"[{opening}\n{body}]"


_BETWEEN_ITEMS = re.compile(r"(?:[\s,]|#.*)*")
_COMMENTED_OUT = re.compile(r'# "([\w.-]+)",(\s*#.*|)')


class _Entry(NamedTuple):
    value: object
    written: str
    above: list[str]  # comments and blank lines
    beside: str = ""


def _entries(array: Array) -> tuple[str, list[_Entry], list[str]]:
    """The comment beside a list's `[`, its items, and the lines after them. A commented-out id is an item."""
    import tomlkit

    rest, opening = array.as_string()[1:], ""
    entries: list[_Entry] = []
    for item in [*map(tomlkit.item, array), None]:
        following = _BETWEEN_ITEMS.sub("", rest, count=1)
        first, *lines = (line.lstrip(" \t,") for line in rest.removesuffix(following).split("\n"))
        beside = f"  {first}" if first else ""
        if entries:
            entries[-1] = entries[-1]._replace(beside=beside)
        else:
            opening = beside
        above: list[str] = []
        for line in lines[:-1]:
            if (off := _COMMENTED_OUT.fullmatch(line)) and off[1] not in array and (any(above) or off[2]):
                entries.append(_Entry(off[1], f'"{off[1]}"', above, off[2]))
                above = []
            else:
                above.append(line)
        if item is not None:
            entries.append(_Entry(item.unwrap(), item.as_string(), above))
            rest = following.removeprefix(item.as_string())
    return opening, entries, above


def _updated_tables(key: str, old: AoT, wanted: list[dict[str, Any]]) -> str:
    pieces, waiting = [], list(wanted)
    for table in old.body:
        if waiting and table.unwrap() == waiting[0]:
            pieces.append(f"[[{key}]]{table.trivia.comment_ws}{table.trivia.comment}\n{table.as_string()}")
            del waiting[0]
        else:
            pieces += _comments(table)
    if waiting:
        pieces.append(manifest_text({key: waiting}).decode())
    return "".join(pieces)


def _comments(item: Item) -> Iterator[str]:
    """The comments in an item, and the blank lines between them."""
    from tomlkit.items import AoT, Table, Whitespace

    if isinstance(item, Whitespace):
        yield item.as_string()
    elif item.trivia.comment:
        yield item.trivia.comment + "\n"
    if isinstance(item, AoT):
        for table in item.body:
            yield from _comments(table)
    elif isinstance(item, Table):
        for _, inner in item.value.body:
            yield from _comments(inner)
