"""A terminal patch manager for installed vLLM. `main` and `__version__` are the whole Python interface."""

from __future__ import annotations

from patchbay._version import __version__

__all__ = ["__version__", "main"]


def main(argv: list[str] | None = None) -> int:
    """Run the `patchbay` command and return its exit status."""
    try:
        from patchbay._cli.main import run

        return run(argv)
    except KeyboardInterrupt:  # Before or after the command, which reports its own.
        return 130
