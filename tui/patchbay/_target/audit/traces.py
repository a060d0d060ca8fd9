"""What a container's own files show of who changed them: its start scripts, its history, and its layers.

No script is parsed or run. One is only searched for the names of other files.
"""

from __future__ import annotations

import glob
import os
import re
import shutil
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from ..core.errors import PatchbayError
from ..core.install import STORE_NAME, Install, digest
from ..core.requests import HistoryEntry
from ..packages import snapshots
from ..packages.resolver import Packages
from ..store import history
from ..system.files import KERNEL, bytes_or_empty, ignore, is_folder, is_within, read_regular, walk

MAX_FILES = 2000  # that a start may lead to
MAX_TEXT_BYTES = 2 << 20
RECENT_ENTRIES = 200
MOD_PATCHES = "mod/patches.json"  # in an exported mod's folder

# From here to the end of the command, the words are the server's options, which may hold its key.
SERVER = re.compile(r"""(?:\S*/)?\bvllm(?:["']?\s+serve\b|\.entrypoints\.|/entrypoints/\S+\.py\s+--)""")
_SERVER_COMMAND = re.compile(rf"{SERVER.pattern}(?:\\\n|[^\n;&|])*")
_WORD = re.compile(r"(?:\$\{?\w+\}?|[\w./@+*-])+")
_VARIABLE = re.compile(r"\$\{?(\w+)\}?")
_COMMENT = re.compile(r"(?m)^\s*#.*")
_CODE = (".sh", ".bash", ".py", ".patch", ".diff", ".sed")
_SYSTEM = ("/bin", "/etc", "/lib", "/sbin", "/usr/bin", "/usr/lib", "/usr/sbin")


class StartCommand(NamedTuple):
    """What a container runs. It may hold secrets."""

    words: list[str]
    folder: str
    variables: dict[str, str]


class Touched(NamedTuple):
    """The places of a container that may differ from its image."""

    own_layer: set[str]
    mounts: list[str]

    def has(self, path: str) -> bool:
        return path in self.own_layer or any(is_within(path, mount) for mount in self.mounts)


class Script(NamedTuple):
    path: str  # in the container; $NAME for a variable's text; empty for the container's command
    is_run: bool  # False if it only lies in a folder that is named
    is_mod: bool  # the run.sh of a mod that Patchbay exported


class Trace(NamedTuple):
    """One file of the install."""

    real: str  # with every link followed
    changed: float  # when its inode, or for a missing file its folder, last changed
    modified: float
    write: HistoryEntry | None  # the write of Patchbay's that left it as it is
    is_only_ours: bool  # and it was the original before Patchbay first wrote it
    named_by: list[Script]
    copied_by: list[Script]  # those that lead to a whole file which stands for it


class Traces(NamedTuple):
    scripts: list[Script]  # in the order in which they are named
    starts_server: bool
    files: dict[str, Trace]
    sought: list[str]  # every script or diff that the start may read, whether or not it is there


def start_scripts(install: Install, command: StartCommand) -> list[str]:
    """The path of each script that the start runs, but for an exported mod's."""
    scripts = _Start(install, *command).texts
    return [one.path for one in scripts if one.is_run and not one.is_mod and os.path.isabs(one.path)]


def traces(install: Install, paths: list[str], command: StartCommand) -> Traces:
    """The traces of these files, in a container that runs `command`."""
    start = _Start(install, *command)
    packages, found = Packages(install), {}
    shipped: dict[str, str] = {}
    for package in dict.fromkeys(map(packages.of, paths)):
        shipped.update(snapshots.shipped_digests(package, [p for p in paths if packages.of(p) is package]))
    latest: dict[str, tuple[HistoryEntry, str]] = {}
    first = {}
    with suppress(PatchbayError):
        for entry in history.entries(install, RECENT_ENTRIES):
            for path, before, after in entry.files:
                latest.setdefault(path, (entry, after))
                first[path] = before
    for path in paths:
        with suppress(PatchbayError, OSError):
            real = os.path.realpath(packages.real_path(path))
            status = os.lstat(_nearest(real))
            write, left = latest.get(path, (None, None))
            is_ours = write is not None and left == digest(_content(real))
            found[path] = Trace(
                real,
                status.st_ctime,
                status.st_mtime,
                write if is_ours else None,
                is_ours and first[path] == shipped.get(path),
                start.naming(path),
                start.copying(path, real),
            )
    return Traces(list(start.texts), start.starts_server, found, sorted(start.sought))


def _nearest(path: str) -> str:
    while not os.path.lexists(path):
        path = os.path.dirname(path)
    return path


def _content(path: str) -> bytes | None:
    return read_regular(path) if os.path.isfile(path) else None


class _Start:
    """The scripts that a container's command leads to, each with the text and the other files that it has."""

    def __init__(self, install: Install, command: list[str], folder: str, variables: dict[str, str]) -> None:
        self._folder, self._variables = folder, variables
        self._left_out = (*KERNEL, install.site_packages, install.package_dir, *install.other_sites)
        self._seen: dict[str, bool] = {}  # whether it is known to be used
        self.texts: dict[Script, str] = {}
        self._files: dict[Script, list[str]] = {}
        self.starts_server = False
        self.sought: set[str] = set()
        self._program = shutil.which(command[0], path=variables.get("PATH")) or command[0]
        self._read(Script("", True, False), " ".join([self._program, *command[1:]]))
        # Bash runs this before any script or command.
        if (first := variables.get("BASH_ENV")) and _is_about_vllm(first):
            self._read(Script(os.path.realpath(first), True, False), _text_of(first))

    def naming(self, path: str) -> list[Script]:
        """The scripts that name this file, or that use a file which does, such as a diff."""
        folder, name = ["", *path.split("/")][-2:]
        in_folder = rf"{re.escape(folder)}/" if folder else "/"
        # After a variable or alone, the name may well be this file's. In another folder it is not.
        as_path = rf"""(?:{in_folder}|(?:\$\w+|[}})"'])/|(?<![\w./-])){re.escape(name)}(?![\w.])"""
        module = re.escape(path.removesuffix(".py").replace("/", "."))
        pattern = re.compile(rf"{as_path}|(?<![\w.]){module}(?![\w/])")
        stem = name.removesuffix(".py")
        return [script for script, text in self.texts.items() if stem in text and pattern.search(text)]

    def copying(self, path: str, real: str) -> list[Script]:
        name, tail = os.path.basename(path), "/" + "/".join(path.split("/")[-2:])
        size = os.path.getsize(real) if os.path.isfile(real) else 0

        def stands_for_it(file: str) -> bool:
            if file.endswith(tail):
                return True
            is_alike = size > 0 and os.path.getsize(file) == size
            return is_alike and file.endswith(os.path.splitext(name)[1]) and _content(file) == _content(real)

        return [script for script, files in self._files.items() if any(map(stands_for_it, files))]

    def _read(self, script: Script, text: str) -> None:
        self.starts_server |= script.is_run and bool(SERVER.search(_COMMENT.sub("", text)))
        text = _without_the_server(text)
        self.texts[script], self._files[script] = text, []
        if os.path.isabs(script.path):
            self.sought.add(script.path)
        for name in dict.fromkeys(re.findall(r"\w+", text)):
            inner, held = self._variables.get(name, "").strip(), Script(f"${name}", script.is_run, False)
            if re.match(r"[^-\s]\S*\s", inner) and _is_named(name, text) and held not in self.texts:
                self._read(held, inner)
        for file, is_named in self._named_in(text, os.path.dirname(script.path) or self._folder):
            is_run = script.is_run and is_named
            if self._seen.get(file) in (True, is_run) or len(self._seen) > MAX_FILES:
                continue
            self._seen[file] = is_run
            patches = os.path.join(os.path.dirname(file), MOD_PATCHES)
            if os.path.basename(file) == "run.sh" and os.path.isfile(patches):
                self.texts[Script(file, is_run, True)] = _text_of(patches)
                self.sought.add(patches)
                continue
            self._files[script].append(file)
            inner = _text_of(file)
            if (
                inner.startswith("#!")
                or file.endswith((".sh", ".bash"))
                or (is_named and file.endswith(".py"))
            ):
                self._read(Script(file, is_run, False), inner)
            elif is_named or file.endswith((".patch", ".diff", ".sed")):
                self.texts[script] += f"\n{inner}"

    def _named_in(self, text: str, beside: str) -> Iterator[tuple[str, bool]]:
        """Each file that the text names, and then each that is only in a folder that it names."""
        bases, folders = [beside, self._folder], []
        for word in words_in(text, self._variables):
            places = places_of(word, bases)
            program = shutil.which(word, path=self._variables.get("PATH"))
            if program and word != "vllm" and _is_about_vllm(program):
                places.append(program)
            self.sought.update(os.path.normpath(place) for place in places if place.endswith(_CODE))
            for found, real in existing(places).items():
                if any(is_within(real, folder) for folder in self._left_out):
                    continue
                if any(is_within(real, folder) for folder in _SYSTEM):
                    if os.path.isfile(real) and (found == self._program or _is_about_vllm(real)):
                        yield real, True
                elif os.path.isfile(real):
                    yield real, True
                elif "/" in word and not any(is_within(kept, real) for kept in (*_SYSTEM, *self._left_out)):
                    bases.append(real)
                    folders.append(real)
        for folder in folders:
            for entry in islice(walk(folder, _is_no_source, ignore), MAX_FILES):
                if entry.is_file():
                    yield entry.path, False


# From a script's text to the files that it may name. The search for a start's secrets uses these too.


def words_in(text: str, variables: Mapping[str, str]) -> list[str]:
    """The words that could be paths, with their variables filled in. An unknown variable is empty."""
    found = _WORD.findall(text.replace(":-", " "))  # ${NAME:-default} may be either.
    words = (_VARIABLE.sub(lambda variable: variables.get(variable[1], ""), word) for word in found)
    return [word for word in dict.fromkeys(words) if re.search(r"[A-Za-z]", word)]


def places_of(word: str, folders: Iterable[str]) -> list[str]:
    """The paths that a word may mean, in a script that works in these folders."""
    # What stood before a leading slash, such as $(dirname "$0"), may have been a folder.
    places = [os.path.join(folder, word.lstrip("/")) for folder in folders]
    return [*places, word] if word.startswith("/") else places


def existing(places: Iterable[str]) -> dict[str, str]:
    """The real path of each thing that is at these places, which may be patterns."""
    paths = (path for place in places for path in _expanded(place))
    return {path: os.path.realpath(path) for path in paths if os.path.exists(path)}


def code_in(path: str) -> str:
    """A file's text, less the lines that are comments."""
    return _COMMENT.sub("", _text_of(path))


def _expanded(pattern: str) -> list[str]:
    return sorted(glob.glob(pattern)) if "*" in pattern else [pattern]


def _without_the_server(text: str) -> str:
    return _SERVER_COMMAND.sub("", _COMMENT.sub("", text))


def _is_named(variable: str, text: str) -> bool:
    """Whether a shell or Python reads this variable."""
    return bool(re.search(rf"""(?:\$\{{?|env\w*[\s(\[.get"']+){variable}\b""", text))


def _is_about_vllm(path: str) -> bool:
    """Tells an operator's script from the system's own, such as `ldd`, among which it may lie."""
    return "vllm" in _text_of(path).lower()


def _is_no_source(entry: os.DirEntry[str]) -> bool:
    in_a_mod = entry.name == "mod" and os.path.isfile(os.path.join(entry.path, "patches.json"))
    return entry.name.startswith((".", "__pycache__")) or in_a_mod


def _text_of(path: str) -> str:
    """Empty for a file that is binary, large or unreadable."""
    with suppress(OSError):
        content = read_regular(path, MAX_TEXT_BYTES * (32 if path.endswith(MOD_PATCHES) else 1))
        return "" if b"\0" in content else content.decode(errors="replace")
    return ""


# A container's mounts, as its host has them.


class HostPath(NamedTuple):
    real: str
    exists: bool
    has_history_beside: bool
    has_history_inside: bool


def on_host(paths: list[str]) -> dict[str, HostPath]:
    found = {}
    for path in paths:
        real = os.path.realpath(path)
        beside, inside = (os.path.isdir(f"{folder}/{STORE_NAME}") for folder in (os.path.dirname(real), real))
        found[path] = HostPath(real, os.path.exists(real), beside, inside)
    return found


class Inode(NamedTuple):
    """What is the same on both sides of a mount, until the host replaces what is mounted."""

    number: int
    is_removed: bool  # Only the mount keeps it.


def inodes(paths: list[str]) -> list[Inode | None]:
    def inode(path: str) -> Inode | None:
        with suppress(OSError):
            status = os.stat(path)
            return Inode(status.st_ino, status.st_nlink == 0)
        return None

    return list(map(inode, paths))


def code_digests(paths: list[str]) -> list[str | None]:
    """None for a folder, or for a file that cannot be read."""

    def of_file(path: str) -> str | None:
        with suppress(OSError):
            return None if os.path.isdir(path) else digest(_content(path))
        return None

    return list(map(of_file, paths))


def start_digests(patterns: list[str]) -> list[str]:
    """Of what the scripts at each pattern do. A comment or an option of the server does not count."""
    texts = ([_without_the_server(_text_of(path)) for path in _expanded(one)] for one in patterns)
    return [digest(" ".join("".join(found).split()).encode()) for found in texts]


# The layers of an image, each mounted as a folder of its own.


class InLayers(NamedTuple):
    last_changed_in: dict[str, int]  # by path: the layer's index, counted from the bottom
    has_bytes: list[bool]  # for each layer


def in_layers(folders: list[str], paths: list[str]) -> InLayers:
    """Finds the layer that gave each path its present bytes, or removed it. `folders` start at the bottom."""
    found: dict[str, int] = {}
    for path in paths:
        top = None
        for index in reversed(range(len(folders))):
            held = _held(folders[index], path)
            if held is None:
                continue
            if top not in (None, held):  # A later chown or touch copied the same bytes up.
                break
            top, found[path] = held, index
    has_bytes = [
        any(
            not is_folder(entry) and entry.stat(follow_symlinks=False).st_size
            for entry in walk(folder, on_error=ignore)
        )
        for folder in folders
    ]
    return InLayers(found, has_bytes)


def _held(layer: str, path: str) -> str | None:
    """The digest of the layer's copy of a file, an empty one if the layer removes it, or else None."""
    nearest = _nearest(layer + path)
    if stat.S_ISCHR(os.lstat(nearest).st_mode):  # how overlayfs marks a removal
        return ""
    return digest(bytes_or_empty(nearest)) if nearest == layer + path else None
