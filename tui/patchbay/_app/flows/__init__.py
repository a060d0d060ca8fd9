"""What an action does from start to end: it asks, calls an operation, and reports."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any


def later(app: object, name: str, *args: object) -> Callable[[], Any]:
    """Calls "package.module.function" with the app, importing it only then, to spare the first frame."""
    module, _, function = name.rpartition(".")
    return lambda: getattr(import_module(f"..{module}", __name__), function)(app, *args)
