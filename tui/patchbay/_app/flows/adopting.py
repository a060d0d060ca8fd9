"""New patches: from a diff or a mod, from edits, from a command, or from a template."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import closing
from glob import glob
from shlex import join, split
from typing import TYPE_CHECKING

from ..._ops import adding, adopting, capturing
from ..._ops.audit_originals import Sources
from ..._ops.dialogue import Dialogue
from ..._ops.environments import Scope
from ..._ops.scaffold import scaffold
from ..._ops.shelving import Adopted
from ..._planning.status import State
from ..._writer.errors import UsageError
from ..pages.form import NO_OR_YES, Blank, Form
from ..spans import Line, advice, paragraphs, state_span
from .reports import show_report
from .writing import change

if TYPE_CHECKING:
    from ..app import PatchbayApp

_ID = Blank("Id", hint="the new patch's name")
_TITLE = Blank("Title", hint="a line to show beside it", optional=True)
_ROLES = {adding.ADOPTED: "good", adding.PARTLY_ADOPTED: "warning", adding.REFUSED: "bad"}


async def add(app: PatchbayApp) -> None:
    session = app.session

    async def adopt(values: dict[str, str]) -> tuple[Adopted | list[adding.Attempt], str]:
        sources, image = _sources(values["Source"]), values["Image"]
        target = image if not image or "image:" in image else f"image:{image}"
        terms = adopting.Terms(
            id=values["Id"] or None,
            title=values["Title"] or None,
            replace=values["Replace"] == "yes",
            reverse=values["Reverse"] == "yes",
            exclude=_words(values["Leave out"]),
            arguments=_words(values["Arguments"]),
            variables=[word.partition("=")[::2] for word in _words(values["Variables"])],
        )
        here = list(dict.fromkeys([session.environment, *session.view.environments]))

        def run(dialogue: Dialogue) -> Adopted | list[adding.Attempt]:
            with closing(Scope(on=[target] if target else [])) as of_image:
                images = of_image.for_writing() if target else []
                return adding.add(session.scope, sources, terms, dialogue, [*images, *here])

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
        Blank("Source", hint="e.g. fix.patch, mods, mods/gpu-*, https://…"),
        Blank("Id", hint="by default, the source's name", optional=True),
        _TITLE,
        Blank("Image", hint="to run scripts in, such as vllm-node", optional=True),
        Blank("Replace", options=NO_OR_YES),
        Blank("Reverse", options=NO_OR_YES),
        Blank("Leave out", hint="a diff's files, as globs", optional=True),
        Blank("Arguments", hint="for a script", optional=True),
        Blank("Variables", hint="for a script: NAME=VALUE", optional=True),
    ]
    if answer := await app.ask(Form("Add a patch", about, blanks, adopt)):
        added, command = answer
        if isinstance(added, Adopted):
            await _report(app, (added, command))
        else:
            await show_report(app, "Added", _attempt_lines(added), command)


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
        session.known_ledgers |= session.view.ledgers
        return adopted, _command(app, values, ["capture"], argv)

    about = (
        f"Runs a command for real, with no sandbox, where {session.environment.label} is. What it changes in "
        "the environment becomes a patch and one undoable write, or is rolled back if the command fails."
    )
    blanks = [Blank("Command", hint="e.g. bash run.sh"), _ID, _TITLE]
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


def _attempt_lines(attempts: list[adding.Attempt]) -> list[Line]:
    lines: list[Line] = [[(adding.tally(attempts), "strong")], []]
    for attempt in attempts:
        lines.append(
            [(f"{attempt.outcome:<16}", _ROLES[attempt.outcome]), (attempt.id or attempt.source, "strong")]
        )
        lines += advice(attempt.remarks, "faint", "    ")
    return lines


async def _report(app: PatchbayApp, answer: tuple[Adopted, str] | None) -> bool:
    if answer is None:
        return False
    adopted, command = answer
    app.home.narrow("", adopted.id)
    verdict = ("▲ Only partly adopted: ", "warning") if adopted.partly else ("✓ Added ", "good")
    lines: list[Line] = [[verdict, (adopted.id, "strong")], [(f"  {adopted.folder}", "faint")]]
    for environment, status in adopted.states:
        lines += [[], *([[(environment.label, "faint")]] if adopted.states[1:] else [])]
        lines += [[state_span(status.state)], *advice(filter(None, [status.reason]), indent="  ")]
        lines += paragraphs(status.files, indent="  ")
    if any(status.state is State.PRISTINE for _, status in adopted.states):
        lines += [
            [],
            [("esc", "key"), (" shows its diff; ", ""), ("space w", "key"), (" then puts it on.", "")],
        ]
    if adopted.unheld:
        lines += [[], [("▲ The patch does not hold all that was done:", "warning strong")]]
        lines += paragraphs(adopted.unheld, "warning", "  ")
    if adopted.notes:
        lines += [[], *advice(adopted.notes)]
    if adopted.output.strip():
        lines += [
            [],
            [("Its output ended with:", "strong")],
            *paragraphs([adopted.output.rstrip()], "faint", "  "),
        ]
    await show_report(app, "Added", lines, command)
    return True
