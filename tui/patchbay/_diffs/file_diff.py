"""One section of a diff: what happens to one file."""

from __future__ import annotations

from patchbay._target.core.hunks import Hunk
from patchbay._target.core.named_tuple import NamedTuple


class FileDiff(NamedTuple):
    old: str | None  # None: the file is new
    new: str | None  # None: the file is deleted
    hunks: tuple[Hunk, ...]
    # "rename", "copy", "uncopy" (a copy in reverse); or why the diff holds no lines of the file:
    # "binary", "link", "cut", "mentioned", "quoted".
    how: str = ""
    miscounted: bool = False
    was_executable: bool | None = None  # None: the diff does not say
    executable: bool | None = None

    def reversed(self) -> FileDiff:
        """Returns this section with old and new exchanged.

        The hunks are left alone, since the parser reverses them as it reads.
        """
        return self._replace(
            old=self.new,
            new=self.old,
            how={"copy": "uncopy", "uncopy": "copy"}.get(self.how, self.how),
            was_executable=self.executable,
            executable=self.was_executable,
        )
