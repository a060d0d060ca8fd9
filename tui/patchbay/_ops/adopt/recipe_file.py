"""Reads a recipe of spark-vllm-docker or sparkrun, and finds its mods where that launcher would."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

from patchbay._target.core.errors import PatchbayError
from patchbay._target.scripts.masking import NAMES_A_SECRET
from patchbay._target.system.files import cause_of, read_regular

MAX_RECIPE_BYTES = 1 << 20
MAX_MODS = 500

_RECIPE_KEYS = {"mods", "model", "command", "container", "runtime", "recipe_version", "sparkrun_version"}
_FORM = "A recipe lists its mods as:  mods: [mods/first, mods/second]"
_UNINDENT = "Write `mods:` once, at the start of its line."
_VARIABLE = re.compile(r"\$\{?(\w+)")
_IN_A_MOD = re.compile(r"(?<![\w/-])(?:/workspace/|\.\.?/)?mods/[\w./+-]+")
_PATCHES = re.compile(r"\bmods/\S+\.sh\b|\bsed +-i|\bpatch +[-<]|\bgit apply\b")
# One word of a setting, such as fp8_e4m3 or a path. A token has longer runs, and a URL a colon.
_PLAIN_WORD = re.compile(r"[A-Z]?[a-z]{1,16}|[A-Z]{1,16}|[^\W_]{0,10}")
_PROSE_KEYS = ("name", "description", "model", "container", "runtime")
_FALLBACK_REGISTRY = "eugr"  # sparkrun looks there last


class Recipe(NamedTuple):
    path: str
    mods: list[str]  # each mod's folder or zip, in order
    variables: dict[str, str]  # what its launcher sets for the mods
    commands: int  # how many `pre_exec` steps it runs besides them
    mod_files: list[str]  # what the server is told to read from the launcher's copies of the mods
    expanded: dict[str, str]  # the operator's own variables that went into `variables`; they may be secret
    # Those of `variables` that name one which is not set here. That name may be a password's tail.
    unset: list[str]

    def plain_settings(self) -> list[str]:
        """The values that are no secret, by their name and their form. Of the operator's own, only paths."""
        own = [
            value for name, value in self.expanded.items() if NAMES_A_SECRET.search(name) or value[:1] != "/"
        ]
        return [
            value
            for name, value in self.variables.items()
            if not NAMES_A_SECRET.search(name) and not any(part and part in value for part in own)
            if all(map(_PLAIN_WORD.fullmatch, re.split(r"[/_.,+ -]", value)))
        ]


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
    if typo := _misspelt_mods(table):
        raise PatchbayError(f"{path}: launchers ignore `{typo}`; the key is `mods`.", next_step=_FORM)
    if stray := _stray_mods(table):
        raise PatchbayError(f"{path}: launchers ignore `mods` under `{stray}`.", next_step=_UNINDENT)
    runtime = _table(table.get("runtime_config"))
    entries = table.get("mods") or runtime.get("mods", table.get("mods", []))
    if entries is None:
        way = "Put its list right under it. For no mods, write:  mods: []"
        raise PatchbayError(f"{path}: `mods` has nothing under it.", next_step=way)
    if not isinstance(entries, list) or not all(
        isinstance(entry, str) and entry.strip() for entry in entries
    ):
        raise PatchbayError(f"{path}: `mods` must be a list of folders.", next_step=_FORM)
    if len(entries) > MAX_MODS:
        raise PatchbayError(f"{path} has more than {MAX_MODS} mods.", next_step="Is it the right file?")
    folders = list(Path(os.path.abspath(path)).parents)
    checkout = next((folder for folder in folders if (folder / "run-recipe.py").is_file()), None)
    # spark-vllm-docker sets `env` for the server alone. sparkrun sets it on the container, so mods see it.
    env = _table(table.get("env") if checkout is None else None)
    written = {str(name): str(value) for name, value in env.items() if str(name).isidentifier()}
    used = {name for value in written.values() for name in _VARIABLE.findall(value)}
    steps = table.get("pre_exec") or runtime.get("pre_exec") or []
    steps = steps if isinstance(steps, list) else [steps]
    if not entries and "mods" not in {**table, **runtime}:
        work = ["pre_exec"] if steps else _keys_naming_mods(table, folders, checkout)
        if work:
            raise PatchbayError(
                f"{path} has no `mods`, yet its `{work[0]}` may patch vLLM, which Patchbay cannot follow.",
                next_step=f"{_FORM}. To have every patch off, write:  mods: []",
            )
    return Recipe(
        path,
        [_find(path, entry, folders, checkout) for entry in entries],
        {name: os.path.expandvars(value) for name, value in written.items()},
        len(steps),
        _mod_files(table),
        {name: os.environ[name] for name in sorted(used) if name in os.environ},
        [key for key in written if any(name not in os.environ for name in _VARIABLE.findall(written[key]))],
    )


def _misspelt_mods(table: dict[Any, Any]) -> str | None:
    """The top-level key that was probably meant as `mods`, if there is one."""
    lists = [str(key) for key, value in table.items() if isinstance(value, list) and "mods" not in table]
    alike = [str(key) for key in table if key != "mods" and re.fullmatch(r"(?i)\W*mods?(\W*|:.*)", str(key))]
    return next(iter(alike or get_close_matches("mods", lists, cutoff=0.7)), None)


def _stray_mods(table: dict[Any, Any]) -> str | None:
    """The top-level key under which a `mods:` has slipped, if there is one."""
    if not table.get("mods") and "mods" in (nested := _table(table.get("runtime_config"))):
        table = {**table, "runtime_config": {key: value for key, value in nested.items() if key != "mods"}}
    # It may also be indented into a block of text, such as `command: |`.
    slipped = re.compile(r"(?m)^\s*(?:(?i:mods)|mod):|\smods:\s*(?:$|[\[#]|- )")
    others = (key for key in table if key != "mods")
    return next((str(key) for key in others if any(map(slipped.search, _texts(table[key], set())))), None)


def _keys_naming_mods(table: dict[Any, Any], folders: list[Path], checkout: Path | None) -> list[str]:
    """The top-level keys under which a mod is named, or a command edits the packages."""

    def is_work(text: str) -> bool:
        return bool(_PATCHES.search(text)) or (
            bool(text.strip("./ ")) and any(map(_is_mod, _places(text, folders, checkout)))
        )

    keys = (key for key in table if key not in _PROSE_KEYS)
    return [str(key) for key in keys if any(map(is_work, _texts(table[key], set())))]


def _is_mod(place: Path) -> bool:
    return os.path.isfile(place / "run.sh") or (place.suffix == ".zip" and os.path.isfile(place))


def _texts(value: object, seen: set[int]) -> Iterator[str]:
    """Every string in a value, and every key with its colon. An alias can make a circle, hence `seen`."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list) and id(value) not in seen:
        seen.add(id(value))
        yield from (f"{key}:" for key in _table(value))
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner, seen)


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

    class Loader(yaml.SafeLoader):
        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
            # YAML keeps only the last of two equal keys, and says nothing.
            repeats = [key for key, _ in node.value if key.value == "mods"][1:]
            if repeats:
                place = f"{path}:{repeats[0].start_mark.line + 1}"
                raise PatchbayError(f"{place}: `mods` is there twice.", next_step="Make one list of the two.")
            return super().construct_mapping(node, deep)

    try:
        return yaml.load(read_regular(path, MAX_RECIPE_BYTES), Loader)
    except OSError as error:
        way = "Give the path of the recipe's file."
        raise PatchbayError(f"Cannot read {path}: {cause_of(error)}.", next_step=way) from None
    except yaml.MarkedYAMLError as error:
        place = f"{path}:{error.problem_mark.line + 1}" if error.problem_mark else path
        # A value that starts with * or ! is quoted as an unknown alias or tag, and may be a password.
        problem = re.sub(
            r"(alias|tag|handle) ['\"].*", r"\1 (put such a value in quotes)", str(error.problem)
        )
        raise PatchbayError(f"{place}: this is not valid YAML: {problem}.", next_step=_FORM) from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        cause = str(error).partition("\n")[0]
        raise PatchbayError(f"{path} is not valid YAML: {cause}.", next_step="Save it as UTF-8.") from None


def _table(value: object) -> dict[Any, Any]:
    return value if isinstance(value, dict) else {}


def _find(recipe: str, entry: str, folders: list[Path], checkout: Path | None) -> str:
    tried = []
    for place in _places(entry, folders, checkout):
        if _is_mod(place):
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
        for settings in _registries_in(folder / ".sparkrun/registry.yaml"):
            if isinstance(subpath := settings.get("mods_subpath") or settings.get("mods"), str):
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
    known = [
        registry for registry in _registries_in(config / "registries.yaml") if registry.get("name") == name
    ]
    subpath = str(known[0].get("mods_subpath") or "mods") if known else "mods"
    for root in dict.fromkeys((cache, "~/.cache/sparkrun")):
        yield Path(os.path.expanduser(root), "registries", name, subpath)


def _registries_in(path: Path) -> list[dict[Any, Any]]:
    with suppress(PatchbayError):
        entries = _table(_read_yaml(str(path))).get("registries") if os.path.isfile(path) else None
        return list(map(_table, entries)) if isinstance(entries, list) else []
    return []
