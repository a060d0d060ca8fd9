"""Reads a recipe of spark-vllm-docker or sparkrun, and finds its mods where that launcher would."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.named_tuple import NamedTuple
from patchbay._target.system.safe_reads import cause_of, read_regular

MAX_RECIPE_BYTES = 1 << 20
MAX_MODS = 500

_RECIPE_KEYS = {"mods", "model", "command", "container", "runtime", "recipe_version", "sparkrun_version"}
_FORM = "A recipe lists its mods as:  mods: [mods/first, mods/second]"
_IN_A_MOD = re.compile(r"(?<![\w/-])(?:/workspace/|\.\.?/)?mods/[\w./+-]+")
_FALLBACK_REGISTRY = "eugr"  # sparkrun looks there last


class Recipe(NamedTuple):
    path: str
    mods: list[str]  # each mod's folder or zip, in order
    variables: dict[str, str]  # what its launcher sets for the mods
    commands: int  # how many `pre_exec` steps it runs besides them
    mod_files: list[str]  # what the server is told to read from the launcher's copies of the mods


def is_recipe(source: str) -> bool:
    return source.lower().endswith((".yaml", ".yml")) and "://" not in source and not os.path.isdir(source)


def refuse_address(source: str) -> None:
    if "://" in source and source.partition("?")[0].partition("#")[0].lower().endswith((".yaml", ".yml")):
        raise PatchbayError(
            "A recipe cannot be read from an address, since its mods are elsewhere in its repository.",
            next_step="Clone the repository, and give the recipe's file.",
        )


def read_recipe(path: str) -> Recipe:
    path = os.path.expanduser(path)
    table = _read_yaml(path)
    if not isinstance(table, dict) or not _RECIPE_KEYS & table.keys():
        raise PatchbayError(f"{path} is not a recipe: it names no mods, model or command.", next_step=_FORM)
    # `sync` takes off whatever a recipe leaves out, so a typo must never read as "no mods".
    if typo := next((key for key in table if key != "mods" and str(key).lower() in ("mod", "mods")), None):
        raise PatchbayError(f"{path}: launchers ignore `{typo}`; the key is `mods`.", next_step=_FORM)
    entries = table.get("mods") or _table(table.get("runtime_config")).get("mods") or []
    if not isinstance(entries, list) or not all(isinstance(each, str) and each.strip() for each in entries):
        raise PatchbayError(f"{path}: `mods` must be a list of folders.", next_step=_FORM)
    if len(entries) > MAX_MODS:
        raise PatchbayError(f"{path} has more than {MAX_MODS} mods.", next_step="Is it the right file?")
    folders = list(Path(os.path.abspath(path)).parents)
    checkout = next((folder for folder in folders if (folder / "run-recipe.py").is_file()), None)
    # spark-vllm-docker sets `env` for the server alone. sparkrun sets it on the container, so mods see it.
    is_sparkrun = checkout is None and str(table.get("recipe_version")) != "1"
    variables = {
        name: str(value)
        for name, value in _table(table.get("env") if is_sparkrun else None).items()
        if isinstance(name, str) and name.isidentifier() and isinstance(value, str | int | float)
    }
    commands = table.get("pre_exec")
    mods = [_find(path, entry, folders, checkout) for entry in entries]
    return Recipe(
        path, mods, variables, len(commands) if isinstance(commands, list) else 0, _mod_files(table)
    )


def _mod_files(table: dict[Any, Any]) -> list[str]:
    texts = [
        table.get("command"),
        *_table(table.get("defaults")).values(),
        *_table(table.get("env")).values(),
    ]
    found = (path for text in texts if isinstance(text, str) for path in _IN_A_MOD.findall(text))
    return list(dict.fromkeys(found))


def _read_yaml(path: str) -> object:
    import yaml

    try:
        return yaml.safe_load(read_regular(path, MAX_RECIPE_BYTES))
    except OSError as error:
        way = "Give the path of the recipe's file."
        raise PatchbayError(f"Cannot read {path}: {cause_of(error)}.", next_step=way) from None
    except yaml.MarkedYAMLError as error:
        place = f"{path}:{error.problem_mark.line + 1}" if error.problem_mark else path
        raise PatchbayError(f"{place}: this is not valid YAML: {error.problem}.", next_step=_FORM) from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        cause = str(error).partition("\n")[0]
        raise PatchbayError(f"{path} is not valid YAML: {cause}.", next_step="Save it as UTF-8.") from None


def _table(value: object) -> dict[Any, Any]:
    return value if isinstance(value, dict) else {}


def _find(recipe: str, entry: str, folders: list[Path], checkout: Path | None) -> str:
    tried = []
    for place in _places(entry, folders, checkout):
        if os.path.isfile(place / "run.sh") or (place.suffix == ".zip" and os.path.isfile(place)):
            return os.path.abspath(place)
        tried.append(f"Not at {place}")
    raise PatchbayError(
        f"{recipe} names the mod {entry}, and no folder of that name with a run.sh was found.",
        dict.fromkeys(tried),
        "Use the recipe inside its repository. For a sparkrun registry, run: sparkrun registry update",
    )


def _places(entry: str, folders: list[Path], checkout: Path | None) -> Iterator[Path]:
    if entry.startswith("@") and "/" in entry:
        registry, _, name = entry[1:].partition("/")
        yield from (folder / name.removeprefix("mods/") for folder in _cached_registries(registry))
        return
    name = entry.removeprefix("mods/")
    if checkout:
        yield checkout / entry
    yield folders[0] / name
    yield folders[0] / "mods" / name
    for folder in folders:
        # A registry's checkout says where its mods are.
        for each in _registries_in(folder / ".sparkrun/registry.yaml"):
            if isinstance(subpath := each.get("mods_subpath") or each.get("mods"), str):
                yield folder / subpath / name
        if folder.name == "recipes":
            yield folder.parent / entry
    yield from (folder / name for folder in _cached_registries(_FALLBACK_REGISTRY))


def _cached_registries(name: str) -> Iterator[Path]:
    """The mods folder of a registry that sparkrun has cloned."""
    config = Path(os.path.expanduser("~/.config/sparkrun"))
    cache = "~/.cache/sparkrun"
    with suppress(PatchbayError):
        if os.path.isfile(config / "config.yaml"):
            cache = str(_table(_read_yaml(str(config / "config.yaml"))).get("cache_dir") or cache)
    known = [each for each in _registries_in(config / "registries.yaml") if each.get("name") == name]
    subpath = str(known[0].get("mods_subpath") or "mods") if known else "mods"
    for root in dict.fromkeys((cache, "~/.cache/sparkrun")):
        yield Path(os.path.expanduser(root), "registries", name, subpath)


def _registries_in(path: Path) -> list[dict[Any, Any]]:
    with suppress(PatchbayError):
        entries = _table(_read_yaml(str(path))).get("registries") if os.path.isfile(path) else None
        return list(map(_table, entries)) if isinstance(entries, list) else []
    return []
