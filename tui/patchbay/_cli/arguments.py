"""Reads the command line. Only the parser of the command in hand is ever built."""

from __future__ import annotations

import argparse
from importlib import import_module
from types import ModuleType
from typing import NoReturn

from patchbay._cli import commands
from patchbay._cli.commands import COMMANDS, SUMMARIES
from patchbay._target.core.errors import UsageError
from patchbay._target.core.hints import Hint
from patchbay._target.core.named_tuple import NamedTuple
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
    command: ModuleType | None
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
            # A given width spares argparse the import of shutil.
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
    trailing = argv[argv.index("--") + 1 :] if "--" in argv else None
    words = argv[: argv.index("--")] if "--" in argv else argv
    position = command_position(words)
    if position is not None and words[position] == "help":
        return parse([*words[position + 1 : position + 2], "--help"])
    if position is None:
        return Parsed(None, main_parser().parse_args(argv), None)
    _refuse_synonym(words[position], words[:position], words[position + 1 :])
    command = load_command(words[position])
    if "--demo" in words:
        raise UsageError(
            "--demo opens the app, and takes no command.", next_step=Hint("Open it", "", flags=("--demo",))
        )
    rest = words[:position] + words[position + 1 :]
    if trailing is not None and not getattr(command, "TAKES_COMMAND", False):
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


def load_command(name: str) -> ModuleType:
    if name not in COMMANDS:
        from difflib import get_close_matches

        guesses = get_close_matches(name, COMMANDS, 1)
        way = f"Did you mean {guesses[0]}?" if guesses else Hint("List the commands", "", flags=("--help",))
        raise UsageError(f"There is no command called {name}.", next_step=way)
    return import_module(f".{name}", commands.__name__)


def command_parser(name: str) -> argparse.ArgumentParser:
    command = load_command(name)
    parser = _Parser(name, (command.__doc__ or "").strip(), command.EXAMPLES)
    command.configure(parser)
    _add_shared(parser)
    return parser


def main_parser() -> argparse.ArgumentParser:
    groups = "\n\n".join(
        "\n".join([f"{group.lower()}:", *(f"  {name:<12}{summary}" for name, summary in summaries.items())])
        for group, summaries in SUMMARIES.items()
    )
    parser = _Parser("", f"{_ABOUT}\n\n{groups}", _EXAMPLES, "patchbay [options] [COMMAND ...]")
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
