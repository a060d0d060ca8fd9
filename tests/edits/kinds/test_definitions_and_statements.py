import ast

import pytest

from patchbay._edits.edit import EditState
from patchbay._edits.python.source_edit import fingerprint
from patchbay._target.core.errors import PatchbayError
from tests.support.edits import OneEdit

HELPER = "def helper():\n    return 1\n"
MODULE = "import os\n\n\n# About main.\n@(\n    cache)\ndef main():\n    pass\n"


def add_definition(code=HELPER, **keys):
    return OneEdit("add-definition", code=code, **keys)


def rewrite(old="a = 1\nif x:\n    b()", new="if x:\n    b()\nc = 2\na = c"):
    return OneEdit("rewrite-statements", function="K.f", old=old, new=new)


def method(body, unit="    "):
    lines = "".join(f"        {line}\n" if line else "\n" for line in body.split("\n"))
    return f"class K:\n    def f(self):\n{lines}        return a\n".replace("    ", unit)


def test_a_definition_lands_above_its_neighbours_comments_and_decorators():
    after = add_definition(before="main", marker="# ours").round_trip(MODULE)
    assert after == MODULE.replace("# About", f"# ours\n{HELPER}\n\n# About")


@pytest.mark.parametrize("before", [MODULE, MODULE.rstrip(), MODULE.replace("\n", "\r\n"), "", "x = 1\n\n"])
def test_a_definition_with_no_neighbour_goes_last(before):
    assert ast.parse(add_definition().round_trip(before)).body[-1].name == "helper"


@pytest.mark.parametrize("keys", [{}, {"before": "f"}])
def test_a_method_takes_the_indent_of_its_class_and_keeps_its_strings(keys):
    edit = add_definition('# Why.\ndef text(self):\n    return """a\n b"""\n', inside="K", **keys)
    space = {}
    exec(edit.round_trip(method("a = 1", "\t")), space)
    assert space["K"]().text() == "a\n b"


def test_a_reformatted_definition_is_intact_and_anothers_comment_stays():
    after = "# ours\n# theirs\ndef helper( ): return (1)  # one\n\n\ndef main(): pass\n"
    assert add_definition(before="main", marker="# ours").revert(after) == "# theirs\ndef main(): pass\n"


def test_another_wording_is_known_by_its_fingerprint():
    theirs = "def helper():\n    return 2 - 1\n"
    assert add_definition().form(theirs) is EditState.NEITHER
    assert (
        add_definition(fingerprints=[fingerprint(ast.parse(theirs).body[0])]).form(theirs) is EditState.AFTER
    )


@pytest.mark.parametrize("tampered", ["def helper():\n    return 2\n\n\n", f"{HELPER}\n\n" * 2, ""])
def test_a_tampered_doubled_or_gutted_definition_is_drift_and_can_be_cleared(tampered):
    edit = add_definition(before="main", marker="# ours")
    content = edit.apply(MODULE).replace(f"{HELPER}\n\n", tampered)
    assert edit.forget().inspect(content).partly_made
    assert edit.clear(content) == MODULE


def test_a_missing_neighbour_is_missing():
    assert add_definition(before="main").form("x = 1\n") is EditState.MISSING


@pytest.mark.parametrize("code", ["x = 1", HELPER * 2, "def ("])
def test_add_definition_takes_one_definition(code):
    with pytest.raises(PatchbayError, match="code "):
        add_definition(code)


@pytest.mark.parametrize("unit", ["    ", "  ", "\t"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_statements_that_both_forms_have_stay_as_written(unit, line_end):
    before, after = (
        method(body, unit).replace("\n", line_end)
        for body in ("a = 1\nif (x):  # why\n    b( )", "if (x):  # why\n    b( )\nc = 2\na = c")
    )
    edit = rewrite()
    assert edit.round_trip(before) == after
    assert edit.forget().revert(after) == before


def test_no_comment_is_lost_and_the_memo_restores_the_layout():
    before = method("# above\na = (  # inside\n    1\n)  # beside\n\n# between\nif x:\n    b()")
    after = rewrite().round_trip(before)
    assert after == method("# above\n# inside\n# beside\n# between\nif x:\n    b()\nc = 2\na = c")


def test_a_comment_added_since_survives_the_revert():
    edit = rewrite()
    after = edit.apply(method("a = 1\nif x:\n    b()")).replace("b()", "b()  # later")
    assert edit.revert(after) == method("a = 1\nif x:\n    b()  # later")


def test_a_file_that_was_reindented_since_still_reverts():
    edit = rewrite()
    after = edit.apply(method("a = 1\nif x:\n    b()")).replace("    ", "\t")
    assert edit.revert(after) == method("a = 1\nif x:\n    b()", "\t")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("b()", "# Ours.\na()\nb()\n\n# Ours too.\nc()"),
        ("a()\nb()\nc()", "b()"),
        ("b()", "with lock:\n    b()"),
        ("a()\nb()", "b()\na()"),
    ],
)
def test_either_run_may_hold_the_other_in_a_nested_block(old, new):
    before = method("try:\n    pass\nexcept E:\n" + "\n".join(f"    {line}" for line in old.split("\n")))
    edit = rewrite(old, new)
    after = edit.round_trip(before)
    assert edit.forget().revert(after) == before


def test_any_declared_spelling_fits():
    assert rewrite(["a = 1", "a = one()"], "a = 2").round_trip(method("a = one()")) == method("a = 2")


def test_edited_statements_are_drift_and_can_be_cleared():
    edit, before = rewrite(), method("z = 0\na = 1\nif x:\n    b()")
    tampered = edit.apply(before).replace("a = c", "a = c + 1")
    finding = edit.forget().inspect(tampered)
    assert (finding.line, finding.place, finding.partly_made) == (4, "K.f", True)
    assert "a = c\n" in finding.expected
    assert "a = c + 1\n" in finding.found
    assert edit.clear(tampered) == before


def test_a_strangers_statement_among_ours_is_not_cleared_by_guess():
    assert rewrite().clear(method("if x:\n    b()\nc = 2\nlog(c)\na = c")) is None


@pytest.mark.parametrize(("body", "cause"), [("a = 1\na = 1", "2 times"), ("z = 0; a = 1", "share a line")])
def test_statements_that_cannot_be_told_apart_are_refused(body, cause):
    assert cause in rewrite("a = 1", "a = 2").inspect(method(body)).cause
