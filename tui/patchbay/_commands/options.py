"""How a command and its options are declared, and how their values are spelled as a command line.

`_cli/arguments.py` builds a parser from a declaration, and `_app/forms.py` a form.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple

TRAILING = "--"  # The name of the option that takes all the words after `--`.


class Takes(Enum):
    NOTHING = auto()  # a switch
    ONE = auto()
    MANY = auto()  # several positionals, or a flag that is repeated
    LIST = auto()  # a flag followed by several values


class Option(NamedTuple):
    names: str  # its flags, as in "--output -o"; a positional's name; or TRAILING
    help: str
    takes: Takes = Takes.NOTHING
    metavar: str | None = None
    required: bool = False
    default: Any = None  # of an option that takes one value
    choices: tuple[str, ...] = ()
    parse: Callable[[str], Any] = str
    label: str = ""  # of its field in the app's forms
    hint: str = ""  # shown in that field while it is empty
    is_path: bool = False  # on this machine

    @property
    def flag(self) -> str:
        return self.names.split()[0]

    @property
    def key(self) -> str:
        """Its name among the parsed arguments."""
        return "trailing" if self.names == TRAILING else self.flag.lstrip("-").replace("-", "_")

    @property
    def is_positional(self) -> bool:
        return not self.names.startswith("-")

    @property
    def unset(self) -> Any:
        """Its value when it is not given."""
        if self.takes is Takes.NOTHING:
            return False
        return self.default if self.takes is Takes.ONE else []

    def words(self, value: Any) -> list[str]:
        """The words that give it this value on a command line."""
        if value == self.unset or value in (None, ()):
            return []
        if self.takes is Takes.NOTHING:
            return [self.flag]
        texts = [_as_typed(value)] if self.takes is Takes.ONE else list(map(_as_typed, value))
        if self.is_positional:
            return texts
        if self.takes is Takes.LIST or self.names == TRAILING:
            return [self.flag, *texts]
        words = []
        for text in texts:  # A separate word that starts with a dash would be read as another flag.
            words += [f"{self.flag}={text}"] if text.startswith("-") else [self.flag, text]
        return words


class Command(NamedTuple):
    name: str
    group: str  # its heading in --help, and the module of `_cli/commands` that has its `run_NAME`
    summary: str
    description: str
    examples: str
    options: tuple[Option, ...] = ()  # positionals first, and TRAILING last
    one_of: tuple[str, ...] = ()  # keys of options of which exactly one must be given
    usage: str | None = None  # where argparse's own would mislead
    module: str | None = None  # where its group's would import much that it never uses
    changes_catalog: bool = False

    def option(self, key: str) -> Option:
        return {option.key: option for option in self.options}[key]

    @property
    def defaults(self) -> dict[str, Any]:
        return {option.key: option.unset for option in self.options}

    @property
    def takes_trailing(self) -> bool:
        return any(option.names == TRAILING for option in self.options)

    def words(self, values: Mapping[str, Any]) -> list[str]:
        """The command line that gives these values, by key, from the command's name on."""
        for key in values:
            self.option(key)  # A misspelt key must not drop out of the line unnoticed.
        given = [option for option in self.options if option.key in values]
        return [self.name, *(word for option in given for word in option.words(values[option.key]))]


def _as_typed(value: object) -> str:
    if isinstance(value, tuple):  # NAME=VALUE
        return "=".join(value)
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
