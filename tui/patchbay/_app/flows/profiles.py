"""Saving the applied set under a name, and staging what it takes to get back to it."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from patchbay._app.dialogs.form import FormDialog, FormField, as_path
from patchbay._ops import profiles
from patchbay._ops.status import require_known
from patchbay._target.core.text import count

if TYPE_CHECKING:
    from patchbay._app.app import PatchbayApp

_HINT = "a name, or a path to a .toml file"


def _path(given: str) -> str:
    if "/" in given or given.endswith(".toml"):
        return as_path(given)
    return os.path.join(profiles.folder(), f"{given}.toml")


async def _saved_names(app: PatchbayApp) -> list[str]:
    folder = profiles.folder()
    names = await app.work("Reading", lambda _: os.listdir(folder) if os.path.isdir(folder) else [])
    return sorted(name.removesuffix(".toml") for name in names if name.endswith(".toml"))


async def save(app: PatchbayApp) -> None:
    ids = profiles.applied(app.session.view.readings)

    async def write(values: dict[str, str]) -> str:
        path = _path(values["Profile"])
        await app.work("Saving", lambda _: profiles.save(path, ids), writes=True)
        return path

    about = f"Saves what is applied now: {', '.join(ids) or 'nothing'}."
    if names := await _saved_names(app):
        about += f"\nA name in use is replaced: {', '.join(names)}."
    if path := await app.ask(FormDialog("Save a profile", about, [FormField("Profile", hint=_HINT)], write)):
        app.session.last_command = app.session.command("sync", path)
        app.say(f"✓ Saved {count(len(ids), 'patch', 'patches')} to {path}", "good")


async def load(app: PatchbayApp) -> None:
    session = app.session

    def differences(path: str) -> dict[str, bool]:
        ids, readings = profiles.load(path), session.view.readings
        require_known(ids, readings)
        return {each.status.id: each.wanted for one in readings for each in profiles.differences(one, ids)}

    async def read(values: dict[str, str]) -> dict[str, bool]:
        return await app.work("Reading", lambda _: differences(_path(values["Profile"])))

    names = await _saved_names(app)
    about = "Stages what makes the applied set equal to a profile; w then reviews it."
    about += f"\nSaved: {', '.join(names)}." if names else "\nNone is saved yet: S saves one."
    blank = FormField("Profile", names[0] if len(names) == 1 else "", _HINT)
    staged = await app.ask(FormDialog("Load a profile", about, [blank], read))
    if staged is not None:
        session.staged = staged
        app.home.narrow("")
        toggles = count(len(staged), "toggle")
        app.say(
            f"Staged {toggles}. w reviews and writes." if staged else "The applied set equals the profile."
        )
