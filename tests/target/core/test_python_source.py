import pytest

from patchbay._target.core.python_source import parse_code, tree_of


@pytest.mark.parametrize("code", ["def (", b"x = 1\0", b"'\xff'", "(" * 5000], ids=range(4))
def test_broken_source_gives_its_error(code):
    assert isinstance(parse_code(code), SyntaxError) and tree_of(code) is None


def test_the_warnings_of_the_source_are_not_shown(recwarn):
    assert tree_of(rb"pattern = '\d'").body[0].value.value == r"\d"
    assert not recwarn
