"""Putting patches on and taking them off, and the ways on from a refusal."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from ..._ops.dialogue import CancelledError, Dialogue
from ..._ops.proposal import Payloads, Write, propose
from ..._planning.status import State
from ..._planning.wish import RefusedError, Wish
from ..._writer.errors import PatchbayError
from ..pages.form import Blank, Form, as_path
from ..pages.question import Choice, complain
from .writing import review, write_now

if TYPE_CHECKING:
    from ..app import PatchbayApp

FORCING = "Forced: the lines marked - are overwritten. z brings them back."
DYING = "This change dies with its container. Afterwards, E exports it, to last."


def _plan(app: PatchbayApp, wish: Wish, files: Sequence[str], dialogue: Dialogue) -> list[Write]:
    environments, catalog = app.session.view.environments, app.session.scope.catalog()
    return propose(environments, catalog, wish, Payloads(dialogue, files))


async def review_staged(app: PatchbayApp) -> None:
    await review_wish(app, app.session.staged_wish)


async def review_wish(app: PatchbayApp, wish: Wish, files: Sequence[str] = (), why: str = "") -> None:
    session = app.session
    dies = (wish.on or wish.put_back) and any(node.ephemeral for node in session.view.nodes)
    warnings = list(filter(None, [why, FORCING if wish.force else "", DYING if dies else ""]))
    command = partial(session.command_for, wish, files=files)
    try:
        await review(app, "Review", partial(_plan, app, wish, files), command, warnings)
    except CancelledError:
        raise
    except PatchbayError as error:
        await _find_a_way(app, wish, files, error)


async def _find_a_way(app: PatchbayApp, wish: Wish, files: Sequence[str], error: PatchbayError) -> None:
    ways: dict[Choice, Wish] = {}
    if isinstance(error, RefusedError):
        if blockers := [each for each in error.blockers if each not in (*wish.on, *wish.off)]:
            ways[Choice("t", f"take {', '.join(blockers)} off too")] = wish._replace(
                off=(*wish.off, *blockers)
            )
        if error.forceable and not wish.force:
            ways[Choice("f F", "force, after a review")] = wish._replace(force=True)
    local = Choice("l", "use a local file")
    downloads = error.exit_status == 1 and not isinstance(error, RefusedError) and _downloads(app, wish)
    answer = await complain(app, error, [*ways, *([local] if downloads else [])])
    for choice, way in ways.items():
        if answer == choice.label:
            await review_wish(app, way, files)
    if answer == local.label:
        await _with_file(app, wish)


def _downloads(app: PatchbayApp, wish: Wish) -> bool:
    subjects = [reading.survey.subjects for reading in app.session.view.readings]
    edits = (
        edit for each in subjects for key in wish.on if key in each.by_key for edit in each.by_key[key].edits
    )
    return any(edit.download for edit in edits)


async def roll_back(app: PatchbayApp, patch_id: str) -> None:
    """At once, unless it would overwrite drift or take another patch with it."""
    wish = Wish(off=(patch_id,))
    try:
        await write_now(app, "Rolling back", partial(_plan, app, wish, ()), app.session.command_for(wish))
    except RefusedError as refusal:
        if not refusal.forceable:
            raise
        statuses = app.session.view.known(patch_id)
        if refusal.blockers and not any(
            each.state is State.DRIFTED and not each.outdated for each in statuses
        ):
            why = f"{patch_id} {refusal.problems[0].headline}. This takes them off together."
            await review_wish(app, wish._replace(off=(*refusal.blockers, patch_id)), why=why)
        else:
            await review_wish(app, wish._replace(force=True), why=f"{patch_id} is drifted.")


async def with_local_file(app: PatchbayApp, patch_id: str) -> None:
    wish = Wish(on=(patch_id,))
    if _downloads(app, wish):
        await _with_file(app, wish)
    else:
        app.say(f"{patch_id} downloads nothing.", "warning")


async def _with_file(app: PatchbayApp, wish: Wish) -> None:
    async def chosen(values: dict[str, str]) -> str:
        return as_path(values["File"])

    about = "A copy, on this machine, of the file that the patch would download."
    if file := await app.ask(
        Form("Use a local file", about, [Blank("File", hint="e.g. ./sarvam.py")], chosen)
    ):
        await review_wish(app, wish, [file])
