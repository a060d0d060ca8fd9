"""Builds an overlay. The environment is only read."""

from __future__ import annotations

import csv
import io
import json
import os
import shlex
from collections.abc import Iterator, Sequence

from patchbay._catalog.catalog import Catalog
from patchbay._ops.destination import OutputFolder, confirm_free, staged
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Environment
from patchbay._ops.overlay import receipt as receipts
from patchbay._ops.overlay.receipt import Receipt
from patchbay._ops.status import read
from patchbay._ops.write.proposal import Payloads, propose_from
from patchbay._planning.change.intent import Intent
from patchbay._planning.change.plan import Plan
from patchbay._planning.state.survey import Survey
from patchbay._planning.state.verdicts import ids_of
from patchbay._target.core.digests import digest
from patchbay._target.core.errors import PatchbayError, UsageError
from patchbay._target.core.hints import Hint, Message, option_hint
from patchbay._target.core.named_tuple import NamedTuple
from patchbay._target.core.paths import in_workspace
from patchbay._target.core.requests import Change
from patchbay._target.packages import bulk_reads, resolver
from patchbay._target.packages.bulk_reads import ListedFile, Piece
from patchbay._target.transaction import compile_check

BATCH_BYTES = 8 << 20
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
) -> Overlay:
    output = _checked_output(output, environment, full)
    current, intent = read(environment, catalog), Intent(on=tuple(ids))
    # Once without downloads, so that what an overlay cannot hold is refused before any question is asked.
    for payloads in (None, Payloads(dialogue, local_files)):
        (write,) = propose_from([current], intent, payloads)
        assert write.plan is not None
        after = write.plan.after
        needed = after.subjects.with_needs(ids)
        patches = [each for each in needed if each in after.ids and after.status(each).is_on]
        changes = _changes(write.plan, patches)
        _refuse_unfit(after, patches, changes, full)
    _compile(environment, changes)
    bits = {bit.path: bit.on for bit in write.request.bits}
    with staged(output) as root:
        receipt = _fill(OutputFolder(root), environment, patches, changes, bits, full, dialogue)
    notes = [*write.notes, *_carried_along(after, patches, changes)]
    if full:
        notes.append("It is a copy of this install, with whatever else is applied there.")
    if environment.link.host:
        notes.append(f"It is on this machine: copy it to {output} on the host that will use it.")
    return Overlay(output, receipt, [change.path for change in changes], notes)


def _checked_output(output: str, environment: Environment, full: bool) -> str:
    output = confirm_free(output, environment)
    if full and os.pathsep in output:
        raise UsageError(f"PYTHONPATH cannot name {output}.", [], "Choose a path without a colon.")
    return output


def _changes(plan: Plan, patches: list[str]) -> list[Change]:
    """The files for the overlay: the plan's changes, and the files of patches that are applied already."""
    files = plan.after.snapshot.files
    paths = {path for each in patches for path in plan.after.on_disk(each).paths}
    standing = {path: Change(path, files[path], files[path]) for path in paths if files[path] is not None}
    changes = standing | {change.path: change for change in plan.changes}
    return [changes[path] for path in sorted(changes)]


def _refuse_unfit(after: Survey, patches: list[str], changes: list[Change], full: bool) -> None:
    for patch_id in patches if full else ():
        if any("/" not in path and path.endswith(".pth") for path in after.on_disk(patch_id).paths):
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
    if any(_package(change.path) == receipts.NAME for change in changes):
        raise PatchbayError(
            f"A patch adds {receipts.NAME}, as the overlay does.", [], "Rename the patch's file."
        )


def _compile(environment: Environment, changes: list[Change]) -> None:
    files = {path: after for path, before, after in changes if after is not None and after != before}
    if problems := environment.link.call(compile_check.compile_problems, environment.install, files):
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
    outputs = folder.digests()
    covered = sorted({*names, *map(_package, outputs)}) if full else list(changed)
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
    folder.append(receipts.NAME, f"{json.dumps(receipt.document(), indent=2)}\n".encode())
    return receipt


def _copy(
    folder: OutputFolder, environment: Environment, files: list[ListedFile], dialogue: Dialogue
) -> None:
    executable = {file.path for file in files if file.executable}
    done, total = 0, sum(file.size for file in files)
    for pieces in _batches(files):
        dialogue.progress("Copying the package", done, total)
        contents = environment.link.call(bulk_reads.read_pieces, environment.install, pieces)
        for piece, content in zip(pieces, contents, strict=True):
            folder.append(piece.path, content, piece.path in executable)
            done += piece.size


def _batches(files: list[ListedFile]) -> Iterator[list[Piece]]:
    batch: list[Piece] = []
    size = 0
    for file in files:
        for offset in range(0, file.size or 1, BATCH_BYTES):
            batch.append(Piece(file.path, offset, min(BATCH_BYTES, file.size - offset)))
            size += batch[-1].size
            if size >= BATCH_BYTES:
                yield batch
                batch, size = [], 0
    if batch:
        yield batch


def _carried_along(after: Survey, patches: list[str], changes: list[Change]) -> Iterator[Message]:
    for change in changes:
        stack = after.stacks.at(change.path)
        if stack is None or change.before is None:
            continue
        others = [
            other for other in ids_of(stack.present) if other not in patches and after.status(other).is_on
        ]
        if others:
            yield f"{change.path} also carries {', '.join(others)}, as the install does."
        if change.path in after.snapshot.shipped and not stack.reaches_shipped:
            yield Hint(f"{change.path} also carries edits that no patch explains; see them", "audit")


def _mount(source: str, target: str) -> list[str]:
    if ":" not in source + target:
        return ["-v", f"{source}:{target}:ro"]
    fields = io.StringIO()
    csv.writer(fields, lineterminator="").writerow(
        ["type=bind", f"src={source}", f"dst={target}", "readonly"]
    )
    return ["--mount", fields.getvalue()]


def _package(path: str) -> str:
    return path.partition("/")[0]
