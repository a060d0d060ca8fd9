"""New patches: from a diff or a mod, from edits, from a command, or from a template."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import closing
from glob import glob
from shlex import join, split
from typing import TYPE_CHECKING

from patchbay._app.dialogs.form import NO_OR_YES, FormDialog, FormField
from patchbay._app.flows.commit import change
from patchbay._app.pages.report import show_report
from patchbay._app.render.spans import paragraphs, report_lines
from patchbay._ops.adopt import convert
from patchbay._ops.adopt.add import Attempt
from patchbay._ops.adopt.add import add as add_sources
from patchbay._ops.adopt.capture import capture_command as record_command
from patchbay._ops.adopt.capture import capture_edits
from patchbay._ops.adopt.new_patch import Adopted
from patchbay._ops.adopt.scaffold import scaffold
from patchbay._ops.audit.shipped_bytes import Sources
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Scope
from patchbay._reports.adoption import adopted_report, apply_hint, attempts_report, state_report
from patchbay._reports.lines import Report, prose
from patchbay._target.core.errors import UsageError

if TYPE_CHECKING:
    from patchbay._app.app import PatchbayApp

_ID = FormField("Id", hint="the new patch's name")
_TITLE = FormField("Title", hint="a line to show beside it", optional=True)


async def add(app: PatchbayApp) -> None:
    session = app.session

    async def adopt(values: dict[str, str]) -> tuple[Adopted | list[Attempt], str]:
        sources, image = _sources(values["Source"]), values["Image"]
        target = image if not image or "image:" in image else f"image:{image}"
        terms = convert.AddOptions(
            id=values["Id"] or None,
            title=values["Title"] or None,
            replace=values["Replace"] == "yes",
            reverse=values["Reverse"] == "yes",
            exclude=_words(values["Leave out"]),
            arguments=_words(values["Arguments"]),
            variables=[word.partition("=")[::2] for word in _words(values["Variables"])],
        )
        here = list(dict.fromkeys([session.environment, *session.view.environments]))

        def run(dialogue: Dialogue) -> Adopted | list[Attempt]:
            with closing(Scope(on=[target] if target else [])) as of_image:
                images = of_image.for_writing() if target else []
                return add_sources(session.scope, sources, terms, dialogue, [*images, *here])

        added = await change(app, "Adding", run)
        words = [
            *("add", *sources),
            *(f"--exclude={each}" for each in terms.exclude),
            *(f"--set={name}={value}" for name, value in terms.variables),
            *["--reverse"] * terms.reverse,
            *["--replace"] * terms.replace,
        ]
        return added, _command(app, values, words, terms.arguments, target)

    about = (
        "Diffs, pull requests' URLs, scripts, mods, or a folder of mods. A script runs once, in a sandbox, "
        "after you agree. The environment is untouched until you apply."
    )
    blanks = [
        FormField("Source", hint="e.g. fix.patch, mods, mods/gpu-*, https://…"),
        FormField("Id", hint="by default, the source's name", optional=True),
        _TITLE,
        FormField("Image", hint="to run scripts in, such as vllm-node", optional=True),
        FormField("Replace", options=NO_OR_YES),
        FormField("Reverse", options=NO_OR_YES),
        FormField("Leave out", hint="a diff's files, as globs", optional=True),
        FormField("Arguments", hint="for a script", optional=True),
        FormField("Variables", hint="for a script: NAME=VALUE", optional=True),
    ]
    if answer := await app.ask(FormDialog("Add a patch", about, blanks, adopt)):
        added, command = answer
        if isinstance(added, Adopted):
            await _report(app, (added, command))
        else:
            report = [*attempts_report(added, session.scope), *prose([apply_hint(added, session.scope)])]
            await show_report(app, "Added", report_lines(report), command)


async def capture(app: PatchbayApp, paths: Sequence[str] = (), known: Sources | None = None) -> bool:
    session, sources = app.session, known or Sources(app.session.wheels)

    async def adopt(values: dict[str, str]) -> tuple[Adopted, str]:
        chosen, fetch = _words(values["Only"]), values["Fetch wheel"] == "yes"
        adopted = await change(
            app,
            "Capturing",
            lambda dialogue: capture_edits(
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
        FormField("Only", join(paths), "files or folders; empty for all", optional=True),
        FormField("Fetch wheel", NO_OR_YES[sources.fetch], options=NO_OR_YES),
    ]
    return await _report(app, await app.ask(FormDialog("Capture edits", about, blanks, adopt)))


async def capture_command(app: PatchbayApp) -> None:
    session = app.session

    async def adopt(values: dict[str, str]) -> tuple[Adopted, str]:
        argv = ["sh", "-c", values["Command"]]
        adopted = await change(
            app,
            "Running the command",
            lambda dialogue: record_command(
                session.scope,
                session.environment,
                values["Id"],
                argv,
                dialogue,
                title=values["Title"] or None,
            ),
        )
        session.known_ledgers |= session.view.ledgers
        return adopted, _command(app, values, ["capture"], argv)

    about = (
        f"Runs a command for real, with no sandbox, where {session.environment.label} is. What it changes in "
        "the environment becomes a patch and one undoable write, or is rolled back if the command fails."
    )
    blanks = [FormField("Command", hint="e.g. bash run.sh"), _ID, _TITLE]
    await _report(app, await app.ask(FormDialog("Capture a command", about, blanks, adopt)))


async def new(app: PatchbayApp) -> None:
    async def start(values: dict[str, str]) -> str:
        return await change(app, "Writing", lambda _: scaffold(app.session.scope.own_catalog, values["Id"]))

    about = "A folder in your catalog with a working patch.toml and probe, to edit."
    if folder := await app.ask(FormDialog("New patch", about, [_ID], start)):
        app.home.narrow("", os.path.basename(folder))
        app.say(f"Edit {folder}/patch.toml; its diff here follows each save.", "good")


def _words(text: str) -> list[str]:
    try:
        return split(text)
    except ValueError as error:
        raise UsageError(f"Cannot split {text} into words: {error}.") from None


def _sources(text: str) -> list[str]:
    """As a shell would read it, except that one path may have spaces."""
    is_one_path = os.path.lexists(os.path.expanduser(text))
    words = [os.path.expanduser(word) for word in ([text] if is_one_path else _words(text))]
    if "-" in words:
        raise UsageError("The app cannot read a diff from its input.", next_step="Save it to a file.")
    return words if is_one_path else [path for word in words for path in sorted(glob(word)) or [word]]


def _command(
    app: PatchbayApp, values: dict[str, str], words: list[str], trailing: Sequence[str] = (), image: str = ""
) -> str:
    session = app.session
    names = [word for key in ("Id", "Title") if values[key] for word in (f"--{key.lower()}", values[key])]
    if not image:
        return session.command(*words, *names, environments=[session.environment], trailing=trailing)
    catalogs = [f"--patches={os.path.abspath(folder)}" for folder in session.scope.patches]
    return join(
        ["patchbay", *words, *names, "--on", image, *catalogs, *(["--", *trailing] if trailing else [])]
    )


async def _report(app: PatchbayApp, answer: tuple[Adopted, str] | None) -> bool:
    if answer is None:
        return False
    adopted, command = answer
    app.home.narrow("", adopted.id)
    report: Report = []
    for environment, status in adopted.states:
        report += [[(environment.label, "faint")]] if adopted.states[1:] else []
        report += state_report(status)
    report += [*adopted_report(adopted), *prose([apply_hint(adopted, app.session.scope)])]
    lines = report_lines(report)
    if adopted.output.strip():
        lines += [
            [],
            [("Its output ended with:", "strong")],
            *paragraphs([adopted.output.rstrip()], "faint", "  "),
        ]
    await show_report(app, "Added", lines, command)
    return True
