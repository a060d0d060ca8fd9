"""Gathers what goes into an export: the patches, what they lie on, and their forms for other builds."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from patchbay._catalog.catalog import Catalog
from patchbay._catalog.forms import whole_folder
from patchbay._catalog.patch import Patch
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.export import other_builds
from patchbay._ops.export.bundled_forms import bundled_form
from patchbay._ops.export.series import ChangedFile, Commit, Series, plan_series
from patchbay._ops.status import Reading, require_known
from patchbay._ops.write.proposal import Payloads
from patchbay._planning.change.intent import RefusedError
from patchbay._planning.state.bound_patch import bottom_first
from patchbay._planning.state.status import State
from patchbay._planning.state.survey import Survey
from patchbay._target.core.digests import digest
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.hints import Message
from patchbay._target.core.named_tuple import NamedTuple
from patchbay._target.mod.bundle import Bundle, BundledForm, BundledPatch
from patchbay._target.transaction import compile_check


class Contents(NamedTuple):
    bundle: Bundle
    ids: list[str]  # the patches that change something, on any of the builds
    versions: list[str]  # of vLLM, that it is made for
    commits: list[Commit]  # on the exporting build, as are `files`
    files: list[ChangedFile]
    notes: tuple[Message, ...]


def gather_contents(
    reading: Reading,
    ids: Sequence[str],
    payloads: Payloads,
    dialogue: Dialogue,
    releases: Sequence[str] = (),
    every_form: bool = True,
) -> Contents:
    """Plans these patches on this build and on `releases`, and collects what an export needs.

    The patches need not be applied. Nothing is written to the environment.
    """
    require_known(ids, [reading])
    survey, known = reading.survey, set(reading.survey.ids)
    needed = set(survey.subjects.with_needs(ids))
    wanted = [each for each in survey.in_order(ids) if each in known]
    notes: list[Message] = []
    if beneath := [each for each in wanted if each not in needed]:
        notes.append(f"These patches lie on top of {', '.join(beneath)}, so the export has that too.")
    here = _on_this_build(reading, wanted, payloads, notes)
    catalog = Catalog((), {each: survey.subjects.by_key[each].patch for each in wanted}, {}, {})
    every = list(here)
    for version in dict.fromkeys(releases):
        series, catalog = other_builds.on_release(version, catalog, payloads, dialogue, notes)
        every.append(series)
    for series in every:
        _confirm_compiles(reading, series)
    changing = list(dict.fromkeys(commit.patch.id for series in every for commit in series.commits))
    for each in sorted(set(wanted) - {commit.patch.id for commit in here[0].commits}):
        is_upstream = here[0].base.status(each).state is State.UPSTREAM
        cause = (
            "is upstream: this release already has it" if is_upstream else "repeats another patch's change"
        )
        notes.append(f"{each} {cause}, so it changes nothing here.")
    if not changing:
        raise PatchbayError(
            "There is nothing to export.", notes, "Export from a build that lacks the change."
        )
    forms: dict[str, list[BundledForm]] = {}
    for series in every:
        for name, form in series.forms.items():
            if all(_content(form) != _content(other) for other in forms.setdefault(name, [])):
                forms[name].append(form)
    for name in forms if every_form else ():
        used = [series.patches[name] for series in every if name in series.patches]
        forms[name] += other_builds.stored_forms(reading, catalog, name, used, payloads, dialogue, notes)
    patches = tuple(
        BundledPatch(name, tuple(forms[name]), tuple(sorted(whole_folder(catalog.patches[name]).items())))
        for name in bottom_first(forms, survey.subjects.needs_of)
        if name in forms
    )
    bundle = Bundle(patches, _rivals(here[0].base, [catalog.patches[name] for name in forms]))
    versions = [*filter(None, (series.base.install.vllm_version for series in every)), *bundle.versions]
    return Contents(
        bundle, changing, list(dict.fromkeys(versions)), here[0].commits, here[0].files, tuple(notes)
    )


def _content(form: BundledForm) -> object:
    return form.planned, form.edits, form.needs


def _on_this_build(
    reading: Reading, wanted: list[str], payloads: Payloads, notes: list[Message]
) -> list[Series]:
    """Plans the patches on this build without its other patches, and also with them if they share files.

    The export may be run in a fresh container, or in one that has those other patches too.
    """
    survey, chosen = reading.survey, set(wanted)
    applied = [each for each in survey.ids if survey.status(each).is_on]
    _reuse_downloads(survey, wanted, applied, payloads)
    ours = [each for each in applied if each in chosen]
    try:
        alone = plan_series(reading, applied, wanted, payloads)
    except RefusedError:
        if ours == applied:
            raise
        among_others = plan_series(reading, ours, wanted, payloads)
        others = ", ".join(each for each in applied if each not in chosen)
        notes.append(f"It fits only on top of patches that it leaves out (among {others}). Export them too.")
        return [among_others]
    paths = {path for each in wanted for path in survey.status(each).files}
    if any(each not in chosen and not paths.isdisjoint(survey.status(each).files) for each in applied):
        with suppress(PatchbayError):
            return [alone, plan_series(reading, ours, wanted, payloads)]
    return [alone]


def _reuse_downloads(survey: Survey, wanted: list[str], applied: list[str], payloads: Payloads) -> None:
    """Fills `payloads` with the files that applied patches downloaded, taken from the environment.

    That needs no network, and exports the very bytes that were tried.
    """
    for patch_id in (each for each in wanted if survey.status(each).state is State.PATCHED):
        for download in filter(None, (edit.download for edit in survey.subjects.by_key[patch_id].edits)):
            content = survey.snapshot.files[download.path]
            editors = [each for each in applied if download.path in survey.status(each).files]
            if content is not None and editors == [patch_id] and download.sha256 in (None, digest(content)):
                payloads.fetched[download] = content


def _rivals(base: Survey, patches: list[Patch]) -> tuple[BundledPatch, ...]:
    """The catalog's patches that conflict with these, bundled so that a mod detects them with no history."""
    ids = {patch.id for patch in patches}
    named = {rival for patch in patches for rival in patch.conflicts}
    rivals = []
    for key, subject in sorted(base.subjects.by_key.items()):
        if (
            key == subject.patch.id
            and key not in ids
            and (key in named or ids & set(subject.patch.conflicts))
        ):
            own = subject.with_edits(edit for edit in subject.edits if not edit.download)
            form = bundled_form(own, base.snapshot.files, base.install.vllm_version)
            rivals.append(BundledPatch(key, (form._replace(record=b"{}"),)))
    return tuple(rivals)


def _confirm_compiles(reading: Reading, series: Series) -> None:
    link, install = reading.environment
    files = {path: after for (path, _, after), _ in series.files if after is not None}
    if problems := link.call(compile_check.compile_problems, install, files):
        version = series.base.install.vllm_version
        where = "" if version == install.vllm_version else f" on vLLM {version}"
        way = "Correct the patch; the line numbers are those of the patched files."
        raise PatchbayError(f"The result does not compile{where}, so nothing was exported.", problems, way)
