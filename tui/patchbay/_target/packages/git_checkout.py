"""What git's HEAD holds of a package that is installed from a checkout.

Only plumbing that reads objects is used: it never opens the index, so no filter, hook or file monitor in the
repository's configuration runs, and nothing is written. Naming the repository outright also skips git's
refusal of one that another user owns.
"""

from __future__ import annotations

import os

from ..core.named_tuple import NamedTuple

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

    Paths are logical: they start with `top`, whose real place is `root`.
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
        """HEAD's bytes, for those of the paths that are plain files there."""
        wanted = [path for path in paths if path in self.tracked and self.tracked[path].mode[:3] == "100"]
        if not wanted:
            return {}
        ids = "".join(f"{self.tracked[path].object_id}\n" for path in wanted)
        output = self._git("cat-file", "--batch", feed=ids.encode())
        contents, start = {}, 0
        for path in wanted if output else ():
            assert output is not None
            end = output.index(b"\n", start)
            header, start = output[start:end].split(), end + 1
            if len(header) == 3:  # Else "<id> missing".
                contents[path] = output[start : start + int(header[2])]
                start += int(header[2]) + 1
        return contents

    def ignored(self, paths: list[str]) -> set[str]:
        """Those paths that the checkout ignores: what its build made."""
        if not paths:
            return set()
        inside = {self._inside + path[len(self._top) :]: path for path in paths}
        feed = os.fsencode("".join(f"{path}\0" for path in inside))
        output = self._git("check-ignore", "--no-index", "--stdin", "-z", feed=feed)
        return {inside[path] for path in os.fsdecode(output or b"").split("\0") if path in inside}

    def _git(self, *arguments: str, feed: bytes = b"") -> bytes | None:
        from ..system import subprocesses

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
