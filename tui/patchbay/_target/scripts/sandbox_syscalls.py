"""The Linux calls that a sandbox needs and Python 3.9 does not wrap. Each raises OSError."""

from __future__ import annotations

import ctypes
import errno
import os
import signal

READ_ONLY, NO_SUID, NO_DEVICES, NO_EXEC = 1, 2, 4, 8
_REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 32, 1 << 12, 1 << 14, 1 << 18
_DETACH = 2
_NEW_MOUNTS, _NEW_HOST_NAME, _NEW_IPC = 1 << 17, 1 << 26, 1 << 27
_NEW_USERS, _NEW_PIDS, _NEW_NETWORK = 1 << 28, 1 << 29, 1 << 30
_SET_DEATH_SIGNAL, _SET_DUMPABLE, _DROP_CAPABILITY, _SET_NO_NEW_PRIVILEGES = 1, 4, 24, 38
_CAPABILITY_VERSION_3 = 0x20080522
_FILE_CAPABILITIES = (0, 1, 3, 4)  # CHOWN, DAC_OVERRIDE, FOWNER, FSETID: what root needs to edit any file
_PIVOT_ROOT = {"x86_64": 155, "aarch64": 41, "riscv64": 41, "ppc64le": 203, "s390x": 217}

_libc = ctypes.CDLL(None, use_errno=True)


def _call(name: str, *args: object, about: str | None = None) -> None:
    converted = [ctypes.c_ulong(arg) if isinstance(arg, int) else arg for arg in args]
    if getattr(_libc, name)(*converted) == -1:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number), about or name)


def isolate() -> None:
    """Leave the machine's mounts, network and IPC. The next child is process 1 of its own namespace."""
    spaces = _NEW_MOUNTS | _NEW_HOST_NAME | _NEW_IPC | _NEW_PIDS | _NEW_NETWORK
    uid, gid = os.geteuid(), os.getegid()
    try:
        _call("unshare", spaces)
    except PermissionError:
        _call("unshare", spaces | _NEW_USERS, about="a new namespace")
        for name, text in (("setgroups", "deny"), ("uid_map", f"0 {uid} 1"), ("gid_map", f"0 {gid} 1")):
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    _call("mount", None, b"/", None, _RECURSIVE | _PRIVATE, None, about="mount /")


def mount(kind: str, target: str, flags: int = NO_SUID | NO_DEVICES, options: str = "") -> None:
    name = kind.encode()
    _call("mount", name, os.fsencode(target), name, flags, options.encode(), about=f"mount {kind}")


def bind(source: str, target: str, read_only: bool = False) -> None:
    path = os.fsencode(target)
    flags = _BIND if read_only else _BIND | _RECURSIVE
    _call("mount", os.fsencode(source), path, None, flags, None, about=f"bind {source}")
    if read_only:
        kept = os.statvfs(target).f_flag & (NO_DEVICES | NO_EXEC)  # a user namespace may not lift these
        flags = _REMOUNT | _BIND | READ_ONLY | NO_SUID | kept
        _call("mount", None, path, None, flags, None, about=f"bind {source}")


def enter(root: str) -> None:
    """Make `root` the whole file system. Unlike chroot, this leaves no way back."""
    number = _PIVOT_ROOT.get(os.uname().machine)
    if number is None:
        raise OSError(errno.ENOSYS, f"not known on {os.uname().machine}", "pivot_root")
    _call("unshare", _NEW_MOUNTS)
    os.chdir(root)
    _call("syscall", number, b".", b".", about="pivot_root")
    _call("umount2", b".", _DETACH)
    os.chdir("/")


def drop_privileges() -> None:
    for capability in range(64):
        try:
            if capability not in _FILE_CAPABILITIES:
                _call("prctl", _DROP_CAPABILITY, capability, 0, 0, 0)
        except OSError as error:
            if error.errno != errno.EINVAL:  # past the last that this kernel has
                raise
    kept = sum(1 << capability for capability in _FILE_CAPABILITIES)
    _call("capset", (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0), (ctypes.c_uint32 * 6)(kept, kept))
    _call("prctl", _SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0)


def die_with_parent() -> None:
    _call("prctl", _SET_DEATH_SIGNAL, int(signal.SIGKILL), 0, 0, 0)


def forbid_tracing() -> None:
    _call("prctl", _SET_DUMPABLE, 0, 0, 0, 0)
