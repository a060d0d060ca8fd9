"""What a patch asks of a build, beyond the places that it edits."""

from __future__ import annotations

from patchbay._planning.state.bound_patch import BoundPatch
from patchbay._planning.state.stack_index import StackIndex
from patchbay._target.core.digests import digest
from patchbay._target.core.install import Install, Snapshot
from patchbay._target.core.string_literals import has_strings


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
    if not wanted or not version:
        return None
    from shlex import join

    from patchbay._target.core.builds import is_source_build
    from patchbay._target.core.versions import admits

    if admits(wanted, version):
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
