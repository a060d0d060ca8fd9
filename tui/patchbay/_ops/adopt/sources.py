"""What `add` is given: a diff or a mod, from a file, a folder, a zip, stdin or an address."""

from __future__ import annotations

import os
import re
import sys
from typing import NamedTuple
from urllib.parse import urlsplit

from patchbay._catalog.attachments import FolderAttachments
from patchbay._catalog.limits import MAX_ID_LENGTH, MAX_PATCH_BYTES
from patchbay._catalog.reader import DIFF_SUFFIXES, MANIFEST
from patchbay._ops.dialogue import Dialogue
from patchbay._target.core.errors import PatchbayError, UsageError
from patchbay._target.core.paths import path_problem

ENTRY = "run.sh"

_ADDRESS = r"[A-Za-z][\w+.-]*://"
_CHANGE_PAGE = (
    r"(/.+/(?:(?:pulls?|merge_requests)/\d+|commit/[0-9a-f]{7,40}))(?:/(?:files|changes|commits))?/?"
)
_ONE_COMMIT = r"(/.+)/pull/\d+/(?:commits|changes|files)/([0-9a-f]{7,40})/?"


class Diff(NamedTuple):
    origin: str
    text: bytes


class Mod(NamedTuple):
    origin: str
    files: dict[str, bytes]
    entry: str

    @property
    def argv(self) -> list[str]:
        if self.entry.endswith(".py"):
            return ["python3", f"./{self.entry}"]
        return ["bash", "-c", '"$0" "$@"', f"./{self.entry}"]  # which heeds a #! line, and needs none


def sources_in(source: str) -> list[str]:
    """What a folder of mods holds: its folders, zips and diffs. Any other source stands for itself."""
    folder = os.path.expanduser(source)
    try:
        names = sorted(name for name in os.listdir(folder) if not name.startswith((".", "__")))
    except (OSError, ValueError):
        return [source]  # for `read_source` to read or refuse
    paths = [os.path.join(folder, name) for name in names]
    has_mods = any(path.endswith(".zip") or os.path.isfile(os.path.join(path, ENTRY)) for path in paths)
    if ENTRY in names or MANIFEST in names or not has_mods:
        return [source]
    return [path for path in paths if os.path.isdir(path) or path.endswith((".zip", *DIFF_SUFFIXES))]


def default_id(source: str) -> str:
    """The source's name, less its suffix and whatever an id cannot hold. Empty if it has none."""
    if re.match(_ADDRESS, source):
        path = re.sub(r"^[^/]*//[^/]*|[?#].*", "", raw_url(source)).rstrip("/")
        path = re.sub(r"/(?:pulls?|merge_requests)/(\d+)(\.\w+)$", r"/pr-\1\2", path)
        path = re.sub(r"/commit/([0-9a-f]{7})[0-9a-f]*(\.\w+)$", r"/commit-\1\2", path)
    elif source == "-" or source.startswith(("/dev/", "/proc/self/fd/")):
        return ""
    else:
        path = os.path.abspath(os.path.expanduser(source))
    name = os.path.basename(path.removesuffix(f"/{ENTRY}"))
    stem, suffix = os.path.splitext(name)
    name = stem if suffix.lower() in (*DIFF_SUFFIXES, ".zip", ".py", ".sh") else name
    return re.sub(r"[^\w.+-]+", "-", name).lstrip(".+-").rstrip("-")[:MAX_ID_LENGTH]


def read_source(source: str, dialogue: Dialogue) -> Diff | Mod:
    if source == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise UsageError(
                "Nothing is piped in.", next_step="Pipe a diff into this command, or name its file."
            )
        return _by_content("stdin", "", _limited(sys.stdin.buffer.read(MAX_PATCH_BYTES + 1), "stdin"))
    if re.match(_ADDRESS, source):
        from patchbay._ops.fetch.http_client import fetch, shown

        url = raw_url(source)
        return _by_content(shown(source), shown(url).rpartition("/")[2], fetch(url, dialogue))
    source = os.path.expanduser(source)
    try:
        if os.path.isdir(source):
            return _folder(source)
        if os.path.basename(source) == ENTRY and os.path.isfile(source):
            return _folder(os.path.dirname(source) or ".")
        with open(source, "rb") as file:  # a pipe too, for <(git diff)
            content = _limited(file.read(MAX_PATCH_BYTES + 1), source)
    except (OSError, ValueError) as error:
        raise PatchbayError(
            f"Cannot read {source}: {getattr(error, 'strerror', None) or error}.",
            next_step="Give a diff, an address, a mod's folder or zip, or a script.",
        ) from None
    return _by_content(source, os.path.basename(source), content)


def raw_url(url: str) -> str:
    """The diff behind the page of a pull request or a commit, and the file behind a file's page."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return url  # for `fetch` to refuse
    if commit := re.fullmatch(_ONE_COMMIT, parts.path):
        path = f"{commit[1]}/commit/{commit[2]}.diff"
    elif page := re.fullmatch(_CHANGE_PAGE, parts.path):
        path = f"{page[1]}.diff"
    elif parts.hostname == "github.com" and (blob := re.fullmatch(r"(/[^/]+/[^/]+)/blob/(.+)", parts.path)):
        path = f"{blob[1]}/raw/{blob[2]}"
    else:
        return url
    return parts._replace(path=path, query="", fragment="").geturl()


def _limited(content: bytes, origin: str) -> bytes:
    if len(content) > MAX_PATCH_BYTES:
        raise PatchbayError(f"{origin} is larger than {MAX_PATCH_BYTES >> 20} MiB, the limit for a patch.")
    return content


def _by_content(origin: str, name: str, content: bytes) -> Diff | Mod:
    if content.startswith(b"PK") and (name.endswith(".zip") or content[2:4] == b"\3\4"):
        from patchbay._ops.fetch.zips import mod_files

        return _mod(origin, mod_files(origin, content))
    if name.endswith((".py", ".sh")) or (content.startswith(b"#!") and not name.endswith(DIFF_SUFFIXES)):
        entry = "script" if path_problem(name) else name
        return Mod(origin, {entry: content}, entry)
    return Diff(origin, content)


def _folder(folder: str) -> Mod:
    names = os.listdir(folder)
    if ENTRY not in names:
        raise _no_entry(folder, names)
    return Mod(folder, FolderAttachments(folder).tree("."), ENTRY)


def _mod(origin: str, files: dict[str, bytes]) -> Mod:
    """A zip may hold the mod's files, or its folder."""
    entries = [name for name in files if os.path.basename(name) == ENTRY]
    shallowest = [name for name in entries if name.count("/") == min(each.count("/") for each in entries)]
    if not shallowest:
        raise _no_entry(origin, list(files))
    if len(shallowest) > 1:
        raise PatchbayError(
            f"{origin} holds several mods.", shallowest[:10], "Unpack it, and add one folder."
        )
    folder = shallowest[0].removesuffix(ENTRY)
    return Mod(origin, {name[len(folder) :]: files[name] for name in files if name.startswith(folder)}, ENTRY)


def _no_entry(origin: str, names: list[str]) -> PatchbayError:
    usable = sorted(name for name in names if name.endswith((*DIFF_SUFFIXES, ".py", ".sh")))
    if MANIFEST in names:
        way = "It is a patch already: copy it into a catalog, or name its parent folder with --patches."
    else:
        way = (
            f"Add one of its files: {', '.join(usable[:5])}" if usable else "It has no diff or script either."
        )
    return PatchbayError(f"{origin} has no {ENTRY}, so it is no mod.", next_step=way)
