"""Running patches to learn about them: verify, bisect, and the matrix of releases."""

from __future__ import annotations

from typing import TYPE_CHECKING

from patchbay._app.dialogs.form import FormDialog, FormField
from patchbay._app.flows.commit import change
from patchbay._app.pages.report import show_report
from patchbay._app.pages.verification import Verification
from patchbay._app.render.spans import Line, advice, column, error_lines, paragraphs, state_span
from patchbay._ops import status
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import on_all
from patchbay._ops.verify.result import Proof
from patchbay._target.core.errors import UsageError
from patchbay._target.core.text import count

if TYPE_CHECKING:
    from patchbay._app.app import PatchbayApp
    from patchbay._ops.bisect.search import Bisection
    from patchbay._ops.matrix import Column

CELL_WIDTH = 16


async def verify(app: PatchbayApp, patch_id: str | None) -> None:
    """With no id, every applied patch."""
    session, ids = app.session, [patch_id] if patch_id else []

    def prove(dialogue: Dialogue) -> list[tuple[status.Reading, list[Proof]]]:
        from patchbay._ops.verify.verify import verify

        catalog = session.scope.catalog()
        readings = {each: status.read(each, catalog) for each in session.view.environments}
        return on_all(lambda each: (readings[each], verify(readings[each], ids, dialogue)), list(readings))

    results = await app.work("Verifying", prove)
    session.last_command = session.command("verify", *ids)
    if not any(proofs for _, proofs in results):
        app.say("No patch is applied, so there is nothing to verify.", "warning")
    elif await app.ask(Verification(results)):
        await verify(app, None)


async def bisect(app: PatchbayApp) -> None:
    session = app.session

    async def search(values: dict[str, str]) -> tuple[Bisection, str]:
        from patchbay._ops.bisect.health_check import HealthCheck
        from patchbay._ops.bisect.search import bisect

        limit = values["Timeout"]
        if limit and not (limit.isdecimal() and 0 < float(limit) < 1e9):
            raise UsageError(f"{limit!r} is not a whole number of seconds above 0.")
        argv = ["sh", "-c", values["Command"]]
        check = HealthCheck(argv, float(limit) if limit else None, lambda line: None)
        environments = session.view.environments
        found = await change(
            app, "Bisecting", lambda dialogue: bisect(environments, session.scope.catalog(), check, dialogue)
        )
        return found, session.command("bisect", *(["--timeout", limit] if limit else []), trailing=argv)

    about = (
        "Runs a command on this machine with fewer and fewer of the applied patches, to find the one that "
        "makes it fail. The command starts its own vLLM. The files come back as they are now."
    )
    if any(each.link.name != "local" for each in session.view.environments):
        about += " To reach vLLM where it is, the command needs its own docker exec or ssh."
    blanks = [
        FormField("Command", hint="e.g. ./smoke-test.sh"),
        FormField("Timeout", hint="seconds a run", optional=True),
    ]
    if answer := await app.ask(FormDialog("Bisect", about, blanks, search)):
        found, command = answer
        session.staged = dict.fromkeys(found.revert, False) | session.staged
        app.home.narrow("", found.culprit)
        await show_report(app, "Bisect", _bisection(found), command)


def _bisection(found: Bisection) -> list[Line]:
    verdict = (
        f"{found.culprit} makes the command fail."
        if found.culprit
        else f"One of {', '.join(found.suspects)} makes it fail; they could not be told apart."
    )
    staged = f"The files are as they were. {', '.join(found.revert)} is staged to come off: esc, then w."
    lines = [*paragraphs([verdict], "warning strong"), *paragraphs([staged]), []]
    for run in found.runs:
        role = "good" if run.verdict == "passes" else "bad"
        on = f"with {count(len(run.applied), 'patch', 'patches')} on"
        lines.append(
            [(f"  {run.verdict:<13}", role), (f"{on}, up to {run.applied[-1]}" if run.applied else on, "")]
        )
    failed = [run for run in found.runs if run.verdict != "passes" and run.output]
    if failed:
        lines += [
            [],
            [("The last failure ended with:", "strong")],
            *paragraphs(failed[-1].output, "faint", "  "),
        ]
    return lines


async def matrix(app: PatchbayApp) -> None:
    session = app.session

    async def judge(values: dict[str, str]) -> tuple[list[Column], str]:
        releases, applied = values["Releases"].replace(",", " ").split(), values["Patches"] == "applied"

        def run(dialogue: Dialogue) -> list[Column]:
            from patchbay._ops.matrix import applied_in, columns

            catalog, ids = session.scope.catalog(), list[str]()
            if applied:
                catalog, ids = applied_in(status.read(session.environment, catalog), catalog)
            return list(columns(catalog, ids, releases, dialogue))

        here = [session.environment] if session.view.nodes else []
        words = ["matrix", *(["--applied"] if applied else []), "--release", *releases]
        return await app.work("Fetching releases", run), session.command(*words, environments=here)

    about = "Can I upgrade? Each release is fetched once, through your own package index: 200 to 500 MB each."
    blanks = [
        FormField("Releases", hint="e.g. 0.34.0 0.35.0"),
        FormField("Patches", options=("all", "applied") if session.view.applied else ("all",)),
    ]
    if answer := await app.ask(FormDialog("Matrix", about, blanks, judge)):
        await show_report(app, "Matrix", _table(answer[0], app.size.width - 3), answer[1])


def _table(columns: list[Column], width: int) -> list[Line]:
    """In several blocks, where one would be wider than the screen."""
    judged = [each for each in columns if not each.error]
    ids = list(judged[0].cells) if judged else []
    name_width = min(max(map(len, ids), default=0), width // 3) + 2
    at_once = max((width - name_width) // CELL_WIDTH, 1)
    lines: list[Line] = []
    for start in range(0, len(judged), at_once):
        block = judged[start : start + at_once]
        lines.append(
            [(" " * name_width, ""), *((column(each.release, CELL_WIDTH), "strong") for each in block)]
        )
        for patch_id in ids:
            states = [each.cells[patch_id].state for each in block]
            cells = [
                state_span(each, CELL_WIDTH) if each else (column("? unknown", CELL_WIDTH), "faint")
                for each in states
            ]
            lines.append([(column(patch_id, name_width - 2) + "  ", ""), *cells])
        lines.append([])
    reasons: dict[tuple[str, str], list[str]] = {}
    for each in judged:
        for patch_id, cell in each.cells.items():
            if cell.reason and not cell.survives:
                reasons.setdefault((patch_id, cell.reason), []).append(each.release)
    for (patch_id, reason), releases in sorted(reasons.items(), key=lambda each: each[0][0]):
        lines += [
            [(patch_id, "strong"), (f" on {', '.join(releases)}", "")],
            *advice([reason], "faint", "  "),
        ]
    return [*(line for each in columns if each.error for line in (*error_lines(each.error), [])), *lines]
