"""Checks patches by running them: imports what each touches, and runs its probe."""

from __future__ import annotations

from collections.abc import Sequence

from patchbay._catalog.catalog import Catalog
from patchbay._edits.edit import Files
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Environment
from patchbay._ops.status import Reading, interrupted_error, read
from patchbay._ops.verify.new_faults import FaultComparison
from patchbay._ops.verify.result import DEFAULT_SECONDS, Proof, VerifyOutcome
from patchbay._ops.verify.runner import Fault, Runner, Trial, module_name
from patchbay._ops.write.proposal import Write
from patchbay._planning.state.idle_hooks import why_idle
from patchbay._planning.state.status import State
from patchbay._planning.state.survey import Survey
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.hints import Hint
from patchbay._target.core.text import count
from patchbay._target.verify.child_script import PROBE_STEP

CANNOT_TELL = 77  # a probe's exit status, as in Automake


def verify(
    reading: Reading, ids: Sequence[str], dialogue: Dialogue, seconds: float = DEFAULT_SECONDS
) -> list[Proof]:
    """Verifies these patches, or all that are on the disk, whole or in part. Writes nothing there."""
    if reading.ledger.interrupted:
        raise interrupted_error()
    survey = reading.survey
    chosen = [
        status.id
        for status in reading.statuses(ids)
        if ids or status.is_on or (status.state is State.DRIFTED and survey.verdict(status.id).traces)
    ]
    applied = [each for each in chosen if survey.status(each).is_on]
    return _Verifier(survey, Runner(reading.environment, dialogue, seconds), _without(survey, applied)).all(
        chosen
    )


class VerifyingGate:
    """For `commit`: checks the patches that a write applies, and has it rolled back if one fails."""

    def __init__(self, dialogue: Dialogue, seconds: float = DEFAULT_SECONDS) -> None:
        self._dialogue = dialogue
        self._seconds = seconds
        self.proofs: dict[Environment, list[Proof]] = {}

    def __call__(self, write: Write) -> list[str]:
        if write.plan is None:
            return []
        before = {change.path: change.before for change in write.request.changes}
        verifier = _Verifier(
            write.plan.after, Runner(write.environment, self._dialogue, self._seconds), before
        )
        proofs = self.proofs[write.environment] = verifier.all(write.plan.applied)
        if failed := [proof for proof in proofs if proof.outcome is VerifyOutcome.FAILED]:
            names = ", ".join(proof.id for proof in failed)
            raise PatchbayError(
                f"{names} failed verification, so the write was rolled back.",
                [line for proof in failed for line in (f"{proof.id}: {proof.summary}", proof.detail) if line],
                Hint("Fix the patch, or see what it changes", "diff", (failed[0].id,)),
            )
        return [proof.describe() for proof in proofs]

    def check_the_rest(self, environment: Environment, catalog: Catalog, ids: Sequence[str]) -> list[Proof]:
        """After the write, verifies those of `ids` that were on already. Nothing is rolled back for them."""
        others = set(ids) - {proof.id for proof in self.proofs.get(environment, [])}
        if not others:
            return []
        reading = read(environment, catalog)
        applied = [each.id for each in reading.statuses(others) if each.is_on]
        return verify(reading, applied, self._dialogue, self._seconds) if applied else []


class _Verifier:
    """Verifies patches in one environment. `before` holds the files without any of those being checked."""

    def __init__(self, survey: Survey, runner: Runner, before: Files) -> None:
        self._survey = survey
        self._runner = runner
        self._before = before
        self._excused: dict[str, dict[str, Fault]] = {}  # the faults that are there without that patch too
        self._not_alone: set[str] = set()  # patches that fail, where something else fails without them

    def all(self, ids: Sequence[str]) -> list[Proof]:
        proofs = [
            self._one(each, f" ({number} of {len(ids)})" if ids[1:] else "")
            for number, each in enumerate(ids, 1)
        ]
        if any(proof.outcome is VerifyOutcome.FAILED and proof.id not in self._not_alone for proof in proofs):
            return proofs
        # Two patches that each break a module would otherwise excuse each other.
        return [self._jointly(proof) if self._excused.get(proof.id) else proof for proof in proofs]

    def _one(self, patch_id: str, how_far: str) -> Proof:
        status = self._survey.status(patch_id)
        if status.state in (State.INVALID, State.INAPPLICABLE):
            return Proof(patch_id, VerifyOutcome.FAILED, f"It is {status.state.value}.", status.reason or "")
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
            return Proof(patch_id, VerifyOutcome.FAILED, idle)
        hint = None
        if status.state is State.PRISTINE:
            hint = Hint("Apply and check it", "apply", (patch_id,), ("--verify",))
        if not in_effect and probe is None:
            return Proof(
                patch_id, VerifyOutcome.FAILED, f"It is {status.state.value}, not applied.", hint=hint
            )
        if not modules and probe is None:
            # A patch that only removes a module has nothing to import, but others may import that.
            if broken := self._comparison(patch_id, self._without_only(patch_id)).broken_import(()):
                return Proof(patch_id, VerifyOutcome.FAILED, broken)
            return Proof(
                patch_id, VerifyOutcome.NOT_VERIFIABLE, "It touches no Python module, and has no probe."
            )
        started = [path.removesuffix(".pth") for path in hook_files if status.is_on and path.endswith(".pth")]
        tops = {path.partition("/")[0] for path in paths} | {"vllm"}
        trial = self._runner.run(f"Verifying {patch_id}{how_far}", modules, probe, started, sorted(tops))
        outcome, summary, detail = self._outcome(patch_id, trial, len(modules), len(started))
        if not in_effect:
            summary = f"It is {status.state.value}, not applied. {summary}"
            outcome = VerifyOutcome.NOT_VERIFIABLE if outcome is VerifyOutcome.PASSED else outcome
        return Proof(patch_id, outcome, summary, detail, modules, hint)

    def _outcome(
        self, patch_id: str, trial: Trial, module_count: int, hook_count: int
    ) -> tuple[VerifyOutcome, str, str]:
        if trial.stray:
            return VerifyOutcome.NOT_VERIFIABLE, f"{trial.stray}.", ""
        faults = {step: fault for step, fault in trial.steps.items() if fault}
        earlier = self._without_only(patch_id)
        comparison = self._comparison(patch_id, earlier)
        if new := comparison.new_among(faults):
            step, fault = next(iter(new.items()))
            if comparison.fails_without:
                self._not_alone.add(patch_id)
            if fault.status == CANNOT_TELL:
                return VerifyOutcome.NOT_VERIFIABLE, "Its probe cannot tell here.", trial.probe_output
            return VerifyOutcome.FAILED, _sentence(step, fault), fault.trace or trial.probe_output
        if trial.hook_failures:
            return VerifyOutcome.FAILED, trial.hook_failures[0], ""
        imported_modules = [step for step in trial.steps if step not in faults]
        if hidden := comparison.broken_import(imported_modules) or (faults and comparison.hidden_by(faults)):
            return VerifyOutcome.FAILED, hidden, ""
        if faults:
            self._excused[patch_id] = faults if earlier and earlier != self._before else {}
            step, fault = next(iter(faults.items()))
            what = "What its probe needs" if step == PROBE_STEP else step
            summary = f"{what} does not import here, with or without the patch: {fault.error}"
            return VerifyOutcome.NOT_VERIFIABLE, summary, fault.trace
        imported = f"Imported {count(module_count, 'module')}"
        imported += f" and saw {count(hook_count, 'hook')} fire" if hook_count else ""
        if PROBE_STEP not in trial.steps:
            return VerifyOutcome.PASSED, f"{imported}; it has no probe.", ""
        return VerifyOutcome.PASSED, f"{imported}, and its probe passed.", trial.probe_output

    def _without_only(self, patch_id: str) -> Files:
        survey = self._survey
        resting = [each for each in survey.ids if patch_id in survey.subjects.with_needs([each])]
        return _without(survey, resting) if survey.status(patch_id).is_on else {}

    def _jointly(self, proof: Proof) -> Proof:
        for step, fault in (
            self._comparison(proof.id, self._before).new_among(self._excused[proof.id]).items()
        ):
            summary = f"Together with the other patches: {_sentence(step, fault)}"
            return proof._replace(outcome=VerifyOutcome.FAILED, summary=summary, detail=fault.trace)
        return proof

    def _comparison(self, patch_id: str, earlier: Files) -> FaultComparison:
        return FaultComparison(self._runner, patch_id, earlier, self._survey.snapshot.files)


def _without(survey: Survey, ids: Sequence[str]) -> Files:
    """The files that differ once these patches, and whatever lies on them, are taken off."""
    keys = [survey.on_disk(each).key for each in ids if survey.status(each).is_on]
    pairs = [(part, stack) for key in keys for part, stack in survey.stacks.of(key) if part in stack.present]
    files: dict[str, bytes | None] = {}
    for stack in dict.fromkeys(stack for _, stack in pairs):
        parts = [each for part, its in pairs if its is stack for each in (*stack.covering(part), part)]
        files.update(stack.without(list(dict.fromkeys(parts)))[0])
    return {path: content for path, content in files.items() if content != survey.snapshot.files[path]}


def _sentence(step: str, fault: Fault) -> str:
    return (
        f"Its probe failed: {fault.error}" if step == PROBE_STEP else f"{step} fails to import: {fault.error}"
    )
