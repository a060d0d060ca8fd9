import ast
from itertools import permutations

import pytest

from patchbay._edits.edit import EditState
from patchbay._target.core.errors import PatchbayError
from tests.support.edits import OneEdit

# {0} and {1} are two items.
LAYOUTS = [
    "",
    "\n    ",
    "{0}",
    "{0},",
    " {0} , {1} ",
    "\n        {0},\n        {1},\n    ",
    "\n        {0},  # one, (\n        {1},  # two,\n        # the end\n    ",
    "\n        {0},\n        {1}  # no comma, here\n    ",
    "\n        {0}, {1}\n    ",
    "{0},\n        {1}",
    "\n\t{0},\n\n\t**(rest),\n",
]


def set_argument(**keys):
    return OneEdit(
        "set-argument", **{"function": "f", "call": "Spec", "argument": "pad", "new": "None"} | keys
    )


def add_entries(entries='"x": (1, 2), "y": 3', dictionary="f.TABLE"):
    return OneEdit("add-entries", dictionary=dictionary, entries=entries)


def in_function(line):
    return f"# é\ndef f():\n    {line}  # kept\n"


def test_only_the_value_changes():
    before = in_function("return m.Spec('é', pad = (size( 1 )) , other=2)")
    assert set_argument(old="size(1)").round_trip(before) == before.replace("(size( 1 ))", "None")


def test_with_no_memo_each_shipped_spelling_is_offered_at_the_arguments_indent():
    edit = set_argument(old=["size(\n    1\n)", "size(1)"])
    after = "def f():\n    Spec(\n        pad=None,\n    )\n"
    assert edit.reversals(after) == [
        after.replace("None", "size(\n            1\n        )"),
        after.replace("None", "size(1)"),
    ]


def test_a_third_value_is_drift_and_can_be_cleared():
    edit, content = set_argument(old="size(1)"), in_function("Spec(pad=max(a, b))")
    finding = edit.inspect(content)
    assert (finding.line, finding.place) == (3, "f")
    assert finding.cause.startswith("pad is max(...), which is neither")
    assert (finding.expected, finding.found) == (
        "    Spec(pad=size(1))  # kept\n",
        "    Spec(pad=max(a, b))  # kept\n",
    )
    assert edit.clear(content) == in_function("Spec(pad=size(1))")


def test_of_several_calls_the_returned_one_is_meant():
    before = "def f():\n    Spec(pad=1)\n    return Spec(pad=1)\n"
    assert (
        set_argument(old="1").round_trip(before) == "def f():\n    Spec(pad=1)\n    return Spec(pad=None)\n"
    )


@pytest.mark.parametrize(
    ("content", "form", "cause"),
    [
        ("def g(): pass\n", EditState.MISSING, "does not define f"),
        ("def f():\n    Spec(pad=1), Spec(pad=1)\n", EditState.NEITHER, "2 times"),
        ("def f():\n    MySpec(pad=1)\n", EditState.NEITHER, "0 times"),
        ("def f():\n    Spec()\n", EditState.NEITHER, "is not given pad"),
        ("def f(): pass\ndef f(): pass\n", EditState.NEITHER, "defined 2 times"),
        ("def f(:\n", EditState.NEITHER, "does not parse"),
        (b"def f():\n    '\xff\0'\n", EditState.NEITHER, "does not parse"),
        ("def f():\n    x = " + "-" * 100_000 + "1\n", EditState.NEITHER, "does not parse"),
    ],
    ids=range(8),
)
def test_a_place_that_cannot_be_edited_says_why(content, form, cause):
    edit = set_argument(old="1")
    assert edit.form(content) is form
    assert cause in edit.inspect(content).cause
    assert form is EditState.MISSING or edit.clear(content) is None


def test_a_persons_remark_beside_the_argument_stays():
    after = "def f():\n    Spec(\n        pad=None,  # mine\n    )\n"
    assert set_argument(old="1").revert(after) == after.replace("None", "1")


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", ["arguments", "entries"])
def test_added_items_keep_the_layout_and_come_off_in_any_order(kind, layout, line_end):
    for order in permutations(range(2)):
        if kind == "arguments":
            before = in_function(f"Spec({layout.format('(a)', 'b=(2)')})")
            edits = [set_argument(), set_argument(argument="more", new="[\n    1,\n]")]
        else:
            before = in_function("TABLE = {" + layout.format("'a': (1)", "('b'): 2") + "}")
            edits = [add_entries(), add_entries("'z': [\n    1,\n]")]
        content = before = before.replace("\n", line_end)
        for edit in edits:
            content = edit.apply(content)
        assert content.count("\n") == content.count(line_end)
        for number in order:
            content = edits[number].revert(content)
            ast.parse(content)
        assert content == before


def test_entries_get_a_line_each_in_a_tall_dictionary():
    before = 'TABLE: dict = {\n    "a": 1,  # one\n}\n'
    after = 'TABLE: dict = {\n    "a": 1,  # one\n    "x": (1, 2),\n    "y": 3,\n}\n'
    assert add_entries(dictionary="TABLE").round_trip(before) == after


def test_entries_are_found_after_they_were_sorted_apart():
    after = "TABLE = {\n    'y': 3,\n    'a': 1,\n    'x': (\n        1,\n        2,\n    ),\n}\n"
    assert add_entries(dictionary="TABLE").revert(after) == "TABLE = {\n    'a': 1,\n}\n"


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ("'x': (1, 2)", "'y' is missing."),
        ("'x': (1, 2), 'y': 4", "'y' has another value."),
        ("'x': (1, 2), 'y': 3, 'x': (1, 2)", "'x' is there more than once."),
    ],
)
def test_wrong_entries_are_drift_and_can_be_cleared(entries, cause):
    edit, content = add_entries(dictionary="TABLE"), f"TABLE = {{'a': 1, {entries}}}\n"
    assert edit.inspect(content).cause == cause
    assert edit.clear(content) == "TABLE = {'a': 1}\n"


def test_a_missing_dictionary_differs_from_one_that_is_computed():
    edit = add_entries(dictionary="TABLE")
    assert (edit.form("x = {}\n"), edit.form("TABLE = dict()\n")) == (EditState.MISSING, EditState.NEITHER)


@pytest.mark.parametrize("entries", ["", "1, 2", "**rest", "'a': 1, 'a': 2", "'a':", "} | {'a': 1"])
def test_wrong_entries_are_refused(entries):
    with pytest.raises(PatchbayError, match="entries "):
        add_entries(entries)


@pytest.mark.parametrize("new", ["", "1, z=2", "1, 2", "x = 1", "1  # why", "1) + f(x=1", "1"])
def test_a_wrong_value_is_refused(new):
    with pytest.raises(PatchbayError, match="new "):
        set_argument(old="1", new=new)
