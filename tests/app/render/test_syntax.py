from patchbay._app.render.document import CHUNK_LINES, HighlightedFile


def test_a_line_deep_in_a_docstring_is_a_string_and_the_code_after_it_is_not():
    source = b'def f():\n    """\n' + b"    if text\n" * 2 * CHUNK_LINES + b'    """\n    return None\n'
    file = HighlightedFile("a.py", source, 1)
    assert set(file.roles(CHUNK_LINES + 5)) == {"string"}
    assert "keyword" in file.roles(2 * CHUNK_LINES + 4)
