"""What is read before Textual is imported, so that the first frame already has states and a diff."""

from __future__ import annotations

import os
import pickle
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from .._ops.dialogue import Dialogue
from .._ops.environments import Found
from .._planning.comparison import Comparison, of_patch
from .._planning.status import State
from .._planning.survey import Survey
from .session import Session
from .view import first_view

Compare = Callable[[], Sequence[Comparison]]


class Start(NamedTuple):
    release: str | None = None  # to fetch for the demo
    found: Found | None = None  # None where finding takes a connection, and so needs a screen to wait on
    first: tuple[Survey, str] | None = None  # the patch that is selected at the start
    first_diff: Compare | None = None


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
    if not (fork and session.view.ids):
        return Start(found=found)
    survey, first = session.view.readings[0].survey, session.view.ids[0]
    if survey.status(first).state is not State.PRISTINE:
        return Start(found=found)
    return Start(None, found, (survey, first), _on_another_core(partial(of_patch, survey, first)))


def enter_demo(session: Session, version: str, resources: ExitStack, dialogue: Dialogue) -> None:
    from .._ops.demo import demo_scope
    from .._ops.sample_wheel import write_sample_wheel

    session.scope = resources.enter_context(demo_scope(version, session.named.patches, dialogue))
    session.demo = version
    if not version:
        session.wheels += (write_sample_wheel(os.path.dirname(session.scope.own_catalog)),)


def _on_another_core(compare: Compare) -> Compare:
    """A structural patch's diff needs LibCST, which takes as long to import as Textual: do both at once."""
    if threading.active_count() > 1:
        return compare
    source, sink = os.pipe()
    try:
        child = os.fork()
    except OSError:
        os.close(source)
        os.close(sink)
        return compare
    if child == 0:
        try:
            os.close(source)
            with open(sink, "wb") as pipe:
                pipe.write(pickle.dumps(compare()))
        finally:
            os._exit(0)
    os.close(sink)

    def collect() -> Sequence[Comparison]:
        with open(source, "rb") as pipe:
            sent = pipe.read()
        whole = os.waitpid(child, 0)[1] == 0 and sent
        return list(pickle.loads(sent)) if whole else compare()

    return collect
