"""Saving the applied set under a name, and staging what it takes to get back to it."""

from __future__ import annotations

import os

from patchbay._app.dialogs.form import ONE_PATH, FormDialog, FormField, as_path
from patchbay._app.shell import Shell
from patchbay._ops import profiles
from patchbay._ops.status import require_known
from patchbay._target.core.text import count

_HINT = "a name, or a path to a .toml file"


def _path(given: str) -> str:
    if "/" in given or given.endswith(".toml"):
        return as_path(given)
    return os.path.join(profiles.folder(), f"{given}.toml")


async def _saved_names(shell: Shell) -> list[str]:
    folder = profiles.folder()
    names = await shell.work("Reading", lambda _: os.listdir(folder) if os.path.isdir(folder) else [])
    return sorted(name.removesuffix(".toml") for name in names if name.endswith(".toml"))


async def save(shell: Shell) -> None:
    ids = profiles.applied(shell.session.view.readings)

    async def write(values: dict[str, str]) -> str:
        path = _path(values["profile"])
        await shell.work("Saving", lambda _: profiles.save(path, ids), writes=True)
        return path

    about = f"Saves what is applied now: {', '.join(ids) or 'nothing'}."
    if names := await _saved_names(shell):
        about += f"\nA name in use is replaced: {', '.join(names)}."
    if path := await shell.ask(
        FormDialog(
            "Save a profile", about, [FormField("profile", "Profile", hint=_HINT, paths=ONE_PATH)], write
        )
    ):
        shell.session.last_command = shell.session.command("sync", path)
        shell.say(f"✓ Saved {count(len(ids), 'patch', 'patches')} to {path}", "good")


async def load(shell: Shell) -> None:
    session = shell.session

    def differences(path: str) -> dict[str, bool]:
        ids, readings = profiles.load(path), session.view.readings
        require_known(ids, readings)
        return {each.status.id: each.wanted for one in readings for each in profiles.differences(one, ids)}

    async def read(values: dict[str, str]) -> dict[str, bool]:
        return await shell.work("Reading", lambda _: differences(_path(values["profile"])))

    names = await _saved_names(shell)
    about = "Stages what makes the applied set equal to a profile; w then reviews it."
    about += f"\nSaved: {', '.join(names)}." if names else "\nNone is saved yet: S saves one."
    field = FormField("profile", "Profile", names[0] if len(names) == 1 else "", _HINT, paths=ONE_PATH)
    staged = await shell.ask(FormDialog("Load a profile", about, [field], read))
    if staged is not None:
        session.staged = staged
        shell.home.select(None)
        toggles = count(len(staged), "toggle")
        shell.say(
            f"Staged {toggles}. w reviews and writes." if staged else "The applied set equals the profile."
        )
