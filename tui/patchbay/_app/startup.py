"""What is read before Textual is imported, so that the first frame already has the states."""

from __future__ import annotations

import os
from contextlib import ExitStack

from patchbay._app.state.cluster import first_view
from patchbay._app.state.session import Session
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Found
from patchbay._target.core.named_tuple import NamedTuple


class Start(NamedTuple):
    release: str | None = None  # to fetch for the demo
    found: Found | None = None  # None where finding takes a connection, and so needs a screen to wait on


def read_first(session: Session, demo: str | None, resources: ExitStack) -> Start:
    if demo:
        return Start(release=demo)
    if demo is not None:
        enter_demo(session, "", resources, Dialogue())
    if session.scope.on:
        session.scope.catalog()  # A mistyped --patches is wrong usage, and no reason to open a screen.
        return Start()
    found = session.scope.find()
    alone = len(found.environments) == 1
    session.see(first_view(session.scope, found.environments if alone else []))
    return Start(found=found)


def enter_demo(session: Session, version: str, resources: ExitStack, dialogue: Dialogue) -> None:
    from patchbay._ops.demo.sample_wheel import write_sample_wheel
    from patchbay._ops.demo.scope import demo_scope

    session.scope = resources.enter_context(
        demo_scope(version, session.named.patches, dialogue, session.read_only)
    )
    session.demo = version
    if not version:
        session.wheels += (write_sample_wheel(os.path.dirname(session.scope.own_catalog)),)
