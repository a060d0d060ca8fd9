"""A terminal patch manager for installed vLLM. `main` and `__version__` are the whole Python interface."""

from __future__ import annotations

from patchbay._version import __version__

__all__ = ["__version__", "main"]


def main(argv: list[str] | None = None) -> int:
    """Run the `patchbay` command and return its exit status."""
    import gc

    is_whole_process = argv is None
    if is_whole_process:
        # A command makes many objects and few cycles, so collect seldom, and not once more at exit.
        gc.set_threshold(100_000)
    from patchbay._cli.main import run

    status = run(argv)
    if is_whole_process:
        gc.freeze()
    return status
