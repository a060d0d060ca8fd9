"""Checks patches by running them: imports what each touches, and runs its probe."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import NamedTuple

from patchbay._catalog.catalog import Catalog
from patchbay._edits.edit import Files
from patchbay._ops.dialogue import Dialogue, long_call
from patchbay._ops.environments import Environment
from patchbay._ops.option_values import VERIFY_SECONDS
from patchbay._ops.profiles import should_be_on
from patchbay._ops.status import Reading, read
from patchbay._ops.verdict import judge
from patchbay._ops.write.proposal import Write
from patchbay._pipeline.proposing import interrupted_error
from patchbay._pipeline.reading import EnvironmentLayout
from patchbay._pipeline.verdict import Case, Finding, Kind, fails_gate
from patchbay._planning.names.modules import imports_of, parse
from patchbay._planning.state.status import State, why_idle
from patchbay._planning.state.survey import Survey
from patchbay._target.core.errors import Hint, PatchbayError
from patchbay._target.core.text import count
from patchbay._target.packages import snapshots
from patchbay._target.verify import child_process, child_script
from patchbay._target.verify.child_script import PROBE, PROBE_STARTS, PROBE_STEP


class Fault(NamedTuple):
    error: str
    trace: str = ""
    through: Sequence[str] = ()  # the modules that were being imported, the outermost first
    status: int | None = None  # the probe's own exit status
    missing: str | None = None  # the module that was not found
    lacks_system: bool = False  # it needs /proc, /sys or /dev, and this place has none


class Replaced(NamedTuple):
    """A name that a hook gave another value."""

    hooked: str  # the module that the hook waited for
    module: str
    name: str
    holders: Sequence[str]  # the modules that have the old value still, under any name


class Trial(NamedTuple):
    steps: dict[str, Fault | None]  # by module, or PROBE_STEP; those that were not reached are left out
    hook_failures: list[str]
    wrong_copy: str | None  # why this Python would not load the environment's files
    probe_output: str
    replaced: Sequence[Replaced] = ()


class Runner(NamedTuple):
    environment: Environment
    dialogue: Dialogue
    seconds: float
    start: Sequence[str] = ()  # what the server imports first

    def run(
        self,
        label: str,
        modules: Sequence[str],
        probe: bytes | None = None,
        hooks: Sequence[str] = (),
        packages: Sequence[str] = (),
        unpatched: Files | None = None,
        apart: Sequence[str] = (),
    ) -> Trial:
        """Imports the modules and runs the probe in a child of the environment's Python.

        The child sees `unpatched` in place of the files on disk. It first checks that `packages` load from
        this environment. The server's `start` comes before the modules, and each of `apart` after them, in a
        process of its own.
        """
        optional = [name for name in self.start if name not in modules]
        modules = list(dict.fromkeys([*self.start, *modules]))
        unpatched = unpatched or {}
        copies = {
            path: f"unpatched-{n}" if unpatched[path] is not None else None
            for n, path in enumerate(unpatched)
        }
        job = {
            "modules": list(modules),
            "optional": optional,
            "apart": list(apart),
            "probe": probe is not None,
            "hooks": list(hooks),
            "packages": list(packages),
            "unpatched": copies,
            "unpatched_modules": {name: path for path in unpatched if (name := module_name(path))},
        }
        with open(child_script.__file__, "rb") as script:
            files = {"trial.py": script.read(), "job.json": json.dumps(job).encode(), PROBE: probe or b""}
        files.update({copy: unpatched[path] or b"" for path, copy in copies.items() if copy})
        link, install = self.environment
        result = long_call(
            link,
            self.dialogue,
            label if link.is_local else f"{link.name}: {label}",
            child_process.run,
            install,
            files,
            [*unpatched, *packages],
            ["-S"] if unpatched else [],
            self.seconds,
        )
        if result is None:
            return Trial(
                {}, [], "This environment has no Python of its own; choose the venv that uses it", ""
            )
        trial = _read(result)
        unreached = [name for name in modules if name not in trial.steps]
        has_failed = any(fault for step, fault in trial.steps.items() if step not in optional)
        probe_was_due = probe is not None and PROBE_STEP not in trial.steps and not has_failed
        if trial.wrong_copy or not (unreached or probe_was_due):
            return trial
        # The child ended in the middle of a step.
        if not unreached:
            trial.steps[PROBE_STEP] = Fault(result.ending) if result.ending else None
            return trial
        trial.steps[unreached[0]] = Fault(result.ending or "Python exited", _tail(result.output))
        if unreached[1:] and not result.timed_out:
            trial.steps.update(self._replace(start=()).run(label, unreached[1:], unpatched=unpatched).steps)
        return trial


_SERVER = "vllm.entrypoints.cli.main"


def server_start(environment: Environment) -> list[str]:
    """What `vllm serve` imports first. Whether a circle of imports fails depends on where it is entered."""
    path = _SERVER.replace(".", "/") + ".py"
    tree = parse(EnvironmentLayout(environment).contents([path]).get(path))
    if tree is None:
        return []
    imports = sorted(imports_of(path, tree), key=lambda entry: entry.line)
    commands = [entry.module for entry in imports if entry.module.startswith("vllm.entrypoints.")]
    return list(dict.fromkeys([_SERVER, *commands]))


def module_name(path: str) -> str | None:
    """The dotted module name of a file. None if it cannot be imported, or would run as a program."""
    parts = path.removesuffix(".py").removesuffix("/__init__").split("/")
    importable = path.endswith(".py") and all(part.isidentifier() for part in parts)
    return ".".join(parts) if importable and parts[-1] != "__main__" else None


def _read(result: child_process.ScriptResult) -> Trial:
    steps: dict[str, Fault | None] = {}
    hook_failures, replaced, wrong_copy = [], [], None
    for facts in map(json.loads, result.reports):
        if step := facts.pop("step"):
            steps[step] = Fault(**facts) if facts else None
        elif "wrong_copy" in facts:
            wrong_copy = facts["wrong_copy"]
        elif "replaced" in facts:
            replaced.append(Replaced(*facts["replaced"]))
        else:
            hook_failures.append(facts["hook_failure"])
    probed = PROBE_STEP in steps or PROBE_STARTS in result.output
    output = _tail(result.output.rpartition(PROBE_STARTS)[2]) if probed else ""
    return Trial(steps, hook_failures, wrong_copy, output, replaced)


def missed_by_hook(runner: Runner, trial: Trial, hooks: Sequence[str]) -> str | None:
    """Names a module that imports a name before a hook replaces it, and so keeps the old value."""
    link, install = runner.environment

    def importers(replaced: Replaced) -> list[str]:
        paths = link.call(snapshots.mentioning, install, [replaced.name])
        return [
            name
            for path, source in EnvironmentLayout(runner.environment).contents(paths).items()
            if (name := module_name(path)) and (tree := parse(source))
            if (replaced.module, replaced.name, False) in (entry.target for entry in imports_of(path, tree))
        ]

    for replaced in trial.replaced:
        if not replaced.holders and replaced.module == replaced.hooked:
            continue
        users, holders = importers(replaced), [*replaced.holders]
        if users and replaced.module != replaced.hooked:  # Any of them may be what sets the hook off.
            label = f"Importing what uses {replaced.name}"
            seen = runner.run(label, [], hooks=hooks, apart=users).replaced
            holders += [holder for other in seen if other[:3] == replaced[:3] for holder in other.holders]
        if missed := [user for user in users if user in holders]:
            return (
                f"{missed[0]} imports {replaced.name} from {replaced.module} before the hook fires, "
                "and keeps the old one. Hook the module that defines it, or replace it there too."
            )
    return None


def _tail(output: str) -> str:
    return "\n".join(output.strip().splitlines()[-12:])


# Separates the import errors that a patch causes from those that the environment already had.

_VARIES = re.compile(r"0x[0-9a-f]+|line \d+|patchbay-verify-\w+")


class FaultComparison:
    """Compares the faults seen with a patch against a run without it.

    `unpatched` holds the contents that files would have without the patch, and `patched` those with it.
    """

    def __init__(self, runner: Runner, patch_id: str, unpatched: Files, patched: Files) -> None:
        self._runner = runner
        self._label = f"Trying without {patch_id}"
        self._unpatched = unpatched
        self._changes = [(path, before, patched[path]) for path, before in unpatched.items()]
        self.fails_without = False  # set by `new_among`

    def new_among(self, faults: dict[str, Fault]) -> dict[str, Fault]:
        """Return the faults that the patch causes, by importing the same modules without it."""
        added = {module_name(path) for path, content in self._unpatched.items() if content is None}
        own = [step for step in faults if step not in added and step != PROBE_STEP]
        passed_through = [name for fault in faults.values() for name in fault.through if name not in added]
        names = list(dict.fromkeys([*own, *passed_through]))
        if self._unpatched and names:
            without = self._runner.run(self._label, names, unpatched=self._unpatched).steps
        else:
            without = {}
        self.fails_without = any(without.values())

        def is_new(step: str, fault: Fault) -> bool:
            # A new module or a probe cannot run without the patch, so compare the modules that it imports.
            compared = [name for name in (step, *fault.through) if name in names]
            if step in added and not compared:
                return not self._vllm_imports(fault.missing)
            errors = [without.get(name, fault) for name in compared]  # Not reached: it hung there too.
            if not any(errors) or (step in own and errors[0] is None):
                return True
            is_same = any(_normalized(error.error) == _normalized(fault.error) for error in errors if error)
            return not is_same and not self._vllm_imports(fault.missing)

        return {step: fault for step, fault in faults.items() if is_new(step, fault)}

    def hidden_by(self, faults: dict[str, Fault]) -> str | None:
        """Describe a missing package that the patch imports, where `faults` stopped Python before that."""
        seen = {fault.missing for fault in faults.values()}
        added = {
            name: path
            for path, before, after in self._changes
            if module_name(path)
            for name in sorted(_packages_imported(after) - _packages_imported(before) - seen - {"vllm"})
        }
        for name, fault in self._runner.run(self._label, list(added)).steps.items() if added else ():
            if fault and fault.missing == name and not self._vllm_imports(name):
                return f"It makes {added[name]} import {name}, which is not installed."
        return None

    def _vllm_imports(self, package: str | None) -> bool:
        """Whether vLLM uses this missing package without the patch too, so that the patch is not to blame."""
        if not package or package.partition(".")[0] == "vllm":
            return False
        link, install = self._runner.environment
        top = package.partition(".")[0]
        return any(top in _packages_imported(content) for content in self._unpatched.values()) or any(
            path not in self._unpatched for path in link.call(snapshots.mentioning, install, [top])
        )


def _normalized(error: str) -> str:
    return _VARIES.sub("", error)


def _packages_imported(source: bytes | None) -> set[str]:
    """The packages that a module imports at its top level, and so whenever it runs."""
    tree = parse(source)
    names = []
    for node in tree.body if tree else ():
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.append(node.module)
    return {name.partition(".")[0] for name in names}


# The result of verifying one patch.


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

    def describe(self) -> str:
        return f"{self.id}: {self.outcome.value}. {self.summary}"

    def finding(self, node: str, strict: bool = False) -> list[Finding]:
        """What it adds to the verdict. With `strict`, so does a patch that cannot be verified."""
        passes = self.outcome is VerifyOutcome.PASSED or (
            self.outcome is not VerifyOutcome.FAILED and not strict
        )
        return [] if passes else [Finding(Kind.UNVERIFIED, self.id, self.summary, self.hint, node=node)]


CANNOT_TELL = 77  # a probe's exit status, as in Automake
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
    applied = [patch_id for patch_id in chosen if survey.status(patch_id).is_on]
    runner = Runner(reading.environment, dialogue, seconds, server_start(reading.environment))
    return _Verifier(survey, runner, _without(survey, applied)).verify_all(chosen)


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
        if failed := [
            verification for verification in verifications if verification.outcome is VerifyOutcome.FAILED
        ]:
            names = ", ".join(verification.id for verification in failed)
            raise PatchbayError(
                f"{names} failed verification, so the write was rolled back.",
                [
                    line
                    for verification in failed
                    for line in (f"{verification.id}: {verification.summary}", verification.detail)
                    if line
                ],
                Hint("Fix the patch, or see what it changes", "diff", (failed[0].id,)),
            )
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
            if fails_gate(own) and verification.outcome is not VerifyOutcome.FAILED:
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
        if any(
            verification.outcome is VerifyOutcome.FAILED and verification.id not in self._failing_with_others
            for verification in verifications
        ):
            return verifications
        # Two patches that each break a module would otherwise both look innocent.
        return [
            self._verify_together(verification) if self._preexisting.get(verification.id) else verification
            for verification in verifications
        ]

    def _verify_one(self, patch_id: str, progress: str) -> Verification:
        status = self._survey.status(patch_id)
        if status.state in (State.INVALID, State.INAPPLICABLE):
            return Verification(
                patch_id, VerifyOutcome.FAILED, f"It is {status.state.value}.", status.reason or ""
            )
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
            return Verification(patch_id, VerifyOutcome.FAILED, idle)
        hint = None
        if status.state is State.PRISTINE:
            hint = Hint("Apply and check it", "apply", (patch_id,), ("--verify",))
        if not in_effect and probe is None:
            return Verification(
                patch_id, VerifyOutcome.FAILED, f"It is {status.state.value}, not applied.", hint=hint
            )
        if not modules and probe is None:
            return Verification(
                patch_id, VerifyOutcome.NOT_VERIFIABLE, "It touches no Python module, and has no probe."
            )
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
                summary = (
                    "It needs /proc, /sys or /dev. If this container is in a restart loop, stop it first."
                )
                return VerifyOutcome.NOT_VERIFIABLE, summary, fault.trace
            return VerifyOutcome.FAILED, _describe(step, fault), fault.trace or trial.probe_output
        if trial.hook_failures:
            return VerifyOutcome.FAILED, trial.hook_failures[0], ""
        # An error that the server's start raises anyway need not keep the patch's own modules from passing.
        faults = {
            step: fault
            for step, fault in faults.items()
            if step in modules or step not in self._runner.start or not fault.through
        }
        if hidden := comparison.hidden_by(faults) if faults else missed_by_hook(self._runner, trial, hooks):
            return VerifyOutcome.FAILED, hidden, ""
        if faults:
            self._preexisting[patch_id] = faults if unpatched and unpatched != self._before else {}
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
        for step, fault in (
            self._comparison(verification.id, self._before)
            .new_among(self._preexisting[verification.id])
            .items()
        ):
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
    return (
        f"Its probe failed: {fault.error}" if step == PROBE_STEP else f"{step} fails to import: {fault.error}"
    )
