"""Staging, applying and reverting patches, and the choices that are offered after a refusal."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from patchbay._app.dialogs import Choice, show_error
from patchbay._app.forms import ask_values, fields_of
from patchbay._app.input import Action, grouped, unless
from patchbay._app.pages.document_page import copy_shell_line
from patchbay._app.pages.review import FORCE, advises_force, review, write_now
from patchbay._app.render.spans import message_lines, report_lines
from patchbay._app.shell import NO_PATCH, NONE_APPLIED, Shell
from patchbay._ops.adopt.patch_set import PatchSet, load_set
from patchbay._ops.dialogue import CancelledError, Dialogue
from patchbay._ops.write.advice import obstacle
from patchbay._ops.write.proposal import DownloadError, Payloads, Write, propose
from patchbay._planning.change.plan import Intent, RefusedError
from patchbay._planning.state.status import State
from patchbay._reports.lines import Line
from patchbay._reports.writes import unmanaged_lines
from patchbay._target.core.errors import Message, PatchbayError

MAX_DETAILS = 2
FORCING = "Forced: the lines marked - are overwritten. z brings them back."
TEMPORARY = "This change lasts only as long as its container. To keep it, press E afterwards."


def actions(shell: Shell) -> list[Action]:
    session, view, patch_id = shell.session, shell.session.view, shell.home.selected or ""
    statuses, locked, unsettled = view.known(patch_id), session.why_not_write, session.why_not_review
    drifted = any(status.state is State.DRIFTED for status in statuses)
    its_state = f"{patch_id} is {statuses[0].state.value}" if statuses else ""
    no_toggle = no_patch = unless(statuses, NO_PATCH)
    if statuses and (
        view.is_out_of_play(patch_id) or all(status.state is State.INVALID for status in statuses)
    ):
        no_toggle = f"{its_state}, so it cannot be toggled. {statuses[0].reason or ''}"
    removable = drifted or any(status.is_on or status.lost for status in statuses)
    # The footer offers x and F on a drifted patch once they are known to work. Pressed before, they try.
    needing = bool(statuses) and all(status.needs_force for status in statuses)
    force = (view.nodes[session.node].forcing or {}).get(patch_id) if needing else None
    changing = grouped(
        "Change",
        Action(
            "space",
            "Toggle: stage (mark) the patch to go on or come off",
            partial(toggle, shell),
            "toggle",
            locked or no_toggle,
            aliases="apply enable disable",
            keeps_place=not locked,
        ),
        Action(
            "w",
            "Write: see the diff of what is staged, then write it",
            partial(review_staged, shell),
            "write",
            unsettled or unless(session.staged, "Nothing is staged. space stages the selected patch."),
            aliases="apply commit",
        ),
        Action(
            "x",
            "Roll back the patch now",
            partial(roll_back, shell, patch_id),
            "roll back",
            locked
            or no_patch
            or unless(removable or view.lacks_a_node, f"{its_state}, so there is nothing to roll back."),
            aliases="revert rollback",
            keeps_place=not locked and bool(view.applied or view.drifted or view.wiped),
            unsure=not removable or (needing and not (force and force.off)),
            rereads=not locked,
        ),
        Action(
            "F",
            "Force a drifted patch on, overwriting what is there",
            partial(review_intent, shell, Intent(on=(patch_id,), force=True)),
            "force on",
            unsettled or no_patch or unless(drifted, f"{its_state}; only a drifted patch needs force."),
            keeps_place=not unsettled and bool(view.drifted),
            unsure=needing and not (force and force.on),
        ),
        Action(
            "u",
            "Unstage everything",
            partial(unstage, shell),
            why_not=unless(session.staged, "Nothing is staged."),
        ),
        Action(
            "X",
            "Revert every applied patch",
            partial(review_intent, shell, Intent(others_off=True)),
            why_not=unsettled or unless(view.applied or view.lacks_a_node, NONE_APPLIED),
            rereads=not locked,
        ),
        Action(
            "P",
            "Put back the patches that a reinstall wiped",
            partial(review_intent, shell, Intent(put_back=True)),
            why_not=unsettled or unless(view.wiped_that_fit, "No patch that fits was wiped by a reinstall."),
        ),
        Action(
            "",
            "Use a local file for the patch's download",
            partial(with_local_file, shell, patch_id),
            why_not=unsettled or no_toggle,
        ),
    )
    copy = Action("Y", "Copy the command that does the same", partial(copy_command, shell), group="Look")
    return [*changing, copy._replace(why_not=session.why_not_read)]


def toggle(shell: Shell) -> None:
    """Stages the selected patch to go on or come off, or unstages it.

    Where the nodes disagree, it cycles: on everywhere, off everywhere, as it is.
    """
    session, patch_id = shell.session, shell.home.selected or ""
    ways = [None, *(on for on in (True, False) if session.view.would_change(patch_id, on))]
    staged = dict(session.staged)
    was = staged.pop(patch_id, None)
    now = ways[(ways.index(was) + 1) % len(ways)] if was in ways else None
    session.stage(staged if now is None else {**staged, patch_id: now})
    shell.home.redraw()
    if session.staged:
        _warn_if_refused(shell, session.staged_intent)


def unstage(shell: Shell) -> None:
    shell.session.stage({})
    shell.home.redraw()


def _warn_if_refused(shell: Shell, intent: Intent) -> None:
    """Plans what is staged in the background, and warns if it would be refused.

    It stays staged even so: another toggle, or a choice in the review, may clear the way.
    """
    session, view = shell.session, shell.session.view

    def warn(error: PatchbayError | None) -> None:
        still_so = intent == session.staged_intent and not session.view.differs_from(view.readings)
        if error and still_so and shell.page is shell.home and not shell.job:
            shell.home.say(_warning(error))

    shell.in_background("staged", lambda _: obstacle(view.readings, intent), warn)


def _warning(error: PatchbayError) -> list[Line]:
    causes: list[Message]
    if isinstance(error, RefusedError):
        causes = [f"{problem.patch} {problem.headline}." for problem in error.problems]
    else:
        causes = [error.title, *error.details]
    return [
        [
            ("▲ What you marked cannot be written. ", "warning"),
            ("w", "key"),
            (" shows what you can do.", ""),
        ],
        *message_lines(causes[:MAX_DETAILS], "warning", "  "),
    ]


class _PendingWrite(NamedTuple):
    """A write that is yet to be planned, with what the operator has chosen for it so far."""

    intent: Intent
    files: Sequence[str] = ()  # local copies of what it would download
    patch_set: PatchSet | None = None  # what `intent` was staged from, which is then synced


def _plan(shell: Shell, order: _PendingWrite, dialogue: Dialogue) -> list[Write]:
    environments, catalog = shell.session.view.environments, shell.session.scope.catalog()
    payloads = Payloads(dialogue, order.files)
    if order.patch_set:
        wanted = load_set(
            order.patch_set.path, catalog, [environment.install for environment in environments]
        )
        return wanted.propose(environments, catalog, payloads, order.intent.force)
    return propose(environments, catalog, order.intent, payloads)


async def review_staged(shell: Shell) -> None:
    await _review(shell, _PendingWrite(shell.session.staged_intent, patch_set=shell.session.staged_set))


async def review_intent(shell: Shell, intent: Intent, why: str = "") -> None:
    await _review(shell, _PendingWrite(intent), why)


async def _review(shell: Shell, order: _PendingWrite, why: str = "") -> None:
    session, intent = shell.session, order.intent
    temporary = (intent.on or intent.put_back) and any(node.ephemeral for node in session.view.nodes)
    warnings = list(filter(None, [why, FORCING if intent.force else "", TEMPORARY if temporary else ""]))
    command = partial(session.command_for, intent, files=order.files, patch_set=order.patch_set)
    unmanaged = report_lines(unmanaged_lines(order.patch_set)) if order.patch_set else []
    try:
        await review(shell, "Review", partial(_plan, shell, order), command, warnings, unmanaged)
    except CancelledError:
        raise
    except PatchbayError as error:
        await _offer_remedies(shell, order, error)


async def _offer_remedies(shell: Shell, order: _PendingWrite, error: PatchbayError) -> None:
    intent = order.intent
    ways: dict[Choice, _PendingWrite] = {}
    if isinstance(error, RefusedError):
        blockers = [patch_id for patch_id in error.blockers if patch_id not in (*intent.on, *intent.off)]
        if blockers and not order.patch_set:
            with_them = intent._replace(off=(*intent.off, *blockers))
            ways[Choice("t", f"take {', '.join(blockers)} off too")] = order._replace(intent=with_them)
    is_forceable = error.forceable if isinstance(error, RefusedError) else advises_force(error, "revert")
    if is_forceable and not intent.force:
        ways[FORCE] = order._replace(intent=intent._replace(force=True))
    local = Choice("l", "use a local file")
    answer = await show_error(shell, error, [*ways, local] if isinstance(error, DownloadError) else [*ways])
    if answer == local:
        await _with_file(shell, order)
    elif answer:
        await _review(shell, ways[answer])


async def roll_back(shell: Shell, patch_id: str) -> None:
    """Reverts a patch at once, or after a review if that overwrites drift or takes another patch off."""
    intent = Intent(off=(patch_id,))
    plan = partial(_plan, shell, _PendingWrite(intent))
    try:
        await write_now(shell, "Rolling back", plan, shell.session.command_for(intent))
    except RefusedError as refusal:
        if not refusal.forceable:
            raise
        statuses = shell.session.view.known(patch_id)
        if refusal.blockers and not any(
            status.state is State.DRIFTED and not status.outdated for status in statuses
        ):
            why = f"{patch_id} {refusal.problems[0].headline}. This takes them off together."
            await review_intent(shell, intent._replace(off=(*refusal.blockers, patch_id)), why=why)
        else:
            await review_intent(shell, intent._replace(force=True), why=f"{patch_id} is drifted.")


async def with_local_file(shell: Shell, patch_id: str) -> None:
    subjects = [reading.survey.subjects.by_key.get(patch_id) for reading in shell.session.view.readings]
    if any(edit.download for subject in subjects if subject for edit in subject.edits):
        await _with_file(shell, _PendingWrite(Intent(on=(patch_id,))))
    else:
        shell.say(f"{patch_id} downloads nothing.", "warning")


async def _with_file(shell: Shell, order: _PendingWrite) -> None:
    about = "A copy, on this machine, of the file that the patch would download."
    fields = fields_of("apply", "file", required="file")
    if values := await ask_values(shell, "Use a local file", about, fields):
        await _review(shell, order._replace(files=values["file"]))


async def copy_command(shell: Shell) -> None:
    """Copies the command for what is staged; else for the last action; else to toggle the selected patch."""
    session, patch_id = shell.session, shell.home.selected
    if session.staged:
        command = session.command_for(session.staged_intent, patch_set=session.staged_set)
        await copy_shell_line(shell, "The command for what is staged", command)
    elif session.last_command:
        await copy_shell_line(shell, "The command for the last action", session.last_command)
    elif patch_id:
        intent = Intent(off=(patch_id,)) if patch_id in session.view.applied else Intent(on=(patch_id,))
        await copy_shell_line(shell, "The command that toggles the patch", session.command_for(intent))
    else:
        await copy_shell_line(shell, "The command for these states", session.command("status"))
