"""Writes a manifest as TOML."""

from __future__ import annotations

import json
from typing import Any


def manifest_text(manifest: dict[str, Any]) -> bytes:
    """The manifest as TOML. It may hold strings, booleans, lists of strings, and lists of tables of those."""
    lists = {key: value for key, value in manifest.items() if _is_table_list(value)}
    sections = [_keys({key: value for key, value in manifest.items() if key not in lists})]
    sections += [f"[[{key}]]\n{_keys(table)}" for key, tables in lists.items() for table in tables]
    return "\n".join(filter(None, sections)).encode(errors="replace")


def _is_table_list(value: object) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _keys(table: dict[str, Any]) -> str:
    return "".join(f"{key} = {_value(value)}\n" for key, value in table.items())


def _value(value: object) -> str:
    if isinstance(value, str) and _suits_a_block(value):
        return f"'''\n{value}'''"  # Code stays readable.
    # JSON spells these as TOML does, except that TOML also forbids a bare DEL.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _suits_a_block(text: str) -> bool:
    return "\n" in text and "''" not in text + "'" and text.replace("\n", "").isprintable()
