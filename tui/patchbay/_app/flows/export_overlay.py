"""Patches for use elsewhere: exports and overlays. The environment is only read."""

from __future__ import annotations

from typing import TYPE_CHECKING

from patchbay._app.dialogs.form import NO_OR_YES, FormDialog, FormField, as_path
from patchbay._app.pages.report import show_report
from patchbay._app.render.spans import report_lines
from patchbay._ops.environments import Scope
from patchbay._ops.export.export import FORMATS, ExportOptions
from patchbay._ops.export.export import export as write_export
from patchbay._ops.overlay import build
from patchbay._ops.overlay import check as checking
from patchbay._ops.write.proposal import Payloads
from patchbay._reports.lines import Line, prose
from patchbay._reports.outputs import (
    export_report,
    overlay_check_failure,
    overlay_check_report,
    overlay_report,
)

if TYPE_CHECKING:
    from patchbay._app.app import PatchbayApp

Made = tuple[list[Line], str, str]  # the report, the command, and how to use what was made

_LOCAL_FILE = FormField("Local file", hint="in place of a patch's download", optional=True)


def _patches(app: PatchbayApp) -> FormField:
    """Those that are on or staged to be, or else the selected one."""
    session = app.session
    wanted = dict.fromkeys(session.view.applied, True) | session.staged
    ids = [each for each, on in wanted.items() if on] or [app.home.selected or ""]
    return FormField("Patches", " ".join(ids), "ids, with spaces between")


async def export(app: PatchbayApp) -> None:
    session, environment = app.session, app.session.environment

    async def write(values: dict[str, str]) -> Made:
        base = values["Base image"] if values["Format"] == "dockerfile" else ""
        order = ExportOptions(
            values["Patches"].split(), values["Format"], as_path(values["Output"]), base or None
        )
        files = [as_path(values["Local file"])] if values["Local file"] else []
        done = await app.work(
            "Exporting",
            lambda dialogue: write_export(
                environment, session.scope.catalog(), order, Payloads(dialogue, files)
            ),
            writes=True,
        )
        flags = ["--format", order.format, "--output", order.output, *([f"--base={base}"] if base else [])]
        flags += [f"--file={file}" for file in files]
        command = session.command("export", *order.ids, *flags, environments=[environment])
        return report_lines(export_report(done)), command, done.use

    about = "Patches for use without Patchbay, on this machine. A mod or an image layer outlasts a container."
    blanks = [
        FormField("Output", hint="a new folder or .zip; for a diff, a file"),
        FormField("Format", options=FORMATS),
        _patches(app),
        FormField("Base image", hint="for a dockerfile", optional=True),
        _LOCAL_FILE,
    ]
    if made := await app.ask(FormDialog("Export", about, blanks, write)):
        await show_report(app, "Export", *made)


async def overlay(app: PatchbayApp) -> None:
    session, environment = app.session, app.session.environment

    async def write(values: dict[str, str]) -> Made:
        ids, output, full = (
            values["Patches"].split(),
            as_path(values["Output"]),
            values["Whole package"] == "yes",
        )
        files = [as_path(values["Local file"])] if values["Local file"] else []
        built = await app.work(
            "Building the overlay",
            lambda dialogue: build.build(
                environment, session.scope.catalog(), ids, output, dialogue, full, files
            ),
            writes=True,
        )
        flags = ["--output", output, *["--full"] * full, *(f"--file={file}" for file in files)]
        command = session.command("overlay", *ids, *flags, environments=[environment])
        return report_lines(overlay_report(built, full)), command, built.use

    about = "The patched files in a new folder, with a receipt, to mount over an install that stays as it is."
    blanks = [
        FormField("Output", hint="a new folder"),
        _patches(app),
        FormField("Whole package", options=NO_OR_YES),
        _LOCAL_FILE,
    ]
    if made := await app.ask(FormDialog("Overlay", about, blanks, write)):
        await show_report(app, "Overlay", *made)


async def check_overlay(app: PatchbayApp) -> None:
    session, environment = app.session, app.session.environment

    async def check(values: dict[str, str]) -> Made:
        folder = as_path(values["Overlay"])
        scope = Scope(environment.root, [environment.link.name])
        app.resources.callback(scope.close)
        checked = await app.work(
            "Checking the overlay", lambda dialogue: checking.check(folder, scope, dialogue)
        )
        failure = None if checked.holds else overlay_check_failure(checked)
        lines = report_lines([*overlay_check_report(folder, checked), *prose([failure], "bad strong")])
        return lines, session.command("overlay", "--check", folder, environments=[environment]), ""

    about = "Whether an overlay was altered, or the open install is no longer what it was built on."
    if made := await app.ask(
        FormDialog("Check an overlay", about, [FormField("Overlay", hint="its folder")], check)
    ):
        await show_report(app, "Overlay check", *made)
