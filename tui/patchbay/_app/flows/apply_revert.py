"""Putting patches on and taking them off, and the choices that are offered after a refusal."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from patchbay._app.dialogs.form import ONE_PATH, FormDialog, FormField, as_path
from patchbay._app.dialogs.question import Choice, complain
from patchbay._app.flows.commit import review, write_now
from patchbay._app.flows.forcing import FORCE
from patchbay._app.render.spans import report_lines
from patchbay._app.shell import Shell
from patchbay._ops.dialogue import CancelledError, Dialogue
from patchbay._ops.write.proposal import DownloadError, Payloads, Write, propose
from patchbay._planning.change.intent import Intent, RefusedError
from patchbay._planning.state.status import State
from patchbay._reports.lines import Line
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.named_tuple import NamedTuple

if TYPE_CHECKING:
    from patchbay._ops.recipes.patch_set import PatchSet

FORCING = "Forced: the lines marked - are overwritten. z brings them back."
TEMPORARY = "This change lasts only as long as its container. To keep it, press E afterwards."


class _WriteOrder(NamedTuple):
    """What to write."""

    intent: Intent
    files: Sequence[str] = ()  # local copies of what it would download
    patch_set: PatchSet | None = None  # what `intent` was staged from, which is then synced


def _plan(shell: Shell, order: _WriteOrder, dialogue: Dialogue) -> list[Write]:
    environments, catalog = shell.session.view.environments, shell.session.scope.catalog()
    payloads = Payloads(dialogue, order.files)
    if order.patch_set:
        from patchbay._ops.recipes.patch_set import load_set

        wanted = load_set(order.patch_set.path, catalog, [each.install for each in environments])
        return wanted.propose(environments, catalog, payloads, order.intent.force)
    return propose(environments, catalog, order.intent, payloads)


async def review_staged(shell: Shell) -> None:
    await _review(shell, _WriteOrder(shell.session.staged_intent, patch_set=shell.session.staged_set))


async def review_intent(shell: Shell, intent: Intent, why: str = "") -> None:
    await _review(shell, _WriteOrder(intent), why)


async def _review(shell: Shell, order: _WriteOrder, why: str = "") -> None:
    session, intent = shell.session, order.intent
    temporary = (intent.on or intent.put_back) and any(node.ephemeral for node in session.view.nodes)
    warnings = list(filter(None, [why, FORCING if intent.force else "", TEMPORARY if temporary else ""]))
    command = partial(session.command_for, intent, files=order.files, patch_set=order.patch_set)
    try:
        await review(shell, "Review", partial(_plan, shell, order), command, warnings, _unmanaged(order))
    except CancelledError:
        raise
    except PatchbayError as error:
        await _find_a_way(shell, order, error)


def _unmanaged(order: _WriteOrder) -> list[Line]:
    if not order.patch_set:
        return []
    from patchbay._reports.sync import unmanaged_lines

    return report_lines(unmanaged_lines(order.patch_set))


async def _find_a_way(shell: Shell, order: _WriteOrder, error: PatchbayError) -> None:
    intent = order.intent
    ways: dict[Choice, _WriteOrder] = {}
    if isinstance(error, RefusedError):
        blockers = [each for each in error.blockers if each not in (*intent.on, *intent.off)]
        if blockers and not order.patch_set:
            with_them = intent._replace(off=(*intent.off, *blockers))
            ways[Choice("t", f"take {', '.join(blockers)} off too")] = order._replace(intent=with_them)
        if error.forceable and not intent.force:
            ways[FORCE] = order._replace(intent=intent._replace(force=True))
    local = Choice("l", "use a local file")
    answer = await complain(shell, error, [*ways, *([local] if isinstance(error, DownloadError) else [])])
    if answer == local:
        await _with_file(shell, order)
    elif answer:
        await _review(shell, ways[answer])


def _downloads(shell: Shell, intent: Intent) -> bool:
    subjects = [reading.survey.subjects for reading in shell.session.view.readings]
    edits = (
        edit
        for each in subjects
        for key in intent.on
        if key in each.by_key
        for edit in each.by_key[key].edits
    )
    return any(edit.download for edit in edits)


async def roll_back(shell: Shell, patch_id: str) -> None:
    """Reverts a patch at once, or after a review if that overwrites drift or takes another patch off."""
    intent = Intent(off=(patch_id,))
    try:
        await write_now(
            shell,
            "Rolling back",
            partial(_plan, shell, _WriteOrder(intent)),
            shell.session.command_for(intent),
        )
    except RefusedError as refusal:
        if not refusal.forceable:
            raise
        statuses = shell.session.view.known(patch_id)
        if refusal.blockers and not any(
            each.state is State.DRIFTED and not each.outdated for each in statuses
        ):
            why = f"{patch_id} {refusal.problems[0].headline}. This takes them off together."
            await review_intent(shell, intent._replace(off=(*refusal.blockers, patch_id)), why=why)
        else:
            await review_intent(shell, intent._replace(force=True), why=f"{patch_id} is drifted.")


async def with_local_file(shell: Shell, patch_id: str) -> None:
    intent = Intent(on=(patch_id,))
    if _downloads(shell, intent):
        await _with_file(shell, _WriteOrder(intent))
    else:
        shell.say(f"{patch_id} downloads nothing.", "warning")


async def _with_file(shell: Shell, order: _WriteOrder) -> None:
    async def chosen(values: dict[str, str]) -> str:
        return as_path(values["file"])

    about = "A copy, on this machine, of the file that the patch would download."
    if file := await shell.ask(
        FormDialog(
            "Use a local file",
            about,
            [FormField("file", "File", hint="e.g. ./sarvam.py", paths=ONE_PATH)],
            chosen,
        )
    ):
        await _review(shell, order._replace(files=[file]))
