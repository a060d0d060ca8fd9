import shlex

import pytest

from patchbay._cli.arguments import parse
from patchbay._commands.declarations import COMMANDS
from patchbay._ops.export.export import FORMATS

EXAMPLES = [
    line.removeprefix("patchbay ").partition("&&")[0]
    for command in COMMANDS.values()
    for line in command.examples.splitlines()
    if line.startswith("patchbay ") and "|" not in line
]


def values_of(words):
    command, args, trailing = parse(words)
    given = {**vars(args), "trailing": trailing or []}
    return command, {option.key: given[option.key] for option in command.options}


@pytest.mark.parametrize(
    "line", [*EXAMPLES, "add m --set A=b=c --title=-x --timeout 1234.5678 --exclude 'a b' -- --id -v"]
)
def test_a_command_line_spelled_from_its_values_parses_to_the_same_values(line):
    command, values = values_of(shlex.split(line))
    assert values_of(command.words(values)) == (command, values)


def test_a_misspelt_key_is_not_dropped_from_a_command_line():
    with pytest.raises(KeyError):
        COMMANDS["apply"].words({"forced": True})


def test_every_export_format_is_offered():
    assert COMMANDS["export"].option("format").choices == (*FORMATS, "image")
