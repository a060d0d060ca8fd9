"""A terminal patch manager for installed vLLM. `main` and `__version__` are the whole Python interface."""

from __future__ import annotations

__all__ = ["__version__", "main"]
__version__ = "0.1.0"


def main(argv: list[str] | None = None) -> int:
    """Run the `patchbay` command and return its exit status."""
    from ._cli.entry import run

    return run(argv)
