"""Lists the packages of one container as real files, and makes those of another the same."""

from __future__ import annotations

import csv
import errno
import os
import shutil
import stat
from collections.abc import Iterator
from typing import NamedTuple

from ..audit.traces import Touched
from ..caches import hook
from ..core.install import Install, path_problem
from ..system import files, tasks
from ..system.files import Access, is_package, is_within, open_regular, text_or_empty
from ..transaction.staged_files import CACHE, drop_bytecode
from .bulk_reads import Piece, digest_of
from .resolver import Packages, package_roots
from .snapshots import lack_of_evidence

FILE, FOLDER, LINK = "file", "folder", "link"


class Entry(NamedTuple):
    kind: str
    access: Access
    size: int
    content: str  # a link's target, or the digest of a touched file


def code_roots(install: Install) -> dict[str, str]:
    """As `package_roots`, less the folders that merely lie beside an editable package."""
    roots = package_roots(install)
    return {root: name for root, name in roots.items() if name in ("", "vllm") or is_package(root)}


class Others(NamedTuple):
    packages: list[str]  # that have checksums
    added: list[str]  # files that no distribution claims


def other_packages(install: Install, touched: Touched, names: list[str]) -> Others:
    """What lies beside vLLM, and was touched or is one of these modules."""
    packages, found = Packages(install), Others([], [])
    for site in map(os.path.realpath, packages.site_folders):
        places = [path for path in (*touched.own_layer, *touched.mounts) if path.startswith(f"{site}/")]
        tops = {path[len(site) + 1 :].partition("/")[0] for path in places}
        for top in files.names_or_empty(site):
            is_named = top in names or top.removesuffix(".py") in names
            is_touched = top in tops or touched.has(site)
            if top in ("vllm", CACHE) or top.startswith(".") or path_problem(top):
                continue
            if not (is_named or is_touched) or lack_of_evidence(package := packages.of(top)):
                continue
            if not package.owners:
                paths = [path for path in paths_under([f"{site}/{top}"]) if os.path.isfile(path)]
                found.added.extend(path[len(site) + 1 :] for path in paths)
            elif is_touched:
                found.packages.append(top)
    return found._replace(added=[path for path in found.added if not is_cache_hook(install, path)])


def is_cache_hook(install: Install, path: str) -> bool:
    return path.startswith(hook.NAME) or (
        path == hook.CUSTOMIZER
        and hook.is_starter(path, files.bytes_or_empty(f"{install.site_packages}/{path}"))
    )


def with_programs(roots: list[str], touched: Touched) -> list[str]:
    """These folders, and the files outside them that a package installed since, such as its commands."""
    found = dict.fromkeys(roots)
    for root in roots:
        for name in files.names_or_empty(root):
            if name.endswith(".dist-info") and touched.has(record := f"{root}/{name}/RECORD"):
                rows = csv.reader(text_or_empty(record).splitlines())
                outside = [row[0] for row in rows if row and row[0].startswith("../")]
                found.update(dict.fromkeys(os.path.normpath(f"{root}/{path}") for path in outside))
    return [path for path in found if CACHE not in path.split("/")]


def logical_path(real: str, roots: dict[str, str]) -> str | None:
    """The path that a patch would name, given `code_roots`. None if there can be none."""
    for root, name in roots.items():
        if is_within(real, root):
            path = (name + real[len(root) :]).lstrip("/")
            return None if path_problem(path) else path
    return None


def paths_under(roots: list[str]) -> Iterator[str]:
    """Each root and all below it, less cached bytecode."""
    for root in filter(os.path.lexists, roots):
        yield root
        if os.path.isdir(root) and not os.path.islink(root):
            yield from (entry.path for entry in files.walk(root, lambda entry: entry.name == CACHE))


def listing(token: str, roots: list[str], touched: Touched) -> dict[str, Entry]:
    """Everything under `roots`. A link to a touched file elsewhere counts as that file."""
    found = {}
    with tasks.running(token) as task:
        for path in paths_under(roots):
            task.check()
            real = _followed(path, roots, touched)
            status = os.lstat(real)
            access = Access(stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid)
            if stat.S_ISLNK(status.st_mode):
                found[path] = Entry(LINK, access, 0, os.readlink(path))
            elif stat.S_ISDIR(status.st_mode):
                found[path] = Entry(FOLDER, access, 0, "")
            elif stat.S_ISREG(status.st_mode):
                is_touched = touched.has(path) or real != path
                found[path] = Entry(FILE, access, status.st_size, digest_of(real) if is_touched else "")
    return found


def _followed(path: str, roots: list[str], touched: Touched) -> str:
    """The path itself, unless it is a link to something that the packages would otherwise lack."""
    target = os.path.realpath(path) if os.path.islink(path) and os.path.exists(path) else path
    if target == path or not touched.has(target) or any(is_within(target, root) for root in roots):
        return path
    if not os.path.isfile(target):
        raise OSError(errno.EXDEV, f"It links to {target}, which is no file and in no package", path)
    return target


def read_pieces(pieces: list[Piece]) -> list[bytes]:
    contents = []
    for path, offset, size in pieces:
        with open(open_regular(path)[0], "rb") as file:
            file.seek(offset)
            contents.append(file.read(size))
    return contents


# These write with no transaction, and so are only for a throw-away container.


def lay_out(changes: dict[str, Entry | None]) -> None:
    """Makes each path what its entry says, or removes it. Files are left empty, for `append_pieces`."""
    drop_bytecode(changes)
    for path, entry in sorted(changes.items()):
        is_folder = os.path.isdir(path) and not os.path.islink(path)
        if not (is_folder and entry and entry.kind == FOLDER):
            (shutil.rmtree if is_folder else files.remove)(path)
        if entry is None:
            continue
        os.makedirs(path if entry.kind == FOLDER else os.path.dirname(path), exist_ok=True)
        if entry.kind == LINK:
            os.symlink(entry.content, path)
            os.lchown(path, entry.access.uid, entry.access.gid)
            continue
        if entry.kind == FILE:
            files.create_file(path, b"")
        files.grant(path, entry.access)


def append_pieces(pieces: list[Piece], contents: list[bytes]) -> None:
    for piece, content in zip(pieces, contents):
        with open(piece.path, "ab") as file:
            file.write(content)
