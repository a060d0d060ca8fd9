"""Patches for use elsewhere: exports and overlays. The environment is only read."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial

from patchbay._app.dialogs import Choice
from patchbay._app.forms import FormField, Values, ask_and_report, fields_of
from patchbay._app.input import Action, grouped, unless
from patchbay._app.pages.document_page import ReportPage
from patchbay._app.pages.review import wants_force
from patchbay._app.shell import Shell
from patchbay._ops.dialogue import CancelledError
from patchbay._ops.environments import Scope
from patchbay._ops.write.proposal import Payloads
from patchbay._reports.lines import prose
from patchbay._target.core.errors import PatchbayError


def actions(shell: Shell) -> list[Action]:
    closed = shell.session.why_not_read
    no_container = closed or unless(
        shell.session.environment.link.engine, "Only a container can become an image."
    )
    return grouped(
        "Make",
        Action(
            "E", "Export as a mod, diff, Dockerfile or Ansible role", partial(export, shell), "export", closed
        ),
        Action("", "Make an image of the container as it is", partial(image, shell), why_not=no_container),
        Action("O", "Overlay: build patched files in a new folder", partial(overlay, shell), why_not=closed),
        Action("", "Check an overlay", partial(check_overlay, shell), why_not=closed),
    )


def _likely_ids(shell: Shell) -> str:
    """The patches that are on or staged to be, or else the selected one."""
    wanted = dict.fromkeys(shell.session.view.applied, True) | shell.session.staged
    return " ".join(patch_id for patch_id, on in wanted.items() if on) or shell.home.selected or ""


async def _or_forced(
    shell: Shell, write: Callable[[Values], Awaitable[ReportPage]], values: Values
) -> ReportPage:
    try:
        return await write({**values, "force": False})
    except PatchbayError as error:
        if not await wants_force(shell, error, "", Choice("f F", "force")):
            raise CancelledError() from None
    return await write({**values, "force": True})


async def export(shell: Shell) -> None:
    from patchbay._ops.export import export as exporting
    from patchbay._reports.outputs import export_report

    session, environment = shell.session, shell.session.environment

    async def write(values: Values) -> ReportPage:
        options = exporting.ExportOptions(
            values["ids"],
            values["format"],
            values["output"],
            values["base"],
            values["release"],
            values["force"],
        )
        done = await shell.work(
            "Exporting",
            lambda dialogue: exporting.export(
                environment, session.scope.catalog(), options, Payloads(dialogue, values["file"])
            ),
            writes=True,
        )
        return ReportPage("Export", export_report(done), session.command_here("export", **values), done.use)

    about = (
        "Writes patches to this machine, for use without Patchbay. A mod (a folder with a run.sh, for your "
        "launcher) or a Dockerfile puts them into each new container."
    )
    fields = fields_of(
        "export", "output format ids base file release", required="ids", ids=_likely_ids(shell)
    )
    fields[1] = fields[1]._replace(options=tuple(exporting.FORMATS))  # An image has a form of its own.
    await ask_and_report(shell, "Export", about, fields, partial(_or_forced, shell, write))


async def image(shell: Shell) -> None:
    from patchbay._ops.export.export import ExportOptions
    from patchbay._ops.export.image import export_image
    from patchbay._reports.outputs import export_report

    session = shell.session

    async def make(values: Values) -> ReportPage:
        options = ExportOptions((), "image", values["output"])
        run = partial(export_image, session.environment, session.scope.catalog(), options)
        done = await shell.work("Making the image", run, writes=True)
        command = session.command_here("export", format="image", **values)
        return ReportPage("Image", export_report(done), command, options.output)

    about = (
        "Makes an image with this container's packages as they are now, with mounted files and the history. "
        "It takes nothing else from the container."
    )
    fields = [FormField("output", "Tag", hint="e.g. my-vllm:fixed")]
    await ask_and_report(shell, "Make an image", about, fields, make)


async def overlay(shell: Shell) -> None:
    from patchbay._ops.overlay import build
    from patchbay._reports.outputs import overlay_report

    session, environment = shell.session, shell.session.environment

    async def write(values: Values) -> ReportPage:
        ids, output, full, files = values["ids"], values["output"], values["full"], values["file"]
        built = await shell.work(
            "Building the overlay",
            lambda dialogue: build(
                environment, session.scope.catalog(), ids, output, dialogue, full, files, values["force"]
            ),
            writes=True,
        )
        command = session.command_here("overlay", **values)
        return ReportPage("Overlay", overlay_report(built, full), command, built.use)

    about = (
        "Writes the patched files to a new folder, for you to mount over vLLM. The install is not changed."
    )
    fields = fields_of("overlay", "output ids full file", required="output ids", ids=_likely_ids(shell))
    await ask_and_report(shell, "Overlay", about, fields, partial(_or_forced, shell, write))


async def check_overlay(shell: Shell) -> None:
    from patchbay._ops.overlay import check
    from patchbay._reports.outputs import overlay_check_failure, overlay_check_report

    session, environment = shell.session, shell.session.environment

    async def run(values: Values) -> ReportPage:
        folder, scope = values["check"], Scope(environment.root, [environment.link.name])
        shell.resources.callback(scope.close)
        checked = await shell.work("Checking the overlay", partial(check, folder, scope))
        failure = None if checked.holds else overlay_check_failure(checked)
        report = [*overlay_check_report(folder, checked), *prose([failure], "bad strong")]
        return ReportPage("Overlay check", report, session.command_here("overlay", **values))

    about = "Checks that an overlay (a folder of patched files) is unchanged, and still fits this vLLM."
    fields = fields_of("overlay", "check", required="check")
    await ask_and_report(shell, "Check an overlay", about, fields, run)
