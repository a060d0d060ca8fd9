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
