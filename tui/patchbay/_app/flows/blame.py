"""Reads a server's log, and puts the cursor on the change that most likely broke it."""

from __future__ import annotations

from patchbay._app.dialogs.form import ONE_PATH, FormDialog, FormField
from patchbay._app.render.spans import advice, report_lines
from patchbay._app.shell import Shell
from patchbay._ops.blame.blame import Blame, Suspect, blame_installed, ranked
from patchbay._ops.blame.evidence import load_evidence
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import on_all
from patchbay._reports.blame import MAX_TEXT, blame_report
from patchbay._reports.lines import Line


async def ask_for_log(shell: Shell) -> None:
    about = "Names the patch behind a crash. Paste the server's log here, or give its file, or one PATH:LINE."
    field = FormField("log", "Log", hint="e.g. /var/log/vllm.log", paths=ONE_PATH, takes_lines=True)
    if found := await shell.ask(
        FormDialog("Blame", about, [field], lambda given: _read(shell, given["log"]))
    ):
        await _point_out(shell, found)


async def pasted(shell: Shell, text: str) -> None:
    if reason := shell.session.why_not_read:
        shell.say(reason, "warning")
    else:
        await _point_out(shell, await _read(shell, text))


async def _read(shell: Shell, given: str) -> list[Blame]:
    """Reads the log, and returns the suspects on each node, since a log does not say which it came from."""
    session = shell.session

    def inquire(dialogue: Dialogue) -> list[Blame]:
        log, catalog = load_evidence(given), session.scope.catalog()
        name = "-" if "\n" in given else given
        return on_all(
            lambda each: blame_installed(each, catalog, log, name, dialogue), session.view.environments
        )

    found = await shell.work("Reading the log", inquire)
    session.last_command = None if "\n" in given else session.command("blame", given)
    return found


async def _point_out(shell: Shell, by_node: list[Blame]) -> None:
    session = shell.session
    session.node = next((node for node, _ in ranked(by_node)), session.node)
    found = by_node[session.node]
    session.suspects = {each.id: each for each in found.suspects if each.id}
    shell.see(session.view)
    if not found.suspects:
        shell.page.say(report_lines(blame_report(found)))
    elif (first := found.suspects[0]).id:
        shell.home.select(first.id)
        shell.page.say(_verdict(shell, found, "rolls it back"))
    else:
        from patchbay._app.flows import audit

        await audit.show(shell, first.path, _verdict(shell, found, "restores the file"))


def _verdict(shell: Shell, found: Blame, remedy: str) -> list[Line]:
    first, others = found.suspects[0], ", ".join(map(_name, found.suspects[1:]))
    key = [] if shell.session.why_not_write else [(" x", "key"), (f" {remedy}.", "")]
    return [
        *advice([found.error[:MAX_TEXT]] if found.error else [], "bad"),
        [("Likeliest cause: ", ""), (f"{_name(first)}.", "warning strong"), *key],
        *advice([] if first.id else [first.why]),
        *advice([f"Also possible: {others}."] if others else [], "faint"),
        *advice(found.notes, "warning"),
    ]


def _name(suspect: Suspect) -> str:
    return suspect.id or f"an unexplained edit in {suspect.path}"
