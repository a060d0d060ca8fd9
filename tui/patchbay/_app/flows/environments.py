"""Choosing the environments to work on."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from patchbay._app.dialogs.form import FormDialog, FormField
from patchbay._app.dialogs.question import may_drop_staged
from patchbay._app.pages.environments import EnvironmentsPage
from patchbay._app.shell import Shell
from patchbay._app.startup import Start, enter_demo
from patchbay._app.state.cluster import Cluster, first_view, next_view
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Environment, Found, Scope, combined


async def open_first(shell: Shell, start: Start) -> None:
    scope = shell.session.scope
    if start.release:
        await open_demo(shell, start.release)
        return
    found = start.found or await shell.work(f"Connecting to {', '.join(scope.on)}", lambda _: scope.find())
    if scope.on and not found.failures and len(found.environments) == len(scope.on):
        await open_on(shell, found.environments)
    else:
        await shell.ask(_picker(shell, found))


async def switch(shell: Shell) -> None:
    await shell.ask(_picker(shell, None))


def _picker(shell: Shell, found: Found | None) -> EnvironmentsPage:
    return EnvironmentsPage(
        found,
        partial(open_on, shell),
        partial(connect, shell),
        partial(_open_set, shell),
        partial(open_demo, shell),
    )


async def open_on(shell: Shell, environments: Sequence[Environment]) -> bool:
    session = shell.session
    if list(environments) == session.view.environments:
        return True
    if session.staged and not await may_drop_staged(shell, "Switch"):
        return False
    in_demo = session.demo is not None and any(
        each.link is session.scope.link("local") for each in environments
    )
    scope = session.scope if in_demo else session.named
    view = await shell.work("Reading", lambda _: next_view(scope, first_view(scope, environments)))
    if not in_demo:
        session.scope, session.demo = scope, None
    _show(shell, view)
    return True


async def open_demo(shell: Shell, version: str = "") -> bool:
    session = shell.session
    if session.staged and not await may_drop_staged(shell, "Switch"):
        return False

    def build(dialogue: Dialogue) -> Cluster:
        enter_demo(session, version, shell.resources, dialogue)
        return first_view(session.scope, session.scope.for_writing())

    _show(
        shell,
        await shell.work(
            f"Fetching vLLM {version}" if version else "Building the sample", build, writes=True
        ),
    )
    return True


def _show(shell: Shell, view: Cluster) -> None:
    shell.session.start_over(view)
    shell.home.start_over()
    shell.see(view)


async def reread(shell: Shell) -> None:
    scope, earlier = shell.session.scope, shell.session.view
    view = await shell.work("Reading", lambda _: next_view(scope, earlier))
    shell.session.audited_view = None
    shell.see(view)
    shell.say("Read again: no patch has changed." if view is earlier else "Read again.", "faint")


async def connect(shell: Shell) -> bool:
    """Asks for targets and connects to them. Returns whether an environment was opened."""
    about = (
        "A target is docker:NAME, podman:NAME, ssh:HOST, ssh:HOST/docker:NAME, image:NAME, local, or a saved "
        "@SET. Name several, with spaces between, to change them together as nodes."
    )
    fields = [
        FormField("targets", "Targets", hint="e.g. docker:vllm_node ssh:spark2/docker:vllm_node"),
        FormField("path", "Path there", hint="a venv or site-packages; empty to search", optional=True),
    ]
    form = FormDialog(
        "Connect", about, fields, lambda given: _find(shell, given["targets"].split(), given["path"])
    )
    found = await shell.ask(form)
    return found is not None and await _open_found(shell, found)


async def _open_set(shell: Shell, name: str) -> bool:
    return await _open_found(shell, await _find(shell, [name], shell.session.named.env))


async def _find(shell: Shell, targets: list[str], path: str | None) -> Found:
    scope = Scope(path or None, targets, read_only=shell.session.read_only)
    shell.resources.callback(scope.close)
    found = await shell.work(f"Connecting to {', '.join(scope.on)}", lambda _: scope.find())
    if found.failures:
        raise combined(found.failures)
    return found


async def _open_found(shell: Shell, found: Found) -> bool:
    """Opens the environments that were found, asking which if a target has several."""
    shell.session.connected += found.environments
    if len({each.link for each in found.environments}) == len(found.environments):
        return await open_on(shell, found.environments)
    return bool(await shell.ask(_picker(shell, found)))
