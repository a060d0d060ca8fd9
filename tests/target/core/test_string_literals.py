import ast
import inspect

import pytest

from patchbay._target.core.python_source import has_strings


@pytest.mark.parametrize(
    ("content", "found"),
    [
        (b"x = {\n  1: ['fast'],\n}", True),
        (b'@wrap("fast")\ndef f(): pass', True),
        (b"# 'fast'\nfast = 'faster'", False),
        (b"x = ('fast'", True),
        (b"\xff\0", False),
        (b'"""Pass "fast",\nor \'fast\'."""', False),
        (b"x = \"say 'fast'\"", False),
        (b"x = '\\'', '#', 'fast'", True),
        (b"x = b'fast', Rb'fast'", False),
        (b"x = r'fast'", True),
        (b"x = f\"{modes['fast']}\"", True),
        (b"# don't\nx = '''fast'''", True),
        (None, False),
    ],
)
def test_only_a_whole_string_literal_counts(content, found):
    assert has_strings("vllm/a.py", content, ["fast"]) is found


def test_every_string_has_to_be_there_and_none_asks_only_for_the_file():
    assert not has_strings("vllm/a.py", b"'a'  # 'b'", ["a", "b"])
    assert has_strings("vllm/a.py", b"", [])


def test_a_file_in_another_language_goes_by_its_quotes():
    assert has_strings("vllm/a.cuh", b'#include "fast"', ["fast"])


def test_it_finds_the_literals_that_python_does():
    source = inspect.getsource(ast)
    nodes = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant)]
    literals = {node.value for node in nodes if isinstance(node.value, str)}
    quoted = [word for word in set(source.replace('"', "'").split("'")) if word.isidentifier()]
    assert len(quoted) > 50
    for word in quoted:
        if f"'{word}'" in source or f'"{word}"' in source:
            assert has_strings("ast.py", source.encode(), [word]) is (word in literals), word
