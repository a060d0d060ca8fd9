"""Orders a diff's sections so that they can be applied one after another.

All the sections of a commit start from the same tree, so renames and copies may need another order.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from itertools import groupby
from types import MappingProxyType
from typing import NamedTuple, Union

from patchbay._diffs.file_diff import FileDiff

PASSING = ".moving"  # ends the name that a file has in passing, while two files exchange names


class Section(NamedTuple):
    file: FileDiff
    commit: int  # counts the mail or commit headers above it
    blobs: tuple[bytes, bytes] | None = None  # git's ids of the old and the new content


def one_after_another(sections: list[Section]) -> list[FileDiff]:
    sections = list(map(_with_blobs_in_hunks, sections))
    if not any(_is_move(section.file) for section in sections):
        return [section.file for section in sections]
    return [file for commit in _commits(sections) for file in _ordered(commit)]


def _with_blobs_in_hunks(section: Section) -> Section:
    """Gives each hunk both ids, since a diff may be read in reverse."""
    blobs = section.blobs and tuple(map(bytes.decode, section.blobs))
    hunks = tuple(hunk._replace(blobs=blobs) for hunk in section.file.hunks)
    return section._replace(file=section.file._replace(hunks=hunks))


def is_newest_first(sections: list[Section], dates: list[float]) -> bool | None:
    """Whether the commits are listed newest first, as by `git log -p` without --reverse.

    None if the order matters, and nothing shows it.
    """
    backwards = sorted(sections, key=lambda section: -section.commit)
    for check in (_is_possible, _blobs_chain):
        if (forward := check(sections)) != check(backwards):
            return not forward
    if len(set(dates)) > 1 and dates in (sorted(dates), sorted(dates, reverse=True)):
        return dates[0] > dates[-1]
    for own in _by_path(net_changes(sections)).values():
        commits = {section.commit for section in own}
        if len(commits) > 1 and not all(_is_plain_edit(section.file) for section in own):
            return None
    return False


def _is_possible(sections: list[Section]) -> bool:
    """Whether the commits can apply in this order: none needs a deleted file, or takes a name in use."""
    exists: dict[str, bool] = {}
    for _, commit in groupby(sections, key=lambda section: section.commit):
        files = [section.file for section in commit if section.file.how != "mentioned"]
        read = {path for file in files if (path := _path(file.old))}
        gone, made = set(filter(None, map(_consumed, files))), set(filter(None, map(_made, files)))
        if any(not exists.get(path, True) for path in read) or any(map(exists.get, made - gone)):
            return False
        exists |= dict.fromkeys(read, True) | dict.fromkeys(gone, False) | dict.fromkeys(made, True)
    return True


def _blobs_chain(sections: list[Section]) -> bool:
    """Whether each section's old blob id is the new blob id of the previous section for that file."""
    content: dict[str | None, bytes] = {}
    for _, commit in groupby(sections, key=lambda section: section.commit):
        made = {}
        for file, _, blobs in commit:
            known = content.get(_path(file.old))
            if blobs and known and not _is_same_blob(known, blobs[0]):
                return False
            if name := _made(file):
                unchanged = known if known and not file.hunks else b""
                made[name] = blobs[1] if blobs else unchanged
        content.update(made)
    return True


def _is_plain_edit(file: FileDiff) -> bool:
    return bool(file.old and file.new) and not _is_move(file) and file.executable == file.was_executable


def _by_path(sections: list[Section]) -> dict[str | None, list[Section]]:
    by_path: dict[str | None, list[Section]] = {}
    for section in sections:
        for path in {_path(section.file.old), _path(section.file.new)} - {None}:
            by_path.setdefault(path, []).append(section)
    return by_path


def net_changes(sections: list[Section]) -> list[Section]:
    """Drops the sections of files whose changes cancel out, but keeps any change of execute bit.

    The files could never show whether such a change was applied.
    """
    if len(sections) < 2:
        return sections
    sections = _without_undone_renames(sections)
    idle = {path: own for path, own in _by_path(sections).items() if len(own) > 1 and _cancel_out(own)}
    kept = [section for section in sections if _path(section.file.new or section.file.old) not in idle]
    for own in idle.values():
        first, last = own[0].file, own[-1].file
        bits = [
            bit for file, _, _ in own for bit in (file.was_executable, file.executable) if bit is not None
        ]
        if first.old and bits and bits[0] != bits[-1]:  # Only its mode has changed.
            file = FileDiff(first.old, last.new, (), was_executable=bits[0], executable=bits[-1])
            kept.append(Section(file, own[-1].commit))
    return kept


def _without_undone_renames(sections: list[Section]) -> list[Section]:
    """Drops renames that cancel out.

    A file that is renamed back is edited in place. One that is created, moved and deleted is left out.
    """
    if not any(_is_move(section.file) for section in sections):
        return sections
    users: dict[str | None, set[int]] = {}
    for index, section in enumerate(sections):
        for name in filter(None, (section.file.old, section.file.new)):
            users.setdefault(_path(name), set()).add(index)
    kept = dict(enumerate(sections))
    for life in _file_histories(sections):
        files = [sections[index].file for index in life]
        start, end = _consumed(files[0]), _made(files[-1])
        names = set(filter(None, map(_made, files)))
        if start != end or not any(map(_is_move, files)) or any(users[name] - set(life) for name in names):
            continue
        for index, file in zip(life, files):
            if start and (file.hunks or file.executable != file.was_executable):
                how = "" if _is_move(file) else file.how
                kept[index] = kept[index]._replace(
                    file=file._replace(old=files[0].old, new=files[-1].new, how=how)
                )
            else:
                del kept[index]
    return list(kept.values())


def _file_histories(sections: list[Section]) -> list[list[int]]:
    """For each file, the indexes of the sections that touch it, following renames."""
    lives: list[list[int]] = []
    named: dict[str | None, list[int]] = {}
    for index, section in enumerate(sections):
        life = named.pop(_consumed(section.file), [])
        if life and _is_move(section.file) and _is_exchange(sections[life[-1]], section):
            life = []
        if not life:
            lives.append(life)
        life.append(index)
        if name := _made(section.file):
            named[name] = life
    return lives


def _is_exchange(first: Section, second: Section) -> bool:
    """Whether `first` is a move in the same commit as `second`.

    If so, `second` moves the file that had the name before, and not the one that `first` put there.
    """
    return first.commit == second.commit and _is_move(first.file)


def _cancel_out(own: list[Section]) -> bool:
    """Whether the file has the same lines after these sections as before them."""
    if any(section.file.how for section in own):
        return False
    if own[0].file.old is None or own[-1].file.new is None:
        return own[0].file.old is None and own[-1].file.new is None
    own = [section for section in own if section.file.hunks or None in (section.file.old, section.file.new)]
    if not own:
        return True
    first, last = own[0], own[-1]
    has_same_lines = first.blobs and last.blobs and _is_same_blob(first.blobs[0], last.blobs[1])
    is_chain = all(
        a.blobs and b.blobs and _is_same_blob(a.blobs[1], b.blobs[0]) for a, b in zip(own, own[1:])
    )
    # Ids may be made up, so the hunks must agree.
    hunks = [hunk for section in own for hunk in section.file.hunks]
    gone = sorted(line for hunk in hunks for line in hunk.old.splitlines())
    come = sorted(line for hunk in hunks for line in hunk.new.splitlines())
    return bool(has_same_lines) and is_chain and gone == come


def _is_same_blob(one: bytes, other: bytes) -> bool:
    return one.startswith(other) or other.startswith(one)  # git shortens ids as far as it can


def _is_move(file: FileDiff) -> bool:
    return file.how in ("rename", "copy")


def _path(name: str | None) -> str | None:
    return name[2:] if name and name.startswith(("a/", "b/")) else name


def _consumed(file: FileDiff) -> str | None:
    """The path in the old tree that this section modifies, moves or deletes."""
    return _path(file.old) if file.how in ("", "rename") else None


def _made(file: FileDiff) -> str | None:
    return _path(file.new) if file.how in ("", "rename", "copy") else None


def _commits(sections: list[Section]) -> Iterator[list[FileDiff]]:
    """Groups the sections by commit.

    Diffs that were joined with no header between them are told apart by the files that they repeat.
    """
    files: list[FileDiff] = []
    consumed: set[str | None] = set()
    made: dict[str | None, Section] = {}
    number = 0
    for section in sections:
        file = section.file
        source = made.get(_path(file.old))
        builds_on_one = source is not None and (
            source.file.old is None
            or not _is_move(file)
            or bool(source.blobs and section.blobs and source.blobs[1] == section.blobs[0])
        )
        if section.commit != number or builds_on_one or _consumed(file) in consumed or _made(file) in made:
            yield files
            files, consumed, made, number = [], set(), {}, section.commit
        files.append(file)
        if path := _consumed(file):
            consumed.add(path)
        if path := _made(file):
            made[path] = section
    yield files


def _ordered(files: list[FileDiff]) -> list[FileDiff]:
    try:
        return _in_apply_order(files)
    except CycleError:
        taken = set(map(_consumed, files))
        waiting = [file for file in files if _is_move(file) and _made(file) in taken]
        aside = [file._replace(new=f"{file.new}{PASSING}") for file in waiting]
        onward = [FileDiff(f"{file.new}{PASSING}", file.new, (), "rename") for file in waiting]
        others = [file for file in files if not (_is_move(file) and _made(file) in taken)]
        return [*_in_apply_order([*aside, *others]), *onward]


def _in_apply_order(files: list[FileDiff]) -> list[FileDiff]:
    """Orders one commit's sections so that each finds the files that it needs.

    A file is copied before it changes, and a name is given up before another file takes it.
    """
    consumers = {path: index for index, file in enumerate(files) if (path := _consumed(file))}
    order: TopologicalSorter[int] = TopologicalSorter(dict.fromkeys(range(len(files)), ()))
    for index, file in enumerate(files):
        if file.how == "copy" and (later := consumers.get(_path(file.old) or "")) is not None:
            order.add(later, index)
        if (earlier := consumers.get(_made(file) or "", index)) != index:
            order.add(index, earlier)
    return [files[index] for index in order.static_order()]


# Works out a diff's net effect on execute bits.

# By path: whether the file is a program, or the path of the file whose bit it takes over.
BitTable = Mapping[str, Union[bool, str]]


class BitChanges(NamedTuple):
    on: BitTable = MappingProxyType({})  # when the diff is applied
    off: BitTable = MappingProxyType({})  # when it is taken off


def bit_changes(files: list[FileDiff]) -> BitChanges:
    """Returns the execute bits to set on apply, and on revert. `files` have logical paths."""
    if all(file.old == file.new and file.executable == file.was_executable for file in files):
        return BitChanges()
    return BitChanges(_net(files), _net(file.reversed() for file in reversed(files)))


def _net(files: Iterable[FileDiff]) -> BitTable:
    bits: dict[str, bool | str] = {}
    there_before: dict[str, bool] = {}
    for file in files:
        if file.old:
            there_before.setdefault(file.old, True)
        inherited = bits.get(file.old, file.old) if file.old else None
        if file.old and file.how != "copy":
            bits.pop(file.old, None)
        if file.new and file.how != "uncopy":
            there_before.setdefault(file.new, False)
            bit = inherited if file.executable in (None, file.was_executable) else file.executable
            if bit is not None and bit != file.new:
                bits[file.new] = bit
    # A new file is no program unless the diff says so.
    return {path: bit for path, bit in bits.items() if bit or there_before[path]}
