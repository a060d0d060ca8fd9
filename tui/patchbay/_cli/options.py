"""Options that several commands have."""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError

MAX_SECONDS = 1_000_000


def add_dry_run(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--dry-run", "-n", action="store_true", help="show the diff and check it; write nothing"
    )


def add_keep_caches(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--keep-caches",
        action="store_true",
        help="leave vLLM's compile cache as it is, though the next start may then run the old code",
    )


def add_local_files(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--file",
        action="append",
        default=[],
        metavar="PATH",
        help="a local copy of a file that a patch downloads",
    )


def add_force(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--force", action="store_true", help="overwrite other edits to the same code; undo brings them back"
    )


def seconds(text: str) -> float:
    """The type of every --timeout."""
    if not text.replace(".", "", 1).isdecimal() or not 0 < float(text) < MAX_SECONDS:
        raise ArgumentTypeError(f"{text!r} is not a number of seconds above 0 and below {MAX_SECONDS:,}")
    return float(text)
