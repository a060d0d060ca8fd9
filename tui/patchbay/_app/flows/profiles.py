"""Saving the applied set under a name, and staging what it takes to get back to it."""

from __future__ import annotations

from patchbay._app.dialogs.form import ONE_PATH, FormDialog, FormField, as_path
from patchbay._app.render.spans import report_lines
from patchbay._app.shell import Shell
from patchbay._app.state.cluster import Cluster, next_view
from patchbay._ops import profiles
from patchbay._ops.environments import combined
from patchbay._ops.recipes.patch_set import PatchSet, load_set
from patchbay._ops.status import require_known
from patchbay._reports.lines import prose
from patchbay._reports.sync import match_sentence, unmanaged_lines
from patchbay._target.core.hints import Message
from patchbay._target.core.text import count

_HINT = "a name, or a path to a .toml file"


def _path(given: str) -> str:
    return profiles.saved_as(given) or as_path(given)


async def _saved_names(shell: Shell) -> list[str]:
    return await shell.work("Reading", lambda _: profiles.saved_names())


def _whole_view(shell: Shell) -> Cluster:
    """Every node as it is now. The list may be seconds old, or lack a node that cannot be read."""
    view = next_view(shell.session.scope, shell.session.view)
    if failures := {node.environment.label: node.failure for node in view.nodes if node.failure}:
        raise combined(failures)
    return view


async def save(shell: Shell) -> None:
    async def write(values: dict[str, str]) -> tuple[str, tuple[str, ...]]:
        shell.see(view := await shell.work("Reading", lambda _: _whole_view(shell)))
        path, ids = _path(values["profile"]), profiles.applied(view.readings)
        await shell.work("Saving", lambda _: profiles.save(path, ids), writes=True)
        return path, ids

    ids = profiles.applied(shell.session.view.readings)
    about = f"Saves what is applied when you press enter. Just now: {', '.join(ids) or 'nothing'}."
    if names := await _saved_names(shell):
        about += f"\nA name in use is replaced: {', '.join(names)}."
    if saved := await shell.ask(
        FormDialog(
            "Save a profile", about, [FormField("profile", "Profile", hint=_HINT, paths=ONE_PATH)], write
        )
    ):
        path, ids = saved
        shell.session.last_command = shell.session.command("sync", path)
        shell.say(f"✓ Saved {count(len(ids), 'patch', 'patches')} to {path}", "good")


async def load(shell: Shell) -> None:
    session = shell.session

    def load_afresh(path: str) -> tuple[PatchSet, Cluster]:
        view = _whole_view(shell)
        wanted = load_set(path, session.scope.catalog(), [each.install for each in view.environments])
        wanted.require_ready()
        require_known(wanted.ids, view.readings)
        return wanted, view

    async def read(values: dict[str, str]) -> tuple[PatchSet, Cluster]:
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
        shell.see(view)
        session.stage_set(wanted)
        shell.home.select(None)
        staged = f"Staged {count(len(session.staged), 'change')}. w reviews and writes."
        said: list[Message] = [staged]
        if not session.staged:
            checks = [wanted.check(one) for one in session.view.readings]
            said = list(dict.fromkeys(each for check in checks for each in check.problems))
            if all(check.in_sync for check in checks):
                said = [match_sentence(wanted)]
            said = said or ["Nothing to stage, but another write is under way or was interrupted."]
        shell.page.say(report_lines([*prose(said), *unmanaged_lines(wanted)]))
