"""The actions of the patch list, each with the reason why it cannot act just now, if there is one."""

from __future__ import annotations

from patchbay._app import lazy
from patchbay._app.input.actions import Action, grouped
from patchbay._app.render.patch_details import needs_force
from patchbay._app.shell import Shell
from patchbay._planning.change.intent import Intent
from patchbay._planning.state.status import State
from patchbay._reports.times import short_time
from patchbay._target.core.requests import HistoryEntry

_NO_PATCH = "No patch is selected."
_NONE_APPLIED = "No patch is applied."
_FOOTER_FIRST = ("r", "space", "w", "x", "o", "a", "p", "F", "b")  # A narrow footer has room for only a few.
_ALIASES = {
    "space": "apply enable disable",
    "w": "apply commit",
    "x": "revert rollback",
    "L": "sync",
    "h": "log",
    "s": "caches",
    "e": "envs targets",
    "R": "status refresh reload",
}


def menu(shell: Shell) -> list[Action]:
    actions = [
        *grouped("Change", *_on_the_patch(shell), *_on_the_install(shell)),
        *_looking(shell),
        *_making(shell),
    ]
    actions.sort(
        key=lambda each: _FOOTER_FIRST.index(each.keys) if each.keys in _FOOTER_FIRST else len(_FOOTER_FIRST)
    )
    return [each._replace(aliases=_ALIASES.get(each.keys, each.aliases)) for each in actions]


def _unless(possible: object, reason: str) -> str | None:
    return None if possible else reason


def _why_not_review(shell: Shell) -> str | None:
    session = shell.session
    return session.why_not_write or _unless(
        not session.view.interrupted, "A write was interrupted. Press r first."
    )


def _on_the_patch(shell: Shell) -> list[Action]:
    session, view, patch_id = shell.session, shell.session.view, shell.home.selected or ""
    statuses, locked, unsettled = view.known(patch_id), session.why_not_write, _why_not_review(shell)
    drifted = any(each.state is State.DRIFTED for each in statuses)
    is_it = f"{patch_id} is {statuses[0].state.value}" if statuses else ""
    no_toggle = no_patch = _unless(statuses, _NO_PATCH)
    if statuses and (view.is_out_of_play(patch_id) or all(each.state is State.INVALID for each in statuses)):
        no_toggle = f"{is_it}, so it cannot be toggled. {statuses[0].reason or ''}"
    removable = drifted or any(each.is_on or each.lost for each in statuses)
    # Drift's two keys are offered once they are known to work. Pressed before, they try.
    needing = bool(statuses) and all(map(needs_force, statuses))
    force = (view.nodes[session.node].forcing or {}).get(patch_id) if needing else None
    return [
        Action(
            "space",
            "Toggle: stage the patch to go on or come off",
            lambda: lazy.staging.toggle(shell),
            "toggle",
            locked or no_toggle,
            keeps_place=not locked,
        ),
        Action(
            "w",
            "Write: review what is staged",
            lambda: lazy.apply_revert.review_staged(shell),
            "write",
            unsettled or _unless(session.staged, "Nothing is staged. space stages the selected patch."),
        ),
        Action(
            "x",
            "Roll back the patch now",
            lambda: lazy.apply_revert.roll_back(shell, patch_id),
            "roll back",
            locked or no_patch or _unless(removable, f"{is_it}, so there is nothing to roll back."),
            keeps_place=not locked and bool(view.applied or view.drifted or view.wiped),
            unsure=needing and not (force and force.off),
        ),
        Action(
            "F",
            "Force a drifted patch on, overwriting what is there",
            lambda: lazy.apply_revert.review_intent(shell, Intent(on=(patch_id,), force=True)),
            "force on",
            unsettled or no_patch or _unless(drifted, f"{is_it}; only a drifted patch needs force."),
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
    unknown = len(ledgers) < len(view.nodes) or any(each.damage for each in ledgers)  # Only trying can tell.
    undoable = [each.next_undo for each in ledgers if each.next_undo]
    redoable = [each.next_redo for each in ledgers if each.next_redo]
    return [
        Action(
            "z",
            "Undo the last write",
            lambda: lazy.commit.step(shell, undo=True),
            "undo",
            locked or _unless(unknown or view.interrupted or undoable, "There is nothing to undo."),
            subject=_named(undoable),
        ),
        Action(
            "Z",
            "Redo",
            lambda: lazy.commit.step(shell, undo=False),
            "redo",
            locked or _unless(unknown or redoable, "There is nothing to redo."),
            subject=_named(redoable),
        ),
        Action(
            "u",
            "Unstage everything",
            lambda: lazy.staging.unstage(shell),
            why_not=_unless(session.staged, "Nothing is staged."),
        ),
        Action(
            "X",
            "Revert every applied patch",
            lambda: lazy.apply_revert.review_intent(shell, Intent(others_off=True)),
            why_not=unsettled or _unless(view.applied, _NONE_APPLIED),
        ),
        Action(
            "P",
            "Put back the patches that a reinstall wiped",
            lambda: lazy.apply_revert.review_intent(shell, Intent(put_back=True)),
            why_not=unsettled or _unless(view.wiped_that_fit, "No patch that fits was wiped by a reinstall."),
        ),
        Action(
            "r",
            "Recover: finish or cancel an interrupted write",
            lambda: lazy.commit.recover(shell),
            "recover",
            locked or _unless(view.interrupted, "No write was interrupted."),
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


def _named(entries: list[HistoryEntry]) -> str:
    """The write that is next to undo or redo, where the nodes agree on it."""
    if len({(entry.group, entry.summary) for entry in entries}) > 1:
        return "the latest of the nodes' writes (h lists them)"
    return f"{entries[0].summary} ({short_time(entries[0].time)})" if entries else ""


def _looking(shell: Shell) -> list[Action]:
    session, view, patch_id = shell.session, shell.session.view, shell.home.selected
    closed = session.why_not_read
    not_on = f"{patch_id} is not applied. In a review, v applies and verifies in one step."
    none_on = closed or _unless(view.applied, _NONE_APPLIED)
    return grouped(
        "Look",
        Action(
            "o",
            "Show the next node",
            lambda: _next_node(shell),
            "node",
            _unless(view.nodes[1:], "There is only one node. e chooses more."),
        ),
        Action(
            "a",
            "Audit: compare every file with its original",
            lambda: lazy.audit.show(shell),
            "audit",
            closed,
        ),
        Action(
            "s", "Server: how to restart it, and its caches", lambda: lazy.servers.show(shell), why_not=closed
        ),
        Action(
            "b",
            "Blame: find the patch behind a crash, from its log",
            lambda: lazy.blame.ask_for_log(shell),
            "blame",
            closed,
        ),
        Action("h", "History, with diffs", lambda: lazy.history.show(shell), "history", closed),
        Action(
            "/", "Filter the patches by id, title, state or file", shell.home.ask_for_filter, "filter", closed
        ),
        Action("e", "Environments: switch, or connect", lambda: lazy.environments.switch(shell), "envs"),
        Action(
            "v",
            "Verify the patch: import it, run its probe",
            lambda: lazy.verify_bisect_matrix.verify(shell, patch_id),
            "verify",
            closed or _unless(patch_id in view.applied, not_on if patch_id else _NO_PATCH),
            keeps_place=not none_on,
        ),
        Action(
            "V",
            "Verify every applied patch",
            lambda: lazy.verify_bisect_matrix.verify(shell, None),
            "verify all",
            none_on,
        ),
        Action(
            "B",
            "Bisect: find the patch that breaks a command",
            lambda: lazy.verify_bisect_matrix.bisect(shell),
            why_not=session.why_not_write or none_on,
        ),
        Action(
            "M",
            "Matrix: which patches fit other vLLM releases",
            lambda: lazy.verify_bisect_matrix.matrix(shell),
        ),
        Action(
            "R",
            "Read everything again, and reconnect",
            lambda: lazy.environments.reread(shell),
            why_not=closed,
        ),
        Action(
            "Y",
            "Copy the command that does the same",
            lambda: lazy.clipboard.copy_command(shell),
            why_not=closed,
        ),
        Action("", "Connect to a container or SSH host", lambda: lazy.environments.connect(shell)),
    )


def _making(shell: Shell) -> list[Action]:
    closed, locked = shell.session.why_not_read, shell.session.why_not_write
    return grouped(
        "Make",
        Action(
            "A",
            "Add a diff, URL, mod or script as a patch",
            lambda: lazy.add_capture.add(shell),
            "add",
            closed,
        ),
        Action(
            "C",
            "Capture unexplained edits as a patch",
            lambda: lazy.add_capture.capture(shell),
            why_not=closed,
        ),
        Action(
            "E",
            "Export as a mod, diff, Dockerfile or Ansible role",
            lambda: lazy.export_overlay.export(shell),
            "export",
            closed,
        ),
        Action(
            "O",
            "Overlay: build patched files in a new folder",
            lambda: lazy.export_overlay.overlay(shell),
            why_not=closed,
        ),
        Action(
            "S", "Save the applied patches as a profile", lambda: lazy.profiles.save(shell), why_not=closed
        ),
        Action(
            "",
            "Capture what a command changes",
            lambda: lazy.add_capture.capture_command(shell),
            why_not=locked,
        ),
        Action(
            "", "Add changed mods again", lambda: lazy.add_capture.add(shell, changed=True), why_not=closed
        ),
        Action("", "Check an overlay", lambda: lazy.export_overlay.check_overlay(shell), why_not=closed),
        Action("", "New patch: start one of your own", lambda: lazy.add_capture.new(shell)),
    )


def _next_node(shell: Shell) -> None:
    shell.session.node = (shell.session.node + 1) % len(shell.session.view.nodes)
    shell.see(shell.session.view)
