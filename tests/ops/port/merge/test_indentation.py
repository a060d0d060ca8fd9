import pytest

from patchbay._target.core.scopes import function_of, scope_at


@pytest.mark.parametrize("name", ["f", "größe"])
@pytest.mark.parametrize("text", ["Hello", "Question:", "{", "    indented"])
def test_text_in_a_string_does_not_end_the_function_around_it(name, text):
    source = f'class A:\n    def {name}(self):\n        a = """\n{text}\n"""\n        return a\n'
    compile(source, "", "exec")
    lines = source.encode().splitlines(keepends=True)
    assert scope_at(lines, 5, 8) == ("A", name)
    assert function_of(lines, 5) == f"A.{name}"
