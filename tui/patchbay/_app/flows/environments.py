"""Choosing the environments to work on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from patchbay._app.dialogs.form import FormDialog, FormField
from patchbay._app.dialogs.question import may_drop_staged
from patchbay._app.pages.environments import Picker
from patchbay._app.startup import enter_demo
from patchbay._app.state.cluster import Cluster, first_view, next_view
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Environment, Found, Scope, combined

if TYPE_CHECKING:
    from patchbay._app.app import PatchbayApp


async def open_first(app: PatchbayApp) -> None:
    scope, start = app.session.scope, app.start
    if start.release:
        await open_demo(app, start.release)
        return
    found = start.found or await app.work(f"Connecting to {', '.join(scope.on)}", lambda _: scope.find())
    if scope.on and not found.failures and len(found.environments) == len(scope.on):
        await open_on(app, found.environments)
    else:
        await app.ask(Picker(found))


async def switch(app: PatchbayApp) -> None:
    await app.ask(Picker(None))


async def open_on(app: PatchbayApp, environments: Sequence[Environment]) -> bool:
    session = app.session
    if list(environments) == session.view.environments:
        return True
    if session.staged and not await may_drop_staged(app, "Switch"):
        return False
    in_demo = session.demo is not None and any(
        each.link is session.scope.link("local") for each in environments
    )
    scope = session.scope if in_demo else session.named
    view = await app.work("Reading", lambda _: next_view(scope, first_view(scope, environments)))
    if not in_demo:
        session.scope, session.demo = scope, None
    _show(app, view)
    return True


async def open_demo(app: PatchbayApp, version: str = "") -> bool:
    session = app.session
    if session.staged and not await may_drop_staged(app, "Switch"):
        return False

    def build(dialogue: Dialogue) -> Cluster:
        enter_demo(session, version, app.resources, dialogue)
        return first_view(session.scope, session.scope.for_writing())

    _show(
        app,
        await app.work(f"Fetching vLLM {version}" if version else "Building the sample", build, writes=True),
    )
    return True


def _show(app: PatchbayApp, view: Cluster) -> None:
    app.session.staged.clear()
    app.session.last_command = None
    app.session.audited = False
    app.session.known_ledgers.clear()
    app.home.wanted = ""
    app.home.rows.fill(0)
    app.home.ids = []
    app.home.see(view)


async def reread(app: PatchbayApp) -> None:
    scope, earlier = app.session.scope, app.session.view
    view = await app.work("Rereading", lambda _: next_view(scope, earlier))
    app.home.see(view)
    app.say("Reread; nothing has changed." if view is earlier else "Reread.", "faint")


async def connect(app: PatchbayApp) -> bool:
    """Whether an environment was opened."""

    async def find(values: dict[str, str]) -> Found:
        scope = Scope(
            values["Path there"] or None, values["Targets"].split(), read_only=app.session.read_only
        )
        app.resources.callback(scope.close)
        found = await app.work(f"Connecting to {', '.join(scope.on)}", lambda _: scope.find())
        if found.failures:
            raise combined(found.failures)
        return found

    about = (
        "Targets are docker:NAME, podman:NAME, ssh:HOST, ssh:HOST/docker:NAME, image:NAME or local. "
        "Name several, with spaces between, to work on them as nodes."
    )
    blanks = [
        FormField("Targets", hint="e.g. docker:vllm_node ssh:spark2/docker:vllm_node"),
        FormField("Path there", hint="a venv or site-packages; empty to search", optional=True),
    ]
    found = await app.ask(FormDialog("Connect", about, blanks, find))
    if found is None:
        return False
    app.session.connected += found.environments
    if len({each.link for each in found.environments}) == len(found.environments):
        return await open_on(app, found.environments)
    return bool(await app.ask(Picker(found)))
