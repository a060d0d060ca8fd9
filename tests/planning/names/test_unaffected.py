import pytest

from patchbay._ops.port.builds import PartialBuild
from patchbay._planning.names.check import new_name_problems
from patchbay._planning.names.unaffected import without_unaffected_functions

SOURCE = b'''\
def plain(a):
    return a


class Holder:
    def edited(self):
        return 1

    async def long(
        self,
    ) -> int:
        return 2

    def importing(self):
        import os

    def quoting(self):
        return """
text at the margin
"""
'''


def test_only_bodies_that_cannot_matter_are_emptied_and_no_line_moves():
    emptied = without_unaffected_functions(SOURCE, lambda first, last: first <= 7 <= last, [b"os"])
    assert emptied == SOURCE.replace(b"return a", b"pass").replace(b"return 2", b"pass")


def test_a_function_that_imports_no_lost_name_is_emptied():
    assert b"import os" not in without_unaffected_functions(SOURCE, lambda first, last: False, [b"sys"])


METHODS = """\
class Cache:
    def size(self):
        return 1
    def clear(self):
        return 2
    reset = clear

def start():
    global pool
    pool = 1

def stop():
    return pool

TABLE = {"a": already_undefined}
"""


@pytest.mark.parametrize(
    ("old", "new", "found"),
    [
        ("    def clear(self):\n        return 2\n", "", ["clear is not defined"]),
        ("    global pool\n", "", ["pool is not defined"]),
        ("return 1", "return missing", ["missing is not defined"]),
        ("return 2", "return dict(a=1, a=2)", ["the keyword a is given twice"]),
        ("return 1", "return Cache, TABLE, start, pool", []),
    ],
)
def test_what_a_change_in_one_function_does_elsewhere_is_still_found(old, new, found):
    change = ("vllm/cache.py", METHODS.encode(), METHODS.replace(old, new).encode())
    assert [each.text for each in new_name_problems([change], PartialBuild(None, {}, None))] == found
