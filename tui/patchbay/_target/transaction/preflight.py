"""Every reason to refuse a write, found before the first byte of it."""

from __future__ import annotations

import os
import pwd
import sys
from collections.abc import Iterator, Sequence

from ..core.errors import DeniedError, Hint, Message, PatchbayError, StaleError
from ..core.install import Install, digest
from ..core.requests import Change, Request
from ..packages import snapshots
from ..packages.resolver import Packages, workspace_of, workspace_used
from ..store import history
from ..store.store_files import Store, StoreState
from ..system import files
from ..system.files import mounts_in
from . import compile_check, staged_files
from .staged_files import Permissions, file_at, parents

_PLAN_AGAIN = "Run it again, to plan from what is there now."

_ELSEWHERE = Hint(
    "Mount it writable, or build the patched files elsewhere", "overlay", ("ID",), flags=("--output", "DIR")
)


def check_request(install: Install, store: Store, state: StoreState, request: Request) -> list[str]:
    """Checks that the write can be made. Raises PatchbayError, or returns notes for the operator."""
    _confirm_history(install, store, state, request)
    places = Packages(install)
    real = {change.path: places.real_path(change.path) for change in request.changes}
    _refuse_collisions(request, real)
    confirm_files(install, request)
    changes = [change for change in request.changes if change.before != change.after]
    written = [*(change.path for change in changes), *Permissions(places, store, state, request).new_modes]
    notes = _confirm_writable(store, {path: real[path] for path in written if path not in request.elsewhere})
    notes += _confirm_workspace(install, state, request)
    if request.action in ("undo", "redo") or install.is_on_host:
        return notes
    return notes + _confirm_compiles(install, changes, request.action)


def check_hook(install: Install, store: Store, changes: Sequence[Change]) -> list[str]:
    """As `check_request`, for the changes to the cache hook that go with it."""
    real = {change.path: os.path.join(install.site_packages, change.path) for change in changes}
    return _confirm_writable(store, real) if real else []


def leaves_it_to_hosts(install: Install, request: Request) -> bool:
    """Whether a container that cannot be written to can stay out of this write. It still checks the code."""
    changes = [change for change in request.changes if change.before != change.after]
    if os.access(install.site_packages, os.W_OK) or any(c.path not in request.elsewhere for c in changes):
        return False
    if request.action not in ("undo", "redo"):
        _confirm_compiles(install, changes, request.action)
    return True


def confirm_idle(install: Install, request: Request) -> None:
    """For a node with nothing to change: raises StaleError if what it was planned from has changed."""
    _confirm_newest(Store(install.site_packages).state(), request)
    confirm_files(install, request)


def confirm_files(install: Install, request: Request) -> None:
    places = Packages(install)

    def found(path: str) -> bytes | None:
        return file_at(places.real_path(path))

    here = [change for change in request.changes if change.path not in request.elsewhere]
    moved = {change.path for change in here if found(change.path) != change.before}
    moved |= {path for path, planned in request.relies_on if digest(found(path)) != planned}
    if moved:
        raise StaleError(
            "Files changed after this was planned, so nothing was written.", sorted(moved), _PLAN_AGAIN
        )


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"uid {uid}"


def _confirm_workspace(install: Install, state: StoreState, request: Request) -> list[str]:
    """Refuses to forget a patch whose files are in another workspace. Applying it anew only says so."""
    notes = []
    for patch_id, record in request.records.items():
        kept = state.remembered.get(patch_id)
        folder = workspace_used(install, kept.identities) if kept else None
        if folder is None or folder == workspace_of(install):
            continue
        if record is None:
            raise PatchbayError(
                f"{patch_id} has its files in another workspace, so nothing was written.",
                [f"They are in {folder}, and a variable names {workspace_of(install)}."],
                "Unset PATCHBAY_WORKSPACE and WORKSPACE_DIR, or set them to that folder.",
            )
        notes.append(f"The files that {patch_id} put in {folder} stay there, and Patchbay forgets them.")
    return notes


def _confirm_newest(state: StoreState, request: Request) -> None:
    if request.planned_after not in (None, state.last):
        raise StaleError(
            "Another write finished after this was planned, so nothing was written.", [], _PLAN_AGAIN
        )


def _confirm_history(install: Install, store: Store, state: StoreState, request: Request) -> None:
    _confirm_newest(state, request)
    moved = request.after_entry not in (None, state.last)
    if request.steps is not None and not moved:
        if request.action == "redo":
            top = history.next_to_redo(store, state) if state.stacks.redo else None
        else:
            top = store.finished(state.stacks.undo) if state.stacks.undo else None
        moved = top is None or top.entry.number != request.steps
        if top and not moved:
            history.refuse_another_build(install, top, request.action)
    if moved:
        # Not a StaleError: planned again, an undo would take back the other operator's write.
        raise PatchbayError(
            "Another write finished after this was planned, so nothing was written.",
            next_step=Hint("See what it did", "log"),
        )


def _refuse_collisions(request: Request, real: dict[str, str]) -> None:
    resolved = {folder: os.path.realpath(folder) for folder in map(os.path.dirname, real.values())}
    seen: dict[tuple[str, str], str] = {}
    after = {change.path: change.after for change in request.changes}
    leaving = {path for path, content in after.items() if content is None}
    emptied = {parent for path in leaving for parent in parents(path)}
    filled = {parent for path in after.keys() - leaving for parent in parents(path)}
    problems = []
    for change in request.changes:
        folder, name = os.path.split(real[change.path])
        if (resolved[folder], name) in seen:
            problems.append(f"{change.path} and {seen[resolved[folder], name]} are one file.")
        seen[resolved[folder], name] = change.path
        place = real[change.path]
        is_folder = os.path.isdir(place) and not os.path.islink(place)
        if is_folder and change.path in emptied and change.after is not None:
            problems += [
                f"{change.path} is to become a file, and that folder also holds {path}."
                for path in _files_left_in(change.path, place, leaving, emptied)
            ]
        elif is_folder and change.path in leaving and (change.path in emptied or change.path in filled):
            continue  # It has become a folder already.
        elif os.path.exists(place) and not os.path.isfile(place):
            problems.append(f"{change.path} is a folder or a special file.")
        for parent in reversed(parents(change.path)):
            is_file = os.path.lexists(folder) and not os.path.isdir(folder)
            if (parent not in leaving and change.after is not None) if parent in real else is_file:
                problems.append(f"{change.path} needs {parent} to be a folder, and it is a file.")
            folder = os.path.dirname(folder)
    if problems:
        raise PatchbayError(
            "These paths cannot hold the files, so nothing was written.",
            problems,
            "Move aside what is in the way, or correct the paths in the patch.",
        )


def _files_left_in(path: str, folder: str, leaving: set[str], emptied: set[str]) -> Iterator[str]:
    """What would be left in a folder, bytecode aside, once the write has removed its files."""
    for name in files.names_if_present(folder):
        inner, real = f"{path}/{name}", os.path.join(folder, name)
        if inner in emptied and not os.path.islink(real):
            yield from _files_left_in(inner, real, leaving, emptied)
        elif inner not in leaving and name != staged_files.CACHE:
            yield inner


def _confirm_writable(store: Store, real: dict[str, str]) -> list[str]:
    me = os.geteuid()
    folders = {store.objects, store.history, store.folder}
    folders |= {
        os.path.dirname(path) for path in (*real.values(), *staged_files.cached_bytecode(real.values()))
    }
    obstacles: dict[Message, list[str]] = {}  # by the way forward
    become = "Run it as root or as the owner."
    for folder in sorted({_nearest_existing(folder) for folder in folders}):
        if os.statvfs(folder).f_flag & os.ST_RDONLY:
            obstacles.setdefault(_ELSEWHERE, []).append(f"{folder} is on a read-only file system.")
        elif not os.access(folder, os.R_OK | os.W_OK | os.X_OK, effective_ids=True):
            owner = user_name(os.stat(folder).st_uid)
            problem = f"{folder} belongs to {owner}, and {user_name(me)} may not write to it."
            obstacles.setdefault(become, []).append(problem)
    notes = []
    mounts = _mount_points()
    for path, file in real.items():
        if not os.path.lexists(file):
            continue
        status = os.lstat(file)
        folder, name = os.path.split(file)
        if name in mounts and os.path.realpath(folder) in mounts[name]:
            way = "Change the file that is mounted there, or start the container without that mount."
            obstacles.setdefault(way, []).append(f"{path} is bind-mounted, so it cannot be replaced.")
        elif me not in (0, status.st_uid) and not obstacles:
            problem = f"{path} belongs to {user_name(status.st_uid)}; {user_name(me)} could not keep that."
            obstacles[become] = [problem]
        elif me != 0 and status.st_gid not in (os.getegid(), *os.getgroups()):
            notes.append(f"{path} may lose its group {status.st_gid}, which {user_name(me)} is not in.")
    if obstacles:
        raise (DeniedError if become in obstacles else PatchbayError)(
            "This environment cannot be written to, so nothing was written.",
            [problem for problems in obstacles.values() for problem in problems],
            list(obstacles),
        )
    return notes


def _nearest_existing(folder: str) -> str:
    while not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    return folder


def _mount_points() -> dict[str, set[str]]:
    """The folders in which each name is mounted. A bind mount can share its parent's device number."""
    mounts: dict[str, set[str]] = {}
    for _, _, point in mounts_in(files.read_if_present("/proc/self/mountinfo") or b""):
        folder, name = os.path.split(point)
        mounts.setdefault(name, set()).add(folder)
    return mounts


def _confirm_compiles(install: Install, changes: list[Change], action: str) -> list[str]:
    sources = {c.path: c.after for c in changes if c.after is not None and c.path.endswith(".py")}
    shipped = snapshots.snapshot(install, list(sources)).shipped if sources else {}
    new = {path: source for path, source in sources.items() if digest(source) != shipped.get(path)}
    failures = compile_check.failures(install, new)
    is_theirs = compile_check.usable_python(install) is not None
    version = install.python_version if is_theirs else "{}.{}".format(*sys.version_info)
    if failures:
        python = f"Python {version}" if version else "its Python"
        failing = [change for change in changes if change.path in {failure.path for failure in failures}]
        raise PatchbayError(
            f"The result does not compile under {python}, so nothing was written.",
            [failure.sentence for failure in failures],
            _compile_hints(install, failing, action),
        )
    if new and not is_theirs:
        return [f"This folder has no interpreter, so the code was compiled with Patchbay's Python {version}."]
    return []


def _compile_hints(install: Install, failing: list[Change], action: str) -> list[Message]:
    """The next steps to suggest when the result does not compile.

    The patch is at fault only if it is going on, and the file compiles without it.
    """
    present = {change.path: change.before for change in failing if change.before is not None}
    if broken := compile_check.compile_errors(install, present):
        causes = [f"{path} was broken before this change ({why})." for path, why in broken.items()]
        return [*causes, Hint("Correct that by hand, or put the original back", "restore", tuple(broken))]
    if action == "revert" and present:
        cause = "Another change in the file needs the lines that would come off."
        return [cause, Hint("Put the whole original back", "restore", tuple(present))]
    return ["Correct the patch; the line numbers are those of the patched files."]
