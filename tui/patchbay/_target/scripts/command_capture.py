"""Runs a command for real, and learns what it changed by comparing the files before and after."""

from __future__ import annotations

import os
import shutil
import signal
import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from typing import NamedTuple

from ..caches import hook
from ..core.errors import Hint, PatchbayError
from ..core.install import STORE_NAME, Install
from ..system import files, signals, subprocesses, tasks
from ..system.files import is_within, open_regular, path_and_cause, read_regular
from ..system.subprocesses import fork
from ..transaction import staged_files, write_lock
from ..transaction.staged_files import renew_time
from .effects import Effects, Tally
from .given_secrets import given_secrets
from .masking import Mask, masked_stderr, secrets_written
from .mod_run import python_shim, variables, watching_steps
from .side_effects import ADDED_OUTSIDE, CHANGED_OUTSIDE, LARGE_FILES, REMOVED_OUTSIDE

MAX_COPIED_FILE_BYTES = 16 << 20
MAX_COPIED_BYTES = 1 << 30  # vLLM's own files come first, then other Python sources
MAX_HELD_FILES = 512

_NOT_WATCHED = (staged_files.CACHE, STORE_NAME, ".git")
_COMPILED = (".so", ".a", ".cubin", ".fatbin")


class _FileState(NamedTuple):
    status: os.stat_result
    link: str | None
    content_status: os.stat_result | None  # of the plain file that it is or leads to


class Baseline:
    """Saves the files under `roots`, to tell later what changed and to put it back.

    Files are copied. Large and compiled ones are held open instead, so only a write in place loses them.
    """

    def __init__(self, roots: Iterable[str], first: str) -> None:
        self._roots = list(roots)
        self._was = dict(self._scan())
        self._copies: dict[str, tuple[int, int]] = {}  # offset and length in the spool
        self._held: dict[str, int] = {}
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115 - until `close`
        sizes = {path: was.content_status.st_size for path, was in self._was.items() if was.content_status}

        def rank(path: str) -> tuple[bool, bool]:
            return not is_within(path, first), not path.endswith(".py")

        try:
            for path in sorted(sizes, key=rank):
                with suppress(PermissionError, FileNotFoundError):
                    self._keep(path, sizes[path])
            self._spool.flush()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        while self._held:
            os.close(self._held.popitem()[1])
        with suppress(OSError):  # A full disk has been reported already.
            self._spool.close()

    def changed(self) -> list[str]:
        """Every file, link and folder that differs, each folder before what it holds."""
        now = dict(self._scan())
        return sorted(path for path in {*now, *self._was} if self._differs(path, now.get(path)))

    def mode(self, path: str) -> int | None:
        was = self._was.get(path)
        return None if was is None else (was.content_status or was.status).st_mode

    def link(self, path: str) -> str | None:
        return self._was[path].link if path in self._was else None

    def content(self, path: str) -> bytes | None:
        """The bytes that the file had. None if it was no file, or if they are lost."""
        if path in self._copies:
            offset, length = self._copies[path]
            return os.pread(self._spool.fileno(), length, offset)
        if not self._is_held_intact(path):
            return None
        os.lseek(self._held[path], 0, os.SEEK_SET)
        with open(self._held[path], "rb", closefd=False) as file:
            return file.read()

    def put_back(self, changed: list[str]) -> list[str]:
        """Restores these paths to what they were. Returns those that it could not, each with the cause."""
        failures = []
        steps = [(self._remove, path) for path in reversed(changed)]
        for step, path in steps + [(self._restore, path) for path in changed if path in self._was]:
            try:
                step(path)
            except OSError as error:
                failures.append(f"{path}: {error.strerror or error}")
        return failures

    def _scan(self) -> Iterator[tuple[str, _FileState]]:
        for root in self._roots:
            with suppress(PermissionError, FileNotFoundError):
                yield root, _FileState(os.lstat(root), None, None)
            for entry in files.walk(root, lambda child: child.name in _NOT_WATCHED, files.ignore):
                with suppress(PermissionError, FileNotFoundError):
                    link = os.readlink(entry.path) if entry.is_symlink() else None
                    content_status = entry.stat() if os.path.isfile(entry.path) else None
                    yield entry.path, _FileState(entry.stat(follow_symlinks=False), link, content_status)

    def _keep(self, path: str, size: int) -> None:
        offset = self._spool.tell()
        is_compiled = path.endswith(_COMPILED) or ".so." in os.path.basename(path)
        if size <= MAX_COPIED_FILE_BYTES and offset + size <= MAX_COPIED_BYTES and not is_compiled:
            self._copies[path] = (offset, self._spool.write(read_regular(path)))
        elif len(self._held) < MAX_HELD_FILES:
            self._held[path] = open_regular(path)[0]

    def _differs(self, path: str, now: _FileState | None) -> bool:
        was = self._was.get(path)
        if was is None or now is None or was.link != now.link or _access(was.status) != _access(now.status):
            return True
        if not was.content_status or not now.content_status:
            return was.content_status is not now.content_status
        if _stamp(was.content_status) != _stamp(now.content_status):
            return True
        return path in self._copies and read_regular(path) != self.content(path)

    def _is_held_intact(self, path: str) -> bool:
        was = self._was[path].content_status if path in self._held else None
        return was is not None and _stamp(os.fstat(self._held[path])) == _stamp(was)

    def _remove(self, path: str) -> None:
        """Removes a new entry, or one that changed between file and folder."""
        was = self._was.get(path)
        if not os.path.lexists(path):
            return
        is_folder = stat.S_ISDIR(os.lstat(path).st_mode)
        if was is None or is_folder != stat.S_ISDIR(was.status.st_mode):
            staged_files.drop_bytecode([path])
            (shutil.rmtree if is_folder else os.unlink)(path)

    def _restore(self, path: str) -> None:
        was = self._was[path]
        if stat.S_ISDIR(was.status.st_mode):
            os.makedirs(path, exist_ok=True)
            files.grant(path, _access(was.status))
            return
        staged = os.path.join(os.path.dirname(path), f".patchbay-{os.urandom(6).hex()}")
        try:
            if was.link is not None:
                os.symlink(was.link, staged)
                os.rename(staged, path)
            if was.content_status:
                self._restore_content(path, was.content_status, staged)
        finally:
            files.remove(staged)
        staged_files.drop_bytecode([path])

    def _restore_content(self, path: str, status: os.stat_result, staged: str) -> None:
        real = os.path.realpath(path) if self._was[path].link is not None else path
        now = os.lstat(real) if os.path.lexists(real) else None
        is_same_file = now is not None and (now.st_dev, now.st_ino) == (status.st_dev, status.st_ino)
        if now and is_same_file and _stamp(now) == _stamp(status) and path not in self._copies:
            files.grant(real, _access(status))
            return
        content = self.content(path)
        if content is None:
            raise OSError("it is large or compiled, so no copy was kept")
        differs = (
            now is None
            or not stat.S_ISREG(now.st_mode)
            or now.st_size != len(content)
            or read_regular(real) != content
        )
        if differs:
            if is_same_file and status.st_nlink > 1:
                # The command wrote through a hard link, into uv's cache. Only the same write mends that.
                with open(real, "wb") as file:
                    file.write(content)
            else:
                staged = os.path.join(os.path.dirname(real), os.path.basename(staged))
                files.write_durably([files.NewFile(staged, content, _access(status))])
                os.rename(staged, real)
        files.grant(real, _access(status))
        os.utime(real, ns=(status.st_atime_ns, status.st_mtime_ns))
        if differs:
            renew_time(real, path)


def _access(status: os.stat_result) -> files.Access:
    return files.Access(stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid)


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns


# A process that cleans up if Patchbay gets SIGKILL, which no signal handler can catch.


class Watchdog:
    """A forked process that calls `clean_up` once we are gone, unless it is dismissed first.

    `clean_up` gets the last number passed to `tell`, or 0. The process shares our open files, so a lock that
    we hold lasts until it is done. It is a fork because `clean_up` needs our memory. To end a child and no
    more, `ChildGuard` does without one.
    """

    def __init__(self, clean_up: Callable[[int], object]) -> None:
        reader, self._writer = os.pipe()
        self._pid = fork()
        if self._pid == 0:
            try:
                os.setsid()  # out of reach of what is sent to our group or terminal
                os.close(self._writer)
                with open(reader, "rb") as pipe:
                    numbers = pipe.read().split()
                clean_up(int(numbers[-1]) if numbers else 0)
            finally:
                os._exit(0)
        os.close(reader)

    def tell(self, number: int) -> None:
        os.write(self._writer, b"%d " % number)

    def dismiss(self) -> None:
        os.kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)
        os.close(self._writer)


def run(token: str, install: Install, argv: list[str], attached: bool, public: list[str]) -> Effects:
    """Runs the command, returns what it changed, and puts the packages back as they were.

    With `attached`, the command reads our stdin and writes to our stderr. Its output is masked either way.
    `public` names the values that it may write.
    """
    with ExitStack() as stack:
        stack.enter_context(tasks.running(token))
        stack.callback(os.close, write_lock.acquire(install.site_packages))
        put_hook_back = stack.enter_context(hook.unshared_cache(install))  # The command may start vLLM.
        tally = Tally(install)
        baseline = stack.enter_context(closing(take_baseline(install, tally)))
        scratch = stack.enter_context(tempfile.TemporaryDirectory())
        environment = {**os.environ, **script_variables(install, scratch)}
        environment.update(watching_steps(environment, scratch))
        output = stack.enter_context(tempfile.TemporaryFile())
        mark = subprocesses.new_mark()

        def after_a_kill(command: int) -> None:
            subprocesses.end_family(command, mark, 0, None)
            baseline.put_back(baseline.changed())
            put_hook_back()
            shutil.rmtree(scratch, ignore_errors=True)  # A failed step's words may be secret.

        watchdog = Watchdog(after_a_kill)
        stack.callback(watchdog.dismiss)
        # A first word such as TOKEN=value is a mistake, which the error must not repeat.
        mask = Mask({}, argv if "=" in argv[0] else argv[1:], os.environ)
        relay = stack.enter_context(ExitStack())
        descriptor = relay.enter_context(masked_stderr(mask, output)) if attached else output.fileno()
        try:
            child = subprocesses.Child(
                argv,
                environment=environment,
                mark=mark,
                attached=attached,
                stdin=None if attached else subprocesses.DEVNULL,
                stdout=descriptor,
            )
        except OSError as error:
            title = f"{mask.text(argv[0])} cannot be run: {error.strerror}."
            raise PatchbayError(title, next_step="For a script, write: -- bash SCRIPT") from error
        watchdog.tell(child.pid)

        changed: list[str] | None = None

        def put_back() -> None:
            child.stop()
            failures = baseline.put_back(baseline.changed() if changed is None else changed)
            put_hook_back()
            if failures:
                raise PatchbayError(
                    "The command made changes that could not be taken back.",
                    failures[:20],
                    [Hint("See them", "audit"), "Then reinstall those packages."],
                )

        signals.guard()
        signals.before_dying.append(put_back)
        try:
            status = child.wait()
            watchdog.tell(0)  # Another process may get its pid from now on.
            child.stop()
            changed = baseline.changed()
            compare(baseline, changed, tally)
        finally:
            with signals.uninterrupted():
                signals.before_dying.remove(put_back)
                put_back()
        relay.close()  # Its last words may still be on their way.
        done = tally.effects(status, subprocesses.tail_of(output), mask, scratch)
        given = given_secrets(argv, os.environ, done.changes)
        return done._replace(secrets=secrets_written(given, done.changes, public))


def take_baseline(install: Install, tally: Tally) -> Baseline:
    try:
        return Baseline(tally.roots, os.path.realpath(install.package_dir))
    except OSError as error:
        raise PatchbayError(
            "The packages could not be saved first, so the command was not run.",
            [path_and_cause(error)],
            f"Make room in {tempfile.gettempdir()}, or set TMPDIR.",
        ) from error


def script_variables(install: Install, shims: str) -> dict[str, str]:
    for name in ("python", "python3"):
        files.create_file(f"{shims}/{name}", python_shim(install), 0o755)
    programs = [shims, *([os.path.dirname(install.python)] if install.python else [])]
    path = os.pathsep.join([*programs, os.environ.get("PATH", os.defpath)])
    return {**variables(install, install.site_packages), "PATH": path}


def compare(baseline: Baseline, changed: list[str], tally: Tally) -> None:
    for path in changed:
        before = baseline.mode(path)
        after = os.stat(path) if os.path.exists(path) else None
        types = {stat.S_IFMT(mode) for mode in (before, after.st_mode if after else None) if mode}
        is_new_link = os.path.islink(path) and os.readlink(path) != baseline.link(path)
        if is_new_link or types not in ({stat.S_IFREG}, {stat.S_IFDIR}):
            tally.note_special(path)
        elif types == {stat.S_IFREG}:
            kind = CHANGED_OUTSIDE if after else REMOVED_OUTSIDE
            if before is None:
                kind = ADDED_OUTSIDE
            if not tally.is_wanted(path, kind, after.st_size if after else 0):
                continue
            content = baseline.content(path)
            if before is not None and content is None:
                tally.refuse(LARGE_FILES, path)
                continue
            tally.add(path, content, read_regular(path) if after else None)
            if after:
                tally.note_mode(path, before, after.st_mode)
