"""The actions that change a patch, or the install."""

from __future__ import annotations

from patchbay._app import lazy
from patchbay._app.input.actions import Action, grouped, unless
from patchbay._app.render.patch_details import needs_force
from patchbay._app.shell import Shell
from patchbay._planning.change.intent import Intent
from patchbay._planning.state.status import State
from patchbay._reports.times import short_time
from patchbay._target.core.requests import HistoryEntry

NO_PATCH = "No patch is selected."
NONE_APPLIED = "No patch is applied."


def write_actions(shell: Shell) -> list[Action]:
    return grouped("Change", *_on_the_patch(shell), *_on_the_install(shell))


def _why_not_review(shell: Shell) -> str | None:
    session = shell.session
    return session.why_not_write or unless(
        not session.view.interrupted, "A write was interrupted. Press r first."
    )


def _on_the_patch(shell: Shell) -> list[Action]:
    session, view, patch_id = shell.session, shell.session.view, shell.home.selected or ""
    statuses, locked, unsettled = view.known(patch_id), session.why_not_write, _why_not_review(shell)
    drifted = any(each.state is State.DRIFTED for each in statuses)
    is_it = f"{patch_id} is {statuses[0].state.value}" if statuses else ""
    no_toggle = no_patch = unless(statuses, NO_PATCH)
    if statuses and (view.is_out_of_play(patch_id) or all(each.state is State.INVALID for each in statuses)):
        no_toggle = f"{is_it}, so it cannot be toggled. {statuses[0].reason or ''}"
    removable = drifted or any(each.is_on or each.lost for each in statuses)
    # Drift's two keys are offered once they are known to work. Pressed before, they try.
    needing = bool(statuses) and all(map(needs_force, statuses))
    force = (view.nodes[session.node].forcing or {}).get(patch_id) if needing else None
    return [
        Action(
            "space",
            "Toggle: stage (mark) the patch to go on or come off",
            lambda: lazy.staging.toggle(shell),
            "toggle",
            locked or no_toggle,
            keeps_place=not locked,
        ),
        Action(
            "w",
            "Write: see the diff of what is staged, then write it",
            lambda: lazy.apply_revert.review_staged(shell),
            "write",
            unsettled or unless(session.staged, "Nothing is staged. space stages the selected patch."),
        ),
        Action(
            "x",
            "Roll back the patch now",
            lambda: lazy.apply_revert.roll_back(shell, patch_id),
            "roll back",
            locked
            or no_patch
            or unless(removable or view.lacks_a_node, f"{is_it}, so there is nothing to roll back."),
            keeps_place=not locked and bool(view.applied or view.drifted or view.wiped),
            unsure=not removable or (needing and not (force and force.off)),
            rereads=not locked,
        ),
        Action(
            "F",
            "Force a drifted patch on, overwriting what is there",
            lambda: lazy.apply_revert.review_intent(shell, Intent(on=(patch_id,), force=True)),
            "force on",
            unsettled or no_patch or unless(drifted, f"{is_it}; only a drifted patch needs force."),
            keeps_place=not unsettled and bool(view.drifted),
            unsure=needing and not (force and force.on),
        ),
        Action(
            "p",
            "Port: carry a patch that no longer fits to this build",
            lambda: lazy.own_patches.port(shell, patch_id),
            "port" if view.needing_port else "",
            no_patch,
            unsure=not any(each.needs_port for each in statuses),
        ),
        Action(
            "i",
            "Edit the patch in your editor",
            lambda: lazy.own_patches.edit(shell, patch_id),
            why_not=unsettled,
        ),
        Action(
            "D",
            "Delete the patch from your folder of patches",
            lambda: lazy.own_patches.remove(shell, patch_id),
            why_not=no_patch,
            aliases="remove",
        ),
        Action(
            "",
            "Use a local file for the patch's download",
            lambda: lazy.apply_revert.with_local_file(shell, patch_id),
            why_not=unsettled or no_toggle,
        ),
    ]


def _on_the_install(shell: Shell) -> list[Action]:
    session, view = shell.session, shell.session.view
    locked, unsettled = session.why_not_write, _why_not_review(shell)
    ledgers = list(view.ledgers.values())
    unknown = view.lacks_a_node or any(each.damage for each in ledgers)  # Only trying can tell.
    undoable = any(each.next_undo for each in ledgers)
    redoable = any(each.next_redo for each in ledgers)
    return [
        Action(
            "z",
            "Undo the last write",
            lambda: lazy.commit.step(shell, undo=True),
            "undo",
            locked or unless(unknown or view.interrupted or undoable, "There is nothing to undo."),
            subject=_named(view.next_undo),
            rereads=not locked,
        ),
        Action(
            "Z",
            "Redo",
            lambda: lazy.commit.step(shell, undo=False),
            "redo",
            locked or unless(unknown or redoable, "There is nothing to redo."),
            subject=_named(view.next_redo),
            rereads=not locked,
        ),
        Action(
            "u",
            "Unstage everything",
            lambda: lazy.staging.unstage(shell),
            why_not=unless(session.staged, "Nothing is staged."),
        ),
        Action(
            "X",
            "Revert every applied patch",
            lambda: lazy.apply_revert.review_intent(shell, Intent(others_off=True)),
            why_not=unsettled or unless(view.applied or view.lacks_a_node, NONE_APPLIED),
            rereads=not locked,
        ),
        Action(
            "P",
            "Put back the patches that a reinstall wiped",
            lambda: lazy.apply_revert.review_intent(shell, Intent(put_back=True)),
            why_not=unsettled or unless(view.wiped_that_fit, "No patch that fits was wiped by a reinstall."),
        ),
        Action(
            "r",
            "Recover: finish or cancel an interrupted write",
            lambda: lazy.commit.recover(shell),
            "recover",
            locked or unless(view.interrupted or unknown, "No write was interrupted."),
            unsure=not (view.interrupted or any(each.damage for each in ledgers)),
            rereads=not locked,
        ),
        Action(
            "", "Restore an original file, from the audit", lambda: lazy.audit.show(shell), why_not=locked
        ),
        Action(
            "L",
            "Load a profile or a recipe, and stage what differs",
            lambda: lazy.profiles.load(shell),
            why_not=locked,
        ),
    ]


def _named(entry: HistoryEntry | None) -> str:
    return f'"{entry.summary}" ({short_time(entry.time)})' if entry else ""
