"""Marking patches to go on or come off. Nothing is written until the review."""

from __future__ import annotations

from patchbay._app.render.spans import advice
from patchbay._app.shell import Shell
from patchbay._planning.change.intent import Intent, RefusedError
from patchbay._reports.lines import Line
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.hints import Message

MAX_DETAILS = 2


def toggle(shell: Shell) -> None:
    """Stages the selected patch to go on or come off, or unstages it.

    Where the nodes disagree, it cycles: on everywhere, off everywhere, as it is.
    """
    session, patch_id = shell.session, shell.home.selected or ""
    ways = [None, *(on for on in (True, False) if session.view.would_change(patch_id, on))]
    staged = dict(session.staged)
    was = staged.pop(patch_id, None)
    now = ways[(ways.index(was) + 1) % len(ways)] if was in ways else None
    session.stage(staged if now is None else {**staged, patch_id: now})
    shell.home.redraw()
    if session.staged:
        _warn_if_refused(shell, session.staged_intent)


def unstage(shell: Shell) -> None:
    shell.session.stage({})
    shell.home.redraw()


def _warn_if_refused(shell: Shell, intent: Intent) -> None:
    """Plans what is staged in the background, and warns if it would be refused.

    It stays staged even so: another toggle, or a choice in the review, may clear the way.
    """
    session, view = shell.session, shell.session.view

    def plan(_: object) -> PatchbayError | None:
        from patchbay._ops.write.feasibility import obstacle

        return obstacle(view.readings, intent)

    def warn(error: PatchbayError | None) -> None:
        still_so = intent == session.staged_intent and not session.view.differs_from(view.readings)
        if error and still_so and shell.page is shell.home and not shell.job:
            shell.home.say(_warning(error))

    shell.in_background("staged", plan, warn)


def _warning(error: PatchbayError) -> list[Line]:
    causes: list[Message]
    if isinstance(error, RefusedError):
        causes = [f"{problem.patch} {problem.headline}." for problem in error.problems]
    else:
        causes = [error.title, *error.details]
    return [
        [
            ("▲ What you marked cannot be written. ", "warning"),
            ("w", "key"),
            (" shows what you can do.", ""),
        ],
        *advice(causes[:MAX_DETAILS], "warning", "  "),
    ]
