"""New patches: from a diff or a mod, from edits, from a command, or from a template."""

from __future__ import annotations

import os
from collections.abc import Sequence
from shlex import join, split
from typing import TYPE_CHECKING

from ..._ops import adopting, capturing
from ..._ops.audit_originals import Sources
from ..._ops.scaffold import scaffold
from ..._ops.shelving import Adopted
from ..._writer.errors import UsageError
from ..pages.form import NO_OR_YES, Blank, Form
from ..spans import Line, paragraphs, state_span
from .reports import show_report
from .writing import change

if TYPE_CHECKING:
    from ..app import PatchbayApp

_ID = Blank("Id", hint="the new patch's name")
_TITLE = Blank("Title", hint="a line to show beside it", optional=True)


async def add(app: PatchbayApp) -> None:
    session = app.session

    async def adopt(values: dict[str, str]) -> tuple[Adopted, str]:
        source, reverse = os.path.expanduser(values["Source"]), values["Reverse"] == "yes"
        if source == "-":
            raise UsageError("The app cannot read a diff from its input.", next_step="Save it to a file.")
        excluded, arguments = _words(values["Leave out"]), _words(values["Arguments"])
        settings = dict(word.partition("=")[::2] for word in _words(values["Variables"]))
        adopted = await change(
            app,
            "Adding",
            lambda dialogue: adopting.add(
                session.scope,
                source,
                values["Id"],
                dialogue,
                environment=session.environment,
                reverse=reverse,
                exclude=excluded,
                title=values["Title"] or None,
                arguments=arguments,
                settings=settings,
            ),
        )
        flags = [
            *(f"--exclude={each}" for each in excluded),
            *(f"--set={k}={v}" for k, v in settings.items()),
        ]
        return adopted, _command(app, values, ["add", source, *flags, *["--reverse"] * reverse], arguments)

    about = (
        "A diff, a pull request's URL, a mod's folder or zip, or a script. A script runs once, in a sandbox, "
        "after you agree. The environment is untouched until you apply the patch."
    )
    blanks = [
        Blank("Source", hint="fix.patch, mods/gpu-mem, https://…"),
        _ID,
        _TITLE,
        Blank("Reverse", options=NO_OR_YES),
        Blank("Leave out", hint="a diff's files, as globs", optional=True),
        Blank("Arguments", hint="for a script", optional=True),
        Blank("Variables", hint="for a script: NAME=VALUE", optional=True),
    ]
    await _report(app, await app.ask(Form("Add a patch", about, blanks, adopt)))


async def capture(app: PatchbayApp, paths: Sequence[str] = (), known: Sources | None = None) -> bool:
    session, sources = app.session, known or Sources(app.session.wheels)

    async def adopt(values: dict[str, str]) -> tuple[Adopted, str]:
        chosen, fetch = _words(values["Only"]), values["Fetch wheel"] == "yes"
        adopted = await change(
            app,
            "Capturing",
            lambda dialogue: capturing.capture_edits(
                session.scope,
                session.environment,
                values["Id"],
                dialogue,
                title=values["Title"] or None,
                paths=chosen,
                sources=sources._replace(fetch=fetch),
            ),
        )
        flags = [*["--fetch"] * fetch, *(f"--wheel={each}" for each in sources.wheels)]
        return adopted, _command(app, values, ["capture", *chosen, *flags])

    about = (
        "Turns edits that no patch explains into a patch, which can then come off and go on like any other."
    )
    blanks = [
        _ID,
        _TITLE,
        Blank("Only", join(paths), "files or folders; empty for all", optional=True),
        Blank("Fetch wheel", NO_OR_YES[sources.fetch], options=NO_OR_YES),
    ]
    return await _report(app, await app.ask(Form("Capture edits", about, blanks, adopt)))


async def capture_command(app: PatchbayApp) -> None:
    session = app.session

    async def adopt(values: dict[str, str]) -> tuple[Adopted, str]:
        argv = ["sh", "-c", values["Command"]]
        adopted = await change(
            app,
            "Running the command",
            lambda dialogue: capturing.capture_command(
                session.scope,
                session.environment,
                values["Id"],
                argv,
                dialogue,
                title=values["Title"] or None,
            ),
        )
        return adopted, _command(app, values, ["capture"], argv)

    about = (
        f"Runs a command for real, with no sandbox, where {session.environment.label} is. What it changes in "
        "the environment becomes a patch and one undoable write, or is rolled back if the command fails."
    )
    blanks = [Blank("Command", hint="bash run.sh"), _ID, _TITLE]
    await _report(app, await app.ask(Form("Capture a command", about, blanks, adopt)))


async def new(app: PatchbayApp) -> None:
    async def start(values: dict[str, str]) -> str:
        return await change(app, "Writing", lambda _: scaffold(app.session.scope.own_catalog, values["Id"]))

    about = "A folder in your catalog with a working patch.toml and probe, to edit."
    if folder := await app.ask(Form("New patch", about, [_ID], start)):
        app.home.narrow("", os.path.basename(folder))
        app.say(f"Edit {folder}/patch.toml; its diff here follows each save.", "good")


def _words(text: str) -> list[str]:
    try:
        return split(text)
    except ValueError as error:
        raise UsageError(f"Cannot split {text} into words: {error}.") from None


def _command(app: PatchbayApp, values: dict[str, str], words: list[str], trailing: Sequence[str] = ()) -> str:
    title = ["--title", values["Title"]] if values["Title"] else []
    here = [app.session.environment]
    return app.session.command(*words, "--id", values["Id"], *title, environments=here, trailing=trailing)


async def _report(app: PatchbayApp, answer: tuple[Adopted, str] | None) -> bool:
    if answer is None:
        return False
    adopted, command = answer
    app.home.narrow("", adopted.id)
    lines: list[Line] = [[("✓ Added ", "good"), (adopted.id, "strong")], [(f"  {adopted.folder}", "faint")]]
    for _, status in adopted.states:
        lines += [[], [state_span(status.state), (f" {status.reason or ''}", "")]]
        lines += paragraphs(status.files, indent="  ")
    if adopted.unheld:
        lines += [[], [("▲ The patch does not hold all that was done:", "warning strong")]]
        lines += paragraphs(adopted.unheld, "warning", "  ")
    if adopted.notes:
        lines += [[], *paragraphs(adopted.notes)]
    if adopted.output.strip():
        lines += [
            [],
            [("Its output ended with:", "strong")],
            *paragraphs([adopted.output.rstrip()], "faint", "  "),
        ]
    await show_report(app, "Added", lines, command)
    return True
