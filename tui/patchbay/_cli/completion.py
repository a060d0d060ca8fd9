"""What the shell offers for the word being typed. It lists catalogs, and looks at no environment."""

from __future__ import annotations

import os
from argparse import Action
from itertools import pairwise

from patchbay._catalog.catalog import listing
from patchbay._catalog.patch import is_id
from patchbay._cli.arguments import command_parser, command_position, main_parser
from patchbay._cli.commands import COMMANDS
from patchbay._ops.environments import Scope
from patchbay._ops.target_sets import set_names
from patchbay._target.core.errors import PatchbayError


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
    actions: list[Action] = (main_parser() if position is None else command_parser(typed[position]))._actions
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
