"""A throw-away root folder that shows the system and one environment, and keeps every write in memory.

It is built inside new namespaces. Folders are shown through overlayfs, which also cuts off their sockets.
"""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterator

from ..core.install import Install
from ..core.paths import MAX_LINK_HOPS
from ..system import durable_writes, trees
from ..system.safe_reads import bytes_or_empty, is_within, mounts_in, names_or_empty, read_regular
from . import sandbox_syscalls
from . import side_effects as kinds
from .effects import Tally
from .mod_run import USUAL_SITES, ModRun, python_of, python_shim

MAX_WRITTEN_BYTES = 2 << 30
MAX_WRITTEN_FILES = 200_000

SHIMS = "/run/patchbay/bin"
WORKSPACE_FOLDER = "/workspace"

_STAGE = "/sys"  # always there, and never shown: our own mounts go over it, so nothing is made on any disk
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/nix")
_SCRATCH = ("/tmp", "/var/tmp", "/run", "/dev", "/proc")  # writes here are no lasting effect
_DEVICES = ("null", "zero", "full", "random", "urandom")


class SandboxRoot:
    def __init__(self, install: Install, tally: Tally) -> None:
        self.root = f"{_STAGE}/root"
        self._install = install
        self._tally = tally
        self._uppers: dict[str, str] = {}  # by the folder that each lies over
        self._own_files: set[str] = set()  # what we put there ourselves
        self._shown: list[str] = []
        self._mounts = sorted({point for _, _, point in mounts_in(bytes_or_empty("/proc/self/mountinfo"))})
        self._linked = _linked_files(tally)
        site = os.path.realpath(install.site_packages)
        self._aliases = [alias for alias in USUAL_SITES if os.path.realpath(alias) != site]

    def build(self, mod: ModRun) -> None:
        sandbox_syscalls.mount(
            "tmpfs", _STAGE, options=f"size={MAX_WRITTEN_BYTES},nr_inodes={MAX_WRITTEN_FILES}"
        )
        os.mkdir(self.root)
        sandbox_syscalls.bind(self.root, self.root)
        for folder in (*_SCRATCH, "/root", WORKSPACE_FOLDER, "/dev/shm"):
            os.makedirs(self.root + folder, exist_ok=True)
        self._add_devices()
        wanted = {*_SYSTEM, *self._tally.roots, *self._python_folders(), *self._link_stores()}
        wanted.update((self._install.site_packages, self._install.package_dir, *self._install.other_sites))
        for real in sorted({os.path.realpath(path) for path in wanted if os.path.isdir(path)} - {"/"}):
            if not any(is_within(real, shown) for shown in self._shown):
                self._show(real)
                self._shown.append(real)
        for path in (*wanted, python_of(self._install)):
            self._copy_links(path)
        self._add_aliases()
        for name in ("python", "python3"):
            self._create(f"{SHIMS}/{name}", python_shim(self._install))
        mod.unpack(self.root)
        self._tally.write_base(self.root)

    def tally_differences(self) -> None:
        """Gives the tally every file that the script changed.

        Call it only once nothing runs in the sandbox.
        """
        for folder, upper in self._uppers.items():
            self._compare(folder, upper)
        for path in _entries(
            self.root, skipped={self.root + path for path in (*self._uppers, *self._aliases, "/proc")}
        ):
            real = path[len(self.root) :]
            is_scratch = any(is_within(real, folder) for folder in _SCRATCH)
            if real not in self._own_files and (not is_scratch or self._tally.logical(real)):
                self._differs(real, path, is_new=not self._tally.logical(real))
            elif real not in self._own_files:
                self._tally.note_temporary(real)
        self._tally.compare_base(self.root)

    def _python_folders(self) -> list[str]:
        python = python_of(self._install)
        hops = [python, os.path.realpath(python)]
        return [os.path.dirname(os.path.dirname(hop)) for hop in hops]

    def _link_stores(self) -> set[str]:
        """The folders outside the packages that installed files link into, such as uv's cache."""
        return {
            target.removesuffix(f"/{path}") if target.endswith(f"/{path}") else os.path.dirname(target)
            for target, link in self._linked.items()
            for path in [self._tally.logical(link)]
        }

    def _show(self, real: str) -> None:
        if real in self._aliases:
            return
        target = self.root + real
        mode = os.lstat(real).st_mode
        if stat.S_ISLNK(mode):
            self._copy_link(real)
        elif stat.S_ISREG(mode):
            if not os.path.lexists(target):
                self._create(real, b"")
            sandbox_syscalls.bind(real, target, read_only=True)
        elif stat.S_ISDIR(mode):
            os.makedirs(target, exist_ok=True)
            below = [point for point in self._mounts if point.startswith(f"{real}/")]
            # An alias needs a folder that we may write to; a user namespace may not overlay across mounts.
            if not any(is_within(alias, real) for alias in self._aliases) and self._overlay(real, below):
                inner = [
                    point for point in below if not any(point.startswith(f"{other}/") for other in below)
                ]
            else:
                inner = [f"{real}/{name}" for name in names_or_empty(real)]
            for path in filter(os.path.lexists, inner):
                self._show(path)

    def _overlay(self, real: str, below: list[str]) -> bool:
        """Mounts an overlay of the folder in the sandbox.

        False if it has to be shown entry by entry instead.
        """
        layer = f"{_STAGE}/{len(os.listdir(_STAGE))}"
        os.makedirs(f"{layer}/upper")
        os.mkdir(f"{layer}/work")
        os.symlink(real, f"{layer}/lower")  # so that no comma or colon gets among the options
        options = f"lowerdir={layer}/lower,upperdir={layer}/upper,workdir={layer}/work"
        options += ",index=off,metacopy=off,redirect_dir=nofollow"
        for attributes in (",userxattr", ""):
            try:
                sandbox_syscalls.mount("overlay", self.root + real, options=options + attributes)
            except OSError as error:
                failure = error
            else:
                self._uppers[real] = f"{layer}/upper"
                return True
        if not below and any(is_within(root, real) or is_within(real, root) for root in self._tally.roots):
            raise OSError(failure.errno, failure.strerror, f"an overlay of {real}")
        return not below  # a system folder that cannot be overlaid stays empty

    def _copy_links(self, path: str, hops: int = 0) -> None:
        """Copies into the sandbox each symbolic link on the way to `path`."""
        walked = "/"
        for part in path.split("/"):
            walked = os.path.join(os.path.realpath(walked), part)
            if os.path.islink(walked) and hops < MAX_LINK_HOPS:
                self._copy_link(walked)
                self._copy_links(os.path.join(os.path.dirname(walked), os.readlink(walked)), hops + 1)

    def _copy_link(self, real: str) -> None:
        if not os.path.lexists(self.root + real):
            os.makedirs(os.path.dirname(self.root + real), exist_ok=True)
            os.symlink(os.readlink(real), self.root + real)
            self._own_files.add(real)

    def _add_devices(self) -> None:
        for name in _DEVICES:
            self._create(f"/dev/{name}", b"")
            sandbox_syscalls.bind(f"/dev/{name}", f"{self.root}/dev/{name}", read_only=True)
        for name, target in (("fd", ""), ("stdin", "/0"), ("stdout", "/1"), ("stderr", "/2")):
            os.symlink(f"/proc/self/fd{target}", f"{self.root}/dev/{name}")
        with contextlib.suppress(PermissionError):  # some containers allow none, and few mods need one
            sandbox_syscalls.mount(
                "proc",
                f"{self.root}/proc",
                sandbox_syscalls.READ_ONLY | sandbox_syscalls.NO_SUID | sandbox_syscalls.NO_DEVICES,
            )

    def _add_aliases(self) -> None:
        site = self.root + os.path.realpath(self._install.site_packages)
        package = self.root + os.path.realpath(self._install.package_dir)
        if not os.path.lexists(f"{site}/vllm"):  # an editable install
            os.mkdir(f"{site}/vllm")
            sandbox_syscalls.bind(package, f"{site}/vllm")
        for alias in self._aliases:
            if os.path.realpath(alias) != alias:
                continue  # a link on the way would lead our own writes out of the view
            os.makedirs(self.root + alias, exist_ok=True)
            sandbox_syscalls.bind(site, self.root + alias)
            programs = alias.partition("/lib/")[0] + "/bin"
            if not os.path.lexists(self.root + programs):
                for name in ("python", "python3"):
                    self._create(f"{programs}/{name}", python_shim(self._install))

    def _create(self, path: str, content: bytes) -> None:
        durable_writes.create_file(self.root + path, content, 0o755)
        self._own_files.add(path)

    def _compare(self, top: str, top_upper: str) -> None:
        folders = [(top, top_upper)]
        while folders:
            real, upper = folders.pop()
            was_folder = os.path.isdir(real) and os.path.realpath(real) == real
            for name in set(names_or_empty(real) if was_folder else ()) - set(
                names_or_empty(self.root + real)
            ):
                self._removed(f"{real}/{name}")
            for name in os.listdir(upper):
                path, written = f"{real}/{name}", f"{upper}/{name}"
                if stat.S_ISDIR(os.lstat(written).st_mode):
                    if os.path.islink(path) or os.path.isfile(path):
                        self._tally.note_special(path)
                    folders.append((path, written))
                elif os.path.lexists(self.root + path):  # else it is overlayfs's mark of a removal
                    self._differs(path, written)

    def _removed(self, real: str) -> None:
        for path in _entries(real) if os.path.isdir(real) and not os.path.islink(real) else [real]:
            if not os.path.isfile(path):
                self._tally.note_special(path)
            elif self._tally.is_wanted(path, kinds.REMOVED_OUTSIDE, os.path.getsize(path)):
                self._tally.add(path, read_regular(path), None)

    def _differs(self, real: str, written: str, is_new: bool = False) -> None:
        """Gives the tally a file that the script wrote, whose new version is at `written`.

        `is_new`: the script could not see what the machine has at that path.
        """
        real = self._linked.get(real, real)
        after = os.lstat(written)
        existed = not is_new and os.path.exists(real)
        if not stat.S_ISREG(after.st_mode) or (existed and not os.path.isfile(real)):
            self._tally.note_special(real)
            return
        before = os.stat(real) if existed else None
        size = max(after.st_size, before.st_size if before else 0)
        if self._tally.is_wanted(real, kinds.CHANGED_OUTSIDE if before else kinds.ADDED_OUTSIDE, size):
            self._tally.add(real, read_regular(real) if before else None, read_regular(written))
            self._tally.note_mode(real, before.st_mode if before else None, after.st_mode)


def _entries(top: str, skipped: set[str] | None = None) -> Iterator[str]:
    """All but folders, at any depth. No link is followed."""
    entries = trees.walk(top, lambda entry: entry.path in (skipped or ()), trees.ignore)
    return (entry.path for entry in entries if not trees.is_folder(entry))


def _linked_files(tally: Tally) -> dict[str, str]:
    """The installed files that are links out of the packages, by their targets."""
    links = (path for root in tally.roots for path in _entries(root) if os.path.islink(path))
    targets = {os.path.realpath(link): link for link in links if os.path.isfile(link)}
    return {target: link for target, link in targets.items() if tally.logical(target) is None}
