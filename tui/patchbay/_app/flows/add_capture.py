"""New patches: from a diff or a mod, from edits, from a command, or from a template."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from glob import glob
from shlex import join

from patchbay._app.dialogs.form import MANY_PATHS, NO_OR_YES, FormDialog, FormField, as_words
from patchbay._app.flows.commit import change
from patchbay._app.pages.report import show_report
from patchbay._app.render.spans import paragraphs, report_lines
from patchbay._app.shell import Shell
from patchbay._ops.adopt import convert
from patchbay._ops.adopt.add import Attempt
from patchbay._ops.adopt.add import add as add_sources
from patchbay._ops.adopt.capture import capture_command as record_command
from patchbay._ops.adopt.capture import capture_edits, capture_into
from patchbay._ops.adopt.new_patch import Adopted
from patchbay._ops.adopt.scaffold import scaffold
from patchbay._ops.audit.shipped_bytes import OriginalSources
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Scope
from patchbay._ops.option_values import parse_variable
from patchbay._reports.adoption import adopted_report, apply_hint, attempts_report, state_report
from patchbay._reports.lines import Report, prose
from patchbay._target.core.errors import UsageError

_ID = FormField("id", "Id", hint="the patch's name")
_TITLE = FormField("title", "Title", hint="a line to show beside it", optional=True)


async def add(shell: Shell, changed: bool = False) -> None:
    """Asks for a diff, script, mod or recipe, and adds it to the catalog as patches.

    With `changed`, it takes no source: mods that were added before, and have changed, are added again.
    """
    session = shell.session

    async def adopt(given: dict[str, str]) -> tuple[Adopted | list[Attempt], str]:
        values = defaultdict(str, given)
        sources, image = [] if changed else _sources(values["source"]), values["image"]
        target = image if not image or "image:" in image else f"image:{image}"
        terms = convert.AddOptions(
            id=values["id"] or None,
            title=values["title"] or None,
            replace=values["replace"] == "yes",
            reverse=values["reverse"] == "yes",
            in_order=values["in_order"] == "yes",
            changed=changed,
            exclude=as_words(values["leave_out"]),
            arguments=as_words(values["arguments"]),
            variables=list(map(parse_variable, as_words(values["variables"]))),
        )
        here = list(dict.fromkeys([session.environment, *session.view.environments]))

        def run(dialogue: Dialogue) -> Adopted | list[Attempt]:
            with closing(Scope(on=[target] if target else [], read_only=session.read_only)) as of_image:
                images = of_image.for_writing() if target else []
                return add_sources(session.scope, sources, terms, dialogue, [*images, *here])

        added = await change(shell, "Adding", run)
        words = [
            *("add", *sources),
            *(f"--exclude={each}" for each in terms.exclude),
            *(f"--set={name}={value}" for name, value in terms.variables),
            *["--reverse"] * terms.reverse,
            *["--replace"] * terms.replace,
            *["--in-order"] * terms.in_order,
            *["--changed"] * changed,
        ]
        return added, _command(shell, values, words, terms.arguments, target)

    about = (
        "A diff, a pull request's URL, a script, a mod (a folder with a run.sh), a folder of mods, or a "
        "launcher's recipe. A script runs once, in a sandbox, after you agree. vLLM is not changed until "
        "you apply the patch."
    )
    fields = [
        FormField("source", "Source", hint="e.g. fix.patch, mods, mods/gpu-*, https://…", paths=MANY_PATHS),
        FormField("id", "Id", hint="by default, the source's name", optional=True),
        _TITLE,
        FormField("image", "Image", hint="to run scripts in, such as vllm-node", optional=True),
        FormField("replace", "Replace same id", options=NO_OR_YES),
        FormField("reverse", "Reverse the diff", options=NO_OR_YES),
        FormField("leave_out", "Leave out", hint="a diff's files, as globs", optional=True),
        FormField("arguments", "Arguments", hint="for a script", optional=True),
        FormField("variables", "Variables", hint="for a script: NAME=VALUE", optional=True),
        FormField("in_order", "Run mods in order", options=NO_OR_YES),
    ]
    if changed:
        about = (
            "Runs each mod whose files have changed since it was added, in a sandbox, and renews its patch."
        )
        fields = [each for each in fields if each.name in ("image", "arguments", "variables")]
    if answer := await shell.ask(
        FormDialog("Add changed mods again" if changed else "Add a patch", about, fields, adopt)
    ):
        added, command = answer
        if isinstance(added, Adopted):
            await _report(shell, (added, command))
        elif not added:
            shell.say("No mod has changed since it was added.")
        else:
            shell.home.select(next((each.id for each in added if each.id in session.view.ids), None))
            report = [*attempts_report(added, session.scope), *prose([apply_hint(added, session.scope)])]
            await show_report(shell, "Added", report_lines(report), command)


async def capture(shell: Shell, paths: Sequence[str] = (), known: OriginalSources | None = None) -> bool:
    session, sources = (
        shell.session,
        known or OriginalSources(shell.session.wheels, peers=shell.session.peers),
    )

    async def adopt(values: dict[str, str]) -> tuple[Adopted, str]:
        chosen, fetch = as_words(values["only"]), values["fetch"] == "yes"
        into = values["into"] == "existing"
        adopted = await change(
            shell,
            "Capturing",
            lambda dialogue: (
                capture_into(
                    session.scope,
                    session.environment,
                    values["id"],
                    dialogue,
                    paths=chosen,
                    sources=sources._replace(fetch=fetch),
                )
                if into
                else capture_edits(
                    session.scope,
                    session.environment,
                    values["id"],
                    dialogue,
                    title=values["title"] or None,
                    paths=chosen,
                    sources=sources._replace(fetch=fetch),
                )
            ),
        )
        flags = [*["--fetch"] * fetch, *(f"--wheel={each}" for each in sources.wheels)]
        if into:
            flags, values = [*flags, "--into", values["id"]], {"id": "", "title": ""}
        return adopted, _command(shell, values, ["capture", *chosen, *flags])

    about = (
        "Turns edits that no patch explains into a patch, which can then come off and go on like any other."
    )
    fields = [
        _ID,
        _TITLE,
        FormField("only", "Only these files", join(paths), "files or folders; empty for all", optional=True),
        FormField("fetch", "Download originals", NO_OR_YES[sources.fetch], options=NO_OR_YES),
        FormField("into", "Patch to put it in", options=("new", "existing")),
    ]
    return await _report(shell, await shell.ask(FormDialog("Capture edits", about, fields, adopt)))


async def capture_command(shell: Shell) -> None:
    session = shell.session

    async def adopt(values: dict[str, str]) -> tuple[Adopted, str]:
        argv = ["sh", "-c", values["command"]]
        adopted = await change(
            shell,
            "Running the command",
            lambda dialogue: record_command(
                session.scope,
                session.environment,
                values["id"],
                argv,
                dialogue,
                title=values["title"] or None,
            ),
        )
        session.known_ledgers |= session.view.ledgers
        return adopted, _command(shell, values, ["capture"], argv)

    about = (
        f"Runs a command for real, with no sandbox, where {session.environment.label} is. What it changes in "
        "the environment becomes a patch and one undoable write, or is rolled back if the command fails."
    )
    fields = [FormField("command", "Command", hint="e.g. bash run.sh", paths=MANY_PATHS), _ID, _TITLE]
    await _report(shell, await shell.ask(FormDialog("Capture a command", about, fields, adopt)))


async def new(shell: Shell) -> None:
    async def start(values: dict[str, str]) -> str:
        return await change(
            shell, "Writing", lambda _: scaffold(shell.session.scope.own_catalog, values["id"])
        )

    about = "Makes a folder with a working patch.toml and a small test, for you to edit."
    if folder := await shell.ask(FormDialog("New patch", about, [_ID], start)):
        shell.home.select(os.path.basename(folder))
        shell.say(f"Edit {folder}/patch.toml; its diff here follows each save.", "good")


def _sources(text: str) -> list[str]:
    """Splits the Source field into words and expands them as a shell would. One path may have spaces."""
    is_one_path = os.path.lexists(os.path.expanduser(text))
    words = [os.path.expanduser(word) for word in ([text] if is_one_path else as_words(text))]
    if "-" in words:
        raise UsageError("The app cannot read a diff from its input.", next_step="Save it to a file.")
    return words if is_one_path else [path for word in words for path in sorted(glob(word)) or [word]]


def _command(
    shell: Shell, values: dict[str, str], words: list[str], trailing: Sequence[str] = (), image: str = ""
) -> str:
    session = shell.session
    names = [word for key in ("id", "title") if values[key] for word in (f"--{key}", values[key])]
    if image:
        return session.command_at(("--on", image), *words, *names, trailing=trailing)
    return session.command(*words, *names, environments=[session.environment], trailing=trailing)


async def _report(shell: Shell, answer: tuple[Adopted, str] | None) -> bool:
    if answer is None:
        return False
    adopted, command = answer
    shell.home.select(adopted.id)
    report: Report = []
    for environment, status in adopted.states:
        report += [[(environment.label, "faint")]] if adopted.states[1:] else []
        report += state_report(status)
    report += [*adopted_report(adopted), *prose([apply_hint(adopted, shell.session.scope)])]
    lines = report_lines(report)
    if adopted.output.strip():
        lines += [
            [],
            [("Its output ended with:", "strong")],
            *paragraphs([adopted.output.rstrip()], "faint", "  "),
        ]
    await show_report(shell, "Added", lines, command)
    return True
