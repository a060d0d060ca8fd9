"""What an installer, or git for a checkout, wrote down about a distribution: its name, version and files."""

from __future__ import annotations

import binascii
import os
import re
from bisect import bisect_left
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from ..core.install import digest
from ..system import subprocesses
from ..system.files import bytes_or_empty, is_package, names_or_empty, text_or_empty

OWN_PREFIX = "_patchbay_"  # of the top-level names that runtime hooks add
_FROM_URLSAFE = bytes.maketrans(b"-_", b"+/")
_FILES_THAT_TELL_BUILDS_APART = 40


def normalized(name: str) -> str:
    return name.lower().replace("-", "_").replace(".", "_")


def recorded_digest(field: str) -> str | None:
    """RECORD's `sha256=…` in hex; None for an empty field or another algorithm."""
    algorithm, _, value = field.partition("=")
    if algorithm != "sha256" or not value.isascii():
        return None
    if len(value) == 64:  # Some build tools write hex, against the standard.
        return value.lower()
    try:
        raw = binascii.a2b_base64(value.encode().translate(_FROM_URLSAFE) + b"==")
    except binascii.Error:
        return None
    return raw.hex() if len(raw) == 32 else None


def _least_quoted(record: str) -> str:
    """Removes needless CSV quotes, since the functions below expect them only around odd paths."""
    if ',"sha256=' not in record:  # vLLM's own quotes hundreds of paths, and rewriting it is slow.
        return record

    return re.sub(r'(?m)^(?:"([^",\n]*)"|(.*)),"?([^",\n]*)"?,"?(\d*)"?\r?$', r"\1\2,\3,\4", record)


def record_lines(record: str, top: str) -> list[str]:
    """The lines of a RECORD for `top` and the files under it, without bytecode."""
    starts = (f"{top}/", f"{top},", f'"{top}/')
    return [line for line in record.splitlines() if line.startswith(starts) and ".pyc," not in line]


def record_rows(record: str, top: str) -> dict[str, str]:
    """RECORD's hash field for `top` and each file under it, by path."""
    rows = {}
    for line in record_lines(record, top):
        fields = line.rsplit(",", 2)
        path = fields[0]
        if path[0] == '"':
            path = path[1:-1].replace('""', '"')
        if len(fields) == 3 and not path.endswith((".pyo", "/")) and "/../" not in path and "\0" not in path:
            rows[path] = fields[1]
    return rows


def hash_fields(record: str, paths: Iterable[str]) -> dict[str, str]:
    """RECORD's hash field for each of `paths` that it lists, found without parsing every line.

    The paths must hold no comma or quote.
    """
    lines = sorted(record.split("\n"))  # Installers write them in order, so this is quick.
    fields = {}
    for path in paths:
        line = lines[bisect_left(lines, f"{path}-") - 1]  # "-" is the character after ","
        if line.startswith(f"{path},"):
            fields[path] = line.split(",")[1]
    return fields


class Distribution:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.name = normalized(os.path.splitext(os.path.basename(folder))[0].partition("-")[0])

    def text(self, name: str) -> str:
        return text_or_empty(os.path.join(self.folder, name))

    @cached_property
    def record(self) -> str:
        return _least_quoted(self.text("RECORD"))

    @property
    def version(self) -> str | None:
        headers = (self.text("METADATA") or self.text("PKG-INFO")).partition("\n\n")[0]
        for line in headers.splitlines():
            if line.startswith("Version:") and line[8:].strip().isprintable():
                return line[8:].strip() or None
        return os.path.splitext(os.path.basename(self.folder))[0].partition("-")[2].partition("-")[0] or None

    @property
    def label(self) -> str:
        return f"{self.name} {self.version or ''}".strip()

    def ships(self, top: str) -> bool:
        record = self.record
        if top not in record:
            return False
        return record.startswith((f"{top}/", f"{top},")) or f"\n{top}/" in record or f"\n{top}," in record


class SiteFolder:
    """One folder of installed distributions, as it is now. Make a new one for each operation."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.names = names_or_empty(folder)
        self.distributions = [
            Distribution(f"{folder}/{name}")
            for name in self.names
            if name.endswith((".dist-info", ".egg-info"))
        ]

    def named(self, name: str) -> list[Distribution]:
        wanted = normalized(name)
        return [found for found in self.distributions if found.name == wanted]

    def installed(self, path: str) -> bool:
        """Whether `path` is inside this folder, and some RECORD lists it."""
        inner = os.path.relpath(os.path.realpath(path), os.path.realpath(self.folder))
        return not inner.startswith("../") and any(found.ships(inner) for found in self.distributions)

    def owners(self, top: str) -> list[Distribution]:
        """The distributions that installed a top-level name. A namespace package has several."""
        if top.startswith(OWN_PREFIX):
            return []  # Spares every `status` a read of every RECORD.
        owners = [found for found in self.named(top) if found.ships(top)]
        if not owners or not is_package(f"{self.folder}/{top}"):
            owners = [found for found in self.distributions if found.ships(top)]
        names = dict.fromkeys(owner.name for owner in owners)
        return [self._on_disk([owner for owner in owners if owner.name == name], top) for name in names]

    def _on_disk(self, builds: list[Distribution], top: str) -> Distribution:
        """Picks the build of a distribution whose RECORD best matches the files on disk.

        Copying one install over another leaves two RECORDs.
        """
        if len(builds) == 1:
            return builds[0]
        rows = [record_rows(build.record, top) for build in builds]
        disputed = [
            path
            for path in sorted(set().union(*rows))
            if path.endswith(".py") and all(path in hashes for hashes in rows)
            if len({hashes[path] for hashes in rows}) > 1
        ][:_FILES_THAT_TELL_BUILDS_APART]
        found = {path: digest(bytes_or_empty(f"{self.folder}/{path}")) for path in disputed}
        agreement = [
            sum(recorded_digest(hashes[path]) == found[path] for path in disputed) for hashes in rows
        ]
        return builds[agreement.index(max(agreement))]


# What git's HEAD holds of a package that is installed from a checkout.
#
# Only plumbing that reads objects is used: it never opens the index, so no filter, hook or file monitor in
# the repository's configuration runs, and nothing is written. Naming the repository outright also skips git's
# refusal of one that another user owns.

GIT_SECONDS = 30
_ENVIRONMENT = {
    "GIT_ALLOW_PROTOCOL": "none",  # A partial clone would fetch, through a command that its config names.
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "LC_ALL": "C",
}
LINK_MODE = "120000"
SUBMODULE_MODE = "160000"


class Tracked(NamedTuple):
    mode: str
    object_id: str


class Checkout:
    """One package's files in git's HEAD.

    Paths are logical, so they start with `top`. That folder's path on disk is `root`.
    """

    def __init__(self, top: str, root: str) -> None:
        self._top = top
        self._work_tree = os.path.dirname(root)
        while not os.path.lexists(f"{self._work_tree}/.git") and self._work_tree != "/":
            self._work_tree = os.path.dirname(self._work_tree)
        self._inside = os.path.relpath(root, self._work_tree)
        self.failure = "it is in no git checkout"
        self.tracked: dict[str, Tracked] = {}
        if os.path.lexists(f"{self._work_tree}/.git"):
            self.failure = f"git's HEAD in {self._work_tree} does not hold it"
            self._list()

    def _list(self) -> None:
        listing = self._git("ls-tree", "-r", "-z", "--full-tree", "HEAD", "--", self._inside)
        for row in os.fsdecode(listing or b"").split("\0")[:-1]:
            fields, _, path = row.partition("\t")
            mode, _, object_id = fields.split()
            self.tracked[self._top + path[len(self._inside) :]] = Tracked(mode, object_id)

    def contents(self, paths: list[str]) -> dict[str, bytes]:
        """Reads these paths from HEAD, skipping any that is not a regular file there."""
        wanted = [path for path in paths if path in self.tracked and self.tracked[path].mode[:3] == "100"]
        if not wanted:
            return {}
        ids = "".join(f"{self.tracked[path].object_id}\n" for path in wanted)
        output = self._git("cat-file", "--batch", feed=ids.encode())
        if not output:
            return {}
        contents, start = {}, 0
        for path in wanted:
            end = output.index(b"\n", start)
            header, start = output[start:end].split(), end + 1
            if len(header) == 3:  # Else "<id> missing".
                contents[path] = output[start : start + int(header[2])]
                start += int(header[2]) + 1
        return contents

    def ignored(self, paths: list[str]) -> set[str]:
        """Those of the paths that git ignores, which are usually build outputs."""
        if not paths:
            return set()
        inside = {self._inside + path[len(self._top) :]: path for path in paths}
        feed = os.fsencode("".join(f"{path}\0" for path in inside))
        output = self._git("check-ignore", "--no-index", "--stdin", "-z", feed=feed)
        return {inside[path] for path in os.fsdecode(output or b"").split("\0") if path in inside}

    def _git(self, *arguments: str, feed: bytes = b"") -> bytes | None:
        place = [f"--git-dir={self._work_tree}/.git", f"--work-tree={self._work_tree}"]
        # A relative entry of PATH would find a `git` that the checkout brings.
        search = os.pathsep.join(filter(os.path.isabs, os.get_exec_path()))
        try:
            ran = subprocesses.run(
                ["git", "--no-pager", *place, "-c", "core.fsmonitor=", *arguments],
                GIT_SECONDS,
                feed=feed,
                folder=self._work_tree,
                environment={"PATH": search or os.defpath, **_ENVIRONMENT},
            )
        except FileNotFoundError:
            self.failure = "git is not installed"
        except OSError as error:
            self.failure = f"git could not be started ({error})"
        else:
            if ran.status in (0, 1):  # 1: check-ignore matched nothing.
                return ran.stdout
            said = ran.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            said = f"no answer in {GIT_SECONDS} s" if ran.status is None else said
            self.failure = f"git cannot read {self._work_tree} ({said})"
        return None
