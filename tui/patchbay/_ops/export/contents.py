"""Gathers what goes into an export: the patches, what they rest on, and what they change on each build."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from patchbay._catalog.catalog import Catalog
from patchbay._catalog.forms import form_digest, manifest_name, whole_folder
from patchbay._catalog.journal_record import shareable_patch
from patchbay._catalog.patch import Patch
from patchbay._edits.edit import Files
from patchbay._edits.python.source_edit import StructuralEdit
from patchbay._edits.text import Text, decode
from patchbay._mod.bundle import Bundle, BundledPatch, Guard, Hunks, downloads_of
from patchbay._ops.dialogue import CancelledError
from patchbay._ops.port.bases import known_functions, record_bases, recorded_base
from patchbay._ops.status import Reading, read, require_known
from patchbay._ops.write.proposal import Payloads, Write, judged, propose_from
from patchbay._pipeline.reading import EnvironmentLayout
from patchbay._pipeline.verdict import messages_of, run_faults
from patchbay._planning.change.plan import Intent, Plan, RefusedError
from patchbay._planning.state.bound_patch import BoundPatch, bottom_first, gather
from patchbay._planning.state.status import State, missing_package
from patchbay._planning.state.survey import Survey
from patchbay._target.core.errors import Hint, Message, PatchbayError, option_hint
from patchbay._target.core.install import digest
from patchbay._target.core.requests import Change
from patchbay._target.core.text import decoded, public_text
from patchbay._target.transaction import compile_check


class ChangedFile(NamedTuple):
    change: Change
    executable: tuple[bool, bool]  # before and after


class Commit(NamedTuple):
    """What one patch changes, on top of those before it."""

    patch: Patch
    files: list[ChangedFile]


class Contents(NamedTuple):
    bundle: Bundle
    ids: list[str]  # the patches that change something, on any of the builds
    versions: list[str]  # of vLLM, that it is made for
    commits: list[Commit]  # on the exporting build, as are `files`
    files: list[ChangedFile]
    notes: tuple[Message, ...]
    base_image: str | None = None  # for a Dockerfile's FROM


class _Applied(NamedTuple):
    """The patches, applied in memory to one build."""

    base: Survey  # the build without them
    plan: Plan
    write: Write


def gather_contents(
    name: str,
    reading: Reading,
    ids: Sequence[str],
    payloads: Payloads,
    releases: Sequence[str] = (),
    every_form: bool = True,
    force: bool = False,
    is_ordered: bool = False,
) -> Contents:
    """Plan these patches on this build and on `releases`, and collect what an export needs.

    The patches need not be applied. Those that are keep their order, unless `ids` `is_ordered`. Nothing is
    written to the environment.
    """
    require_known(ids, [reading])
    exporter = _Exporter(reading, ids, payloads, is_ordered)
    builds = [exporter.on_this_build(), *map(exporter.on_release, dict.fromkeys(releases))]
    for build in builds:
        _check_compiles(reading, build)
    (base, plan, _), notes = builds[0], exporter.notes
    for build in builds:  # Each by itself: they are no nodes, and are meant to differ.
        notes += messages_of(judged([build.write._replace(force=force)])[0].findings)
    record_bases(plan.after, plan.applied)  # So `matrix` knows each hunk's function, as the export does.
    commits = [_commits(build) for build in builds]
    for patch_id in sorted(set(exporter.ids) - {commit.patch.id for commit in commits[0]}):
        if base.status(patch_id).state is State.UPSTREAM:
            notes.append(f"{patch_id} is upstream: this release already has it, so it changes nothing here.")
        else:
            notes.append(f"{patch_id} repeats another patch's change, so it changes nothing here.")
    changing = list(dict.fromkeys(commit.patch.id for series in commits for commit in series))
    if not changing:
        way = "Export from a build that lacks the change."
        raise PatchbayError("There is nothing to export.", notes, way)
    versions = [build.base.install.vllm_version for build in builds]
    if every_form:
        versions += [form.base for form in exporter.complete_other_forms(builds)]
    made_for = list(dict.fromkeys(filter(None, versions)))
    # The order that the planner found, with each patch that it skipped left in its place.
    planned = iter(plan.steps)
    order = [next(planned) if patch_id in plan.steps else patch_id for patch_id in exporter.ids]
    faults = run_faults(reading.environment, plan.after, plan.applied).values()
    lacking = sorted({problem.name for problems in faults for problem in problems})
    shipped = [patch_id for patch_id in order if patch_id not in plan.applied]
    patches = list(map(exporter.bundled, order))
    bundle = Bundle(name, patches, exporter.rivals(), made_for, lacking, shipped=shipped)
    forms = (form for one in patches for form in one.patch.forms)
    notes += dict.fromkeys(f"{form.id}: {caveat}" for form in forms for caveat in form.caveats)
    before, after = set(base.snapshot.executable), set(plan.after.snapshot.executable)
    files = [ChangedFile(change, (change.path in before, change.path in after)) for change in plan.changes]
    return Contents(bundle, changing, made_for, commits[0], files, tuple(notes))


class _HunkRecorder(Hunks):
    """Computes each hunk with LibCST as it is asked for, and keeps it for the mod."""

    def new_text(self, edit: StructuralEdit, text: Text) -> str | None:
        guard = Guard.of(edit, text)
        if guard not in self.known and text.can_hold(edit.new_code):
            start, end, _ = edit.site(text)
            above, below, result = text.body[:start], text.body[end:], decode(edit.apply_text(text)).body
            if result.startswith(above) and result.endswith(below):
                self.known[guard] = result[start : len(result) - len(below)]
        return self.known.get(guard)

    def record(self, patch: BoundPatch, files: Files) -> bool:
        """Make the patch's edits in `files`, first reverting any that is there. False if a hunk is missed."""
        files = {path: files.get(path) for path in patch.paths}
        for edit in self.attach(patch).edits:
            if not edit.fits(files, None) and edit.is_applied(files, None):
                files = {**files, **next(edit.revert(files, None), {})}
            if edit.fits(files, None):
                files = {**files, **edit.apply(files)}
            elif edit.costly:
                return False
        return True


class _Exporter:
    def __init__(self, reading: Reading, ids: Sequence[str], payloads: Payloads, is_ordered: bool) -> None:
        survey, known = reading.survey, set(reading.survey.ids)
        order = bottom_first(ids, survey.rests_on) if is_ordered else survey.in_order(ids)
        self.ids = [patch_id for patch_id in order if patch_id in known]
        self.notes: list[Message] = []
        self._reading = reading
        self._payloads = payloads
        self._hunks = {patch_id: _HunkRecorder({}) for patch_id in self.ids}
        patches = survey.subjects.by_key  # One that cannot be read is refused by the planner.
        self._catalog = Catalog((), {key: patches[key].patch for key in self.ids if key in patches}, {}, {})
        needed = set(survey.subjects.with_needs(ids))
        if beneath := ", ".join(patch_id for patch_id in self.ids if patch_id not in needed):
            self.notes.append(f"These patches lie on top of {beneath}, so the export has that too.")

    def on_this_build(self) -> _Applied:
        """Plan the patches without this build's other patches, as in a fresh container; else among them."""
        reading, survey = self._reading, self._reading.survey
        applied = [patch_id for patch_id in survey.ids if survey.status(patch_id).is_on]
        ours = [patch_id for patch_id in applied if patch_id in self._hunks]
        others = [patch_id for patch_id in applied if patch_id not in self._hunks]
        self._reuse_downloads(applied)
        try:
            alone = self._apply(reading, self.ids, reverted=applied)
        except RefusedError:
            if not others:
                raise
            self.notes.append(
                f"It fits only on top of patches that it leaves out (among {', '.join(others)}). "
                "Export them too."
            )
            return self._apply(reading, self.ids, reverted=ours)
        if others and any(recorder.known for recorder in self._hunks.values()):
            with suppress(PatchbayError):  # The mod may run beside those patches, and need other hunks there.
                self._apply(reading, self.ids, reverted=ours)
        return alone

    def on_release(self, version: str) -> _Applied:
        """Plan the patches on a release, porting in memory those that do not fit and need no answers."""
        from patchbay._ops.fetch.releases import Release, check_with_index
        from patchbay._ops.port.porter import ported_catalog

        catalog, dialogue = self._catalog, self._payloads.dialogue
        self.notes += check_with_index(version, dialogue).warnings
        release = Release(version, dialogue)
        reading, flags = read(release.environment(), catalog), ("--release", release.version)
        outside = _outside_vllm(reading.survey, self.ids)
        ids = [patch_id for patch_id in self.ids if patch_id not in outside]
        if outside:
            self.notes.append(
                f"No form for vLLM {release.version} was made of {', '.join(sorted(outside))}, "
                "since its wheel does not hold the package that is patched."
            )
        with suppress(RefusedError):
            return self._apply(reading, ids)
        self._catalog = ported = ported_catalog(reading, catalog, ids, dialogue)
        try:
            build = self._apply(read(reading.environment, ported), ids)
        except RefusedError as refusal:
            stuck = tuple(dict.fromkeys(problem.patch for problem in refusal.problems))
            details = []
            for problem in refusal.problems:
                details += [f"{problem.patch} {problem.headline}.", *problem.details]
            raise PatchbayError(
                f"{', '.join(stuck)} cannot be applied to vLLM {release.version}, so nothing was exported.",
                details,
                [Hint("Carry it over first", "port", stuck, flags), "Or leave that release out."],
            ) from refusal
        new = tuple(key for key in ids if len(ported.patches[key].forms) > len(catalog.patches[key].forms))
        lead = f"Ported to vLLM {release.version} for this export only: {', '.join(new)}. Keep the port"
        self.notes.append(Hint(lead, "port", new, flags))
        return build

    def complete_other_forms(self, builds: Sequence[_Applied]) -> list[Patch]:
        """Get the downloads and hunks of the forms that no build took, and return the complete ones."""
        complete = []
        for patch in self._catalog.patches.values():
            used = {form_digest(build.base.subjects.by_key[patch.id].patch) for build in builds}
            for form in sorted(patch.forms, key=lambda form: form.form_folder):
                if form_digest(form) in used:
                    continue
                try:
                    self._complete(form._replace(other_forms=()))
                    complete.append(form)
                except CancelledError:
                    raise
                except PatchbayError as error:
                    name = f"for vLLM {form.base}" if form.base else "in its patch.toml"
                    self.notes.append(f"The mod cannot apply {patch.id}'s form {name}. {error.title}")
                    self.notes += error.steps
        return complete

    def bundled(self, patch_id: str) -> BundledPatch:
        patch, folder = shared(self._catalog.patches[patch_id])
        return BundledPatch(patch, folder, self._payloads.fetched, self._hunks[patch_id].known)

    def rivals(self) -> list[BundledPatch]:
        """Bundle the patches that conflict with these, so that a mod detects them with no history."""
        known, ids = self._reading.survey.subjects, set(self.ids)
        named = {rival for patch in self._catalog.patches.values() for rival in patch.conflicts}
        rivals = [
            key
            for key, bound in sorted(known.by_key.items())
            if key == bound.patch.id and (key in named or not ids.isdisjoint(bound.patch.conflicts))
        ]
        keys = [key for key in known.with_needs(rivals) if key in known.by_key and key not in ids]
        return [BundledPatch(*shared(known.by_key[key].patch), {}, {}) for key in keys]

    def _apply(self, reading: Reading, ids: Sequence[str], reverted: Sequence[str] = ()) -> _Applied:
        """Plan applying `ids` with the edits that a mod has, after reverting some patches in memory."""
        base = reading.survey
        if reverted:
            base = self._plan(reading, base, Intent(off=tuple(reverted), force=True)).plan.after
        patches = base.subjects.by_key
        by_key = {key: self._hunks[key].attach(patches[key]) for key in self.ids if key in patches}
        recording = Survey(base.subjects._replace(by_key={**patches, **by_key}), base.snapshot, base.install)
        applied = self._plan(reading, recording, Intent(on=tuple(ids)))
        known = {
            key: self._catalog.patches[key].knowing(known_functions(applied.plan.after, key)) for key in ids
        }
        self._catalog = self._catalog._replace(patches={**self._catalog.patches, **known})
        for patch_id in ids:  # What shipped in this build may be lacking in another.
            if _is_structural(patches[patch_id].patch):
                self._hunks[patch_id].record(patches[patch_id], base.snapshot.files)
        return applied

    def _plan(self, reading: Reading, survey: Survey, intent: Intent) -> _Applied:
        (write,) = propose_from([reading._replace(survey=survey)], intent, self._payloads)
        assert write.plan is not None
        return _Applied(survey, write.plan, write)

    def _complete(self, form: Patch) -> None:
        from patchbay._ops.fetch.releases import Release

        if downloads := downloads_of(form):
            self._payloads.fetch(downloads)
        if not _is_structural(form):
            return
        if base := recorded_base(form):
            layout = EnvironmentLayout(self._reading.environment)
            patch = gather(Catalog((), {form.id: form}, {}, {}), {}, layout, base.version).by_key[form.id]
            if not patch.unplaced and self._hunks[form.id].record(patch, base.files):
                return
        if not form.base:
            way = option_hint("Name that release", "--release", "VERSION")
            raise PatchbayError("Its build is not known.", next_step=way)
        release = Release(form.base, self._payloads.dialogue)
        catalog = self._catalog._replace(patches={**self._catalog.patches, form.id: form})
        self._apply(read(release.environment(), catalog), [form.id])

    def _reuse_downloads(self, applied: list[str]) -> None:
        """Take an applied patch's downloads from the disk: no network, and the very bytes that were tried."""
        survey = self._reading.survey
        for patch in self._catalog.patches.values():
            if survey.status(patch.id).state is not State.PATCHED:
                continue
            for download in downloads_of(patch):
                content = survey.snapshot.files[download.path]
                editors = [patch_id for patch_id in applied if download.path in survey.status(patch_id).files]
                is_intact = editors == [patch.id] and download.sha256 in (None, digest(content))
                if content is not None and is_intact:
                    self._payloads.fetched[download] = content


def _is_structural(form: Patch) -> bool:
    return any(isinstance(edit, StructuralEdit) for edit in form.edits)


def _outside_vllm(survey: Survey, ids: list[str]) -> set[str]:
    """Return the patches that edit a package which the release lacks, or that need such a patch."""
    outside: set[str] = set()
    for patch_id in survey.subjects.with_needs(ids):
        bound = survey.subjects.by_key[patch_id]
        if missing_package(bound, survey.snapshot) or not outside.isdisjoint(bound.patch.needs):
            outside.add(patch_id)
    return outside


def _commits(build: _Applied) -> list[Commit]:
    """Split a plan into one commit for each patch that changes a file or its mode."""
    files, programs = dict(build.base.snapshot.files), set(build.base.snapshot.executable)
    commits = []
    for patch_id, changes in build.plan.steps.items():
        bound = build.base.subjects.by_key[patch_id]
        bits = {path: on if isinstance(on, bool) else on in programs for path, on in bound.bits.on.items()}
        touched = {path: Change(path, files[path], files[path]) for path in bits}
        touched.update({change.path: change for change in changes})
        changed = [
            ChangedFile(change, (path in programs, bits.get(path, path in programs)))
            for path, change in sorted(touched.items())
        ]
        if changed:
            commits.append(Commit(bound.patch, changed))
        files.update({change.path: change.after for change in changes})
        programs.difference_update(bits)
        programs.update(path for path in bits if bits[path])
    return commits


def _check_compiles(reading: Reading, build: _Applied) -> None:
    files = {path: after for path, _, after in build.plan.changes if after is not None}
    if problems := reading.environment.call(compile_check.compile_problems, files):
        version = build.base.install.vllm_version
        where = "" if version == reading.environment.install.vllm_version else f" on vLLM {version}"
        way = "Correct the patch; the line numbers are those of the patched files."
        raise PatchbayError(f"The result does not compile{where}, so nothing was exported.", problems, way)


def shared(patch: Patch) -> tuple[Patch, dict[str, bytes]]:
    """The patch and its folder for an export. A comment may hold a URL's login, and then none is kept."""
    patch = shareable_patch(patch)
    folder = whole_folder(patch)
    manifests = (decoded(folder[manifest_name(form)])[0].decode(errors="replace") for form in patch.all_forms)
    is_public = all(public_text(text) == text for text in manifests)
    return patch, folder if is_public else whole_folder(patch._replace(source=None))
