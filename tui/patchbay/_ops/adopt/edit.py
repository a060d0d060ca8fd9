"""`edit`: opens copies of the patched files in an editor, and saves the result as the patch."""

from __future__ import annotations

import glob
import os
import shutil
import stat
from collections.abc import Sequence
from typing import NamedTuple

from patchbay._catalog.catalog import Catalog
from patchbay._catalog.patch import Patch
from patchbay._diffs.differ import is_binary
from patchbay._edits.edit import Files
from patchbay._ops.catalog.definitions import ExecuteBits, Revision, execute_bits, new_revision, revise
from patchbay._ops.catalog.writer import require_free
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Environment, Scope, on_all, require_writable
from patchbay._ops.port.bases import record_bases
from patchbay._ops.port.fitting import (
    edits_in,
    fits,
    is_partly_on,
    patches_under,
    paths_of,
    tables_of,
    with_edits,
)
from patchbay._ops.port.merge.outcomes import new_syntax_error
from patchbay._ops.status import Reading, read
from patchbay._ops.trial import Build, try_apply
from patchbay._ops.user_folders import state_dir
from patchbay._ops.write.commit import Done, carry_out, dry_run_writes
from patchbay._ops.write.proposal import Payloads, propose
from patchbay._pipeline.proposing import interrupted_error
from patchbay._planning.change.plan import Intent, RefusedError
from patchbay._planning.names.check import distinct, new_name_problems
from patchbay._planning.state.status import State
from patchbay._target.core.errors import Hint, Message, PatchbayError, UsageError
from patchbay._target.core.install import digest, path_problem
from patchbay._target.system.files import create_file, is_within, read_if_present

MAX_FILES = 50


class Edited(NamedTuple):
    folder: str | None  # of the patch; None if nothing was changed
    is_new: bool
    notes: list[Message]
    done: list[Done]  # the write, where the patch was on
    collides_with: tuple[str, ...] = ()  # the applied patches that keep it from going on


class PatchEdit:
    """One edit of a patch, through copies of its files.

    Make one, run the editor on `copies`, then call `finish`. After a failure the copies are kept.
    """

    def __init__(
        self, scope: Scope, environments: Sequence[Environment], patch_id: str, paths: Sequence[str]
    ) -> None:
        self.id = patch_id
        self._scope = scope
        self._catalog = scope.catalog(missing_ok=True)
        readings = on_all(lambda environment: read(environment, self._catalog), environments)
        on = [reading for reading in readings if _is_on(reading, patch_id)]
        self._applied = [reading.environment for reading in on]
        require_writable(self._applied)
        self._reading = reading = (on or readings)[0]
        self._build = Build(reading.environment, reading.survey)
        self._form = _editable(reading, patch_id) if patch_id in reading.survey.ids else None
        if self._form is None:
            require_free(scope.own_catalog, patch_id)
        named = [self._logical(path) for path in paths]
        try:
            self._build.contents(named)
        except PatchbayError as error:
            raise UsageError(error.title, next_step="Name a text file, as in vllm/envs.py.") from None
        self._bits = execute_bits(tables_of(self._form, self._build)) if self._form else {}
        self._before, self._start, own = self._patched_files(named)
        self._paths = list(dict.fromkeys(named)) or own
        self._require_text()
        situation = repr([(path, digest(self._start[path])) for path in sorted(self._start)])
        self._folder = os.path.join(state_dir(), "edits", f"{patch_id}-{digest(situation.encode())[:8]}")

    def copies(self, start_over: bool = False) -> list[str]:
        """Makes the copies to edit, and returns their paths.

        Those left by an earlier try are reused, unless `start_over`.
        """
        if start_over:
            self.discard()
        for path in self._paths:
            if not os.path.lexists(self._copy(path)):
                mode = 0o755 if self._bits.get(path, (False, False))[1] else None
                create_file(self._copy(path), self._start[path] or b"", mode)
        return [self._copy(path) for path in self._paths]

    def discard(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def finish(self, dialogue: Dialogue, keep_caches: bool = False) -> Edited:
        wanted = {**self._start, **{path: self._saved(path) for path in self._paths}}
        bits = self._changed_bits(wanted)
        if wanted == self._start and not bits:
            self.discard()
            return Edited(None, self._form is None, self._other_copies(), [])
        try:
            revision, notes = self._checked(wanted, bits)
            catalog, intent = revision.catalog(self._catalog), Intent(on=(self.id,))
            payloads = Payloads(dialogue)
            if self._applied:
                self._try_swap(catalog, intent, payloads)
            _, folder, kept = revision.save(self._scope.own_catalog)
        except PatchbayError as error:
            error.details.append(f"Your edits are kept in {self._folder}.")
            error.steps.append(Hint("Go on with them", "edit", (self.id, *self._paths)))
            raise
        self.discard()
        notes += [*kept, *self._other_copies()]
        if not self._applied:
            survey = read(self._reading.environment, catalog).survey
            record_bases(survey, [self.id])
            return Edited(folder, self._form is None, notes, [], survey.status(self.id).collides_with)
        try:
            done = carry_out(
                self._applied,
                lambda: propose(self._applied, catalog, intent, payloads, "edit"),
                dialogue,
                keep_caches=keep_caches,
            )
        except PatchbayError as error:
            error.details.append(f"The patch's new version is saved in {folder}.")
            error.steps.append(Hint("Swap it in", "apply", (self.id,)))
            raise
        return Edited(folder, False, notes, done)

    def _try_swap(self, catalog: Catalog, intent: Intent, payloads: Payloads) -> None:
        try:
            dry_run_writes(propose(self._applied, catalog, intent, payloads, "edit"))
        except RefusedError as refusal:
            covers = self._reading.survey.status(self.id).covered_by
            if not (upper := tuple(other for other in covers if other in refusal.blockers)):
                raise
            ways: list[Message] = [
                Hint("Make the change in the upper patch", "edit", upper[:1]),
                Hint("Or take them off before you go on", "revert", (*covers, self.id)),
            ]
            title = (
                f"{', '.join(upper)} could not go back on top of the new {self.id}, so nothing was changed."
            )
            raise PatchbayError(title, next_step=ways) from refusal

    def _other_copies(self) -> list[Message]:
        """Notes on the copies left by unfinished edits of this patch that started from other contents."""
        pattern = glob.escape(self._folder.rpartition("-")[0]) + "-" + "[0-9a-f]" * 8
        return [
            f"An unfinished edit from another starting point was not used. Its copies are in {folder}"
            for folder in sorted(glob.glob(pattern))
        ]

    def _changed_bits(self, wanted: Files) -> ExecuteBits:
        """The execute bits of the copies that were given one, or lost it."""
        changed = {}
        for path in self._paths:
            was_executable, given = self._bits.get(path, (False, False))
            if wanted[path] is not None and bool(os.stat(self._copy(path)).st_mode & stat.S_IXUSR) != given:
                changed[path] = (was_executable, not given)
        return changed

    def _checked(self, wanted: Files, bits: ExecuteBits) -> tuple[Revision, list[Message]]:
        faults = filter(None, (new_syntax_error(path, self._start[path], wanted[path]) for path in wanted))
        if details := [f"{fault.path}:{fault.line}: {fault.text}" for fault in faults]:
            raise PatchbayError(f"{self.id} would not compile, so it was not changed.", details)
        if self._form is None:
            revision = new_revision(self.id, self._build, self._before, wanted, bits)
        else:
            revision = revise(self._form, self._build, self._before, wanted, bits)
        notes: list[Message] = []
        if not self._applied:  # A write reports these itself.
            changes = [(path, self._start[path], wanted[path]) for path in wanted]
            notes += map(str, distinct(new_name_problems(changes, self._build, {})))
        return revision, notes

    def _patched_files(self, named: list[str]) -> tuple[Files, Files, list[str]]:
        """The files before and after the patch, and the paths of those that an editor can open."""
        if self._form is None:
            shipped = self._build.contents(named)
            return shipped, shipped, []
        edits = edits_in(tables_of(self._form, self._build))
        below = try_apply(self._build, patches_under(self._reading.survey, self.id))
        before = self._build.with_files(below.files).contents([*paths_of(edits), *named])
        after = with_edits(before, edits, may_have_shipped=True)
        if after is None:
            way = Hint("Name the patch that it rests on in its `needs`, or port it", "port", (self.id,))
            raise PatchbayError(f"{self.id} does not fit this build by itself.", next_step=way)
        made = paths_of(edit for edit in edits if edit.download or edit.hooked_module)
        if stand_ins := [path for path in named if path in made]:
            way_out = f"Edit its patch.toml and files in {self._form.source}."
            raise UsageError(f"{stand_ins[0]} is downloaded or generated by the patch.", next_step=way_out)
        own = [path for path in paths_of(edits) if path not in made and after[path] is not None]
        return before, after, [path for path in own if not is_binary(after[path])]

    def _require_text(self) -> None:
        example = Hint("Name the files to edit", "edit", (self.id, "vllm/envs.py"))
        if not self._paths:
            why = "has no file that an editor can show" if self._form else "is a new patch, with no files yet"
            raise UsageError(f"{self.id} {why}.", next_step=example)
        if len(self._paths) > MAX_FILES:
            raise UsageError(f"That would open more than {MAX_FILES} files.", next_step=example)
        for path in self._paths:
            if is_binary(self._start[path]):
                raise UsageError(f"{path} is a binary file.", next_step=example)

    def _logical(self, written: str) -> str:
        """Turns a path that the operator typed into one that starts with its package.

        It also takes a path as a traceback gives it, or one that starts inside vLLM.
        """
        install, path = self._reading.environment.install, os.path.normpath(written)
        for folder, prefix in ((install.package_dir, "vllm/"), (install.site_packages, "")):
            if os.path.isabs(path) and path != folder and is_within(path, folder):
                path = prefix + os.path.relpath(path, folder)
        if problem := path_problem(path):
            raise UsageError(
                f"{written} {problem}.", next_step="Start it with a package, as in vllm/envs.py."
            )
        package = path.partition("/")[0]
        there = self._build.existing([path, package, f"vllm/{path}"])
        if path not in there and f"vllm/{path}" in there:
            return f"vllm/{path}"
        if package not in there and not (self._form and path in self._reading.survey.status(self.id).files):
            way = "Start the path with an installed package, as in vllm/envs.py."
            raise UsageError(f"There is no {written}, and no package called {package}.", next_step=way)
        return path

    def _copy(self, path: str) -> str:
        return os.path.join(self._folder, path)

    def _saved(self, path: str) -> bytes | None:
        """The edited copy's content, or None for no file: the copy was deleted, or is new and left empty."""
        content = read_if_present(self._copy(path))
        return None if not content and self._start[path] is None else content


def _is_on(reading: Reading, patch_id: str) -> bool:
    return patch_id in reading.survey.ids and reading.survey.status(patch_id).is_on


def _editable(reading: Reading, patch_id: str) -> Patch:
    if reading.ledger.interrupted:
        raise interrupted_error()
    status = reading.survey.status(patch_id)
    if (fits(status) and status.state is not State.UPSTREAM) or status.is_on or status.collides_with:
        return reading.survey.subjects.by_key[patch_id].patch
    way = status.hint
    if is_partly_on(reading.survey, patch_id):
        way = Hint("First fold the edits that were made to it", "capture", flags=("--into", patch_id))
    elif status.needs_port:
        way = Hint("First carry it to this build", "port", (patch_id,))
    title = f"{patch_id} is {status.state.value} here, so its files cannot be shown with it on."
    raise PatchbayError(title, [status.reason or ""], way)
