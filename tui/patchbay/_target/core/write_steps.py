"""Marks the functions that a hang-up must wait for, because they are in the middle of a write."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

Function = TypeVar("Function", bound=Callable[..., object])

_marked: set[Callable[..., object]] = set()


def write_step(function: Function) -> Function:
    _marked.add(function)
    return function


def is_write_step(function: Callable[..., object]) -> bool:
    return function in _marked
