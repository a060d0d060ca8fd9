"""Saving the applied set under a name, and staging what it takes to get back to it."""

from __future__ import annotations

from functools import partial

from patchbay._app.cluster import Cluster, next_view
from patchbay._app.forms import ONE_PATH, FormDialog, FormField, Values, as_path
from patchbay._app.input import Action
from patchbay._app.render.spans import report_lines
from patchbay._app.shell import Shell
from patchbay._ops import profiles
from patchbay._ops.adopt.patch_set import PatchSet, load_set
from patchbay._ops.environments import combined
from patchbay._ops.status import require_known
from patchbay._ops.verdict import judge
from patchbay._pipeline.verdict import fails_gate
from patchbay._reports.lines import prose
from patchbay._reports.verdict import findings_report
from patchbay._reports.writes import match_sentence, saved_profile_report, unmanaged_lines
from patchbay._target.core.text import count


def actions(shell: Shell) -> list[Action]:
    closed, locked = shell.session.why_not_read, shell.session.why_not_write
    return [
        Action(
            "L",
            "Load a profile or a recipe, and stage what differs",
            partial(load, shell),
            why_not=locked,
            group="Change",
            aliases="sync",
        ),
        Action("S", "Save the applied patches as a profile", partial(save, shell), "", closed, "Make"),
    ]


def _path(given: str) -> str:
    return profiles.saved_as(given) or as_path(given)


async def _saved_names(shell: Shell) -> list[str]:
    return await shell.work("Reading", lambda _: profiles.saved_names())


def _read_all_nodes(shell: Shell) -> Cluster:
    """Reads every node afresh, and raises if one fails. The view on screen may be old or partial."""
    view = next_view(shell.session.scope, shell.session.view)
    if failures := {node.environment.label: node.failure for node in view.nodes if node.failure}:
        raise combined(failures)
    return view


async def save(shell: Shell) -> None:
    async def write(values: Values) -> tuple[str, profiles.Saved]:
        shell.set_view(view := await shell.work("Reading", lambda _: _read_all_nodes(shell)))
        path = _path(values["profile"])
        return path, await shell.work(
            "Saving", lambda _: profiles.save_applied(path, view.readings), writes=True
        )

    ids = profiles.applied(shell.session.view.readings)
    about = f"Saves what is applied when you press enter. Just now: {', '.join(ids) or 'nothing'}."
    if names := await _saved_names(shell):
        about += f"\nA name in use is replaced: {', '.join(names)}."
    field = FormField("profile", "Profile", hint="a name, or a path to a .toml file", paths=ONE_PATH)
    if answer := await shell.ask(FormDialog("Save a profile", about, [field], write)):
        path, saved = answer
        shell.session.last_command = shell.session.command("sync", profile=path)
        shell.page.say(report_lines(saved_profile_report(path, saved)))


async def load(shell: Shell) -> None:
    session = shell.session

    def load_afresh(path: str) -> tuple[PatchSet, Cluster]:
        view = _read_all_nodes(shell)
        wanted = load_set(
            path, session.scope.catalog(), [environment.install for environment in view.environments]
        )
        wanted.require_ready()
        require_known(wanted.ids, view.readings)
        return wanted, view

    async def read(values: Values) -> tuple[PatchSet, Cluster]:
        return await shell.work("Reading", lambda _: load_afresh(_path(values["profile"])))

    names = await _saved_names(shell)
    about = (
        "Stages what it takes to have exactly the patches of a profile (a saved list), or of a launcher's "
        "recipe (a YAML file of mods). w then reviews it."
    )
    about += f"\nSaved: {', '.join(names)}." if names else "\nNo profile is saved yet: S saves one."
    hint = "a name, or a .toml or .yaml file"
    field = FormField(
        "profile", "Profile or recipe", names[0] if len(names) == 1 else "", hint, paths=ONE_PATH
    )
    if answer := await shell.ask(FormDialog("Load a profile or recipe", about, [field], read)):
        wanted, view = answer
        shell.set_view(view)
        session.stage_set(wanted)
        shell.home.select(None)
        staged = f"Staged {count(len(session.staged), 'change')}. w reviews and writes."
        said = prose([staged])
        if not session.staged:
            cases = [wanted.case(reading) for reading in view.readings]
            findings = await shell.work("Checking", lambda _: judge(cases))
            said = findings_report(findings, len(cases))
            said += [] if fails_gate(findings) else prose([match_sentence(wanted)])
        shell.page.say(report_lines([*said, *unmanaged_lines(wanted)]))
