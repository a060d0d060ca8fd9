"""Recognises what `add` is given: a diff, a mod or finished patches, from a path, stdin or an address."""

from __future__ import annotations

import json
import os
import re
import sys
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

from patchbay._catalog.catalog import DIFF_SUFFIXES
from patchbay._catalog.forms import MANIFEST
from patchbay._catalog.patch import MAX_ID_LENGTH, MAX_PATCH_BYTES, FolderAttachments, Patch
from patchbay._ops.catalog.transaction import was_removed
from patchbay._ops.dialogue import Dialogue
from patchbay._target.core.errors import PatchbayError, UsageError
from patchbay._target.core.install import BESIDE, MODS_FOLDER, digest, is_bytecode, is_clutter, path_problem
from patchbay._target.core.text import decoded, few_in_a_line, first_few, public_url
from patchbay._target.system.files import names_or_empty, read_regular

ENTRY = "run.sh"
DOCUMENT = re.compile(r"(?i).*\.(md|rst|txt|pdf|png|jpe?g|gif|svg)|(readme|licen[cs]e|notice|copying)\b.*")

_USABLE = (*DIFF_SUFFIXES, ".py", ".sh")
# Of an Ansible role, a mod, and a Dockerfile's context.
_BUNDLES = ("files/patches.pyz", "mod/patches.json", "patches/mod/patches.json")
_ADDRESS = r"[A-Za-z][\w+.-]*://"
# What git, or `add` itself, keeps in a mod's folder.
_NOT_PART_OF_A_MOD = re.compile(r"patch\.toml|(\.git|\.earlier|forms|adopted(-\d+)?)/.*")
# A script that walks its environment, or builds a variable's name, may read one that it never spells out.
_READS_ANY_VARIABLE = re.compile(
    rb"(?m)\benviron\.(?:items|keys|values)\b|\bfor [\w, ]+ in (?:\w+\()?(?:os\.)?environ\b(?![.\[])"
    rb"""|\b(?:environ\[|environ\.get\(|getenv\()\s*(?:f["']|["']\w*["'] *[+%])"""
    rb"|\$\{!\w+[*@}:]|\b(?:env|printenv|export -p) *\||\$\((?:env|printenv)\)|\bcompgen -[ev]"
)
_INSTALLER = re.compile(
    r"(?:install|apply)(?:[-_](?:all|patch|patches|vllm))*\.(?:sh|py)|(?:patch|setup)\.sh"
)
_TOOL_FOLDERS = ("scripts", "tools", "bin")  # A script there shares its folder with unrelated ones.
_LOOKS_UP = re.compile(rb"\.\./|/\.\.\B|\.parent\.parent\b|\.parents\[1\]")
_ABOVE_VLLM = re.compile(rb"""(?i)(?:\$\{?\w*vllm\w*\}?"?|-packages/vllm)/\.\.""")
_FULL_PATH = re.compile(rb"(?<![\w}).$/])/[\w.+-]+(?:/[\w.+-]+)*")
_FOLDER_VARIABLE = re.compile(rb"""(?m)^\s*(\w+) *= *(?:Path\()?["']?(?:\$\{\w+:-)?(/[\w./+-]+)""")
_IN_A_FOLDER = re.compile(rb"""\b(\w+)(?=\}?["']?(?:/| / ["']|, ["'])([\w./+-]+))""")
_NO_OWN_FOLDER = re.compile(rb"-packages\b|/vllm(/|$)|^(/(tmp|workspace)?/?)?$|^/workspace/mods/")
_NOT_A_TITLE = re.compile(
    r"(?i)!|-\*-|spdx|copyright|licen[cs]e|shellcheck|usage|author|(en)?coding[:=]|vim?:"
)
SHELL = re.compile(rb"#![^\r\n]*\b(ba|da|z)?sh\b")
_CODE_SUFFIXES = (".sh", ".py", ".patch", ".diff")
_SOURCED_SUFFIXES = (".sh", ".bash", ".env")
_ARCHIVE = re.compile(rb"\x1f\x8b|7z\xbc\xaf|Rar!\x1a|\xfd7zXZ|BZh\d1AY|(?s:.{257})ustar[\0 ]")
MAX_NAMED = 3


class Diff(NamedTuple):
    origin: str
    text: bytes
    id: str | None = None  # the id that `export` wrote into it


class Mod(NamedTuple):
    origin: str
    files: dict[str, bytes]
    entry: str
    notes: tuple[str, ...] = ()
    root: str = ""  # the folder that `files` were read from, if it is on this machine

    @property
    def title(self) -> str | None:
        """The first line of the script's opening comment or docstring."""
        for line in self.files[self.entry][:4096].decode(errors="replace").splitlines():
            if line.strip() and not line.startswith(("#", '"""', "'''", "set -")):
                break
            text = "" if line.startswith("set -") else line.strip("#=*\"' \t")
            text = re.sub(rf"^{re.escape(os.path.basename(self.entry))}\W*", "", text)
            if re.search(r"\w", text) and not _NOT_A_TITLE.match(text):
                return text.strip("- ")[:120]
        return None

    @property
    def expected_at(self) -> str | None:
        """The full path at which its scripts look for its own files, if they spell one out."""
        code = b"\n".join(map(code_of, self.scripts()))
        tails = {b"/" + os.fsencode(name) for name in self.files}
        folders = [
            path[: slash.start()]
            for path in _FULL_PATH.findall(code)
            for slash in re.finditer(b"/", path)
            if path[slash.start() :] in tails
        ]
        used = Counter(variable for variable, name in _IN_A_FOLDER.findall(code) if b"/" + name in tails)
        for variable, folder in _FOLDER_VARIABLE.findall(code):
            folders += [folder] * used[variable]
        elsewhere = [path.decode().rstrip("/") for path in folders if not _NO_OWN_FOLDER.search(path)]
        return max(elsewhere, key=elsewhere.count, default=None)

    @property
    def own_files(self) -> dict[str, bytes]:
        return {name: content for name, content in self.files.items() if not name.startswith(BESIDE)}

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
        name = os.path.basename(_named_by(self.source.rstrip("/")))
        return "mod" if path_problem(name) else name.removesuffix(".zip") or "mod"

    @property
    def digest(self) -> str:
        own = {
            name: digest(content)
            for name, content in self.files.items()
            if not _NOT_PART_OF_A_MOD.fullmatch(name)
        }
        return digest(json.dumps(own, sort_keys=True).encode())

    def mentions(self, word: str) -> bool:
        return any(os.fsencode(word) in content for content in self.files.values())

    def may_read(self, variable: str) -> bool:
        return self.mentions(variable) or any(map(_READS_ANY_VARIABLE.search, self.scripts()))

    def scripts(self) -> list[bytes]:
        files = self.files.items()
        return [text for name, text in files if name == self.entry or name.endswith((".sh", ".py"))]

    def variables_read(self, variables: Mapping[str, str]) -> dict[str, str]:
        return {name: value for name, value in variables.items() if self.may_read(name)}


class Packaged(NamedTuple):
    """A complete patch folder, such as one from another catalog or an export."""

    origin: str
    patch: Patch
    files: dict[str, bytes]  # of its folder


class Finished(NamedTuple):
    """A source that holds complete patches. `packaged.py` reads them."""

    origin: str
    files: dict[str, bytes] | None = None  # None: `origin` is one patch's folder
    folders: tuple[str, ...] = ()  # of the patches among `files`; none for an export


class WholeFiles(NamedTuple):
    origin: str
    files: dict[str, bytes]  # by the path that each replaces or adds


Recognised = Diff | Mod | Finished
Content = Diff | Mod | Packaged | WholeFiles  # what one patch is made of


def code_of(script: bytes) -> bytes:
    """A script without its comment lines and its docstring."""
    code = re.sub(rb"(?m)^[ \t]*#.*\n?", b"", decoded(script)[0])
    return re.sub(rb'(?s)\A\s*""".*?"""', b"", code)


def installer_among(folder: str, names: Collection[str]) -> str | None:
    """The script that owns a folder with these files."""
    if ENTRY in names:
        return ENTRY
    installers = [] if os.path.basename(folder) in _TOOL_FOLDERS else filter(_INSTALLER.fullmatch, names)
    return min(
        installers,
        key=lambda name: (not name.startswith("install"), name.endswith(".py"), name),
        default=None,
    )


def bundle_name(names: Collection[str]) -> str | None:
    """Which of these files holds the patches, if they are an export."""
    # Someone else's mod may have a patches.json, but not our program beside it.
    ours = [name for name in _BUNDLES if name.replace("patches.json", "__main__.py") in names]
    return next((name for name in ours if name in names), None)


def _named_by(path: str) -> str:
    """The path whose name a source goes by: an installer's is its folder."""
    folder, name = os.path.split(path)
    return folder if os.path.isabs(path) and (name == MANIFEST or installer_among(folder, [name])) else path


def full_name(origin: str) -> str:
    """A source's full name: an absolute path, or an address without its login and query."""
    if re.match(_ADDRESS, origin):
        return public_url(origin)
    return "stdin" if origin in ("stdin", "-") else os.path.abspath(os.path.expanduser(origin))


def is_recipe(source: str) -> bool:
    return source.lower().endswith((".yaml", ".yml")) and "://" not in source and not os.path.isdir(source)


def default_id(source: str) -> str:
    """The source's name, without its suffix or characters that an id cannot have. Empty if it has none."""
    if re.match(_ADDRESS, source):
        from patchbay._ops.fetch.web_pages import name_of

        name = name_of(source)
    elif source == "-" or source.startswith(("/dev/", "/proc/self/fd/")):
        return ""
    else:
        name = os.path.basename(_named_by(full_name(source)))
    stem, suffix = os.path.splitext(name)
    if suffix.lower() in (*_USABLE, ".mbox", ".zip", ".yaml", ".yml"):
        name = stem
    return re.sub(r"[^\w.+-]+", "-", name).lstrip(".+-").rstrip("-")[:MAX_ID_LENGTH]


def recognise(source: str, dialogue: Dialogue) -> Recognised:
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
        raise unreadable(source, error) from None
    found = _by_content(source, os.path.basename(source), content)
    if isinstance(found, Mod) and found.entry == os.path.basename(source) and os.path.isfile(source):
        return _with_neighbours(source, source, content)
    return found


def unreadable(source: str, error: Exception) -> PatchbayError:
    return PatchbayError(
        f"Cannot read {source}: {getattr(error, 'strerror', None) or error}.",
        next_step="Give a diff, an address, a recipe, a script, or a mod's or patch's folder or zip.",
    )


def read_mod(path: str) -> Mod:
    found = recognise(path, Dialogue())
    if not isinstance(found, Mod):
        raise PatchbayError(f"{path} is not a mod.", next_step=f"A mod is a folder or a zip with a {ENTRY}.")
    return found


def _download(url: str, dialogue: Dialogue) -> Recognised:
    from patchbay._ops.fetch.addresses import fetch
    from patchbay._ops.fetch.web_pages import folder_files, raw_url

    files = folder_files(url, dialogue)
    if files is None:
        return _by_content(
            public_url(url), public_url(raw_url(url)).rpartition("/")[2], fetch(raw_url(url), dialogue)
        )
    if len(files) == 1 and MANIFEST not in files:
        return _by_content(public_url(url), *next(iter(files.items())))
    return _archive(public_url(url), files)


def _limited(content: bytes, origin: str) -> bytes:
    if len(content) > MAX_PATCH_BYTES:
        raise PatchbayError(f"{origin} is larger than {MAX_PATCH_BYTES >> 20} MiB, the limit for a patch.")
    return content


def _by_content(origin: str, name: str, content: bytes) -> Recognised:
    if content.startswith(b"PK") and (name.lower().endswith(".zip") or content[2:4] == b"\3\4"):
        from patchbay._ops.fetch.wheels import mod_files

        return _archive(origin, mod_files(origin, content))
    require_plain(origin, content)
    has_shebang = decoded(content)[0].startswith(b"#!") and not name.endswith(DIFF_SUFFIXES)
    if name.endswith((".py", ".sh")) or has_shebang:
        entry = "script" if path_problem(name) else name
        return _mod(origin, {entry: content}, entry)
    return Diff(origin, content)


def _with_neighbours(origin: str, script: str, content: bytes) -> Mod:
    """A script with the files around it that it may use: an installer's whole folder, else those it names."""
    folder, name = os.path.split(os.path.abspath(script))
    root = os.path.dirname(folder) if _looks_up(code_of(content)) else folder
    entry = os.path.relpath(os.path.join(folder, name), root)
    files = _files_used(code_of(content), folder, root, owns_folder=bool(installer_among(folder, [name])))
    return _mod(origin, {**files, entry: content}, entry)._replace(root=root)


def _with_siblings(mod: Mod) -> Mod:
    """A mod with what it names in the folder above its own, such as another mod."""
    code = b"\n".join(map(code_of, mod.scripts()))
    if not (_looks_up(code) or code.count(b"dirname") > 1 or os.fsencode(MODS_FOLDER) in code):
        return mod
    parent, own = os.path.split(mod.root)
    files = {
        BESIDE + name: content
        for name, content in _files_used(code, parent, parent, owns_folder=False).items()
        if name.partition("/")[0] != own and not _NOT_PART_OF_A_MOD.fullmatch(name.partition("/")[2])
    }
    return _mod(mod.origin, {**mod.files, **files})._replace(root=mod.root, notes=mod.notes)


def _looks_up(code: bytes) -> bool:
    return bool(_LOOKS_UP.search(_ABOVE_VLLM.sub(b"", code)))


def _files_used(code: bytes, folder: str, root: str, owns_folder: bool) -> dict[str, bytes]:
    """The files in `folder` and `root` that the code names, itself or through them, by path from `root`.

    Hidden files stay out, since `.env` and the like hold secrets.
    """
    around = dict.fromkeys(
        os.path.join(place, other)
        for place in (folder, root)
        for other in sorted(names_or_empty(place))
        if not (other.startswith(".") or is_clutter(other) or is_bytecode(other) or path_problem(other))
    )
    around.pop(folder, None)
    reader, files = FolderAttachments(root), dict[str, bytes]()

    def is_used(path: str) -> bool:
        return (owns_folder and os.path.dirname(path) == folder) or _names(code, path)

    while used := list(filter(is_used, around)):
        for path in sorted(used, key=os.path.isdir):
            del around[path]
            inner = os.path.relpath(path, root)
            with suppress(OSError):  # It is too large, or leads outside. If the script needs it, it will say.
                names = [inner]
                if os.path.isdir(path):
                    names = [f"{inner}/{below}" for below in FolderAttachments(root).tree(inner)]
                usable = [name for name in names if "/." not in name and not path_problem(name)]
                files.update({name: reader.file(name) for name in usable})
                for script in (inner, f"{inner}/{ENTRY}"):
                    if script in files and script.endswith((".sh", ".py")):
                        code += b"\n" + code_of(files[script])
    return files


def _names(code: bytes, path: str) -> bool:
    """Whether the code names a folder, or a file: outright, by a pattern such as *.patch, or by an import."""
    stem, suffix = (re.escape(os.fsencode(part)) for part in os.path.splitext(os.path.basename(path)))
    name = stem + suffix
    if os.path.isdir(path):
        return bool(re.search(rb"""(?<![\w.-])%b/|[/"']%b(?:["';)]|\s|$)""" % (name, name), code))
    ways = [rb"(?<![\w.-])%b(?![\w.-])" % name]
    if suffix:
        ways.append(rb"\*%b\b" % suffix)
    if path.endswith(".py"):
        ways.append(rb"(?:import|from) %b\b" % stem)
    return bool(re.search(b"|".join(ways), code))


def _mod(origin: str, files: dict[str, bytes], entry: str = ENTRY) -> Mod:
    require_plain(entry, files[entry])
    files, notes = repaired(files, entry)
    return Mod(origin, files, entry, notes)


def _folder(folder: str, as_patch: bool = False) -> Recognised:
    names = os.listdir(folder)
    if MANIFEST in names and (as_patch or ENTRY not in names or was_removed(folder)):
        return Finished(folder)
    if (installer := installer_among(os.path.abspath(folder), names)) and installer != ENTRY:
        script = os.path.join(folder, installer)
        return _with_neighbours(folder, script, read_regular(script, MAX_PATCH_BYTES))
    try:
        files = FolderAttachments(folder).tree(".")
    except OSError:
        if ENTRY in names:
            raise
        files = {}
    if bundle_name(files):
        return Finished(folder, files)
    if ENTRY not in files:
        raise _no_entry(folder, names)
    return _with_siblings(_mod(folder, files)._replace(root=os.path.abspath(folder)))


def _archive(origin: str, files: dict[str, bytes]) -> Recognised:
    """Reads the files of a zip or a web folder as a mod, a diff or finished patches.

    They may be at the top level, or inside a folder.
    """
    if bundle_name(files):
        return Finished(origin, files)
    marks = [name for name in files if os.path.basename(name) in (ENTRY, MANIFEST)]
    depth = min((name.count("/") for name in marks), default=0)
    marks = [name for name in marks if name.count("/") == depth]
    entries = [name for name in marks if name.endswith(ENTRY)]
    if not marks:
        top = os.path.commonpath([os.path.dirname(name) for name in files] or [""])
        inner = inside(files, f"{top}/" if top else "")
        if installer := installer_among(top, inner):
            return _mod(origin, inner, installer)
        usable = [name for name in files if name.endswith(_USABLE)]
        if len(usable) == 1 and (len(files) == 1 or usable[0].endswith(DIFF_SUFFIXES)):
            _require_nothing_else(origin, files.keys() - usable, usable[0])
            return _by_content(origin, os.path.basename(usable[0]), files[usable[0]])
        raise _no_entry(origin, list(files))
    if len(entries) > 1:
        raise PatchbayError(f"{origin} holds several mods.", entries[:10], "Unpack it, and add the folder.")
    folders = tuple(name.removesuffix(os.path.basename(name)) for name in entries or marks)
    _require_nothing_else(origin, [name for name in files if not name.startswith(folders)], folders[0])
    if entries:
        inner = inside(files, entries[0].removesuffix(ENTRY))
        return Finished(origin, inner) if bundle_name(inner) else _mod(origin, inner)
    return Finished(origin, files, folders)


def _require_nothing_else(origin: str, others: Collection[str], taken: str) -> None:
    """Refuses to cut an archive down to one of its sources. Only a folder's files get a table."""
    dropped = sorted(
        name for name in others if "/." not in f"/{name}" and not DOCUMENT.fullmatch(os.path.basename(name))
    )
    if dropped:
        way = "Unpack or clone it, and add the folder."
        raise PatchbayError(f"{origin} holds more than {taken}.", first_few(dropped, 10), way)


def inside(files: dict[str, bytes], folder: str) -> dict[str, bytes]:
    return {name[len(folder) :]: content for name, content in files.items() if name.startswith(folder)}


def _no_entry(origin: str, names: list[str]) -> PatchbayError:
    misnamed = [name for name in names if os.path.basename(name).lower().startswith(ENTRY)]
    usable = sorted(name for name in names if name.endswith((*_USABLE, ".yaml", ".yml")))
    if misnamed:
        way = f"Rename {misnamed[0]} to {ENTRY}."
    elif usable:
        way = f"Unpack it, and add the folder or one of its files: {', '.join(usable[:5])}"
    else:
        way = "It has no diff or script either."
    return PatchbayError(f"{origin} has no {ENTRY}, so it is not a mod.", next_step=way)


def require_plain(name: str, content: bytes) -> None:
    if content.startswith(b"{\\rtf"):
        raise PatchbayError(
            f"{name} was saved as rich text (RTF).",
            next_step="Save it as plain text; in TextEdit, choose Format, then Make Plain Text.",
        )
    if _ARCHIVE.match(content):
        raise PatchbayError(
            f"{name} is packed, and is not a zip.", next_step="Unpack it, and add what it holds."
        )


def repaired(files: dict[str, bytes], entry: str) -> tuple[dict[str, bytes], tuple[str, ...]]:
    """The files as Linux can run them, and a note for each kind of repair.

    A file that the mod may copy into place keeps its bytes, unless the mod could not have run as it is.
    """
    # If even run.sh has CRLF, git or an editor converted the whole folder.
    all_converted = entry.endswith(".sh") and _has_crlf(decoded(files[entry])[0])
    result, repairs = dict(files), dict[str, list[str]]()
    mixed = []
    for name, content in files.items():
        text, encoding = decoded(content)
        is_script = name == entry or name.endswith(_SOURCED_SUFFIXES) or bool(SHELL.match(text))
        is_program = text.startswith(b"#!") and not name.endswith(".py")
        if encoding and (is_script or is_program or (encoding == "UTF-16" and name.endswith(_CODE_SUFFIXES))):
            result[name] = text
            repairs.setdefault(encoding, []).append(name)
        text = result[name]
        if b"\0" in text or (name == entry and name.endswith(".py")):
            continue  # Python reads any line ends.
        if (is_script or is_program or all_converted) and b"\n" in text and _has_crlf(text):
            result[name] = re.sub(rb"\r+\n", b"\n", text)
            repairs.setdefault("Windows line ends (CRLF)", []).append(name)
        elif is_script and b"\r" in text and b"\n" not in text:
            result[name] = text.replace(b"\r", b"\n")
            repairs.setdefault("old Mac line ends (CR)", []).append(name)
        elif is_script and b"\r\n" in text:
            mixed.append(name)
    notes = [
        f"{few_files(names)}: saved with {what}. "
        "Patchbay ran a converted copy; a launcher will not convert it."
        for what, names in repairs.items()
    ]
    if mixed:
        notes.append(f"{few_files(mixed)}: a few lines have Windows line ends (CRLF), and ran with them.")
    return result, tuple(notes)


def _has_crlf(text: bytes) -> bool:
    """Whether most lines, or the #! line, end in CRLF. A few may be intended, as in a here-document."""
    return text.count(b"\r\n") * 2 > text.count(b"\n") or (
        text[:2] == b"#!" and b"\r" in text.partition(b"\n")[0][-1:]
    )


def few_files(names: list[str]) -> str:
    return few_in_a_line(sorted(names, key=lambda name: name != ENTRY), MAX_NAMED)
