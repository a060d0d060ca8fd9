"""Plans the patches of an export on one build, in one go, and keeps what each of them changed."""

from __future__ import annotations

from collections.abc import Sequence

from patchbay._catalog.patch import Patch
from patchbay._ops.export.bundled_forms import bundled_form, planned
from patchbay._ops.status import Reading
from patchbay._ops.write.proposal import Payloads, Write, propose_from
from patchbay._planning.change.intent import Intent
from patchbay._planning.change.plan import Plan
from patchbay._planning.state.bound_patch import bottom_first
from patchbay._planning.state.status import State
from patchbay._planning.state.survey import Survey
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.named_tuple import NamedTuple
from patchbay._target.core.requests import Change
from patchbay._target.mod.build import Build
from patchbay._target.mod.bundle import Bundle, BundledForm, BundledPatch
from patchbay._target.mod.fitting import fit


class ChangedFile(NamedTuple):
    change: Change
    executable: tuple[bool, bool]  # before and after


class Commit(NamedTuple):
    """What one patch changes, on top of those before it."""

    patch: Patch
    files: list[ChangedFile]


class Series(NamedTuple):
    base: Survey  # the build without the patches
    commits: list[Commit]
    files: list[ChangedFile]  # by all of them together
    forms: dict[str, BundledForm]  # by id, bottom first; also of the patches that are upstream here
    patches: dict[str, Patch]  # the form of each that this build took


def plan_series(reading: Reading, off: Sequence[str], ids: Sequence[str], payloads: Payloads) -> Series:
    """Plans applying `ids`, after taking `off` off in memory. Raises RefusedError as `apply` would."""

    def proposed(survey: Survey, intent: Intent) -> tuple[Write, Plan]:
        (write,) = propose_from([reading._replace(survey=survey)], intent, payloads)
        assert write.plan is not None
        return write, write.plan

    base = proposed(reading.survey, Intent(off=tuple(off), force=True))[1].after if off else reading.survey
    write, plan = proposed(base, Intent(on=tuple(ids)))
    snapshot, version = base.snapshot, base.install.vllm_version
    files, programs = dict(snapshot.files), set(snapshot.executable)
    upstream = [each for each in ids if base.status(each).state is State.UPSTREAM]
    series = Series(base, [], [], {}, {})
    for patch_id in bottom_first([*upstream, *plan.steps], base.subjects.needs_of):
        subject, changes = plan.after.subjects.by_key[patch_id], plan.steps.get(patch_id, ())
        if not (changes or patch_id in upstream or (subject.bits.on and patch_id in plan.steps)):
            continue  # Another patch makes the same change.
        if patch_id in upstream and any(edit.download for edit in subject.edits):
            form = bundled_form(subject.with_edits(()), {}, version)._replace(edits=None)
        else:
            form = bundled_form(subject, files, version)
        series.patches[patch_id] = subject.patch
        series.forms[patch_id] = form._replace(
            planned=planned(subject, files, snapshot, changes),
            record=write.request.records.get(patch_id) or form.record,
        )
        if patch_id not in upstream:
            bits = {path: bit if isinstance(bit, bool) else bit in programs for path, bit in form.bits}
            touched = {path: Change(path, files[path], files[path]) for path in bits}
            touched.update({change.path: change for change in changes})
            modes = {path: (path in programs, bits.get(path, path in programs)) for path in touched}
            series.commits.append(
                Commit(subject.patch, [ChangedFile(touched[p], modes[p]) for p in sorted(touched)])
            )
            files.update({path: after for path, _, after in changes})
            programs = (programs - bits.keys()) | {path for path in bits if bits[path]} if bits else programs
    were = set(snapshot.executable)
    series.files.extend(
        ChangedFile(each, (each.path in were, each.path in programs)) for each in plan.changes
    )
    _confirm_mod_agrees(series, plan)
    return series


def _confirm_mod_agrees(series: Series, plan: Plan) -> None:
    """Runs the mod's own code in memory, so that an export that would not fit is never written."""
    bundle = Bundle(tuple(BundledPatch(name, (form,)) for name, form in series.forms.items()))
    hooked = frozenset(module for form in series.forms.values() for module in form.needs.hooked_modules)
    fitted = fit(bundle, Build(series.base.install, series.base.snapshot, modules=hooked))
    if fitted.problems or fitted.files != plan.after.snapshot.files:
        raise PatchbayError(
            "These patches cannot be written as hunks that fit one place only, so nothing was exported.",
            fitted.problems,
            "Give their edits more context, or export them one at a time.",
        )
