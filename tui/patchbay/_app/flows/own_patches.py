"""Changing a patch itself: carrying it to this build, editing it, and deleting it."""

from __future__ import annotations

from functools import partial

from patchbay._app.dialogs.form import FormDialog, FormField, as_words
from patchbay._app.dialogs.question import Choice, QuestionDialog
from patchbay._app.flows.commit import change, report
from patchbay._app.pages.port import PortPage
from patchbay._app.render.spans import paragraphs, report_lines
from patchbay._app.shell import Shell
from patchbay._ops import status
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.editor import run_editor
from patchbay._ops.port.patch_port import PatchPort
from patchbay._ops.port.porter import Porter
from patchbay._ops.remove import removable, remove_patches
from patchbay._ops.revise.edit import PatchEdit
from patchbay._reports.own_patches import edited_report, removed_report
from patchbay._reports.port import result_report


async def port(shell: Shell, patch_id: str) -> None:
    """Ports a patch to this build, with a review of its hunks. Patches that it needs are ported first."""
    session = shell.session

    def start(dialogue: Dialogue) -> list[str]:
        catalog = session.scope.catalog()
        return Porter(status.read(session.environment, catalog), catalog, dialogue).queue([patch_id])

    def prepare(each: str, dialogue: Dialogue) -> tuple[Porter, PatchPort]:
        catalog = session.scope.catalog()
        porter = Porter(status.read(session.environment, catalog), catalog, dialogue)
        prepared = porter.prepare(each)
        prepared.resume()
        return porter, prepared

    session.last_command = session.command("port", patch_id, environments=[session.environment])
    for each in await shell.work("Reading", start):
        if not await _review_and_save(shell, *await shell.work(f"Porting {each}", partial(prepare, each))):
            shell.say(f"{each} is not ported yet. Your answers are kept, and p goes on with it.", "warning")
            return


async def _review_and_save(shell: Shell, porter: Porter, prepared: PatchPort) -> bool:
    if prepared.hunks and not await shell.ask(PortPage(prepared)):
        return False
    result = await change(shell, "Saving", lambda _: porter.finish(prepared, shell.session.scope.own_catalog))
    lines = report_lines(result_report(prepared, result))
    if result.can_go_on:
        lines.append([("  space", "key"), (" then ", ""), ("w", "key"), (" puts it on.", "")])
    shell.page.say(lines)
    return True


async def edit(shell: Shell, patch_id: str) -> None:
    session = shell.session

    async def open_editor(values: dict[str, str]) -> None:
        chosen, paths = values["id"], as_words(values["files"])

        def copy(_: Dialogue) -> tuple[PatchEdit, list[str]]:
            begun = PatchEdit(session.scope, session.view.environments, chosen, paths)
            return begun, begun.copies(values["start_over"] == "start over")

        begun, copies = await shell.work("Copying the files", copy, writes=True)
        shell.on_the_terminal(partial(run_editor, copies))
        edited = await change(shell, "Saving", begun.finish)
        shell.home.select(chosen)
        report(
            shell,
            edited.done,
            session.command("edit", chosen, *paths),
            report_lines(edited_report(chosen, edited)),
            shell.home,
        )

    about = (
        "Opens copies of the files in your editor, with the patch on. What you save becomes the patch, and a "
        "new id makes a new patch. If the patch is on, the change is applied too."
    )
    fields = [
        FormField("id", "Patch", patch_id),
        FormField("files", "Files", hint="e.g. vllm/envs.py; empty for all that it changes", optional=True),
        FormField("start_over", "Unfinished edit", options=("go on", "start over")),
    ]
    await shell.ask(FormDialog("Edit a patch", about, fields, open_editor))


async def remove(shell: Shell, patch_id: str) -> None:
    scope = shell.session.scope
    await shell.work("Checking", lambda _: removable(scope, scope.catalog(), [patch_id]))
    lines = paragraphs(
        [f"This deletes {patch_id} from your folder of patches. A copy is kept, and you are told where."]
    )
    if await shell.ask(
        QuestionDialog(f"Delete {patch_id}?", lines, [Choice("y", "delete")], Choice("n escape", "keep"))
    ):
        removed = await change(shell, "Deleting", lambda _: remove_patches(scope, [patch_id]))
        shell.session.last_command = shell.session.command("remove", patch_id)
        shell.page.say(report_lines([line for each in removed for line in removed_report(each)]))
