"""The audit that runs by itself behind the patch list, so that a broken install never looks clean."""

from __future__ import annotations

from patchbay._app.shell import Shell
from patchbay._ops.audit.audit import Audit, audit_reading
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import on_all
from patchbay._ops.recipes.changed import changed_notes
from patchbay._target.core.errors import PatchbayError


def audit_in_background(shell: Shell) -> None:
    session, view = shell.session, shell.session.view
    readings = {reading.environment: reading for reading in view.readings}

    def run(dialogue: Dialogue) -> list[Audit] | PatchbayError:
        try:
            session.notices = changed_notes(view.catalog) if view.catalog else []
            return on_all(lambda each: audit_reading(readings[each], dialogue), list(readings))
        except PatchbayError as error:
            return error

    def show(audits: list[Audit] | PatchbayError) -> None:
        if session.audit_is_due and session.view.readings == view.readings:
            session.audits, session.audited_view = audits, view
            shell.home.redraw()

    shell.in_background("audit", run, show)
