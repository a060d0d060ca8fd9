"""Options that several commands have."""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from typing import TypeVar

from patchbay._ops.option_values import parse_seconds, parse_variable
from patchbay._target.core.errors import UsageError

Value = TypeVar("Value")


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


def _argument_type(parse: Callable[[str], Value]) -> Callable[[str], Value]:
    """Wraps a parser to raise argparse's own error, so that the message names the option."""

    def parsed(text: str) -> Value:
        try:
            return parse(text)
        except UsageError as error:
            raise ArgumentTypeError(error.title) from None

    return parsed


seconds = _argument_type(parse_seconds)
variable = _argument_type(parse_variable)
