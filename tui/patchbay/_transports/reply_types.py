"""Checks a target's reply against the type that its function declares, before it is used."""

from __future__ import annotations

from functools import cache
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

hints_of = cache(get_type_hints)


def has_shape(value: object, shape: Any) -> bool:
    """Whether `value` is of the type `shape`, for the types that cross a link.

    A list and a plain tuple stand in for each other.
    """
    kind, inner = get_origin(shape), get_args(shape)
    if kind in (Union, UnionType):
        return any(has_shape(value, each) for each in inner)
    if kind is dict:
        return isinstance(value, dict) and _all_have(value, inner[0]) and _all_have(value.values(), inner[1])
    if kind is set:
        return isinstance(value, set) and _all_have(value, inner[0])
    if kind is tuple and inner[-1] is not Ellipsis:
        return (
            isinstance(value, list | tuple) and len(value) == len(inner) and all(map(has_shape, value, inner))
        )
    if kind in (list, tuple):
        return isinstance(value, list | tuple) and _all_have(value, inner[0])
    if hasattr(shape, "_fields"):
        return isinstance(value, shape) and all(map(has_shape, value, hints_of(shape).values()))
    return isinstance(value, int | float if shape is float else shape)


def _all_have(values: Any, shape: Any) -> bool:
    if shape is str:  # An audit's reply holds thousands.
        return all(isinstance(value, str) for value in values)
    return all(has_shape(value, shape) for value in values)
