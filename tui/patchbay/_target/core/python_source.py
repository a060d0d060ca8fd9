"""The one way to parse Python source that may be broken."""

from __future__ import annotations

import _thread
import ast
import warnings

# `catch_warnings`, and `ast.parse` in some 3.11 releases, are not safe across threads.
_PARSING = _thread.allocate_lock()


def parse_code(code: str | bytes) -> ast.Module | SyntaxError:
    """The syntax tree, or a SyntaxError as a value.

    Never raises, and never prints the source's own warnings.
    """
    with _PARSING, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return ast.parse(code)
        except SyntaxError as error:
            return error
        except (RecursionError, MemoryError):
            return SyntaxError("it nests too deeply")
        except ValueError:
            return SyntaxError("it holds bytes that are not text")


def tree_of(code: str | bytes) -> ast.Module | None:
    tree = parse_code(code)
    return None if isinstance(tree, SyntaxError) else tree
