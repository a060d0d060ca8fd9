import inspect
import textwrap

from pygments.lexers.python import PythonLexer

from patchbay._app.render import syntax


def test_python_is_split_into_the_tokens_that_pygments_own_lexer_gives():
    source = inspect.getsource(textwrap) + "class Größe:\n    def 幅(self): return f'{π!r}'\n"
    ours, theirs = (
        list(lexer.get_tokens_unprocessed(source)) for lexer in (syntax._lexer("python"), PythonLexer())
    )
    assert ours == theirs
