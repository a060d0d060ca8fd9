"""Where the built-in patches are: inside a wheel, or beside a checkout."""

from __future__ import annotations

import os


def builtin_folder() -> str:
    package = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    in_wheel = os.path.join(package, "_builtin")
    return in_wheel if os.path.isdir(in_wheel) else os.path.normpath(os.path.join(package, "../../patches"))
