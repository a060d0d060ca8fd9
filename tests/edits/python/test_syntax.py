import ast
import os
import subprocess

import pytest

import patchbay
from patchbay._edits.python.source_edit import fingerprint
from tests.support.interpreters import real_python

# What `ast.dump` shows differently from one Python to the next.
VARIED = '''
@cache
async def f(a, /, b: int = 1, *c, d=None, **e) -> "é":
    """Doc."""
    class K(B, metaclass=M): x = u"a", b"b", 1.5, 2j, ...
    match a:
        case [1, *rest] | {"k": None}: pass
    return f"{a!r:>{b}} " "and" f"{c=} {{}}{d:{b}}" f""
'''
VARIED_FINGERPRINT = "86eeae900a328de6d18007b55e4e4402"


def of(code):
    return fingerprint(ast.parse(code))


def test_a_fingerprint_never_changes_since_patches_record_them():
    assert of(VARIED) == VARIED_FINGERPRINT


@pytest.mark.real
@pytest.mark.parametrize("version", ["3.10", "3.12", "3.13"])
def test_a_fingerprint_is_the_same_under_every_python(version):
    code = f"import ast, patchbay._edits.python.source_edit as s; print(s.fingerprint(ast.parse({VARIED!r})))"
    env = {**os.environ, "PYTHONPATH": os.path.dirname(patchbay.__path__[0])}
    printed = subprocess.check_output([real_python(version), "-B", "-c", code], env=env, text=True)
    assert printed.strip() == VARIED_FINGERPRINT


def test_a_fingerprint_ignores_comments_quotes_and_layout():
    assert of('def f():\n  """A\n  b."""\n  return g("x",1)') == of(
        "def f( ):\n\t'''A\n\tb.\n\t'''\n\t# why\n\treturn (g(\n'x', 0x1,\n))"
    )


def test_a_fingerprint_tells_near_twins_apart():
    twins = ["f(1)", "f(1.0)", "f(True)", "f('1')", "f(b'1')", "f(None)", "f()", "f(0)", "f('')", "f([1])"]
    twins += ["x[1:]", "x[:1]", "{**a}", "{None: a}", "f'{a}b'", "f'b{a}'", "f'{a!r}b'"]
    assert len(set(map(of, twins))) == len(twins)
