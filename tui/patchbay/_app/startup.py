"""What is read before Textual is imported, so that the first frame already has states and a diff."""

from __future__ import annotations

import os
import pickle
import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import TYPE_CHECKING, NamedTuple

from patchbay._app.state.cluster import Cluster, first_view
from patchbay._app.state.session import Session
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Found
from patchbay._planning.state.status import State
from patchbay._planning.state.survey import Survey

if TYPE_CHECKING:
    from patchbay._app.render.document import Document


class Start(NamedTuple):
    release: str | None = None  # to fetch for the demo
    found: Found | None = None  # None where finding takes a connection, and so needs a screen to wait on
    first: tuple[Survey, str] | None = None  # the patch that is selected at the start
    first_document: Callable[[], Document | None] | None = None  # waits for it; to be called once


def head_start(session: Session, demo: str | None, resources: ExitStack, fork: bool = False) -> Start:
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
    if not (fork and session.view.ids and session.view.readings):
        return Start(found=found)
    if session.view.known(session.view.ids[0])[0].state is State.DRIFTED:
        return Start(found=found)  # What is said of drift takes the link, which a child must not use.
    first = (session.view.readings[0].survey, session.view.ids[0])
    return Start(None, found, first, _on_another_core(session.view))


def enter_demo(session: Session, version: str, resources: ExitStack, dialogue: Dialogue) -> None:
    from patchbay._ops.demo.sample_wheel import write_sample_wheel
    from patchbay._ops.demo.scope import demo_scope

    session.scope = resources.enter_context(
        demo_scope(version, session.named.patches, dialogue, session.read_only)
    )
    session.demo = version
    if not version:
        session.wheels += (write_sample_wheel(os.path.dirname(session.scope.own_catalog)),)


def _on_another_core(view: Cluster) -> Callable[[], Document | None] | None:
    """The first diff needs Pygments and perhaps LibCST, which are slow to load: do so while Textual loads."""
    if threading.active_count() > 1:
        return None
    source, sink = os.pipe()
    try:
        child = os.fork()
    except OSError:
        os.close(source)
        os.close(sink)
        return None
    if child == 0:
        try:
            os.close(source)
            with open(sink, "wb") as pipe:
                pipe.write(pickle.dumps(_first_document(view)))
            os._exit(0)
        finally:
            os._exit(1)  # The app then works it out itself, and shows what went wrong.
    os.close(sink)

    def collect() -> Document | None:
        with open(source, "rb") as pipe:
            sent = pipe.read()
        return pickle.loads(sent) if os.waitpid(child, 0)[1] == 0 else None

    return collect


def _first_document(view: Cluster) -> Document:
    from patchbay._app.render.document import Document
    from patchbay._app.render.patch_details import about_patch, diff_of_patch

    head = about_patch(view, view.ids[0], 0, [])
    return Document([*head, *diff_of_patch(view.readings[0].survey, view.ids[0])]).warmed()
