"""Checks patches by running them: imports what each touches, and runs its probe."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from enum import Enum
from functools import partial
from typing import NamedTuple

from patchbay._catalog.catalog import Catalog
from patchbay._edits.edit import Files
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Environment
from patchbay._ops.option_values import VERIFY_SECONDS
from patchbay._ops.profiles import should_be_on
from patchbay._ops.status import Reading, read
from patchbay._ops.verdict import judge
from patchbay._ops.verify.faults import FaultComparison, missed_by_hook
from patchbay._ops.verify.runner import Fault, Runner, Trial, module_name, server_start
from patchbay._ops.write.proposal import Write
from patchbay._pipeline.proposing import interrupted_error
from patchbay._pipeline.verdict import Case, Finding, Kind, fails_gate
from patchbay._planning.state.status import State, why_idle
from patchbay._planning.state.survey import Survey
from patchbay._target.core.errors import Hint, PatchbayError
from patchbay._target.core.text import count
from patchbay._target.verify.child_script import PROBE_STEP


class VerifyOutcome(Enum):
    PASSED = "passed"
    FAILED = "failed"
    NOT_VERIFIABLE = "not verifiable"


class Verification(NamedTuple):
    id: str
    outcome: VerifyOutcome
    summary: str  # a sentence or two
    detail: str = ""  # the end of a traceback, or of the probe's output
    modules: tuple[str, ...] = ()
    hint: Hint | None = None

    @property
    def has_failed(self) -> bool:
        return self.outcome is VerifyOutcome.FAILED

    def describe(self) -> str:
        return f"{self.id}: {self.outcome.value}. {self.summary}"

    def finding(self, node: str, strict: bool = False) -> list[Finding]:
        """What it adds to the verdict. With `strict`, so does a patch that cannot be verified."""
        if self.has_failed or (strict and self.outcome is not VerifyOutcome.PASSED):
            return [Finding(Kind.UNVERIFIED, self.id, self.summary, self.hint, node=node)]
        return []


CANNOT_TELL = 77  # a probe's exit status, as in Automake
_LACKS_SYSTEM = "It needs /proc, /sys or /dev. If this container is in a restart loop, stop it first."
_FAULTS = (Kind.CANNOT_RUN, Kind.NO_EFFECT, Kind.APPLIED_TWICE)


def verify(
    reading: Reading, ids: Sequence[str], dialogue: Dialogue, seconds: float = VERIFY_SECONDS
) -> list[Verification]:
    """Verifies these patches, or all that are on the disk, whole or in part. Writes nothing there."""
    if reading.ledger.interrupted:
        raise interrupted_error()
    survey = reading.survey
    chosen = [
        status.id
        for status in reading.statuses(ids)
        if ids or status.is_on or (status.state is State.DRIFTED and survey.verdict(status.id).traces)
    ]
    runner = Runner(reading.environment, dialogue, seconds, server_start(reading.environment))
    return _Verifier(survey, runner, _without(survey, chosen)).verify_all(chosen)


def verdict_on(
    readings: Sequence[Reading],
    results: Mapping[Environment, Sequence[Verification]],
    ids: Sequence[str],
    strict: bool = False,
    as_nodes: bool = True,
) -> tuple[list[Finding], list[Finding]]:
    """The findings of these verifications, and those that no run can show, such as a wiped patch."""
    own = [
        finding
        for environment, verifications in results.items()
        for verification in verifications
        for finding in verification.finding(environment.label, strict)
    ]
    told = {(finding.patch, finding.node) for finding in own}
    cases = [reading.case()._replace(ids=ids or should_be_on(reading.survey)) for reading in readings]
    return own, [found for found in judge(cases, as_nodes) if (found.patch, found.node) not in told]


class VerifyingGate:
    """A check for `commit`: verifies the patches that a write applies, and raises to roll it back."""

    def __init__(self, dialogue: Dialogue, seconds: float = VERIFY_SECONDS) -> None:
        self._dialogue = dialogue
        self._seconds = seconds
        self.verifications: dict[Environment, list[Verification]] = {}

    def __call__(self, write: Write) -> list[str]:
        if write.plan is None:
            return []
        before = {change.path: change.before for change in write.request.changes}
        runner = Runner(write.environment, self._dialogue, self._seconds, server_start(write.environment))
        verifier = _Verifier(write.plan.after, runner, before)
        verifications = self.verifications[write.environment] = verifier.verify_all(write.plan.applied)
        if failed := [verification for verification in verifications if verification.has_failed]:
            names = ", ".join(verification.id for verification in failed)
            details: list[str] = []
            for verification in failed:
                details += filter(None, [f"{verification.id}: {verification.summary}", verification.detail])
            way = Hint("Fix the patch, or see what it changes", "diff", (failed[0].id,))
            raise PatchbayError(f"{names} failed verification, so the write was rolled back.", details, way)
        return [verification.describe() for verification in verifications]

    def check_the_rest(
        self, environment: Environment, catalog: Catalog, ids: Sequence[str]
    ) -> list[Verification]:
        """Verify those of `ids` that were applied before the write. Their failure rolls nothing back."""
        others = set(ids) - {verification.id for verification in self.verifications.get(environment, [])}
        if not others:
            return []
        reading = read(environment, catalog)
        applied = [status.id for status in reading.statuses(others) if status.is_on]
        return verify(reading, applied, self._dialogue, self._seconds) if applied else []


class _Verifier:
    """Verifies patches in one environment. `before` holds the files without any of those being checked."""

    def __init__(self, survey: Survey, runner: Runner, before: Files) -> None:
        self._survey = survey
        self._runner = runner
        self._before = before
        self._preexisting: dict[str, dict[str, Fault]] = {}  # by patch: faults that occur without it too
        self._failing_with_others: set[str] = set()  # they fail, but so does the code without them

    def verify_all(self, ids: Sequence[str]) -> list[Verification]:
        """Runs each patch. One that runs well still fails on what the verdict reads in its source."""
        findings = judge([Case(self._runner.environment, self._survey, ids)])
        verifications = []
        for verification in self._run_all(ids):
            own = [found for found in findings if found.patch == verification.id and found.kind in _FAULTS]
            if fails_gate(own) and not verification.has_failed:
                summary = f"It {own[0].kind.headline}. {own[0].reason}"
                verification = verification._replace(
                    outcome=VerifyOutcome.FAILED, summary=summary, detail="", hint=own[0].next_step
                )
            verifications.append(verification)
        return verifications

    def _run_all(self, ids: Sequence[str]) -> list[Verification]:
        verifications = [
            self._verify_one(patch_id, f" ({number} of {len(ids)})" if ids[1:] else "")
            for number, patch_id in enumerate(ids, 1)
        ]
        failed = {verification.id for verification in verifications if verification.has_failed}
        if failed - self._failing_with_others:
            return verifications
        return list(map(self._verify_together, verifications))

    def _verify_one(self, patch_id: str, progress: str) -> Verification:
        status, failed = self._survey.status(patch_id), partial(Verification, patch_id, VerifyOutcome.FAILED)
        if status.state in (State.INVALID, State.INAPPLICABLE):
            return failed(f"It is {status.state.value}.", status.reason or "")
        subject, files = self._survey.on_disk(patch_id), self._survey.snapshot.files
        hooks = [edit for edit in subject.edits if edit.hooked_module]
        hook_files = {path for edit in hooks for path in edit.paths}
        paths = [path for path in subject.paths if files.get(path) is not None and path not in hook_files]
        paths = [path for path in paths if module_name(path)]
        names = [*map(module_name, paths), *(edit.hooked_module for edit in hooks)]
        modules = tuple(dict.fromkeys(filter(None, names)))
        probe = subject.patch.probe
        in_effect = status.is_on or status.state is State.UPSTREAM
        if in_effect and (idle := why_idle(subject, self._survey.snapshot, self._survey.install, True)):
            return failed(idle)
        hint = None
        if status.state is State.PRISTINE:
            hint = Hint("Apply and check it", "apply", (patch_id,), ("--verify",))
        if not in_effect and probe is None:
            return failed(f"It is {status.state.value}, not applied.", hint=hint)
        if not modules and probe is None:
            summary = "It touches no Python module, and has no probe."
            return Verification(patch_id, VerifyOutcome.NOT_VERIFIABLE, summary)
        started = [path.removesuffix(".pth") for path in hook_files if status.is_on and path.endswith(".pth")]
        packages = {path.partition("/")[0] for path in paths} | {"vllm"}
        trial = self._runner.run(f"Verifying {patch_id}{progress}", modules, probe, started, sorted(packages))
        outcome, summary, detail = self._outcome(patch_id, trial, modules, started)
        if not in_effect:
            summary = f"It is {status.state.value}, not applied. {summary}"
            outcome = VerifyOutcome.NOT_VERIFIABLE if outcome is VerifyOutcome.PASSED else outcome
        return Verification(patch_id, outcome, summary, detail, modules, hint)

    def _outcome(
        self, patch_id: str, trial: Trial, modules: Sequence[str], hooks: Sequence[str]
    ) -> tuple[VerifyOutcome, str, str]:
        if trial.wrong_copy:
            return VerifyOutcome.NOT_VERIFIABLE, f"{trial.wrong_copy}.", ""
        faults = {step: fault for step, fault in trial.steps.items() if fault}
        unpatched = self._without_only(patch_id)
        comparison = self._comparison(patch_id, unpatched)
        if new := comparison.new_among(faults):
            step, fault = next(iter(new.items()))
            if comparison.fails_without:
                self._failing_with_others.add(patch_id)
            if fault.status == CANNOT_TELL:
                return VerifyOutcome.NOT_VERIFIABLE, "Its probe cannot tell here.", trial.probe_output
            if fault.lacks_system:
                return VerifyOutcome.NOT_VERIFIABLE, _LACKS_SYSTEM, fault.trace
            return VerifyOutcome.FAILED, _describe(step, fault), fault.trace or trial.probe_output
        if trial.hook_failures:
            return VerifyOutcome.FAILED, trial.hook_failures[0], ""
        # An error that the server's start raises anyway need not keep the patch's own modules from passing.
        faults = {
            step: fault
            for step, fault in faults.items()
            if step in modules or step not in self._runner.start or not fault.through
        }
        hidden = comparison.hidden_by(faults) if faults else missed_by_hook(self._runner, trial, hooks)
        if hidden:
            return VerifyOutcome.FAILED, hidden, ""
        if faults:
            if unpatched and unpatched != self._before:
                self._preexisting[patch_id] = faults
            step, fault = next(iter(faults.items()))
            what = "What its probe needs" if step == PROBE_STEP else step
            summary = f"{what} does not import here, with or without the patch: {fault.error}"
            return VerifyOutcome.NOT_VERIFIABLE, summary, fault.trace
        imported = f"Imported {count(len(modules), 'module')}"
        imported += f" and saw {count(len(hooks), 'hook')} fire" if hooks else ""
        if PROBE_STEP not in trial.steps:
            return VerifyOutcome.PASSED, f"{imported}; it has no probe.", ""
        return VerifyOutcome.PASSED, f"{imported}, and its probe passed.", trial.probe_output

    def _without_only(self, patch_id: str) -> Files:
        survey = self._survey
        dependents = [other for other in survey.ids if patch_id in survey.subjects.with_needs([other])]
        return _without(survey, dependents) if survey.status(patch_id).is_on else {}

    def _verify_together(self, verification: Verification) -> Verification:
        """Tries it against the files with no patch, since two that each break a module excuse each other."""
        faults = self._preexisting.get(verification.id, {})
        for step, fault in self._comparison(verification.id, self._before).new_among(faults).items():
            summary = f"Together with the other patches: {_describe(step, fault)}"
            return verification._replace(outcome=VerifyOutcome.FAILED, summary=summary, detail=fault.trace)
        return verification

    def _comparison(self, patch_id: str, unpatched: Files) -> FaultComparison:
        return FaultComparison(self._runner, patch_id, unpatched, self._survey.snapshot.files)


def _without(survey: Survey, ids: Sequence[str]) -> Files:
    """Return the files that would change if these patches, and those on top of them, were reverted."""
    keys = [survey.on_disk(patch_id).key for patch_id in ids if survey.status(patch_id).is_on]
    pairs = [(part, stack) for key in keys for part, stack in survey.stacks.of(key) if part in stack.present]
    files: dict[str, bytes | None] = {}
    for stack in dict.fromkeys(stack for _, stack in pairs):
        parts = [layer for part, owner in pairs if owner is stack for layer in (*stack.covering(part), part)]
        files.update(stack.without(list(dict.fromkeys(parts)))[0])
    return {path: content for path, content in files.items() if content != survey.snapshot.files[path]}


def _describe(step: str, fault: Fault) -> str:
    what = "Its probe failed" if step == PROBE_STEP else f"{step} fails to import"
    return f"{what}: {fault.error}"
