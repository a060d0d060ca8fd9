"""Reads the command line, and completes it for a shell. Only the parser of the command in hand is built."""

from __future__ import annotations

import argparse
import os
from difflib import get_close_matches
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, NoReturn

from patchbay._catalog.catalog import listing
from patchbay._catalog.patch import is_id
from patchbay._commands.declarations import COMMANDS, EVERYDAY
from patchbay._commands.options import TRAILING, Command, Option, Takes
from patchbay._ops.environments import Scope
from patchbay._ops.target_sets import set_names
from patchbay._target.core.errors import Hint, PatchbayError, UsageError
from patchbay._version import __version__

OPTIONS_WITH_VALUES = ("--env", "--on", "--patches")

# What other tools call it: our command when it stands alone, and when it is given ids.
_SYNONYMS = {
    "list": ("status", "status"),
    "ls": ("status", "status"),
    "show": ("status", "diff"),
    "rollback": ("undo", "revert"),
    "unapply": ("undo", "revert"),
    "history": ("log", "log"),
}

_ABOUT = "See, toggle, prove and undo the patches of an installed vLLM.\nWith no command it opens the app."
_EXAMPLES = """\
patchbay                                 open the app
patchbay --demo                          try it on a throw-away sample
patchbay --on docker:vllm_node status    what a container really runs
patchbay apply hybrid-loader --verify    patch, prove, roll back on failure
patchbay undo                            take back the last write"""
_EXIT = """\
exit status: 0 done or already so, 1 refused or a check failed (nothing
changed), 2 wrong usage, 3 incomplete (run recover)"""


class Parsed(NamedTuple):
    command: Command | None
    args: argparse.Namespace
    trailing: list[str] | None


class _Parser(argparse.ArgumentParser):
    def __init__(self, verb: str, description: str, examples: str, usage: str | None = None) -> None:
        self.verb = verb
        indented = "\n".join(f"  {line}" for line in examples.splitlines())
        super().__init__(
            prog=f"patchbay {verb}".strip(),
            usage=usage,
            description=description,
            epilog=f"examples:\n{indented}\n\n{_EXIT}".replace("%", "%%"),
            allow_abbrev=False,
            formatter_class=lambda prog: argparse.RawDescriptionHelpFormatter(prog, width=79),
        )

    def error(self, message: str) -> NoReturn:
        raise UsageError(
            f"{self.prog}: {message}", next_step=Hint("See the options", self.verb, flags=("--help",))
        )


class _Once(argparse.Action):
    def __call__(
        self,
        parser: argparse.ArgumentParser,
        args: argparse.Namespace,
        value: object,
        option: str | None = None,
    ) -> None:
        if getattr(args, self.dest) not in (None, value):
            parser.error(f"{option} names one environment; run the command once for each")
        setattr(args, self.dest, value)


def parse(argv: list[str]) -> Parsed:
    words, trailing = argv, None
    if "--" in argv:
        words, trailing = argv[: argv.index("--")], argv[argv.index("--") + 1 :]
    position = command_position(words)
    if position is not None and words[position] == "help":
        return parse([*words[position + 1 : position + 2], "--help"])
    if position is None:
        return Parsed(None, main_parser().parse_args(argv), None)
    _refuse_synonym(words[position], words[:position], words[position + 1 :])
    command = _find_command(words[position])
    if "--demo" in words:
        raise UsageError(
            "--demo opens the app, and takes no command.", next_step=Hint("Open it", "", flags=("--demo",))
        )
    rest = words[:position] + words[position + 1 :]
    if trailing is not None and not command.takes_trailing:
        rest, trailing = rest + trailing, None
    return Parsed(command, command_parser(words[position]).parse_intermixed_args(rest), trailing)


def _refuse_synonym(name: str, before: list[str], after: list[str]) -> None:
    """Raises a usage error that names our command, if `name` is another tool's word for it.

    The suggestion keeps the options; nothing is run on a guess.
    """
    if name in _SYNONYMS:
        alone, with_ids = _SYNONYMS[name]
        verb = alone if command_position(after) is None else with_ids
        way = Hint("Do that", verb, flags=(*after, *before))
        raise UsageError(f"There is no command called {name}.", next_step=way)


def command_position(words: list[str]) -> int | None:
    for position, word in enumerate(words):
        previous = words[position - 1] if position else ""
        is_value = previous in OPTIONS_WITH_VALUES or (previous == "--demo" and word not in COMMANDS)
        if not word.startswith("-") and not is_value:
            return position
    return None


def _find_command(name: str) -> Command:
    if name not in COMMANDS:
        guesses = get_close_matches(name, COMMANDS, 1)
        way = f"Did you mean {guesses[0]}?" if guesses else Hint("List the commands", "", flags=("--help",))
        raise UsageError(f"There is no command called {name}.", next_step=way)
    return COMMANDS[name]


def command_parser(name: str) -> argparse.ArgumentParser:
    command = _find_command(name)
    parser = _Parser(name, command.description, command.examples, command.usage)
    alternatives = parser.add_mutually_exclusive_group(required=True) if command.one_of else parser
    for option in command.options:
        if option.names != TRAILING:
            owner = alternatives if option.key in command.one_of else parser
            owner.add_argument(*option.names.split(), help=option.help, **_settings(option))
    _add_shared(parser)
    return parser


def _settings(option: Option) -> dict[str, Any]:
    """The keywords that declare an option to argparse."""
    if option.takes is Takes.NOTHING:
        return {"action": "store_true"}
    settings: dict[str, Any] = {
        "metavar": option.metavar,
        "choices": option.choices or None,
        "type": int if option.parse is int else partial(_parse_value, option),
    }
    if not option.is_positional:
        settings.update(required=option.required, default=option.unset)
        if option.takes is Takes.LIST:
            settings.update(action="extend", nargs="+")
        elif option.takes is Takes.MANY:
            settings.update(action="append")
    elif option.takes is Takes.MANY:
        settings.update(nargs="+" if option.required else "*")
    elif not option.required:
        settings.update(nargs="?")
    return settings


def _parse_value(option: Option, text: str) -> object:
    try:
        return option.parse(text)
    except UsageError as error:  # argparse's own error has the option's name put before it.
        raise argparse.ArgumentTypeError(error.title) from None


def _command_list() -> str:
    groups = {"every day": [COMMANDS[name] for name in EVERYDAY]}
    for command in COMMANDS.values():
        if command.name not in EVERYDAY:
            groups.setdefault(command.group, []).append(command)
    return "\n\n".join(
        "\n".join([f"{group}:", *(f"  {command.name:<12}{command.summary}" for command in commands)])
        for group, commands in groups.items()
    )


def main_parser() -> argparse.ArgumentParser:
    parser = _Parser("", f"{_ABOUT}\n\n{_command_list()}", _EXAMPLES, "patchbay [options] [COMMAND ...]")
    parser.add_argument("--version", action="version", version=f"patchbay {__version__}")
    parser.add_argument(
        "--demo",
        nargs="?",
        const="",
        metavar="VERSION",
        help="work on a throw-away sample, or copy of a release",
    )
    _add_shared(parser)
    return parser


def _add_shared(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("options of every command, before or after it").add_argument
    add("--env", action=_Once, metavar="PATH", help="a venv, interpreter, site-packages or vllm folder")
    add(
        "--on",
        action="append",
        default=[],
        metavar="TARGET",
        help="docker:NAME, podman:NAME, ssh:HOST, ssh:HOST/docker:NAME, image:NAME or @SET; repeatable",
    )
    add("--patches", action="append", default=[], metavar="DIR", help="another folder of patches; repeatable")
    add("--json", action="store_true", help="print the result as JSON")
    add("--yes", "-y", action="store_true", help="allow a mod's script, or a download with no checksum")
    add("--read-only", action="store_true", help="refuse every write to an environment")


def candidates(words: list[str]) -> list[str]:
    *typed, word = words or [""]
    try:
        return [choice for choice in _choices(_rejoined(typed), word) if choice.startswith(word)]
    except PatchbayError:
        return []


def _rejoined(typed: list[str]) -> list[str]:
    """Repairs the words that bash splits at = and :, as in `--env=x` and `docker:name`.

    A target becomes one word again, and an option and its value become two.
    """
    words: list[str] = []
    for word in typed:
        if words and (word == ":" or words[-1].endswith(":")):
            words[-1] += word
        elif word != "=":
            words += word.split("=", 1) if word.startswith("--") else [word]
    return words


def _choices(typed: list[str], word: str) -> list[str]:
    if "--" in typed:
        return []
    if typed[-1:] == ["--on"]:
        return [f"@{name}" for name in set_names()]
    position = command_position(typed)
    actions = (main_parser() if position is None else command_parser(typed[position]))._actions
    for action in actions:
        if typed and typed[-1] in action.option_strings and action.nargs != 0:
            return list(action.choices or ())
    if word.startswith("-"):
        return sorted(option for action in actions for option in action.option_strings if option[1] == "-")
    if position is None:
        return sorted(COMMANDS)
    positionals = [action for action in actions if not action.option_strings]
    if any(action.dest in ("ids", "id") for action in positionals):
        return sorted(_patch_ids(typed) - set(typed[position + 1 :]))
    return [choice for action in positionals for choice in action.choices or ()]


def _patch_ids(typed: list[str]) -> set[str]:
    named = [os.path.expanduser(value) for option, value in pairwise(typed) if option == "--patches"]
    folders = Scope(patches=named).catalog_folders
    return {patch_id for folder in folders for patch_id, _ in listing(folder) if is_id(patch_id)}
