"""Changing the catalog: add, capture, new, edit and remove.

An operation that is slow to import is imported when it is asked for, and not before the first frame.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from shlex import join
from typing import TYPE_CHECKING

from patchbay._app.dialogs import Choice, confirm
from patchbay._app.forms import (
    NO_OR_YES,
    FormDialog,
    FormField,
    Values,
    ask_and_report,
    fields_of,
    shell_command_field,
)
from patchbay._app.input import Action, grouped, unless
from patchbay._app.pages.document_page import ReportPage
from patchbay._app.pages.review import change, report
from patchbay._app.render.spans import paragraphs, report_lines
from patchbay._app.shell import NO_PATCH, Shell
from patchbay._commands.declarations import COMMANDS
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Scope
from patchbay._ops.fetch.originals import OriginalSources
from patchbay._reports.lines import Paragraph, Report
from patchbay._target.core.errors import UsageError

if TYPE_CHECKING:
    from patchbay._ops.adopt.attempts import Added, Attempt, FileFate
    from patchbay._ops.adopt.edit import PatchEdit
    from patchbay._ops.adopt.new_patch import Adopted

_IMAGE = FormField("image", "Image", hint="to run scripts in, such as vllm-node", optional=True)


def actions(shell: Shell) -> list[Action]:
    session, patch_id = shell.session, shell.home.selected or ""
    closed, locked = session.why_not_read, session.why_not_write
    changing = grouped(
        "Change",
        Action(
            "i",
            "Edit the patch in your editor",
            partial(edit, shell, patch_id),
            why_not=session.why_not_review,
        ),
        Action(
            "D",
            "Delete the patch from your folder of patches",
            partial(remove, shell, patch_id),
            why_not=unless(patch_id, NO_PATCH),
            aliases="remove",
        ),
    )
    return changing + grouped(
        "Make",
        Action("A", "Add a diff, URL, script, mod or recipe as patches", partial(add, shell), "add", closed),
        Action("C", "Capture unexplained edits as a patch", partial(capture, shell), why_not=closed),
        Action("", "Capture all: a patch for each origin", partial(capture_all, shell), why_not=closed),
        Action("", "Capture what a command changes", partial(capture_command, shell), why_not=locked),
        Action("", "Add changed mods again", partial(add_changed, shell), why_not=closed),
        Action("", "New patch: start one of your own", partial(new, shell)),
    )


async def add(shell: Shell) -> None:
    about = (
        "A diff, a pull request's URL, a script, a mod, a recipe, an edited copy of a file, or a folder of "
        "them. Scripts run in a sandbox, after you agree. vLLM is not changed until you apply."
    )
    fields = [
        *fields_of("add", "sources id title", required="sources"),
        _IMAGE,
        *fields_of("add", "replace reverse exclude trailing set public at from in_order"),
    ]
    await ask_and_report(shell, "Add a patch", about, fields, partial(_add, shell))


async def add_changed(shell: Shell) -> None:
    about = "Runs each mod whose files have changed since it was added, in a sandbox, and renews its patch."
    fields = [_IMAGE, *fields_of("add", "trailing set public")]
    run = partial(_add, shell, changed=True)
    await ask_and_report(shell, "Add changed mods again", about, fields, run)


async def _add(shell: Shell, values: Values, changed: bool = False) -> ReportPage:
    from patchbay._ops.adopt.add import add
    from patchbay._ops.adopt.convert import AddOptions

    session, image = shell.session, values.pop("image")
    target = image if not image or "image:" in image else f"image:{image}"
    values["changed"] = changed
    given = COMMANDS["add"].defaults | values
    if "-" in given["sources"]:
        raise UsageError("The app cannot read a diff from its input.", next_step="Save it to a file.")
    options = AddOptions.given(given)
    here = list(dict.fromkeys([session.environment, *session.view.environments]))

    def run(dialogue: Dialogue) -> Added:
        with closing(Scope(on=[target] if target else [], read_only=session.read_only)) as of_image:
            images = of_image.for_writing() if target else []
            return add(session.scope, given["sources"], options, dialogue, [*images, *here])

    added, files = await change(shell, "Adding", run)
    place = ("--on", target) if target else session.environment.options
    return _added_page(shell, added, session.command_at(place, "add", **values), files)


def _added_page(
    shell: Shell, added: Adopted | list[Attempt], command: str, files: Sequence[FileFate] = ()
) -> ReportPage:
    """Puts the patch list's cursor on what was added, and returns the report."""
    from patchbay._reports.authoring import adopted_report, attempts_report, state_report

    session = shell.session
    if isinstance(added, list):
        shell.home.select(next((attempt.id for attempt in added if attempt.id in session.view.ids), None))
        return ReportPage("Added", attempts_report(added, session.scope, files), command, at_end=True)
    shell.home.select(added.id)
    lines: Report = []
    for environment, status in added.states:
        if len(added.states) > 1:
            lines.append([(environment.label, "faint")])
        lines += state_report(status)
    lines += adopted_report(added, session.scope, files)
    if output := added.output.rstrip():
        lines += [[], Paragraph("Its output ended with:", "strong"), Paragraph(output, "faint", 2)]
    return ReportPage("Added", lines, command, at_end=len(files) > 1 and not output)


async def capture(shell: Shell, paths: Sequence[str] = (), known: OriginalSources | None = None) -> bool:
    """Asks which edits to capture, starting from `paths`. Returns whether they were captured."""
    from patchbay._ops.adopt.capture import capture_edits, capture_into

    session = shell.session
    offered = known or OriginalSources(session.wheels, peers=session.peers)

    async def adopt(values: Values) -> ReportPage:
        patch_id, sources = values["id"], offered._replace(fetch=values["fetch"])
        if values.pop("patch") == "existing":
            values.update(into=patch_id, id=None, title=None)
            run = partial(capture_into, session.scope, session.environment, patch_id)
        else:
            run = partial(capture_edits, session.scope, session.environment, patch_id, title=values["title"])
        adopted = await change(shell, "Capturing", partial(run, paths=values["paths"], sources=sources))
        return _added_page(shell, adopted, session.command_here("capture", wheel=sources.wheels, **values))

    about = (
        "Turns edits that no patch explains into a patch, which can then come off and go on like any other."
    )
    fields = [
        *fields_of(
            "capture", "id title paths fetch", "id", paths=join(paths), fetch=NO_OR_YES[offered.fetch]
        ),
        FormField("patch", "Patch to put it in", options=("new", "existing")),
    ]
    return await ask_and_report(shell, "Capture edits", about, fields, adopt)


async def capture_all(shell: Shell) -> None:
    from patchbay._ops.adopt import by_origin
    from patchbay._reports.authoring import captured_report

    session = shell.session

    async def adopt(values: Values) -> ReportPage:
        sources = OriginalSources(session.wheels, values["fetch"], peers=session.peers)
        run = partial(by_origin.capture_all, session.scope, session.environment, sources=sources)
        captured = await change(shell, "Capturing", run)
        command = session.command_here("capture", all=True, wheel=sources.wheels, **values)
        return ReportPage("Added", captured_report(captured, session.scope), command)

    about = (
        "Makes a patch of the unexplained edits from each build step, mount and start script, and by hand."
    )
    await ask_and_report(shell, "Capture all", about, fields_of("capture", "fetch"), adopt)


async def capture_command(shell: Shell) -> None:
    from patchbay._ops.adopt.capture import capture_command

    session = shell.session

    async def adopt(values: Values) -> ReportPage:
        run = partial(capture_command, session.scope, session.environment, values["id"], values["trailing"])
        run = partial(run, title=values["title"], public=values["public"])
        adopted = await change(shell, "Running the command", run)
        session.accept_history()
        return _added_page(shell, adopted, session.command_here("capture", **values))

    about = (
        f"Runs a command for real, with no sandbox, where {session.environment.label} is. What it changes in "
        "the environment becomes a patch and one undoable write, or is rolled back if the command fails."
    )
    fields = [shell_command_field("capture"), *fields_of("capture", "id title public", required="id")]
    await ask_and_report(shell, "Capture a command", about, fields, adopt)


async def new(shell: Shell) -> None:

    from patchbay._ops.adopt.new_patch import scaffold

    async def start(values: Values) -> str:
        return await change(
            shell, "Writing", lambda _: scaffold(shell.session.scope.own_catalog, values["id"])
        )

    about = "Makes a folder with a working patch.toml and a small test, for you to edit."
    if folder := await shell.ask(FormDialog("New patch", about, fields_of("new", "id"), start)):
        shell.home.select(os.path.basename(folder))
        shell.say(f"Edit {folder}/patch.toml; its diff here follows each save.", "good")


async def edit(shell: Shell, selected: str) -> None:
    from patchbay._ops.adopt.edit import PatchEdit
    from patchbay._ops.editor import run_editor
    from patchbay._reports.authoring import edited_report

    session = shell.session

    async def open_editor(values: Values) -> None:
        patch_id = values["id"]

        def copy(_: Dialogue) -> tuple[PatchEdit, list[str]]:
            begun = PatchEdit(session.scope, session.view.environments, patch_id, values["paths"])
            return begun, begun.copies(values["start_over"])

        begun, copies = await shell.work("Copying the files", copy, writes=True)
        shell.run_in_terminal(partial(run_editor, copies))
        edited = await change(shell, "Saving", begun.finish)
        shell.home.select(patch_id)
        lead = report_lines(edited_report(patch_id, edited))
        report(shell, edited.done, session.command("edit", **values), lead, shell.home)

    about = (
        "Opens copies of the files in your editor, with the patch on. What you save becomes the patch, and a "
        "new id makes a new patch. If the patch is on, the change is applied too."
    )
    fields = fields_of("edit", "id paths start_over", id=selected)
    await shell.ask(FormDialog("Edit a patch", about, fields, open_editor))


async def remove(shell: Shell, patch_id: str) -> None:
    from patchbay._ops.remove import removable, remove_patches
    from patchbay._reports.authoring import removed_report

    scope = shell.session.scope
    await shell.work("Checking", lambda _: removable(scope, scope.catalog(), [patch_id]))
    lines = paragraphs(
        [f"This deletes {patch_id} from your folder of patches. A copy is kept, and you are told where."]
    )
    if await confirm(shell, f"Delete {patch_id}?", lines, Choice("y", "delete"), "keep"):
        removed = await change(shell, "Deleting", lambda _: remove_patches(scope, [patch_id]))
        shell.session.last_command = shell.session.command("remove", ids=[patch_id])
        shell.page.say(report_lines([line for patch in removed for line in removed_report(patch)]))
