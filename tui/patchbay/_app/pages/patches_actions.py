"""The actions of the main page, each with the reason why it cannot act just now, if there is one."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from patchbay._app.flows import later
from patchbay._app.input.actions import Action, grouped, perform
from patchbay._app.render.patch_details import needs_force
from patchbay._planning.change.intent import Intent
from patchbay._planning.state.status import State

if TYPE_CHECKING:
    from patchbay._app.app import PatchbayApp

_NO_PATCH = "No patch is selected."
_ALIASES = {
    "space": "apply enable disable",
    "w": "apply commit",
    "x": "revert rollback remove",
    "L": "sync",
    "h": "log",
    "e": "envs",
    "R": "status refresh reload",
}


def menu(app: PatchbayApp) -> list[Action]:
    actions = [*_changing(app), *_looking(app), *_making(app)]
    return [each._replace(aliases=_ALIASES.get(each.keys, "")) for each in actions]


def borrowed(
    app: PatchbayApp, keys: Sequence[str], then: Callable[[], Awaitable[None]] | None = None
) -> list[Action]:
    """Some of these actions for another page, which may bring itself up to date after each."""

    async def run(action: Action) -> None:
        await perform(action.run)
        if then:
            await app.page.keeping_message(then)

    return [action._replace(run=partial(run, action)) for action in menu(app) if action.keys in keys]


def _changing(app: PatchbayApp) -> list[Action]:
    session, view, patch_id = app.session, app.session.view, app.home.selected or ""
    statuses, locked = view.known(patch_id), session.why_not_write
    ledgers = [reading.ledger for reading in view.readings]
    blind = len(ledgers) < len(view.nodes)  # then only trying can tell
    unsettled = locked or ("A write was interrupted. r recovers first." if view.interrupted else None)
    drifted = any(each.state is State.DRIFTED for each in statuses)
    # Drift's two keys are offered once they are known to work. Pressed before, they try.
    tried = (view.nodes[session.node].forcing if view.nodes else None) or {}
    forcing = tried.get(patch_id, "") if statuses and all(map(needs_force, statuses)) else "xF"
    is_it = f"{patch_id} is {statuses[0].state.value}" if statuses else ""

    def unless(possible: object, reason: str) -> str | None:
        return None if possible else reason

    no_toggle = unless(statuses, _NO_PATCH)
    if statuses and (view.is_out_of_play(patch_id) or all(each.state is State.INVALID for each in statuses)):
        no_toggle = f"{is_it}, so it cannot be toggled. {statuses[0].reason or ''}"
    removable = drifted or any(each.is_on or each.lost for each in statuses)
    no_roll_back = unless(statuses, _NO_PATCH) or unless(
        removable, f"{is_it}, so there is nothing to roll back."
    )
    no_force = unless(statuses, _NO_PATCH) or unless(drifted, f"{is_it}; only drift needs force.")
    no_staged = unless(session.staged, "Nothing is staged. space stages the selected patch.")
    no_undo = unless(
        blind or view.interrupted or any(each.next_undo or each.damage for each in ledgers),
        "There is nothing to undo.",
    )
    no_redo = unless(
        blind or any(each.next_redo or each.damage for each in ledgers), "There is nothing to redo."
    )
    no_recovery = unless(view.interrupted, "No write was interrupted.")
    no_wiped = unless(view.wiped_that_fit, "No patch that fits was wiped by a reinstall.")
    no_applied = unless(view.applied, "No patch is applied.")

    flow = partial(later, app)
    review = partial(flow, "flows.apply_revert.review_intent")
    recover = Action(
        "r", "Recover an interrupted write", flow("flows.commit.settle"), "recover", locked or no_recovery
    )
    return grouped(
        "Change",
        *([recover] if view.interrupted else []),
        Action(
            "space", "Toggle: stage the patch on or off", partial(_toggle, app), "toggle", locked or no_toggle
        ),
        Action(
            "w",
            "Write: review what is staged",
            flow("flows.apply_revert.review_staged"),
            "write",
            unsettled or no_staged,
        ),
        Action(
            "x",
            "Roll back the patch now",
            flow("flows.apply_revert.roll_back", patch_id),
            "roll back" if "x" in forcing else "",
            locked or no_roll_back,
        ),
        Action(
            "F",
            "Force the patch on, over drift",
            review(Intent(on=(patch_id,), force=True)),
            "force on" if "F" in forcing else "",
            unsettled or no_force,
        ),
        Action("z", "Undo the last write", flow("flows.commit.step", "undo"), "undo", locked or no_undo),
        Action("Z", "Redo", flow("flows.commit.step", "redo"), "redo", locked or no_redo),
        Action("u", "Unstage everything", partial(_unstage, app), "", no_staged),
        Action(
            "X", "Revert every applied patch", review(Intent(others_off=True)), "", unsettled or no_applied
        ),
        Action(
            "P", "Put back what a reinstall wiped", review(Intent(put_back=True)), "", unsettled or no_wiped
        ),
        *([] if view.interrupted else [recover]),
        Action("", "Restore a file as it shipped, from the audit", flow("pages.audit.show"), "", locked),
        Action("L", "Load a profile, and stage what differs", flow("flows.profiles.load"), "", locked),
        Action(
            "",
            "Use a local file for the patch's download",
            flow("flows.apply_revert.with_local_file", patch_id),
            "",
            unsettled or no_toggle,
        ),
    )


def _looking(app: PatchbayApp) -> list[Action]:
    session, home = app.session, app.home
    closed = session.why_not_read
    alone = None if len(session.view.nodes) > 1 else "There is only one node. e chooses more."
    not_on = f"{home.selected} is not applied. In a review, v applies and verifies in one step."
    unproved = closed or (
        None if home.selected in session.view.applied else not_on if home.selected else _NO_PATCH
    )
    none_on = closed or (None if session.view.applied else "No patch is applied.")
    return grouped(
        "Look",
        Action("o", "Show the next node", partial(_next_node, app), "node", alone),
        Action(
            "v",
            "Verify the patch: import it, run its probe",
            later(app, "flows.verify_bisect_matrix.verify", home.selected),
            "verify",
            unproved,
        ),
        Action("a", "Audit every installed file", later(app, "pages.audit.show"), "audit", closed),
        Action("e", "Environments: switch, or connect", later(app, "flows.environments.switch"), "envs"),
        Action(
            "/",
            "Filter the patches",
            lambda: home.prompt("Filter", home.wanted, home.narrow),
            "filter",
            closed,
        ),
        Action("h", "History, with diffs", later(app, "pages.history.show"), "history", closed),
        Action(
            "V",
            "Verify every applied patch",
            later(app, "flows.verify_bisect_matrix.verify", None),
            "verify all",
            none_on,
        ),
        Action(
            "B",
            "Bisect: find the patch that breaks a command",
            later(app, "flows.verify_bisect_matrix.bisect"),
            "",
            session.why_not_write or none_on,
        ),
        Action("M", "Matrix: the states on other releases", later(app, "flows.verify_bisect_matrix.matrix")),
        Action("R", "Reread, and reconnect", later(app, "flows.environments.reread"), "", closed),
        Action(
            "Y", "Copy the command that does the same", later(app, "flows.clipboard.copy_command"), "", closed
        ),
        Action("", "Connect to a container or SSH host", later(app, "flows.environments.connect")),
    )


def _making(app: PatchbayApp) -> list[Action]:
    closed, locked = app.session.why_not_read, app.session.why_not_write
    return grouped(
        "Make",
        Action(
            "A",
            "Add a diff, URL, mod or script as a patch",
            later(app, "flows.add_capture.add"),
            "add",
            closed,
        ),
        Action(
            "C", "Capture unexplained edits as a patch", later(app, "flows.add_capture.capture"), "", closed
        ),
        Action(
            "E",
            "Export as a mod, diff, Dockerfile or role",
            later(app, "flows.export_overlay.export"),
            "export",
            closed,
        ),
        Action(
            "O",
            "Overlay: build patched files in a new folder",
            later(app, "flows.export_overlay.overlay"),
            "",
            closed,
        ),
        Action("S", "Save the applied set as a profile", later(app, "flows.profiles.save"), "", closed),
        Action(
            "", "Capture what a command changes", later(app, "flows.add_capture.capture_command"), "", locked
        ),
        Action("", "Check an overlay", later(app, "flows.export_overlay.check_overlay"), "", closed),
        Action("", "New patch: start one of your own", later(app, "flows.add_capture.new")),
    )


def _toggle(app: PatchbayApp) -> None:
    """Where the nodes disagree, it goes round: on everywhere, off everywhere, as it is."""
    session, patch_id = app.session, app.home.selected or ""
    ways = [None, *(on for on in (True, False) if session.view.would_change(patch_id, on))]
    was = session.staged.pop(patch_id, None)
    now = ways[(ways.index(was) + 1) % len(ways)] if was in ways else None
    if now is not None:
        session.staged[patch_id] = now
    app.home.rows.refresh()


def _unstage(app: PatchbayApp) -> None:
    app.session.staged.clear()
    app.home.rows.refresh()


def _next_node(app: PatchbayApp) -> None:
    app.session.node = (app.session.node + 1) % len(app.session.view.nodes)
    app.home.see(app.session.view)
