"""Overlays: patched files in a folder of their own, and a receipt to check them by."""

from __future__ import annotations

import csv
import io
import json
import os
import shlex
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from patchbay._catalog.catalog import Catalog
from patchbay._ops.destination import OutputFolder, confirm_free, staged
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Environment, Scope, on_all
from patchbay._ops.status import read
from patchbay._ops.write.proposal import Payloads, judged, propose_from
from patchbay._pipeline.verdict import messages_of
from patchbay._planning.change.plan import Intent, Plan
from patchbay._planning.state.survey import Survey
from patchbay._planning.state.verdicts import ids_of
from patchbay._target.caches import hook
from patchbay._target.caches.hook_runtime import OVERLAY_SETTINGS
from patchbay._target.core import codec
from patchbay._target.core.errors import Hint, Message, PatchbayError, UsageError, option_hint
from patchbay._target.core.install import digest, in_workspace, path_problem
from patchbay._target.core.requests import Change
from patchbay._target.packages import bulk_reads, resolver
from patchbay._target.packages.bulk_reads import ListedFile
from patchbay._target.packages.snapshots import walk
from patchbay._target.system.files import MAX_METADATA_BYTES, cause_of, read_regular
from patchbay._target.transaction import compile_check, staged_files

NAME = "receipt.json"
SCHEMA = 1


@codec.stored("patches full target site_packages vllm_version builds covers input_sha256 output_sha256")
class Receipt(NamedTuple):
    patches: list[str]
    full: bool
    target: str
    site_packages: str
    vllm_version: str | None
    builds: dict[str, str]  # by package, a digest that tells one build of it from another
    covers: dict[str, str]  # each file or folder of the install that the overlay hides, and its real path
    input_sha256: dict[str, str]  # every file that the install had there
    output_sha256: dict[str, str]  # every file of the overlay

    def document(self) -> dict[str, Any]:
        return {"schema": SCHEMA, **codec.encode(self)}


def read_receipt(folder: str) -> Receipt:
    path = os.path.join(folder, NAME)
    try:
        document = json.loads(read_regular(path, MAX_METADATA_BYTES))
    except OSError as error:
        way = Hint("Name an overlay's folder, or make one", "overlay", ("ID",), flags=("--output", "DIR"))
        raise PatchbayError(f"Cannot read {path}: {cause_of(error)}.", next_step=way) from error
    except (ValueError, RecursionError) as error:
        raise _damaged(path, "it is not JSON") from error
    if not isinstance(document, dict) or not isinstance(document.get("schema"), int):
        raise _damaged(path, "it has no schema")
    if document["schema"] > SCHEMA:
        raise PatchbayError(f"{path} is from a newer Patchbay.", next_step="Upgrade Patchbay to check it.")
    try:
        receipt = codec.decode(Receipt, document)
    except codec.DecodeError as error:
        raise _damaged(path, str(error)) from error
    for key, value in codec.encode(receipt).items():
        if not _is_safe(value):
            raise _damaged(path, f"{key} is missing or malformed")
    return receipt


def _is_safe(value: object) -> bool:
    """Whether a field's paths stay inside a package, and its text is safe to print."""
    if isinstance(value, dict):
        return not any(map(path_problem, value)) and all(map(_is_safe, value.values()))
    if isinstance(value, list):
        return all(map(_is_safe, value))
    return not isinstance(value, str) or value.isprintable()


def _damaged(path: str, cause: str) -> PatchbayError:
    return PatchbayError(f"{path} is damaged: {cause}.", next_step="Build the overlay again.")


# Builds an overlay. The environment is only read.

_AS_MOD = ("--format", "mod", "--output", "mod")


class Overlay(NamedTuple):
    folder: str
    receipt: Receipt
    files: list[str]  # those that the patches touch
    notes: list[Message]

    @property
    def mounts(self) -> list[list[str]]:
        """The bind mounts for `docker run` or `podman run`, each as a flag and its value.

        A full overlay needs none.
        """
        covers = {} if self.receipt.full else self.receipt.covers
        return [_mount(os.path.join(self.folder, path), real) for path, real in covers.items()]

    @property
    def use(self) -> str:
        """What to paste into a shell."""
        if self.receipt.full:
            return f"PYTHONPATH={shlex.quote(self.folder)}"
        return " \\\n".join(map(shlex.join, self.mounts))


def build(
    environment: Environment,
    catalog: Catalog,
    ids: Sequence[str],
    output: str,
    dialogue: Dialogue,
    full: bool = False,
    local_files: Sequence[str] = (),
    force: bool = False,
) -> Overlay:
    output = confirm_free(output, environment)
    if full and os.pathsep in output:
        raise UsageError(f"PYTHONPATH cannot name {output}.", [], "Choose a path without a colon.")
    current, intent = read(environment, catalog), Intent(on=tuple(ids))
    # Once without downloads, so that what an overlay cannot hold is refused before any question is asked.
    for payloads in (None, Payloads(dialogue, local_files)):
        (write,) = propose_from([current], intent, payloads)
        assert write.plan is not None
        after = write.plan.after
        needed = after.subjects.with_needs(ids)
        patches = [patch for patch in needed if patch in after.ids and after.status(patch).is_on]
        changes = _changes(write.plan, patches)
        _refuse_unsupported(after, patches, changes, full)
    if not full:
        _refuse_unchecked_bytecode(environment, patches, changes)
    _compile(environment, changes)
    (write,) = judged([write._replace(force=force)])
    bits = {bit.path: bit.on for bit in write.request.bits}
    with staged(output) as root:
        receipt = _fill(OutputFolder(root), environment, patches, changes, bits, full, dialogue)
    notes = [*write.notes, *messages_of(write.findings)]
    notes += _other_changes_included(current.survey, patches, changes)
    if full:
        notes.append("It is a copy of this install, with whatever else is applied there.")
    if environment.link.host:
        notes.append(f"It is on this machine: copy it to {output} on the host that will use it.")
    return Overlay(output, receipt, [change.path for change in changes], notes)


def _changes(plan: Plan, patches: list[str]) -> list[Change]:
    """The files for the overlay: the plan's changes, and the files of patches that are applied already."""
    files = plan.after.snapshot.files
    paths = {path for patch in patches for path in plan.after.on_disk(patch).paths}
    standing = {path: Change(path, files[path], files[path]) for path in paths if files[path] is not None}
    changes = standing | {change.path: change for change in plan.changes}
    return [changes[path] for path in sorted(changes)]


def _refuse_unsupported(after: Survey, patches: list[str], changes: list[Change], full: bool) -> None:
    for patch_id in patches:
        if full and any("/" not in path and path.endswith(".pth") for path in after.on_disk(patch_id).paths):
            raise PatchbayError(
                f"{patch_id} is a runtime patch, which a whole package cannot carry, so nothing was written.",
                ["It starts from a .pth file, and Python reads none from a folder on PYTHONPATH."],
                "Build only the patched files, and use the bind mount that is printed.",
            )
    if outside := [change.path for change in changes if in_workspace(change.path)]:
        title = "An overlay cannot hold files in the server's working folder, so nothing was written."
        raise PatchbayError(title, outside, Hint("Make a mod instead", "export", tuple(patches), _AS_MOD))
    removed = [change.path for change in changes if change.after is None]
    if outside := [path for path in removed if "/" not in path]:
        title = "No overlay can remove a file that is outside every package, so nothing was written."
        raise PatchbayError(title, outside, "Apply or export this patch instead.")
    if removed and not full:
        raise PatchbayError(
            "A bind mount cannot remove a file, so nothing was written. The patches remove:",
            removed,
            option_hint("Write the whole package", "--full"),
        )
    if any(_package(change.path) == NAME for change in changes):
        raise PatchbayError(f"A patch adds {NAME}, as the overlay does.", [], "Rename the patch's file.")


def _refuse_unchecked_bytecode(environment: Environment, patches: list[str], changes: list[Change]) -> None:
    paths = [change.path for change in changes if change.before != change.after]
    if unchecked := environment.call(staged_files.unchecked_bytecode, paths):
        title = "Python would run this bytecode in place of the mounted files, so nothing was written."
        raise PatchbayError(title, unchecked, Hint("Make a mod instead", "export", tuple(patches), _AS_MOD))


def _compile(environment: Environment, changes: list[Change]) -> None:
    files = {path: after for path, before, after in changes if after is not None and after != before}
    if problems := environment.call(compile_check.compile_problems, files):
        title = "The patched code does not compile, so nothing was written."
        raise PatchbayError(title, problems, "Correct the patch, and build again.")


def _fill(
    folder: OutputFolder,
    environment: Environment,
    patches: list[str],
    changes: list[Change],
    bits: dict[str, bool],
    full: bool,
    dialogue: Dialogue,
) -> Receipt:
    link, install = environment
    changed = {change.path: change for change in changes}
    names = sorted({"vllm", *map(_package, changed)})
    # A wheel's libraries find those in NAME.libs by a path relative to themselves.
    places = [*names, *(f"{name}.libs" for name in names)] if full else list(changed)
    listed = link.call(bulk_reads.listing, install, places)
    _copy(folder, environment, [file for file in listed if file.path not in changed], dialogue)
    inputs = folder.digests()
    executable = {file.path for file in listed if file.executable}
    for path, before, after in changes:
        if before is not None:
            inputs[path] = digest(before)
        if after is not None:
            folder.append(path, after, bits.get(path, path in executable))
    # Whatever uses the overlay may share a cache with the install, so it brings the cache hook.
    hook_files = link.call(hook.overlay_files, install, list(changed), full)
    for path, content in hook_files.items():
        folder.append(path, content)
    outputs = folder.digests()
    covered = sorted({*names, *map(_package, outputs)}) if full else [*changed, *hook_files]
    receipt = Receipt(
        patches=patches,
        full=full,
        target=link.name,
        site_packages=install.site_packages,
        vllm_version=install.vllm_version,
        builds={name: build for name in names if (build := link.call(resolver.identity, install, name))},
        covers=link.call(bulk_reads.mount_points, install, covered),
        input_sha256=dict(sorted(inputs.items())),
        output_sha256=outputs,
    )
    folder.append(NAME, f"{json.dumps(receipt.document(), indent=2)}\n".encode())
    return receipt


def _copy(
    folder: OutputFolder, environment: Environment, files: list[ListedFile], dialogue: Dialogue
) -> None:
    executable = {file.path for file in files if file.executable}
    done, total = 0, sum(file.size for file in files)
    for pieces in bulk_reads.batches({file.path: file.size for file in files}):
        dialogue.progress("Copying the package", done, total)
        contents = environment.call(bulk_reads.read_pieces, pieces)
        for piece, content in zip(pieces, contents, strict=True):
            folder.append(piece.path, content, piece.path in executable)
            done += piece.size


def _other_changes_included(
    installed: Survey, patches: list[str], changes: list[Change]
) -> Iterator[Message]:
    for change in changes:
        stack = installed.stacks.at(change.path)
        if stack is None or change.before is None:
            continue
        applied = [key for key in ids_of(stack.present) if installed.status(key).is_on]
        if others := [key for key in applied if key not in patches]:
            yield f"{change.path} also carries {', '.join(others)}, as the install does."
        if change.path in installed.snapshot.shipped and not stack.reaches_shipped:
            yield Hint(f"{change.path} also carries edits that no patch explains; see them", "audit")


def _mount(source: str, target: str) -> list[str]:
    if ":" not in source + target:
        return ["-v", f"{source}:{target}:ro"]
    fields = io.StringIO()
    csv.writer(fields).writerow(["type=bind", f"src={source}", f"dst={target}", "readonly"])
    return ["--mount", fields.getvalue().rstrip()]


def _package(path: str) -> str:
    return path.partition("/")[0]


# Checks an overlay, and the install beneath it, against the receipt. Every byte is read.

BATCH_FILES = 200


class Checked(NamedTuple):
    receipt: Receipt
    altered: list[str]  # what is wrong with the folder, a sentence each
    beneath: list[tuple[Environment, list[str]]]  # and what has changed in each install

    @property
    def holds(self) -> bool:
        return not self.altered and not any(changes for _, changes in self.beneath)


def check(folder: str, scope: Scope, dialogue: Dialogue) -> Checked:
    """Compares the overlay's files, and the install beneath it, with the receipt.

    It uses the environments that `scope` names, or else the one that the overlay was built on.
    """
    receipt = read_receipt(folder)
    altered = list(_alterations(folder, receipt, dialogue))
    environments = scope.for_writing() if scope.env or scope.on else [_built_on(receipt, scope, altered)]
    changes = on_all(lambda node: list(_changes_beneath(node, receipt, dialogue)), environments)
    return Checked(receipt, altered, list(zip(environments, changes, strict=True)))


def _built_on(receipt: Receipt, scope: Scope, altered: list[str]) -> Environment:
    try:
        link = scope.link(receipt.target)
        installs, _ = link.discover(receipt.site_packages)
        if not installs:
            raise PatchbayError("There is no vLLM there.")
    except PatchbayError as error:
        raise PatchbayError(
            f"Cannot read the install beneath the overlay: {receipt.target} {receipt.site_packages}",
            [error.title, *error.details, *(f"In the overlay, {alteration}" for alteration in altered)],
            option_hint("Name the install to check it against", "--env", "PATH"),
        ) from error
    return Environment(link, installs[0])


def _alterations(folder: str, receipt: Receipt, dialogue: Dialogue) -> Iterator[str]:
    unreadable: dict[str, str] = {}
    paths = sorted({path.removeprefix("./") for path in walk(folder, ".", unreadable)} - {NAME})
    found = {}
    for number, path in enumerate(paths):
        dialogue.progress("Checking the overlay", number, len(paths) if receipt.full else None)
        try:
            found[path] = bulk_reads.digest_of(os.path.join(folder, path))
        except OSError as error:
            unreadable[path] = cause_of(error)
    yield from (f"{path} cannot be read: {cause}." for path, cause in unreadable.items())
    for path, how in _differences(receipt.output_sha256, found):
        if path not in unreadable:
            yield f"{path} {how}."


def _changes_beneath(environment: Environment, receipt: Receipt, dialogue: Dialogue) -> Iterator[str]:
    link, install = environment
    if install.vllm_version != receipt.vllm_version:
        yield f"vLLM was {receipt.vllm_version}, and is now {install.vllm_version}."
        return
    for name, build in receipt.builds.items():
        if link.call(resolver.identity, install, name) != build:
            yield f"{name} was replaced by another build."
    paths = [file.path for file in link.call(bulk_reads.listing, install, list(receipt.covers))]
    # The cache hook comes and goes with the install's own writes.
    hooks = {*hook.PATHS, OVERLAY_SETTINGS} - receipt.input_sha256.keys()
    paths = [path for path in paths if path not in hooks]
    found: dict[str, str] = {}
    for start in range(0, len(paths), BATCH_FILES):
        dialogue.progress("Checking the install", start, len(paths) if receipt.full else None)
        found |= link.call(bulk_reads.digests, install, paths[start : start + BATCH_FILES])
    for path, how in _differences(receipt.input_sha256, found):
        ours = path in found and found[path] == receipt.output_sha256.get(path)
        yield f"{path} {how}{', and equals the overlay: it is mounted or applied there' if ours else ''}."


def _differences(expected: dict[str, str], found: dict[str, str]) -> Iterator[tuple[str, str]]:
    for path in sorted(expected.keys() | found.keys()):
        if path not in found:
            yield path, "is missing"
        elif expected.get(path) != found[path]:
            yield path, "has changed" if path in expected else "is new"
