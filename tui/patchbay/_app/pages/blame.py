"""Reads a server's log, and puts the cursor on the change that most likely broke it."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from patchbay._app.forms import ONE_PATH, FormDialog, FormField
from patchbay._app.input import Action
from patchbay._app.pages import audit
from patchbay._app.render.spans import message_lines, report_lines
from patchbay._app.shell import Shell
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import on_all
from patchbay._reports.lines import Line
from patchbay._target.core.errors import PatchbayError

if TYPE_CHECKING:
    from patchbay._ops.blame.blame import Blame


def actions(shell: Shell) -> list[Action]:
    description = "Blame: find the patch behind a crash, from its log"
    return [
        Action("b", description, partial(ask_for_log, shell), "blame", shell.session.why_not_read, "Look")
    ]


async def ask_for_log(shell: Shell) -> None:
    about = "Names the patch behind a crash. Paste the server's log here, or give its file, or one PATH:LINE."
    field = FormField("log", "Log", hint="e.g. /var/log/vllm.log", paths=ONE_PATH, takes_lines=True)
    if found := await shell.ask(
        FormDialog("Blame", about, [field], lambda given: _read(shell, given["log"]))
    ):
        await _show_suspects(shell, found)


async def pasted(shell: Shell, text: str) -> None:
    if reason := shell.session.why_not_read:
        shell.say(reason, "warning")
        return
    # Unmarked text that is no log may have been meant as keys, so it is refused as keys.
    try:
        found = await _read(shell, text)
    except PatchbayError:
        shell.keyboard.refuse_burst()
        raise
    if not any(node.frame_count or node.error or node.suspects for node in found):
        shell.keyboard.refuse_burst()
    await _show_suspects(shell, found)


async def _read(shell: Shell, given: str) -> list[Blame]:
    """Reads the log, and returns the suspects on each node, since a log does not say which it came from."""
    from patchbay._ops.blame.blame import blame_installed
    from patchbay._ops.blame.server_log import load_evidence

    session = shell.session

    def inquire(dialogue: Dialogue) -> list[Blame]:
        log, catalog = load_evidence(given), session.scope.catalog()
        name = "-" if "\n" in given else given
        return on_all(
            lambda environment: blame_installed(environment, catalog, log, name, dialogue),
            session.view.environments,
        )

    found = await shell.work("Reading the log", inquire)
    session.last_command = None if "\n" in given else session.command("blame", log=given)
    return found


async def _show_suspects(shell: Shell, by_node: list[Blame]) -> None:
    from patchbay._ops.blame.blame import ranked
    from patchbay._reports.blame import blame_report

    session = shell.session
    session.node = next((node for node, _ in ranked(by_node)), session.node)
    found = by_node[session.node]
    session.suspect(found)
    shell.set_view(session.view)
    if not found.suspects:
        shell.page.say(report_lines(blame_report(found)))
    elif (first := found.suspects[0]).id:
        shell.home.select(first.id)
        shell.page.say(_verdict(shell, found, "rolls it back"))
    else:
        await show_file(shell, found)


async def show_file(shell: Shell, found: Blame | None) -> None:
    """Opens the audit on the likeliest suspect, if that is no patch."""
    if found and found.suspects and not found.suspects[0].id:
        await audit.show(shell, found.suspects[0].path, _verdict(shell, found, "restores the file"))


def _verdict(shell: Shell, found: Blame, remedy: str) -> list[Line]:
    from patchbay._reports.blame import MAX_TEXT

    first, others = found.suspects[0], ", ".join(suspect.name for suspect in found.suspects[1:])
    key = [] if shell.session.why_not_write else [(" x", "key"), (f" {remedy}.", "")]
    return [
        *message_lines([found.error[:MAX_TEXT]] if found.error else [], "bad"),
        [("Likeliest cause: ", ""), (f"{first.name}.", "warning strong"), *key],
        *message_lines([] if first.id else [first.why]),
        *message_lines([first.origin.sentence] if first.origin else []),
        *message_lines([f"Also possible: {others}."] if others else [], "faint"),
        *message_lines(found.notes, "warning"),
    ]
