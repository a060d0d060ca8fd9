"""Running patches to learn about them: verify, bisect, and the matrix of releases."""

from __future__ import annotations

from typing import TYPE_CHECKING

from patchbay._app.dialogs.form import MANY_PATHS, FormDialog, FormField
from patchbay._app.flows.commit import change
from patchbay._app.pages.report import show_report
from patchbay._app.pages.verification import VerificationPage
from patchbay._app.render.spans import error_lines, report_lines
from patchbay._app.shell import Shell
from patchbay._ops import status
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import on_all
from patchbay._ops.option_values import parse_seconds
from patchbay._ops.verify.result import Proof
from patchbay._reports.bisect import runs_report, verdict_report
from patchbay._reports.lines import Paragraph, Report
from patchbay._reports.matrix import matrix_report

if TYPE_CHECKING:
    from patchbay._ops.bisect.search import Bisection
    from patchbay._ops.matrix import Column


async def verify(shell: Shell, patch_id: str | None) -> None:
    """Verifies a patch, or with no id every applied patch, and shows the results."""
    session, ids = shell.session, [patch_id] if patch_id else []

    def prove(dialogue: Dialogue) -> list[tuple[status.Reading, list[Proof]]]:
        from patchbay._ops.verify.verify import verify

        catalog = session.scope.catalog()
        readings = {each: status.read(each, catalog) for each in session.view.environments}
        return on_all(lambda each: (readings[each], verify(readings[each], ids, dialogue)), list(readings))

    results = await shell.work("Verifying", prove)
    session.last_command = session.command("verify", *ids)
    if not any(proofs for _, proofs in results):
        shell.say("No patch is applied, so there is nothing to verify.", "warning")
    elif await shell.ask(VerificationPage(results)):
        await verify(shell, None)


async def bisect(shell: Shell) -> None:
    session = shell.session

    async def search(values: dict[str, str]) -> tuple[Bisection, str]:
        from patchbay._ops.bisect.health_check import HealthCheck
        from patchbay._ops.bisect.search import bisect

        limit = values["timeout"]
        argv = ["sh", "-c", values["command"]]
        check = HealthCheck(argv, parse_seconds(limit) if limit else None, lambda line: None)
        environments = session.view.environments
        found = await change(
            shell,
            "Bisecting",
            lambda dialogue: bisect(environments, session.scope.catalog(), check, dialogue),
        )
        return found, session.command("bisect", *(["--timeout", limit] if limit else []), trailing=argv)

    about = (
        "Runs a command on this machine with fewer and fewer of the applied patches, to find the one that "
        "makes it fail. The command starts its own vLLM. The files come back as they are now."
    )
    if any(not each.link.is_local for each in session.view.environments):
        about += " To reach vLLM where it is, the command needs its own docker exec or ssh."
    fields = [
        FormField("command", "Command", hint="e.g. ./smoke-test.sh", paths=MANY_PATHS),
        FormField("timeout", "Timeout", hint="seconds for each run; empty for no limit", optional=True),
    ]
    if answer := await shell.ask(FormDialog("Bisect", about, fields, search)):
        found, command = answer
        session.stage(dict.fromkeys(found.revert, False) | session.staged)
        shell.home.select(found.culprit)
        staged = Paragraph(f"{', '.join(found.revert)} is staged to come off: esc, then w.")
        report: Report = [*verdict_report(found), staged, [], *runs_report(found)]
        await show_report(shell, "Bisect", report_lines(report), command)


async def matrix(shell: Shell) -> None:
    session = shell.session

    async def judge(values: dict[str, str]) -> tuple[list[Column], str]:
        releases, applied = values["releases"].replace(",", " ").split(), values["patches"] == "applied"

        def run(dialogue: Dialogue) -> list[Column]:
            from patchbay._ops.matrix import applied_in, columns

            catalog, ids = session.scope.catalog(), list[str]()
            if applied:
                catalog, ids = applied_in(session.view.environments, catalog)
            return list(columns(catalog, ids, releases, dialogue))

        words = ["matrix", *(["--applied"] if applied else []), "--release", *releases]
        return await shell.work("Fetching releases", run), session.command(*words)

    about = (
        "Shows which patches fit the vLLM releases that you name, before you upgrade. It downloads the files "
        "that they touch from your package index, or the whole wheel if the index cannot send parts."
    )
    fields = [
        FormField("releases", "Releases", hint="e.g. 0.34.0 0.35.0"),
        FormField("patches", "Patches", options=("all", "applied") if session.view.applied else ("all",)),
    ]
    if answer := await shell.ask(FormDialog("Matrix", about, fields, judge)):
        judged, command = answer
        failures = [line for each in judged if each.error for line in (*error_lines(each.error), [])]
        table = report_lines(matrix_report(judged, shell.page.columns - 3))
        await show_report(shell, "Matrix", [*failures, *table], command)
