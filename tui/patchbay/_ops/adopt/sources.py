"""Reads what `add` is given: a diff, a mod or finished patches, from a path, stdin or an address."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Mapping, Sequence

from patchbay._catalog.attachments import FolderAttachments
from patchbay._catalog.limits import MAX_ID_LENGTH, MAX_PATCH_BYTES
from patchbay._catalog.patch import Patch
from patchbay._catalog.reader import DIFF_SUFFIXES, MANIFEST, read_folder
from patchbay._ops.adopt.foreign_files import decoded, repaired, require_plain
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.recipes.secrets import is_secret
from patchbay._target.core.digests import digest
from patchbay._target.core.errors import PatchbayError, UsageError
from patchbay._target.core.named_tuple import NamedTuple
from patchbay._target.core.paths import path_problem

ENTRY = "run.sh"

_USABLE = (*DIFF_SUFFIXES, ".py", ".sh")
_ADDRESS = r"[A-Za-z][\w+.-]*://"
# What git, or `add` itself, keeps in a mod's folder.
_NOT_THE_MODS = re.compile(r"patch\.toml|(\.git|\.earlier|forms|adopted(-\d+)?)/.*")
# A script that walks its environment, or builds a variable's name, may read one that it never spells out.
_READS_ANY_VARIABLE = re.compile(
    rb"(?m)\benviron\.(?:items|keys|values)\b|\bfor [\w, ]+ in (?:\w+\()?(?:os\.)?environ\b(?![.\[])"
    rb"""|\b(?:environ\[|environ\.get\(|getenv\()\s*(?:f["']|["']\w*["'] *[+%])"""
    rb"|\$\{!\w+[*@}:]|\b(?:env|printenv|export -p) *\||\$\((?:env|printenv)\)|\bcompgen -[ev]"
)


class Diff(NamedTuple):
    origin: str
    text: bytes
    id: str | None = None  # that it was exported under


class Mod(NamedTuple):
    origin: str
    files: dict[str, bytes]
    entry: str
    notes: tuple[str, ...] = ()

    @property
    def argv(self) -> list[str]:
        if self.entry.endswith(".py"):
            return ["python3", f"./{self.entry}"]
        return ["bash", "-c", '"$0" "$@"', f"./{self.entry}"]  # This follows a #! line, and needs none.

    @property
    def source(self) -> str:
        return full_name(self.origin)

    @property
    def name(self) -> str:
        """The name of the folder that a launcher would run the mod in."""
        name = os.path.basename(self.source.rstrip("/"))
        return "mod" if path_problem(name) else name.removesuffix(".zip") or "mod"

    @property
    def digest(self) -> str:
        own = {
            name: digest(content) for name, content in self.files.items() if not _NOT_THE_MODS.fullmatch(name)
        }
        return digest(json.dumps(own, sort_keys=True).encode())

    def mentions(self, word: str) -> bool:
        return any(os.fsencode(word) in content for content in self.files.values())

    def may_read(self, variable: str) -> bool:
        return self.mentions(variable) or any(map(_READS_ANY_VARIABLE.search, self.scripts()))

    def may_read_folder_of(self, other: Mod) -> bool:
        """Whether this mod's scripts name the folder of `other`.

        They could read it under a launcher, which puts the mods' folders side by side.
        """
        path = re.compile(rb"(?m)^[^#\n]*(?:\.\.|/mods)/%b(?![\w.-])" % re.escape(os.fsencode(other.name)))
        return other.name != self.name and any(map(path.search, self.scripts()))

    def scripts(self) -> list[bytes]:
        files = self.files.items()
        return [text for name, text in files if name == self.entry or name.endswith((".sh", ".py"))]

    def context(self, earlier: Sequence[str], variables: Mapping[str, str]) -> list[str]:
        """What its result in a recipe depends on: earlier mods' digests, and the variables that it reads."""
        used = sorted(each for each in variables.items() if self.may_read(each[0]))
        return [*earlier, *(name if is_secret(name, value) else f"{name}={value}" for name, value in used)]


class Packaged(NamedTuple):
    """A finished patch from elsewhere."""

    origin: str
    patch: Patch
    files: dict[str, bytes]  # of its folder


Source = Diff | Mod | list[Packaged]


def full_name(origin: str) -> str:
    """A source's name as it is stored: an absolute path, or an address without its login and query."""
    if re.match(_ADDRESS, origin):
        from patchbay._ops.fetch.http_client import shown

        return shown(origin)
    return "stdin" if origin in ("stdin", "-") else os.path.abspath(os.path.expanduser(origin))


def sources_in(source: str) -> list[str]:
    """The mods, patches, zips and diffs in a folder of them. Any other source stands for itself."""
    folder = os.path.expanduser(source)
    try:
        names = sorted(name for name in os.listdir(folder) if not name.startswith((".", "__")))
    except (OSError, ValueError):
        return [source]  # for `read_source` to read or refuse
    if ENTRY in names or MANIFEST in names:
        return [source]
    paths = [os.path.join(folder, name) for name in names]
    files = [
        path for path in paths if path.lower().endswith((".zip", *DIFF_SUFFIXES)) and not os.path.isdir(path)
    ]
    patches = [path for path in paths if os.path.isfile(os.path.join(path, MANIFEST))]
    if any(os.path.isfile(os.path.join(path, ENTRY)) for path in paths):
        # A folder among mods that lacks its run.sh is a mistake, and should be reported as one.
        return [path for path in paths if os.path.isdir(path) or path in files]
    return sorted([*files, *patches]) or [source]


def default_id(source: str) -> str:
    """The source's name, less its suffix and whatever an id cannot hold. Empty if it has none."""
    if re.match(_ADDRESS, source):
        from patchbay._ops.fetch.pasted_urls import name_of

        name = name_of(source)
    elif source == "-" or source.startswith(("/dev/", "/proc/self/fd/")):
        return ""
    else:
        name = os.path.basename(full_name(source).removesuffix(f"/{ENTRY}").removesuffix(f"/{MANIFEST}"))
    stem, suffix = os.path.splitext(name)
    name = (
        stem if suffix.lower() in (*DIFF_SUFFIXES, ".mbox", ".zip", ".py", ".sh", ".yaml", ".yml") else name
    )
    return re.sub(r"[^\w.+-]+", "-", name).lstrip(".+-").rstrip("-")[:MAX_ID_LENGTH]


def read_source(source: str, dialogue: Dialogue) -> Source:
    if source == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise UsageError(
                "Nothing is piped in.", next_step="Pipe a diff into this command, or name its file."
            )
        return _by_content("stdin", "", _limited(sys.stdin.buffer.read(MAX_PATCH_BYTES + 1), "stdin"))
    if re.match(_ADDRESS, source):
        return _download(source, dialogue)
    source = os.path.expanduser(source)
    try:
        if os.path.isdir(source):
            return _folder(source)
        if os.path.basename(source) in (ENTRY, MANIFEST) and os.path.isfile(source):
            return _folder(os.path.dirname(source) or ".", as_patch=source.endswith(MANIFEST))
        with open(source, "rb") as file:  # a pipe too, for <(git diff)
            content = _limited(file.read(MAX_PATCH_BYTES + 1), source)
    except (OSError, ValueError) as error:
        raise PatchbayError(
            f"Cannot read {source}: {getattr(error, 'strerror', None) or error}.",
            next_step="Give a diff, an address, a recipe, a script, or a mod's or patch's folder or zip.",
        ) from None
    return _by_content(source, os.path.basename(source), content)


def read_mod(path: str) -> Mod:
    found = read_source(path, Dialogue())
    if not isinstance(found, Mod):
        raise PatchbayError(f"{path} is not a mod.", next_step=f"A mod is a folder or a zip with a {ENTRY}.")
    return found


def _download(url: str, dialogue: Dialogue) -> Source:
    from patchbay._ops.fetch.http_client import fetch, shown
    from patchbay._ops.fetch.pasted_urls import raw_url
    from patchbay._ops.fetch.web_folders import folder_files

    files = folder_files(url, dialogue)
    if files is None:
        return _by_content(shown(url), shown(raw_url(url)).rpartition("/")[2], fetch(raw_url(url), dialogue))
    if len(files) == 1 and MANIFEST not in files:
        return _by_content(shown(url), *next(iter(files.items())))
    return _archive(shown(url), files)


def _limited(content: bytes, origin: str) -> bytes:
    if len(content) > MAX_PATCH_BYTES:
        raise PatchbayError(f"{origin} is larger than {MAX_PATCH_BYTES >> 20} MiB, the limit for a patch.")
    return content


def _by_content(origin: str, name: str, content: bytes) -> Source:
    if content.startswith(b"PK") and (name.lower().endswith(".zip") or content[2:4] == b"\3\4"):
        from patchbay._ops.fetch.zips import mod_files

        return _archive(origin, mod_files(origin, content))
    require_plain(origin, content)
    has_shebang = decoded(content)[0].startswith(b"#!") and not name.endswith(DIFF_SUFFIXES)
    if name.endswith((".py", ".sh")) or has_shebang:
        entry = "script" if path_problem(name) else name
        return _mod(origin, {entry: content}, entry)
    return Diff(origin, content)


def _mod(origin: str, files: dict[str, bytes], entry: str = ENTRY) -> Mod:
    require_plain(entry, files[entry])
    files, notes = repaired(files, entry)
    return Mod(origin, files, entry, notes)


def _folder(folder: str, as_patch: bool = False) -> Source:
    names = os.listdir(folder)
    if MANIFEST in names and (as_patch or ENTRY not in names):
        return [_packaged(folder, default_id(folder), folder)]
    try:
        files = FolderAttachments(folder).tree(".")
    except OSError:
        if ENTRY in names:
            raise
        files = {}
    if exported := _exported(folder, files):
        return exported
    if ENTRY not in files:
        raise _no_entry(folder, names)
    return _mod(folder, files)


def _archive(origin: str, files: dict[str, bytes]) -> Source:
    """Reads the files of a zip or a web folder as a mod, a diff or finished patches.

    They may be at the top level, or inside a folder.
    """
    if exported := _exported(origin, files):
        return exported
    marks = [name for name in files if os.path.basename(name) in (ENTRY, MANIFEST)]
    depth = min((name.count("/") for name in marks), default=0)
    marks = [name for name in marks if name.count("/") == depth]
    entries = [name for name in marks if name.endswith(ENTRY)]
    if not marks:
        usable = [name for name in files if name.endswith(_USABLE)]
        if len(usable) == 1 and (len(files) == 1 or usable[0].endswith(DIFF_SUFFIXES)):
            return _by_content(origin, os.path.basename(usable[0]), files[usable[0]])
        raise _no_entry(origin, list(files), is_packed=True)
    if len(entries) > 1:
        raise PatchbayError(f"{origin} holds several mods.", entries[:10], "Unpack it, and add the folder.")
    if entries:
        inner = _inside(files, entries[0].removesuffix(ENTRY))
        return _exported(origin, inner) or _mod(origin, inner)
    return [_unpacked(origin, files, name.removesuffix(MANIFEST)) for name in marks]


def _inside(files: dict[str, bytes], folder: str) -> dict[str, bytes]:
    return {name[len(folder) :]: content for name, content in files.items() if name.startswith(folder)}


def _unpacked(origin: str, files: dict[str, bytes], folder: str) -> Packaged:
    import tempfile

    from patchbay._target.system.durable_writes import create_file

    with tempfile.TemporaryDirectory() as scratch:
        try:
            for name, content in _inside(files, folder).items():
                create_file(os.path.join(scratch, name), content)
            return _packaged(origin, default_id(folder or origin), scratch, f"{origin}/{folder}".rstrip("/"))
        except OSError as error:
            raise PatchbayError(
                f"Cannot unpack {origin}: {error.strerror}.", next_step="Give its folder."
            ) from None


def _packaged(origin: str, patch_id: str, folder: str, shown_as: str | None = None) -> Packaged:
    from patchbay._catalog.forms import whole_folder

    patch = read_folder(patch_id, folder, shown_as)
    return Packaged(origin, patch, whole_folder(patch))


def _exported(origin: str, files: dict[str, bytes]) -> list[Packaged]:
    """The patches in a mod that `export` made. It is read, and never run."""
    from patchbay._ops.export.read_back import exported_patches

    return [Packaged(origin, patch, folder) for patch, folder in exported_patches(files)]


def _no_entry(origin: str, names: list[str], is_packed: bool = False) -> PatchbayError:
    misnamed = [name for name in names if os.path.basename(name).lower().startswith(ENTRY)]
    usable = sorted(name for name in names if name.endswith((*_USABLE, ".yaml", ".yml")))
    if misnamed:
        way = f"Rename {misnamed[0]} to {ENTRY}."
    elif usable and is_packed:
        way = f"Unpack it, and add the folder or one of its files: {', '.join(usable[:5])}"
    else:
        way = (
            f"Add one of its files: {', '.join(usable[:5])}" if usable else "It has no diff or script either."
        )
    return PatchbayError(f"{origin} has no {ENTRY}, so it is not a mod.", next_step=way)
