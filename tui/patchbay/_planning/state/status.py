"""What is reported of a patch, and what it asks of a build beyond the places that it edits."""

from __future__ import annotations

from enum import Enum
from shlex import join
from typing import NamedTuple

from patchbay._edits.edit import Finding
from patchbay._edits.kinds.runtime_hook import Starter
from patchbay._planning.state.bound_patch import BoundPatch
from patchbay._planning.state.stack_index import StackIndex
from patchbay._target.core.errors import Hint, Message
from patchbay._target.core.install import Install, Snapshot, digest
from patchbay._target.core.python_source import has_strings
from patchbay._target.core.versions import admits, is_source_build


class State(Enum):
    PRISTINE = "pristine"
    PATCHED = "patched"
    DRIFTED = "drifted"
    UPSTREAM = "upstream"
    INAPPLICABLE = "inapplicable"
    INVALID = "invalid"  # the patch itself cannot be read


class Verdict(NamedTuple):
    state: State
    reason: str | None = None
    findings: tuple[Finding, ...] = ()
    covered_by: tuple[str, ...] = ()
    collides_with: tuple[str, ...] = ()
    traces: bool = False  # some of it is on the disk, and did not ship
    incomplete: bool = False  # some of its files have the change, and others do not
    final: bool = False  # drift that --force does not overwrite
    hint: Hint | None = None
    needs_port: bool = False  # it was written for another build; nobody has edited it here


class Wiped(NamedTuple):
    """We applied the patch, and a reinstall or upgrade took it away."""

    applied_on: str | None  # the vLLM version
    left_behind: tuple[str, ...]
    fits: bool  # `apply --wiped` would put it back
    edited: tuple[str, ...] = ()  # files that it added, which outlived it with edits that no patch has


class PatchStatus(NamedTuple):
    id: str
    state: State
    reason: str | None
    title: str = ""
    about: str = ""
    files: tuple[str, ...] = ()
    source: str | None = None
    needs: tuple[str, ...] = ()
    covered_by: tuple[str, ...] = ()
    collides_with: tuple[str, ...] = ()
    outdated: bool = False  # an earlier text of the patch is applied
    lost: Wiped | None = None
    shadows: tuple[str, ...] = ()
    notes: tuple[Message, ...] = ()
    hint: Hint | None = None  # the next step that `reason` calls for
    needs_port: bool = False  # drifted because the release differs, and not because someone edited it
    misfits: tuple[str, ...] = ()  # a line for each hunk that does not fit
    idle: bool = False  # it is applied, but its hook cannot fire here
    wrong_mode: bool = False  # its lines are in, but an execute bit is not as it says

    @property
    def is_on(self) -> bool:
        return self.state is State.PATCHED or self.outdated or self.idle or self.wrong_mode

    @property
    def is_out_of_play(self) -> bool:
        """Whether this build leaves nothing to apply or revert."""
        return self.state in (State.UPSTREAM, State.INAPPLICABLE)

    @property
    def needs_force(self) -> bool:
        """Whether only --force can apply or revert it."""
        return self.state is State.DRIFTED and not self.outdated and not self.lost

    def would_change(self, on: bool) -> bool:
        """Whether applying it (if `on`) or reverting it (if not) would change anything."""
        return not (self.state is State.PATCHED or self.is_out_of_play) if on else self.is_on


# What a patch asks of a build, beyond the places that it edits.


def missing_package(subject: BoundPatch, snapshot: Snapshot) -> str | None:
    brought = {
        path.partition("/")[0]
        for edit in subject.edits
        if edit.creates
        for path in edit.paths
        if edit.tree or edit.hooked_module or path.partition("/")[2] in ("", "__init__.py")
    }
    for path in subject.paths:
        package = path.partition("/")[0]
        if package not in snapshot.packages and package not in brought:
            return f"{path}: {package} is not installed here. Install it, or leave this patch off."
    return None


def unmet_requirement(subject: BoundPatch, snapshot: Snapshot, stacks: StackIndex) -> str | None:
    for condition in subject.patch.requires:
        content = _beneath_patches(condition.path, snapshot, stacks)
        if not has_strings(condition.path, content, condition.strings):
            strings = " and ".join(f'"{text}"' for text in condition.strings)
            lack = "this build has no such file" if content is None else f"this build has no {strings} there"
            return f"{condition.path}: {lack}. {condition.why or 'Leave this patch off.'}"
    return None


def shipped_otherwise(
    subject: BoundPatch, snapshot: Snapshot, stacks: StackIndex, untouched: bool
) -> str | None:
    """Returns why the patch counts as upstream, if one of its `[[upstream]]` conditions holds.

    `untouched` says that none of the patch is in the files.
    """
    for condition in subject.patch.upstream_if:
        content = _beneath_patches(condition.path, snapshot, stacks)
        shipped = snapshot.shipped.get(condition.path)
        if condition.strings:
            proven = shipped == digest(content)
            found = has_strings(condition.path, content, condition.strings) and (proven or untouched)
        else:
            proven = found = bool(shipped)
        if found:
            doubt = "" if proven else " (the checksums from install time cannot confirm that)"
            advice = condition.why or "Nothing to do; the patch can be dropped."
            return f"{condition.path}: this release already has it{doubt}. {advice}"
    return None


def ruled_out_by_version(subject: BoundPatch, install: Install) -> str | None:
    wanted, version = subject.patch.versions, install.vllm_version
    if not wanted or not version or admits(wanted, version):
        return None
    reason = f"It is for vLLM {wanted}, and this is {version}."
    if is_source_build(install):  # pip would replace the build, and no index could give it back.
        return f"{reason} Leave it off, or use a build of such a version."
    command = join([install.python or "python3", "-m", "pip", "install", "vllm" + wanted.replace(" ", "")])
    return f"{reason} To change the version yourself: {command}"


def taken_tree(subject: BoundPatch, snapshot: Snapshot) -> tuple[str, str] | None:
    """A folder that the patch would add, and a file that is in it already."""
    for tree in subject.trees:
        for path, content in snapshot.files.items():
            if content is not None and path.startswith(tree + "/"):
                return tree, path
    return None


def _beneath_patches(path: str, snapshot: Snapshot, stacks: StackIndex) -> bytes | None:
    stack = stacks.at(path)
    return stack.base[path] if stack else snapshot.files.get(path)


# Detects a runtime hook that can never run. It must not read as patched, even with its files in place.


def why_idle(subject: BoundPatch, snapshot: Snapshot, install: Install, is_on: bool) -> str | None:
    """Why one of the patch's hooks cannot fire in this environment."""
    for edit in subject.edits:
        if not isinstance(edit, Starter) or not edit.hooked_module:
            continue
        if edit.function_problem:
            return f"Its hook cannot fire: {edit.function_problem}"
        if not install.reads_pth:
            return (
                f"Its hook cannot fire: {install.python or 'Python'} does not run the .pth files in "
                f"{install.site_packages}. Start vLLM from an environment that it is installed in, "
                "and patch that one."
            )
        # A patch that it needs may add the module.
        if not edit.module_is_absent or (subject.patch.needs and not is_on):
            continue
        stem = edit.hooked_module.replace(".", "/")
        paths = [*subject.paths, *(path for path, content in snapshot.files.items() if content is not None)]
        if not any(path == f"{stem}.py" or path.startswith(f"{stem}/") for path in paths):
            return f"Its hook cannot fire: this build has no module {edit.hooked_module}."
    return None
