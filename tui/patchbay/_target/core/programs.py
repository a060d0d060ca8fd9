"""Tells a program by its first bytes, where no mode is known."""

from __future__ import annotations


def is_program(content: bytes | None) -> bool:
    return (content or b"").startswith((b"#!", b"\x7fELF"))
