"""Trying patches to learn about them: verify, bisect, and the matrix of releases."""

from __future__ import annotations

from collections import Counter
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from patchbay._app.cluster import Cluster
from patchbay._app.forms import Values, ask_and_report, fields_of, shell_command_field
from patchbay._app.input import Action, grouped, unless
from patchbay._app.pages.document_page import ReportPage
from patchbay._app.pages.list_page import Detail, ListPage
from patchbay._app.pages.review import change
from patchbay._app.render.spans import report_lines
from patchbay._app.shell import NO_PATCH, NONE_APPLIED, Shell
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Environment, on_all
from patchbay._ops.status import Reading, read_all
from patchbay._ops.verify.verify import Verification, VerifyOutcome, verdict_on, verify
from patchbay._pipeline.verdict import Finding, fails_gate
from patchbay._reports.lines import Line, Paragraph, Report, error_report, prose
from patchbay._reports.verdict import failure_sentence, findings_report
from patchbay._reports.verify import (
    NOTHING_TO_VERIFY,
    ROLES,
    runs_report,
    verdict_report,
    verification_details,
)
from patchbay._target.core.text import count

if TYPE_CHECKING:
    from patchbay._ops.matrix import Column

_GLYPHS = {"bad": "✗", "warning": "▲", "good": "✓"}


def actions(shell: Shell) -> list[Action]:
    session, patch_id = shell.session, shell.home.selected or ""
    closed, applied = session.why_not_read, session.view.applied
    not_on = f"{patch_id} is not applied. In a review, v applies and verifies in one step."
    none_on = closed or unless(applied, NONE_APPLIED)
    return grouped(
        "Look",
        Action(
            "v",
            "Verify the patch: import its files, and run its own test",
            partial(show, shell, [patch_id]),
            "verify",
            closed or unless(patch_id in applied, not_on if patch_id else NO_PATCH),
            keeps_place=not none_on,
        ),
        Action("V", "Verify every applied patch", partial(show, shell, []), "verify all", none_on),
        Action(
            "B",
            "Bisect: find the patch that breaks a command",
            partial(bisect, shell),
            why_not=session.why_not_write or none_on,
        ),
        Action("M", "Matrix: which patches fit other vLLM releases", partial(matrix, shell)),
        Action(
            "",
            "Next image: judge all that this container runs on it",
            partial(next_image, shell),
            why_not=closed or unless(session.environment.link.engine, "Only a container has a next image."),
        ),
    )


class _Verified(NamedTuple):
    readings: list[Reading]
    by_node: dict[Environment, list[Verification]]
    further: list[Finding]  # what no run can show


class VerificationPage(ListPage[bool]):
    """Lists the results of verifying. Its answer is whether to verify again."""

    def __init__(self, view: Cluster, verified: _Verified) -> None:
        super().__init__()
        self._readings, by_node, self._further = verified
        verifications = [
            (verification, view.where(node))
            for node, of_node in enumerate(by_node.values())
            for verification in of_node
        ]
        self._proofs = sorted(verifications, key=lambda result: list(ROLES).index(result[0].outcome))

    async def begin(self) -> None:
        tally = Counter(verification.outcome for verification, _ in self._proofs)
        role = ROLES[self._proofs[0][0].outcome]
        said = ", ".join(f"{number} {outcome.value}" for outcome, number in tally.items()) + "."
        if fails_gate(self._further):
            role, said = "bad", f"{failure_sentence(self._further)} Of those that ran, {said}"
        line = [(f"{_GLYPHS[role]} {said}", role)]
        if VerifyOutcome.FAILED in tally and not self.shell.session.why_not_write:
            line += [(" x", "key"), (" rolls back the selected patch.", "")]
        self.summary.set_lines([line, *report_lines(findings_report(self._further, len(self._readings)))])
        self.rows.set_titles("Verify")
        self.rows.fill(len(self._proofs))
        self.show_detail()

    def follow_disk(self) -> None:
        if self.shell.session.view.differs_from(self._readings):
            said = "▲ Out of date: the files have changed since. "
            self.summary.set_lines([[(said, "warning"), ("V", "key"), (" verifies again.", "")]])
            self.rows.refresh()

    def row(self, index: int, width: int) -> Line:
        verification, where = self._proofs[index]
        role = ROLES[verification.outcome]
        off = "" if verification.id in self.shell.session.view.applied else "  not applied now"
        return [
            (f"{_GLYPHS[role]} {verification.outcome.value} ", role),
            (verification.id, "strong"),
            (where, ""),
            (off, "faint"),
        ]

    def detail(self) -> Detail:
        verification, where = self._proofs[self.rows.cursor]
        return Detail(verification.id + where, report_lines(verification_details(verification)))

    def show_detail(self) -> None:
        self.shell.home.select(self._proofs[self.rows.cursor][0].id)
        super().show_detail()

    def own_actions(self) -> list[Action]:
        again = Action("V", "Verify every applied patch again", lambda: self.finish(True), group="Look")
        return [*self.shared_actions(("x", "P", "z", "Z", "Y")), again, *self.browsing("full width")]


async def show(shell: Shell, ids: list[str]) -> None:
    """Verifies these patches, or with no ids every applied patch, and shows the results."""
    session, environments = shell.session, shell.session.view.environments

    def prove(dialogue: Dialogue) -> _Verified:
        readings = read_all(environments, session.scope.catalog())
        results = on_all(lambda reading: verify(reading, ids, dialogue), readings)
        by_node = dict(zip(environments, results, strict=True))
        _, further = verdict_on(readings, by_node, ids)
        return _Verified(readings, by_node, further)

    verified = await shell.work("Verifying", prove)
    session.last_command = session.command("verify", ids=ids)
    if not any(verified.by_node.values()):
        further = findings_report(verified.further, len(environments))
        shell.page.say(report_lines([*prose([NOTHING_TO_VERIFY], "warning"), *further]))
    elif await shell.ask(VerificationPage(session.view, verified)):
        await show(shell, [])


async def bisect(shell: Shell) -> None:
    from patchbay._ops.bisect import HealthCheck, bisect

    session = shell.session

    async def run(values: Values) -> ReportPage:
        check = HealthCheck(values["trailing"], values["timeout"], lambda line: None)
        environments = session.view.environments
        found = await change(
            shell,
            "Bisecting",
            lambda dialogue: bisect(environments, session.scope.catalog(), check, dialogue),
        )
        session.stage(dict.fromkeys(found.revert, False) | session.staged)
        shell.home.select(found.culprit)
        staged = Paragraph(f"{', '.join(found.revert)} is staged to come off: esc, then w.")
        report = [*verdict_report(found), staged, [], *runs_report(found)]
        return ReportPage("Bisect", report, session.command("bisect", **values))

    about = (
        "Runs a command on this machine with fewer and fewer of the applied patches, to find the one that "
        "makes it fail. The command starts its own vLLM. The files come back as they are now."
    )
    if not all(environment.link.is_local for environment in session.view.environments):
        about += " To reach vLLM where it is, the command needs its own docker exec or ssh."
    fields = [shell_command_field("bisect"), *fields_of("bisect", "timeout")]
    await ask_and_report(shell, "Bisect", about, fields, run)


async def matrix(shell: Shell) -> None:
    from patchbay._ops.matrix import applied_in, columns
    from patchbay._reports.upgrade import matrix_report

    session = shell.session

    async def judge(values: Values) -> ReportPage:
        def run(dialogue: Dialogue) -> list[Column]:
            catalog, ids = session.scope.catalog(), list[str]()
            if values.get("applied"):
                catalog, ids = applied_in(session.view.environments, catalog)
            return list(columns(catalog, ids, values["release"], dialogue))

        judged = await shell.work("Fetching releases", run)
        report: Report = []
        for column in judged:
            if column.error:
                report += [*error_report(column.error), []]
        report += matrix_report(judged, shell.page.columns - 3)
        return ReportPage("Matrix", report, session.command("matrix", **values))

    about = (
        "Shows which patches fit the vLLM releases that you name, before you upgrade. It downloads the files "
        "that they touch from your package index, or the whole wheel if the index cannot send parts."
    )
    fields = fields_of("matrix", "release applied" if session.view.applied else "release", "release")
    await ask_and_report(shell, "Matrix", about, fields, judge)


async def next_image(shell: Shell) -> None:
    from patchbay._ops.next_image import judge_image
    from patchbay._reports.upgrade import next_image_report

    session = shell.session

    async def judge(values: Values) -> ReportPage:
        run = partial(judge_image, session.environment, session.scope.catalog(), values["image"])
        judged = await shell.work("Judging the image", run)
        # The report ends with its verdict, which may be below the screen.
        title = f"Next image: {count(len(judged.findings), 'finding')}"
        return ReportPage(title, next_image_report(judged), session.command_here("matrix", **values))

    about = (
        "Shows what becomes of this container's mounts, start script and other changes on another image. "
        "The server is not touched, and no image is pulled."
    )
    await ask_and_report(shell, "Next image", about, fields_of("matrix", "image", "image"), judge)
