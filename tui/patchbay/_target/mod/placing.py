"""Makes a patch's edits on a build that the mod was not made on: where `apply` would, or not at all. Pure."""

from __future__ import annotations

import json
from collections.abc import Collection, Sequence

from ..core.digests import digest
from ..core.hunks import Cut, Hunk, Match, lines_of
from ..core.line_diff import edited_regions, exact_hunks
from ..core.named_tuple import NamedTuple
from ..core.weave import GROUND, Weave
from . import guards
from .added_imports import AddedImports
from .build import FileTable
from .bundle import BundledEdit, FileEdit

# How a patch's record marks an edit, and a hunk, that the release had already. Neither is ever taken off.
SHIPPED_EDIT, SHIPPED_HUNK = "@shipped", "shipped"
SIGNED = "signed"  # the memo of an import that the file had already
APPEND_TAIL = 200  # how many of a file's last characters an `append` remembers
_NO_END = b"\0no final newline\n"


class AppliedEdits(NamedTuple):
    files: FileTable
    memos: dict[str, str]
    problems: list[str]
    placed: list[Match]  # where each diff's hunks went
    on_top: bool = False  # they fit only among other patches' lines


def made(
    edits: Sequence[BundledEdit], files: FileTable, as_shipped: set[str], lacking: Collection[str] = ()
) -> AppliedEdits:
    """Applies the edits to `files` in memory, in order, and collects their memos and problems.

    An edit that is there already counts only in a file that is `as_shipped`.
    """
    found = files
    files, memos, problems, placed = dict(files), {}, [], []
    for bundled in edits:
        edit = bundled.edit if bundled.is_diff else anywhere(bundled.edit)
        content = files[edit.old] if edit.old else None
        path, memo = edit.new or edit.old or "", bundled.memo
        may_have_shipped = as_shipped.issuperset(edit.paths)
        match = Match(content, edit.hunks) if content is not None and edit.old == edit.new else None
        change = turned(edit, files, made=True)
        if bundled.imports and content is not None:
            # Beside an edit that has to be made, an import that is there is added again, signed.
            beside = [each for each in edits if path in each.edit.paths] if may_have_shipped else edits
            if path not in lacking and all(_is_there(each, found) for each in beside):
                memos[bundled.slot] = SHIPPED_EDIT
                continue
            imports = AddedImports(bundled.imports, content)
            if (result := imports.made()) is not None:
                change, memo = {path: result}, SIGNED if imports.has_any else None
            elif change is None or imports.has_any != (memo == SIGNED):
                problems.append(f"{path}: its imports are not those that the mod was made for.")
                continue
        if change is None and may_have_shipped and match and bundled.is_diff and _is_partly_shipped(match):
            change = {path: match.turned(True)}
        if change is None and may_have_shipped and content and _can_append(content, bundled.appended):
            change = {path: content + bundled.appended.encode()}
            memo = f"0:{content.decode(errors='replace')[-APPEND_TAIL:]}"
        if change is None:
            if turned(edit, files, made=False) is None:
                problems += _misfits(edit, files)
            elif may_have_shipped:
                memos[bundled.slot] = SHIPPED_EDIT
            else:
                problems.append(f"{path} has the change, and its other files do not.")
            continue
        if content is not None and (cause := guards.broken(bundled.guards, content, change.get(path))):
            problems.append(f"{path}: {cause}")
        if bundled.is_diff and content is not None:
            placed.append(match or Match(content, edit.hunks))
            memo = digest(change[path]) if edit.is_copy else _seats(match, change[path]) if match else None
        files.update(change)
        if memo is not None:
            memos[bundled.slot] = memo
    return AppliedEdits(files, memos, problems, placed)


def _is_there(bundled: BundledEdit, files: FileTable) -> bool:
    if bundled.imports:
        return AddedImports(bundled.imports, files[bundled.edit.paths[0]] or b"").has_all
    return turned(bundled.edit if bundled.is_diff else anywhere(bundled.edit), files, made=False) is not None


def anywhere(edit: FileEdit) -> FileEdit:
    """The edit without line numbers, so that a hunk fits only if it fits in one place."""
    return edit._replace(hunks=tuple(hunk._replace(line=None) for hunk in edit.hunks))


def turned(edit: FileEdit, files: FileTable, made: bool) -> FileTable | None:
    """The files that change when the edit is made, or unmade. None unless they hold the other form."""
    if edit.old is None:
        assert edit.new is not None
        expected, result = (None, edit.added) if made else (edit.added, None)
        return {edit.new: result} if files[edit.new] == expected else None
    if edit.new is None:
        # A mod carries no copy of what it removes, so unmade, the file stays away.
        wanted = edit.removed if made else digest(None)
        return {edit.old: None} if digest(files[edit.old]) == wanted else None
    if edit.is_copy and not made:
        copied = turned(edit, {**files, edit.new: None}, made=True)
        return {edit.new: None} if copied and copied[edit.new] == files[edit.new] else None
    source, target = (edit.old, edit.new) if made else (edit.new, edit.old)
    content = b"" if files[source] is None and made and _may_create(edit) else files[source]
    if content is None or (source != target and files[target] is not None):
        return None
    result = _with_hunks(content, edit.hunks, made)
    if result is None:
        return None
    return {target: result} if edit.is_copy else {source: None, target: result}


def _with_hunks(content: bytes, hunks: Sequence[Hunk], made: bool) -> bytes | None:
    if len(hunks) == 1 and hunks[0].line is None and not (hunks[0].old and hunks[0].new):
        # With neither context nor a line number, it can only be all of a file that is filled or emptied.
        found, wanted = (hunks[0].old, hunks[0].new) if made else (hunks[0].new, hunks[0].old)
        return wanted if content == found else None
    match = Match(content, hunks)
    if not (match.is_unmade if made else match.is_made):
        return None
    return match.turned(made) if hunks else content


def carried(before: bytes, after: bytes, today: bytes, by_patches: bool) -> bytes | None:
    """`today` with the change from `before` to `after`.

    None unless its place there is certain. A line diff says where the place has moved to. Among repeated
    lines that can be wrong, so a second check has to agree: the change's intact context, or else, if only
    patches changed the file, a diff from the end.
    """
    texts = [lines_of(text if text.endswith(b"\n") else text + _NO_END) for text in (before, after, today)]
    woven = _woven(*texts)
    match = Match(today, [hunk._replace(line=None) for hunk in exact_hunks(before, after, also_in=today)])
    if woven is None or not (match.is_unmade or by_patches):
        return None
    result = b"".join(woven).removesuffix(_NO_END)
    if match.is_unmade:
        return result if result == match.turned(True) else None
    is_agreed = _woven(*(lines[::-1] for lines in texts)) == woven[::-1]
    return result if is_agreed and _NO_END not in result else None


def _woven(before: list[bytes], after: list[bytes], today: list[bytes]) -> list[bytes] | None:
    """A three-way merge of `after` and `today`.

    None if both changed the same lines, or filled the same gap.
    """
    ground = b"".join(before)

    def cuts(lines: list[bytes]) -> list[Cut]:
        return [Cut(i + 1, j + 1, lines[k:m]) for i, j, k, m in edited_regions(ground, b"".join(lines))]

    weave = Weave.of(ground)
    view, ours = weave.view({GROUND}), cuts(after)
    weave = weave.written(view, cuts(today), "theirs")
    if weave.rivals(view, ours, {GROUND}):
        return None
    return lines_of(weave.written(view, ours, "ours").text({GROUND, "theirs", "ours"}) or b"")


def _can_append(content: bytes, code: str) -> bool:
    """Whether `code` can simply be appended: it is ASCII and not there yet, and the file is plain LF text."""
    is_plain = content.endswith(b"\n") and b"\r" not in content and b"\0" not in content and code.isascii()
    return is_plain and code.strip().encode() not in content


def _may_create(edit: FileEdit) -> bool:
    """Whether the edit may create its file, as a lone `@@ -0,0` hunk does for `patch`."""
    return edit.old == edit.new and len(edit.hunks) == 1 and not edit.hunks[0].old and edit.hunks[0].line == 1


def _is_partly_shipped(match: Match) -> bool:
    """Whether some hunks are made, and none of those could still be waiting somewhere else in the file."""

    def is_certain(hunk: Hunk, start: int) -> bool:
        is_unique = Match(match.text, [hunk._replace(line=None)]).is_made
        return bool(hunk.new) and (is_unique or match.line_at(start) == hunk.line)

    if not match.is_placed or match.is_made:
        return False
    return all(is_certain(hunk, fits[0].start) for hunk, fits in zip(match.hunks, match.fits) if fits[0].made)


def _seats(before: Match, after: bytes | None) -> str:
    """A diff's memo: which of its fits each hunk took."""
    seats = Match(after or b"", before.hunks).seats(before)
    return json.dumps([SHIPPED_HUNK if fits[0].made else seat for fits, seat in zip(before.fits, seats)])


def _misfits(edit: FileEdit, files: FileTable) -> list[str]:
    if edit.new is not None and edit.new != edit.old and files[edit.new] is not None:
        return [f"{edit.new}: the name is taken by another file."]
    content = files[edit.old or ""]
    if content is None:
        return [f"{edit.old}: there is no such file."]
    if edit.new is None:
        return [f"{edit.old}: it is not the file that the patch removes."]
    return [
        f"{edit.old}{f':{hunk.line}' if hunk.line else ''}, hunk {number}: "
        + (
            "it fits in several places."
            if fits
            else "the code is neither the original nor the patched version."
        )
        for number, (hunk, fits) in enumerate(zip(edit.hunks, Match(content, edit.hunks).fits), 1)
        if len(fits) != 1
    ] or [f"{edit.old}: only some of its hunks are applied."]
