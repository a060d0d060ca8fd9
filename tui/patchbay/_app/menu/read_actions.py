"""The actions that look into the install, or make something from it."""

from __future__ import annotations

from patchbay._app import lazy
from patchbay._app.input.actions import Action, grouped, unless
from patchbay._app.menu.write_actions import NO_PATCH, NONE_APPLIED
from patchbay._app.shell import Shell


def read_actions(shell: Shell) -> list[Action]:
    session, view, patch_id = shell.session, shell.session.view, shell.home.selected
    closed = session.why_not_read
    not_on = f"{patch_id} is not applied. In a review, v applies and verifies in one step."
    none_on = closed or unless(view.applied, NONE_APPLIED)
    return grouped(
        "Look",
        Action(
            "o",
            "Show the next node",
            lambda: _next_node(shell),
            "node",
            unless(view.nodes[1:], "There is only one node. e chooses more."),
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
            "Verify the patch: import its files, and run its own test",
            lambda: lazy.verify_bisect_matrix.verify(shell, patch_id),
            "verify",
            closed or unless(patch_id in view.applied, not_on if patch_id else NO_PATCH),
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


def making(shell: Shell) -> list[Action]:
    closed, locked = shell.session.why_not_read, shell.session.why_not_write
    return grouped(
        "Make",
        Action(
            "A",
            "Add a diff, URL, script, mod or recipe as patches",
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
