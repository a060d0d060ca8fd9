"""One run of a command: its arguments, its environments, and the JSON envelope that it fills."""

from __future__ import annotations

import json
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from patchbay._cli.terminal import Terminal, emit
from patchbay._ops.environments import Environment, Scope, attempt_each, require_writable
from patchbay._ops.status import Reading, read, require_known
from patchbay._pipeline.verdict import Finding, fails_gate
from patchbay._reports.json_schema import SCHEMA, environment_json, error_json
from patchbay._reports.lines import Paragraph, Report, error_report
from patchbay._reports.status import describe_install
from patchbay._reports.verdict import failure_sentence, findings_json
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.requests import Ledger
from patchbay._target.store import history
from patchbay._target.system import signals

Result = TypeVar("Result")


class Invocation:
    def __init__(self, args: Namespace, trailing: list[str] | None) -> None:
        self.args = args
        self.trailing = trailing  # what follows --, or None without one
        self.scope = Scope(args.env, args.on, args.patches, args.read_only)
        self.terminal = Terminal(quiet=args.json, yes=args.yes, scope=self.scope)
        self.envelope: dict[str, Any] = {"schema": SCHEMA, "environments": []}
        self.writes = False
        self.failure_status = 0  # of targets that could not be read while others could

    @property
    def names_nodes(self) -> bool:
        """Whether several targets were named, which then have to be alike."""
        return len(self.scope.on) > 1

    def read_all(self, work: Callable[[Environment], Result]) -> dict[Environment, Result]:
        """Runs `work` on every environment, and returns the results of those that succeed.

        Failures are reported without stopping, but with only one environment its error is raised.
        """
        found = self.scope.for_reading()
        for target, error in found.failures.items():
            self.report_failure(target, error)
        if len(found.environments) == 1:
            return {environment: work(environment) for environment in found.environments}
        return self.succeeded(found.environments, attempt_each(work, found.environments, self.scope.close))

    def read_patches(self, named: Iterable[str]) -> list[Reading]:
        """Reads every environment's states. Refuses a `named` patch that none of them knows."""
        catalog = self.scope.catalog()
        readings = list(self.read_all(lambda environment: read(environment, catalog)).values())
        if readings:
            require_known(named, readings)
        return readings

    def succeeded(
        self, environments: Sequence[Environment], results: Sequence[Result | PatchbayError]
    ) -> dict[Environment, Result]:
        """Reports each result that is an error, and returns the others."""
        good = {}
        for environment, result in zip(environments, results, strict=True):
            if isinstance(result, PatchbayError):
                self.report_failure(environment.label, result)
            else:
                good[environment] = result
        return good

    def for_writing(self) -> list[Environment]:
        signals.guard()
        self.writes = True
        environments = self.scope.for_writing()
        if self.scope.read_only and not getattr(self.args, "dry_run", False):
            require_writable(environments)  # The commit would refuse too, but only after any download.
        return environments

    def report_failure(self, place: str, error: PatchbayError) -> None:
        self.terminal.complain([Paragraph(place, "strong"), *error_report(error, indent=2)])
        self.envelope.setdefault("failures", []).append({"target": place, **error_json(error)})
        self.failure_status = max(self.failure_status, error.exit_status)

    def heading(self, environment: Environment, *facts: str, node: int | None = None) -> None:
        rest = self.terminal.joined("", *describe_install(environment), *facts)
        self.terminal.say((f"[{node}] {environment.label}" if node else environment.label, "strong"), rest)

    def report(self, environment: Environment, ledger: Ledger | None = None, **keys: Any) -> None:
        """Adds an environment to the envelope, with the command's own keys."""
        if not self.args.json:
            return
        ledger = ledger or environment.call(history.ledger)
        self.envelope["environments"].append({**environment_json(environment, ledger), **keys})

    def show(
        self, environment: Environment, report: Report, ledger: Ledger | None = None, **keys: Any
    ) -> None:
        """Gives one environment's result: as a report under its heading, or as these keys of the JSON."""
        self.report(environment, ledger, **keys)
        self.heading(environment)
        self.terminal.show(report)

    def record(self, findings: Iterable[Finding]) -> None:
        """Adds a verdict's findings to the envelope."""
        self.envelope.setdefault("findings", []).extend(findings_json(dict.fromkeys(findings)))

    def check(self, findings: Sequence[Finding], faults: Sequence[str] = (), is_gate: bool = True) -> int:
        """Records the findings, and returns the exit status. A gate also names what fails it.

        `faults` are an audit's, which are about files and not patches.
        """
        self.record(findings)
        if not is_gate or not (faults or fails_gate(findings)):
            return 0
        self.terminal.warn(failure_sentence(findings, faults))
        return 1

    def end(self) -> None:
        self.terminal.clear_progress()
        if self.args.json:
            print_json(self.envelope, self.scope)
        emit(sys.stdout, "", flush=True)


def print_json(document: dict[str, Any], scope: Scope) -> None:
    emit(sys.stdout, json.dumps(document, indent=2, default=lambda text: text.within(scope)) + "\n")
