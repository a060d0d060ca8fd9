import ast
import inspect
import textwrap

import pytest

from patchbay._target.core.scopes import block_end, function_of


def by_the_parser(node, number):
    for child in ast.iter_child_nodes(node):
        if getattr(child, "lineno", number) <= number <= getattr(child, "end_lineno", number):
            own = (
                [child.name]
                if isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
                else []
            )
            if names := own + by_the_parser(child, number):
                return names
    return []


@pytest.mark.parametrize("module", [textwrap, ast])
def test_every_statement_gets_the_names_that_the_parser_gives(module):
    source = inspect.getsource(module)
    tree, lines = ast.parse(source), source.encode().splitlines(keepends=True)
    for number in sorted({node.lineno for node in ast.walk(tree) if isinstance(node, ast.stmt)})[::7]:
        assert function_of(lines, number - 1) == ".".join(by_the_parser(tree, number)), number


def test_a_triple_quote_in_a_string_or_a_comment_opens_nothing():
    lines = [
        b"def f():\n",
        b"  a = '\"\"\"'  # '''\n",
        b"\n",
        b'  b = """\n',
        b'c"""\n',
        b"  )\n",
        b"d = 1\n",
    ]
    assert [function_of(lines, index) for index in (1, 3, 4, 5, 6)] == ["f", "f", "f", "f", ""]
    assert block_end(lines, 0) == 6


def test_a_long_signature_and_code_that_does_not_parse():
    lines = [b"def f(\n", b"    a,\n", b") -> None:\n", b"    def (\n", b"x = 1\n"]
    assert [function_of(lines, index) for index in range(5)] == ["f", "f", "f", "f", ""]
