"""A throw-away root folder that shows the system and one environment, and keeps every write in memory.

It is built inside new namespaces. Folders are shown through overlayfs, which also cuts off their sockets.
"""

from __future__ import annotations

import contextlib
import errno
import os
import signal
import stat
import struct
from collections.abc import Container, Iterator

from ..core.install import MAX_LINK_HOPS, Install
from ..system import files, libc
from ..system.files import bytes_or_empty, is_within, mounts_in, names_or_empty, read_regular
from .effects import Tally
from .mod_run import OUR_FOLDER, USUAL_SITES, ModRun, python_of, python_shim
from .side_effects import ADDED_OUTSIDE, CHANGED_OUTSIDE, REMOVED_OUTSIDE

# The Linux calls that a sandbox needs and Python 3.9 does not wrap. Each raises OSError.

READ_ONLY, NO_SUID, NO_DEVICES, NO_EXEC = 1, 2, 4, 8
_REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 32, 1 << 12, 1 << 14, 1 << 18
_DETACH = 2
_NEW_MOUNTS, _NEW_HOST_NAME, _NEW_IPC = 1 << 17, 1 << 26, 1 << 27
_NEW_USERS, _NEW_PIDS, _NEW_NETWORK = 1 << 28, 1 << 29, 1 << 30
_SET_DEATH_SIGNAL, _SET_DUMPABLE, _DROP_CAPABILITY, _SET_NO_NEW_PRIVILEGES = 1, 4, 24, 38
_CAPABILITY_VERSION_3 = 0x20080522
_FILE_CAPABILITIES = (0, 1, 3, 4)  # CHOWN, DAC_OVERRIDE, FOWNER, FSETID: what root needs to edit any file
_PIVOT_ROOT = {"x86_64": 155, "aarch64": 41, "riscv64": 41, "ppc64le": 203, "s390x": 217}


def isolate() -> None:
    """Leave the machine's mounts, network and IPC. The next child is process 1 of its own namespace."""
    spaces = _NEW_MOUNTS | _NEW_HOST_NAME | _NEW_IPC | _NEW_PIDS | _NEW_NETWORK
    uid, gid = os.geteuid(), os.getegid()
    try:
        libc.call("unshare", spaces)
    except PermissionError:
        libc.call("unshare", spaces | _NEW_USERS, about="a new namespace")
        for name, text in (("setgroups", "deny"), ("uid_map", f"0 {uid} 1"), ("gid_map", f"0 {gid} 1")):
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    libc.call("mount", None, b"/", None, _RECURSIVE | _PRIVATE, None, about="mount /")


def mount(kind: str, target: str, flags: int = NO_SUID | NO_DEVICES, options: str = "") -> None:
    name = kind.encode()
    libc.call("mount", name, os.fsencode(target), name, flags, options.encode(), about=f"mount {kind}")


def bind(source: str, target: str, read_only: bool = False) -> None:
    path = os.fsencode(target)
    flags = _BIND if read_only else _BIND | _RECURSIVE
    libc.call("mount", os.fsencode(source), path, None, flags, None, about=f"bind {source}")
    if read_only:
        kept = os.statvfs(target).f_flag & (NO_DEVICES | NO_EXEC)  # a user namespace may not lift these
        flags = _REMOUNT | _BIND | READ_ONLY | NO_SUID | kept
        libc.call("mount", None, path, None, flags, None, about=f"bind {source}")


def enter(root: str) -> None:
    """Make `root` the whole file system. Unlike chroot, this leaves no way back."""
    number = _PIVOT_ROOT.get(os.uname().machine)
    if number is None:
        raise OSError(errno.ENOSYS, f"not known on {os.uname().machine}", "pivot_root")
    libc.call("unshare", _NEW_MOUNTS)
    os.chdir(root)
    libc.call("syscall", number, b".", b".", about="pivot_root")
    libc.call("umount2", b".", _DETACH)
    os.chdir("/")


def drop_privileges() -> None:
    for capability in range(64):
        try:
            if capability not in _FILE_CAPABILITIES:
                libc.call("prctl", _DROP_CAPABILITY, capability, 0, 0, 0)
        except OSError as error:
            if error.errno != errno.EINVAL:  # past the last that this kernel has
                raise
    kept = sum(1 << capability for capability in _FILE_CAPABILITIES)
    libc.call("capset", struct.pack("2I", _CAPABILITY_VERSION_3, 0), struct.pack("2I16x", kept, kept))
    libc.call("prctl", _SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0)


def die_with_parent() -> None:
    libc.call("prctl", _SET_DEATH_SIGNAL, int(signal.SIGKILL), 0, 0, 0)


def forbid_tracing() -> None:
    libc.call("prctl", _SET_DUMPABLE, 0, 0, 0, 0)


MAX_WRITTEN_BYTES = 2 << 30
MAX_WRITTEN_FILES = 200_000

SHIMS = f"{OUR_FOLDER}/bin"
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
        mount("tmpfs", _STAGE, options=f"size={MAX_WRITTEN_BYTES},nr_inodes={MAX_WRITTEN_FILES}")
        os.mkdir(self.root)
        bind(self.root, self.root)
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
        """Report every file that the script changed to the tally.

        Call it only once nothing runs in the sandbox.
        """
        for folder, upper in self._uppers.items():
            self._compare(folder, upper)
        mounted = {self.root + path for path in (*self._uppers, *self._aliases, "/proc")}
        for path in _entries(self.root, mounted):
            real = path[len(self.root) :]
            if real in self._own_files:
                continue
            is_in_packages = bool(self._tally.logical(real))
            if is_in_packages or not any(is_within(real, folder) for folder in _SCRATCH):
                self._report_written(real, path, is_new=not is_in_packages)
            else:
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
            bind(real, target, read_only=True)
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
                mount("overlay", self.root + real, options=options + attributes)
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
            bind(f"/dev/{name}", f"{self.root}/dev/{name}", read_only=True)
        for name, target in (("fd", ""), ("stdin", "/0"), ("stdout", "/1"), ("stderr", "/2")):
            os.symlink(f"/proc/self/fd{target}", f"{self.root}/dev/{name}")
        with contextlib.suppress(PermissionError):  # some containers allow none, and few mods need one
            mount("proc", f"{self.root}/proc", READ_ONLY | NO_SUID | NO_DEVICES)

    def _add_aliases(self) -> None:
        site = self.root + os.path.realpath(self._install.site_packages)
        package = self.root + os.path.realpath(self._install.package_dir)
        if not os.path.lexists(f"{site}/vllm"):  # an editable install
            os.mkdir(f"{site}/vllm")
            bind(package, f"{site}/vllm")
        for alias in self._aliases:
            if os.path.realpath(alias) != alias:
                continue  # a link on the way would lead our own writes out of the view
            os.makedirs(self.root + alias, exist_ok=True)
            bind(site, self.root + alias)
            programs = alias.partition("/lib/")[0] + "/bin"
            if not os.path.lexists(self.root + programs):
                for name in ("python", "python3"):
                    self._create(f"{programs}/{name}", python_shim(self._install))

    def _create(self, path: str, content: bytes) -> None:
        files.create_file(self.root + path, content, 0o755)
        self._own_files.add(path)

    def _compare(self, top: str, top_upper: str) -> None:
        folders = [(top, top_upper)]
        while folders:
            real, upper = folders.pop()
            was_folder = os.path.isdir(real) and os.path.realpath(real) == real
            had = set(names_or_empty(real) if was_folder else ())
            for name in had.difference(names_or_empty(self.root + real)):
                self._report_removed(f"{real}/{name}")
            for name in os.listdir(upper):
                path, written = f"{real}/{name}", f"{upper}/{name}"
                if stat.S_ISDIR(os.lstat(written).st_mode):
                    if os.path.islink(path) or os.path.isfile(path):
                        self._tally.note_special(path)
                    folders.append((path, written))
                elif os.path.lexists(self.root + path):  # else it is overlayfs's mark of a removal
                    self._report_written(path, written)

    def _report_removed(self, real: str) -> None:
        for path in _entries(real) if os.path.isdir(real) and not os.path.islink(real) else [real]:
            if not os.path.isfile(path):
                self._tally.note_special(path)
            elif self._tally.is_wanted(path, REMOVED_OUTSIDE, os.path.getsize(path)):
                self._tally.add(path, read_regular(path), None)

    def _report_written(self, real: str, written: str, is_new: bool = False) -> None:
        """Report a file that the script wrote to the tally. Its new version is at `written`.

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
        if self._tally.is_wanted(real, CHANGED_OUTSIDE if before else ADDED_OUTSIDE, size):
            self._tally.add(real, read_regular(real) if before else None, read_regular(written))
            self._tally.note_mode(real, before.st_mode if before else None, after.st_mode)


def _entries(top: str, skipped: Container[str] = ()) -> Iterator[str]:
    """Yield every path under `top` that is not a folder, without following links."""
    entries = files.walk(top, lambda entry: entry.path in skipped, files.ignore)
    return (entry.path for entry in entries if not files.is_folder(entry))


def _linked_files(tally: Tally) -> dict[str, str]:
    """The installed files that are links out of the packages, by their targets."""
    links = (path for root in tally.roots for path in _entries(root) if os.path.islink(path))
    targets = {os.path.realpath(link): link for link in links if os.path.isfile(link)}
    return {target: link for target, link in targets.items() if tally.logical(target) is None}
