"""Diffs tried on files held in memory."""

from patchbay._edits.edit import EditState
from patchbay._edits.kinds.diff import UnresolvedDiff
from patchbay._target.core.hunks import lines_of
from patchbay._target.core.line_diff import hunk_groups, hunk_of, widened
from tests.support.venvs import as_bytes


class Tree:
    """A layout, and the files in it."""

    def __init__(self, files):
        self.files = {path: as_bytes(content) for path, content in files.items()}

    def existing(self, paths):
        return {path for path in paths if any(f"{name}/".startswith(f"{path}/") for name in self.files)}

    def ending_with(self, tail):
        return [name for name in self.files if name.endswith(f"/{tail}")]

    def contents(self, paths):
        return {path: self.files.get(path) for path in paths}

    def bind(self, diff, **options):
        unplaced = UnresolvedDiff(as_bytes(diff), "x.patch", **options)
        return unplaced.bind(self)

    def inspect(self, diff):
        (edit,) = self.bind(diff).edits
        return edit.inspect(self.contents(edit.paths), None)

    def patched(self, diff, **options):
        """The files with the diff applied, having checked that it reads back and comes off exactly."""
        edits = self.bind(diff, **options).edits
        start = {**self.contents([path for edit in edits for path in edit.paths]), **self.files}
        files, memos = start, []
        for edit in edits:
            assert edit.inspect(files, None).form is EditState.BEFORE, edit.inspect(files, None).describe()
            memos.append(edit.remember(files))
            files = {**files, **edit.apply(files)}
        result = {path: content for path, content in files.items() if content is not None}
        rebound = Tree({**self.files, **result}).bind(diff, **options).edits
        assert [edit.paths for edit in rebound] == [edit.paths for edit in edits]
        for edit, memo in zip(edits[::-1], memos[::-1], strict=True):
            assert edit.inspect(files, memo).form is EditState.AFTER, edit.inspect(files, memo).describe()
            files = {**files, **next(edit.revert(files, memo))}
        assert files == start
        return result


def exact_hunks(before, after):
    """The hunks that turn `before` into `after`, each with enough context to fit in one place only."""
    old, new = lines_of(before), lines_of(after)
    return [hunk_of(group, old, new) for group in widened(hunk_groups(old, new, 3), old, new)]
