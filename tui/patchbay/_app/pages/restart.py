"""A server that is down: why, by its own log; and the restart, which tries the last write on it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from patchbay._app.cluster import Node
from patchbay._app.dialogs import Choice, confirm
from patchbay._app.forms import ask_values, fields_of
from patchbay._app.input import Action, Click
from patchbay._app.render.spans import paragraphs, report_lines
from patchbay._app.session import Session
from patchbay._app.shell import Shell
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Environment, on_all
from patchbay._ops.write.commit import Done, Gate, Stopper, commit
from patchbay._ops.write.proposal import Write
from patchbay._reports.lines import Line
from patchbay._target.core.errors import PatchbayError

if TYPE_CHECKING:
    from patchbay._ops.blame.blame import Blame
    from patchbay._ops.restart.trial import Trial

OFFER: Line = [("enter", "key"), (" restarts the server, and waits for its answer.", "strong")]
NO_SERVER = "No server runs here. Write it, and t on the patch list starts one."


def actions(shell: Shell) -> list[Action]:
    session = shell.session
    if session.trial:
        return [Action("t", "Stop the trial", partial(_ask_to_stop, shell), "stop trial", group="Change")]
    is_due = session.view.is_down or any(node.serving.needs_restart for node in session.view.nodes)
    return [
        Action(
            "t",
            "Restart the server, and try the last write on it",
            partial(_ask_how, shell),
            "restart" if is_due and can_restart(session) and not shell.page.offer else "",
            session.why_not_write,
            "Change",
        )
    ]


def can_restart(session: Session) -> bool:
    """Whether there is a server, or a known way to start one. The trial itself has the last word."""

    def has_a_way(node: Node) -> bool:
        is_stopped = node.environment.link.container_state not in (None, "running")
        return bool(node.serving.servers) or is_stopped or node.server in ("starting", "looping")

    return bool(session.restart_command) or any(map(has_a_way, session.view.nodes))


def offer(shell: Shell, results: Sequence[Done]) -> Action | None:
    """The restart that follows a write. A key that was typed ahead was not meant for it, and ends it."""
    shell.session.last_write = results
    has_changed = any(done.entry and done.entry.files and not done.files_as_started for done in results)
    if has_changed and can_restart(shell.session) and not shell.keyboard.waiting:
        return Action("enter", "Restart the server", partial(start, shell), "restart")
    return None


def _untried(session: Session) -> Sequence[Done]:
    """The app's last write, if it is still the newest on all its nodes."""
    newest = {node.environment: node.recent[0] for node in session.view.nodes if node.recent}
    written = [done for done in session.last_write if done.entry]
    return written if all(newest.get(done.write.environment) == done.entry for done in written) else ()


async def _ask_how(shell: Shell) -> None:
    session = shell.session
    about = "Stops the server, starts it again, and waits for a real answer."
    if untried := _untried(session):
        about += f" If that fails, '{untried[0].write.request.summary}' is taken back."

    fields = fields_of(
        "restart", "test restart_with", test=session.test_command, restart_with=session.restart_command
    )
    if values := await ask_values(shell, "Restart", about, fields):
        session.test_command = values["test"] or ""
        session.restart_commands[session.view.is_down] = values["restart_with"] or ""
        start(shell)


async def _ask_to_stop(shell: Shell) -> None:
    lines = paragraphs(["The write that is being tried is taken back, and the old code started."])
    if not await confirm(shell, "Stop the trial?", lines, Choice("y", "stop it"), "go on"):
        return
    if shell.session.trial:
        shell.session.trial.cancel()
    else:
        shell.page.say([[("▲ The trial had ended by then, so its verdict stands.", "warning")]])


def start(shell: Shell, writes: Sequence[Write] = ()) -> None:
    """Makes these writes and tries them; or, with none, tries the last write."""
    from patchbay._ops.restart.cluster import RestartOptions
    from patchbay._ops.restart.trial import try_on_server

    session = shell.session
    scope, environments = session.scope, session.view.environments
    options = RestartOptions(test=session.test_command or None, command=session.restart_command or None)
    made = () if writes else _untried(session)

    def run(dialogue: Dialogue) -> Trial:
        def write(gate: Gate, stopper: Stopper) -> list[Done]:
            return commit(writes, dialogue, gate, stopper=stopper)

        return try_on_server(
            environments, write if writes else None, options, dialogue, scope.catalog(), made
        )

    shell.try_restart(run, partial(_show_verdict, shell))


def _show_verdict(shell: Shell, trial: Trial) -> None:
    from patchbay._reports.restarts import trial_report

    session = shell.session
    session.last_write = ()
    session.accept_history()
    session.verdict = report_lines(trial_report(trial))
    if trial.blame and trial.outcome != "taken-back":
        session.suspect(trial.blame)


# Why the server is down.


async def look_first(shell: Shell) -> None:
    """Runs before the first key, so that one that was typed ahead finds the cursor on the suspect."""
    if any(not node.server for node in shell.session.view.nodes):
        await shell.reread("Looking for the server")
    if any(map(_may_have_crashed, shell.session.view.nodes)):
        found = await shell.work("Reading the server's log", partial(_blame_own_logs, shell.session))
        _show_crash(shell, found, move_cursor=True)


def look_in_background(shell: Shell, is_newly_open: bool, go_to_file: Callable[[], object]) -> None:
    session = shell.session
    view, last_key = session.view, shell.keyboard.last_used

    def show(found: list[Blame]) -> None:
        if session.view.is_down and not session.view.differs_from(view.readings):
            # The cursor must not move under a hand that is about to press x.
            move_cursor = is_newly_open and shell.keyboard.last_used == last_key
            _show_crash(shell, found, move_cursor)
            if move_cursor:
                shell.keyboard.put(Click(shell.home, go_to_file))

    shell.in_background("blame", partial(_blame_own_logs, session), show)


def _may_have_crashed(node: Node) -> bool:
    return node.server in ("down", "looping")


def _blame_own_logs(session: Session, dialogue: Dialogue) -> list[Blame]:
    from patchbay._ops.blame.blame import Blame, blame_own

    view = session.view
    down = {node.environment for node in view.nodes if _may_have_crashed(node)}

    def inquire(environment: Environment) -> Blame:
        with suppress(PatchbayError):  # Nobody asked, and b still takes a log.
            if environment in down and view.catalog:
                return blame_own(environment, view.catalog, dialogue)
        return Blame([], None, [], 0, 0)

    return on_all(inquire, view.environments)


def _show_crash(shell: Shell, by_node: list[Blame], move_cursor: bool) -> None:
    """Keeps the error and its suspects on the patch list, until the server is up or the files change."""
    from patchbay._ops.blame.blame import ranked

    session = shell.session
    with_error = (node for node, found in enumerate(by_node) if found.error)
    node = next((node for node, _ in ranked(by_node)), next(with_error, None))
    if node is None:
        return
    found = session.crash = by_node[node]
    session.suspect(found)
    if move_cursor:
        session.node = node
    shell.set_view(session.view)
    if move_cursor and found.suspects:
        shell.home.select(found.suspects[0].id)
