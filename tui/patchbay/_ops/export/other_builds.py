"""The forms that an exported mod carries for builds other than the one it is exported from."""

from __future__ import annotations

from collections.abc import Sequence

from patchbay._catalog.catalog import Catalog
from patchbay._catalog.patch import Patch
from patchbay._ops.dialogue import CancelledError, Dialogue
from patchbay._ops.export.bundled_forms import bundled_form
from patchbay._ops.export.series import Series, plan_series
from patchbay._ops.port.recorded_bases import form_digest, recorded_base
from patchbay._ops.status import EnvironmentLayout, Reading, read
from patchbay._ops.write.proposal import Payloads
from patchbay._planning.change.intent import RefusedError
from patchbay._planning.state.bound_patch import bottom_first, gather
from patchbay._planning.state.conditions import missing_package
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.hints import Hint, Message, option_hint
from patchbay._target.mod.bundle import BundledForm


def on_release(
    version: str, catalog: Catalog, payloads: Payloads, dialogue: Dialogue, notes: list[Message]
) -> tuple[Series, Catalog]:
    """Plans the catalog's patches on that release, and returns the series and the catalog that it used.

    A patch that does not fit is ported in memory, if that needs no answers.
    """
    from patchbay._ops.fetch.releases import Release
    from patchbay._ops.port.unattended import ported_catalog

    release = Release(version, dialogue)
    reading = read(release.environment(), catalog)
    ids = _within_vllm(reading, list(catalog.patches))
    if elsewhere := [each for each in catalog.patches if each not in ids]:
        notes.append(
            f"No form for vLLM {release.version} was made of {', '.join(elsewhere)}, "
            "since its wheel does not hold the package that is patched."
        )
    try:
        return plan_series(reading, (), ids, payloads), catalog
    except RefusedError:
        ported = ported_catalog(reading, catalog, ids, dialogue)
    try:
        series = plan_series(read(reading.environment, ported), (), ids, payloads)
    except RefusedError as refusal:
        stuck = tuple(dict.fromkeys(problem.patch for problem in refusal.problems))
        raise PatchbayError(
            f"{', '.join(stuck)} cannot be applied to vLLM {release.version}, so nothing was exported.",
            [line for each in refusal.problems for line in (f"{each.patch} {each.headline}.", *each.details)],
            [
                Hint("Carry it over first", "port", stuck, ("--release", release.version)),
                "Or leave that release out.",
            ],
        ) from refusal
    new = tuple(each for each in ids if len(ported.patches[each].forms) > len(catalog.patches[each].forms))
    lead = f"Ported to vLLM {release.version} for this export only: {', '.join(new)}. Keep the port"
    notes.append(Hint(lead, "port", new, ("--release", release.version)))
    return series, ported


def _within_vllm(reading: Reading, ids: list[str]) -> list[str]:
    """The ids that neither patch a package which the release lacks, nor need a patch that does."""
    survey = reading.survey
    outside: set[str] = set()
    for each in survey.subjects.with_needs(ids):
        subject = survey.subjects.by_key[each]
        if missing_package(subject, survey.snapshot) or not outside.isdisjoint(subject.patch.needs):
            outside.add(each)
    return [each for each in ids if each not in outside]


def stored_forms(
    reading: Reading,
    catalog: Catalog,
    patch_id: str,
    used: Sequence[Patch],
    payloads: Payloads,
    dialogue: Dialogue,
    notes: list[Message],
) -> list[BundledForm]:
    """The patch's forms in the catalog, other than those `used` on a build that was read."""
    patch = catalog.patches[patch_id]
    done = set(map(form_digest, used)) if patch.other_forms else None
    found = []
    for form in (each._replace(other_forms=()) for each in patch.forms):
        if done is None or form_digest(form) in done:
            continue
        try:
            found.append(
                _from_its_base(reading, form, payloads)
                or _from_its_release(form, catalog, payloads, dialogue)
            )
        except CancelledError:
            raise
        except PatchbayError as error:
            name = f"for vLLM {form.base}" if form.base else "in its patch.toml"
            notes.append(f"The mod lacks {patch_id}'s form {name}. {error.title}")
            notes += error.steps
    return found


def _from_its_base(reading: Reading, form: Patch, payloads: Payloads) -> BundledForm | None:
    """Bundles a form from its recorded base, the files that it last fitted.

    None if it cannot. A diff needs no base, since it holds its own hunks.
    """
    alone = Catalog((), {form.id: form}, {}, {})
    subject = gather(alone, {}, EnvironmentLayout(reading.environment)).by_key[form.id]
    if subject.unplaced or any(edit.download not in (None, *payloads.fetched) for edit in subject.edits):
        return None
    edits = [
        edit.with_payload(payloads.fetched[edit.download]) if edit.download else edit
        for edit in subject.edits
    ]
    base = recorded_base(form)
    version = form.base or (base and base.version) or None
    bundled = bundled_form(subject.with_edits(edits), base.files if base else {}, version)
    return bundled if bundled.edits is not None else None


def _from_its_release(form: Patch, catalog: Catalog, payloads: Payloads, dialogue: Dialogue) -> BundledForm:
    from patchbay._ops.fetch.releases import Release

    if not form.base:
        raise PatchbayError(
            "Its build is not known.", next_step=option_hint("Name that release", "--release", "VERSION")
        )
    patches = {**catalog.patches, form.id: form}
    ids = bottom_first([form.id], lambda each: patches[each].needs if each in patches else ())
    reading = read(Release(form.base, dialogue).environment(), catalog._replace(patches=patches))
    return plan_series(reading, (), [each for each in ids if each in patches], payloads).forms[form.id]
