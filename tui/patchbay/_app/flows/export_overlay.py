"""Patches for use elsewhere: exports and overlays. The environment is only read."""

from __future__ import annotations

from patchbay._app.dialogs.form import NO_OR_YES, ONE_PATH, FormDialog, FormField, as_path
from patchbay._app.pages.report import show_report
from patchbay._app.render.spans import report_lines
from patchbay._app.shell import Shell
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

_OutputReport = tuple[list[Line], str, str]  # the report, the command, and how to use what was made

_LOCAL_FILE = FormField(
    "local_file", "Local file", hint="in place of a patch's download", optional=True, paths=ONE_PATH
)


def _patches(shell: Shell) -> FormField:
    """The Patches field, filled in with those that are on or staged to be, or else the selected one."""
    session = shell.session
    wanted = dict.fromkeys(session.view.applied, True) | session.staged
    ids = [each for each, on in wanted.items() if on] or [shell.home.selected or ""]
    return FormField("patches", "Patches", " ".join(ids), "ids, with spaces between")


async def export(shell: Shell) -> None:
    session, environment = shell.session, shell.session.environment

    async def write(values: dict[str, str]) -> _OutputReport:
        base = values["base_image"]
        order = ExportOptions(
            values["patches"].split(),
            values["format"],
            as_path(values["output"]),
            base or None,
            releases=values["releases"].split(),
        )
        files = [as_path(values["local_file"])] if values["local_file"] else []
        done = await shell.work(
            "Exporting",
            lambda dialogue: write_export(
                environment, session.scope.catalog(), order, Payloads(dialogue, files)
            ),
            writes=True,
        )
        flags = ["--format", order.format, "--output", order.output, *([f"--base={base}"] if base else [])]
        flags += [f"--file={file}" for file in files]
        flags += [f"--release={release}" for release in order.releases]
        command = session.command("export", *order.ids, *flags, environments=[environment])
        return report_lines(export_report(done)), command, done.use

    about = (
        "Writes patches to this machine, for use without Patchbay. A mod (a folder with a run.sh, for your "
        "launcher) or a Dockerfile puts them into each new container."
    )
    fields = [
        FormField("output", "Output", hint="a new folder or .zip; for a diff, a file", paths=ONE_PATH),
        FormField("format", "Format", options=tuple(FORMATS)),
        _patches(shell),
        FormField("base_image", "Base image", hint="for a dockerfile", optional=True),
        _LOCAL_FILE,
        FormField("releases", "Also for releases", hint="e.g. 0.34.0 0.35.0", optional=True),
    ]
    if made := await shell.ask(FormDialog("Export", about, fields, write)):
        await show_report(shell, "Export", *made)


async def overlay(shell: Shell) -> None:
    session, environment = shell.session, shell.session.environment

    async def write(values: dict[str, str]) -> _OutputReport:
        ids, output, full = (
            values["patches"].split(),
            as_path(values["output"]),
            values["whole_package"] == "yes",
        )
        files = [as_path(values["local_file"])] if values["local_file"] else []
        built = await shell.work(
            "Building the overlay",
            lambda dialogue: build.build(
                environment, session.scope.catalog(), ids, output, dialogue, full, files
            ),
            writes=True,
        )
        flags = ["--output", output, *["--full"] * full, *(f"--file={file}" for file in files)]
        command = session.command("overlay", *ids, *flags, environments=[environment])
        return report_lines(overlay_report(built, full)), command, built.use

    about = (
        "Writes the patched files to a new folder, for you to mount over vLLM. The install is not changed."
    )
    fields = [
        FormField("output", "Output", hint="a new folder", paths=ONE_PATH),
        _patches(shell),
        FormField("whole_package", "Whole package", options=NO_OR_YES),
        _LOCAL_FILE,
    ]
    if made := await shell.ask(FormDialog("Overlay", about, fields, write)):
        await show_report(shell, "Overlay", *made)


async def check_overlay(shell: Shell) -> None:
    session, environment = shell.session, shell.session.environment

    async def check(values: dict[str, str]) -> _OutputReport:
        folder = as_path(values["overlay"])
        scope = Scope(environment.root, [environment.link.name])
        shell.resources.callback(scope.close)
        checked = await shell.work(
            "Checking the overlay", lambda dialogue: checking.check(folder, scope, dialogue)
        )
        failure = None if checked.holds else overlay_check_failure(checked)
        lines = report_lines([*overlay_check_report(folder, checked), *prose([failure], "bad strong")])
        return lines, session.command("overlay", "--check", folder, environments=[environment]), ""

    about = "Checks that an overlay (a folder of patched files) is unchanged, and still fits this vLLM."
    if made := await shell.ask(
        FormDialog(
            "Check an overlay",
            about,
            [FormField("overlay", "Overlay", hint="its folder", paths=ONE_PATH)],
            check,
        )
    ):
        await show_report(shell, "Overlay check", *made)
