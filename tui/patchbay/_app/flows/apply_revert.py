"""Putting patches on and taking them off, and the choices that are offered after a refusal."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from patchbay._app.dialogs.form import ONE_PATH, FormDialog, FormField, as_path
from patchbay._app.dialogs.question import Choice, complain
from patchbay._app.flows.commit import review, write_now
from patchbay._app.shell import Shell
from patchbay._ops.dialogue import CancelledError, Dialogue
from patchbay._ops.write.proposal import Payloads, Write, propose
from patchbay._planning.change.intent import Intent, RefusedError
from patchbay._planning.state.status import State
from patchbay._target.core.errors import PatchbayError

FORCING = "Forced: the lines marked - are overwritten. z brings them back."
TEMPORARY = "This change lasts only as long as its container. To keep it, press E afterwards."


def _plan(shell: Shell, intent: Intent, files: Sequence[str], dialogue: Dialogue) -> list[Write]:
    environments, catalog = shell.session.view.environments, shell.session.scope.catalog()
    return propose(environments, catalog, intent, Payloads(dialogue, files))


async def review_staged(shell: Shell) -> None:
    await review_intent(shell, shell.session.staged_intent)


async def review_intent(shell: Shell, intent: Intent, files: Sequence[str] = (), why: str = "") -> None:
    session = shell.session
    temporary = (intent.on or intent.put_back) and any(node.ephemeral for node in session.view.nodes)
    warnings = list(filter(None, [why, FORCING if intent.force else "", TEMPORARY if temporary else ""]))
    command = partial(session.command_for, intent, files=files)
    try:
        await review(shell, "Review", partial(_plan, shell, intent, files), command, warnings)
    except CancelledError:
        raise
    except PatchbayError as error:
        await _find_a_way(shell, intent, files, error)


async def _find_a_way(shell: Shell, intent: Intent, files: Sequence[str], error: PatchbayError) -> None:
    ways: dict[Choice, Intent] = {}
    if isinstance(error, RefusedError):
        if blockers := [each for each in error.blockers if each not in (*intent.on, *intent.off)]:
            ways[Choice("t", f"take {', '.join(blockers)} off too")] = intent._replace(
                off=(*intent.off, *blockers)
            )
        if error.forceable and not intent.force:
            ways[Choice("f F", "force, after a review")] = intent._replace(force=True)
    local = Choice("l", "use a local file")
    downloads = error.exit_status == 1 and not isinstance(error, RefusedError) and _downloads(shell, intent)
    answer = await complain(shell, error, [*ways, *([local] if downloads else [])])
    for choice, way in ways.items():
        if answer == choice.label:
            await review_intent(shell, way, files)
    if answer == local.label:
        await _with_file(shell, intent)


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
    """At once, unless it would overwrite drift or take another patch with it."""
    intent = Intent(off=(patch_id,))
    try:
        await write_now(
            shell, "Rolling back", partial(_plan, shell, intent, ()), shell.session.command_for(intent)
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
        await _with_file(shell, intent)
    else:
        shell.say(f"{patch_id} downloads nothing.", "warning")


async def _with_file(shell: Shell, intent: Intent) -> None:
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
        await review_intent(shell, intent, [file])
