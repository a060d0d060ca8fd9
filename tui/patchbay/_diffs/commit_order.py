"""Orders a diff's sections so that they can be applied one after another.

All the sections of a commit start from the same tree, so renames and copies may need another order.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import groupby, pairwise

from patchbay._diffs.file_diff import FileDiff
from patchbay._target.core.named_tuple import NamedTuple

PASSING = ".moving"  # ends the name that a file has in passing, while two files exchange names


class Section(NamedTuple):
    file: FileDiff
    commit: int  # counts the mail or commit headers above it
    blobs: tuple[bytes, bytes] | None = None  # git's ids of the old and the new content


def one_after_another(sections: list[Section]) -> list[FileDiff]:
    if not any(_is_move(section.file) for section in sections):
        return [section.file for section in sections]
    return [file for commit in _commits(sections) for file in _ordered(commit)]


def is_newest_first(sections: list[Section], dates: list[float]) -> bool | None:
    """Whether the commits are listed newest first, as by `git log -p` without --reverse.

    None if the order matters, and nothing shows it.
    """
    turned = sorted(sections, key=lambda each: -each.commit)
    for witness in (_is_possible, _has_following_blobs):
        if (forward := witness(sections)) != witness(turned):
            return not forward
    if len(set(dates)) > 1 and dates in (sorted(dates), sorted(dates, reverse=True)):
        return dates[0] > dates[-1]
    for own in _by_path(lasting(sections)).values():
        if len({each.commit for each in own}) > 1 and not all(_is_plain_edit(each.file) for each in own):
            return None
    return False


def _is_possible(sections: list[Section]) -> bool:
    """Whether no commit needs a file that is gone by then, or takes a name that is in use."""
    exists: dict[str, bool] = {}
    for _, commit in groupby(sections, key=lambda each: each.commit):
        files = [each.file for each in commit if each.file.how != "mentioned"]
        read, gone, made = (
            set(filter(None, map(side, files))) for side in (lambda file: _path(file.old), _consumed, _made)
        )
        if any(not exists.get(path, True) for path in read) or any(map(exists.get, made - gone)):
            return False
        exists |= dict.fromkeys(read, True) | dict.fromkeys(gone, False) | dict.fromkeys(made, True)
    return True


def _has_following_blobs(sections: list[Section]) -> bool:
    """Whether each section starts from the content that the last one of its file led to."""
    content: dict[str | None, bytes] = {}
    for _, commit in groupby(sections, key=lambda each: each.commit):
        made = {}
        for file, _, blobs in commit:
            known = content.get(_path(file.old))
            if blobs and known and not _is_same_blob(known, blobs[0]):
                return False
            if name := _made(file):
                made[name] = blobs[1] if blobs else b"" if file.hunks else known or b""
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


def lasting(sections: list[Section]) -> list[Section]:
    """Drops the sections of files whose changes cancel out, but keeps any change of execute bit.

    Nothing could show such a change to be applied.
    """
    if len(sections) < 2:
        return sections
    sections = _less_round_trips(sections)
    idle = {path: own for path, own in _by_path(sections).items() if len(own) > 1 and _cancel_out(own)}
    kept = [each for each in sections if _path(each.file.new or each.file.old) not in idle]
    for own in idle.values():
        first, last = own[0].file, own[-1].file
        bits = [
            bit for file, _, _ in own for bit in (file.was_executable, file.executable) if bit is not None
        ]
        if first.old and bits and bits[0] != bits[-1]:  # Only its mode has changed.
            file = FileDiff(first.old, last.new, (), was_executable=bits[0], executable=bits[-1])
            kept.append(Section(file, own[-1].commit))
    return kept


def _less_round_trips(sections: list[Section]) -> list[Section]:
    """Drops renames that cancel out.

    A file that is renamed back is edited where it is. One that is made, moved and removed is left out.
    """
    if not any(_is_move(each.file) for each in sections):
        return sections
    users: dict[str | None, set[int]] = {}
    for index, each in enumerate(sections):
        for name in filter(None, (each.file.old, each.file.new)):
            users.setdefault(_path(name), set()).add(index)
    kept = dict(enumerate(sections))
    for life in _lives(sections):
        files = [sections[index].file for index in life]
        start, end = _consumed(files[0]), _made(files[-1])
        names = set(filter(None, map(_made, files)))
        if start != end or not any(map(_is_move, files)) or any(users[name] - set(life) for name in names):
            continue
        for index, file in zip(life, files, strict=True):
            if start and (file.hunks or file.executable != file.was_executable):
                how = "" if _is_move(file) else file.how
                kept[index] = kept[index]._replace(
                    file=file._replace(old=files[0].old, new=files[-1].new, how=how)
                )
            else:
                del kept[index]
    return list(kept.values())


def _lives(sections: list[Section]) -> list[list[int]]:
    """For each file, the positions of the sections that it passes through, under any name."""
    lives: list[list[int]] = []
    named: dict[str | None, list[int]] = {}
    for index, each in enumerate(sections):
        life = named.pop(_consumed(each.file), [])
        if life and _is_move(each.file) and _is_exchange(sections[life[-1]], each):
            life = []
        if not life:
            lives.append(life)
        life.append(index)
        if name := _made(each.file):
            named[name] = life
    return lives


def _is_exchange(first: Section, second: Section) -> bool:
    """Whether `first` is a move in the same commit as `second`.

    If so, `second` moves the file that had the name before, and not the one that `first` put there.
    """
    return first.commit == second.commit and _is_move(first.file)


def _cancel_out(own: list[Section]) -> bool:
    """Whether the file has the same lines after these sections as before them."""
    if any(each.file.how for each in own):
        return False
    if own[0].file.old is None or own[-1].file.new is None:
        return own[0].file.old is None and own[-1].file.new is None
    own = [each for each in own if each.file.hunks or None in (each.file.old, each.file.new)]
    if not own:
        return True
    first, last = own[0], own[-1]
    has_same_lines = first.blobs and last.blobs and _is_same_blob(first.blobs[0], last.blobs[1])
    is_chain = all(a.blobs and b.blobs and _is_same_blob(a.blobs[1], b.blobs[0]) for a, b in pairwise(own))
    # Ids may be made up, so the hunks must agree.
    hunks = [hunk for each in own for hunk in each.file.hunks]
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
    """The file of the old tree that this section changes or takes away."""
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
    from graphlib import CycleError

    try:
        return _sorted(files)
    except CycleError:
        taken = set(map(_consumed, files))
        waiting = [file for file in files if _is_move(file) and _made(file) in taken]
        aside = [file._replace(new=f"{file.new}{PASSING}") for file in waiting]
        onward = [FileDiff(f"{file.new}{PASSING}", file.new, (), "rename") for file in waiting]
        others = [file for file in files if not (_is_move(file) and _made(file) in taken)]
        return [*_sorted([*aside, *others]), *onward]


def _sorted(files: list[FileDiff]) -> list[FileDiff]:
    """Orders one commit's sections so that each finds the files that it needs.

    A file is copied before it changes, and a name is given up before another file takes it.
    """
    from graphlib import TopologicalSorter

    consumers = {path: index for index, file in enumerate(files) if (path := _consumed(file))}
    order: TopologicalSorter[int] = TopologicalSorter(dict.fromkeys(range(len(files)), ()))
    for index, file in enumerate(files):
        if file.how == "copy" and (later := consumers.get(_path(file.old) or "")) is not None:
            order.add(later, index)
        if (earlier := consumers.get(_made(file) or "", index)) != index:
            order.add(index, earlier)
    return [files[index] for index in order.static_order()]
