"""What one run of the app remembers, and what it reads before its first frame."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, NamedTuple

from patchbay._app.cluster import Cluster, first_view
from patchbay._app.jobs import TrialJob
from patchbay._commands.declarations import COMMANDS
from patchbay._ops.adopt.patch_set import PatchSet
from patchbay._ops.audit import Audit
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Environment, Found, Scope
from patchbay._ops.profiles import toggles
from patchbay._ops.write.commit import Done
from patchbay._planning.change.plan import Intent
from patchbay._reports.lines import Line, with_catalogs
from patchbay._target.core.errors import Hint, Message, PatchbayError
from patchbay._target.core.requests import Ledger

if TYPE_CHECKING:
    from patchbay._ops.blame.blame import Blame, Suspect


class Session:
    def __init__(self, scope: Scope, read_only: bool) -> None:
        self.named = scope  # on the command line
        self.scope = scope  # the same, or the demo's
        self.connected: list[Environment] = []  # from within the app
        self.read_only = read_only
        self.demo: str | None = None  # "" on the sample, or the release that was copied
        self.view = Cluster()
        self.node = 0  # whose diff, audit and history are shown
        self.staged: dict[str, bool] = {}  # by patch id: whether it is to be on
        self.staged_set: PatchSet | None = None  # the profile or recipe that `staged` is the whole way to
        self.wheels: tuple[str, ...] = ()  # where original files may be found
        self.suspects: dict[str, Suspect] = {}  # by patch id: what the last log pointed to
        self.crash: Blame | None = None  # what the server's own log says, while it is down
        self.last_write: Sequence[Done] = ()  # until it has been tried
        self.trial: TrialJob | None = None
        self.verdict: list[Line] = []  # of the last trial, until it is dismissed or outdated
        self.test_command = ""  # as last given for a restart
        # The same for --restart-with, by whether the server was down. What starts one may not stop one.
        self.restart_commands: dict[bool, str] = {}
        self.notices: list[Message] = []  # of mods that have changed since they were added
        self.side_by_side = True  # where there is room
        self.last_command: str | None = None
        self.audits: list[Audit] | PatchbayError = []  # the latest, one for each node; or why it failed
        self.audited_view: Cluster | None = None  # the view that it was taken under
        # By label: the history as at opening, at our last write, or as last shown. z and Z keep to it.
        self.known_ledgers: dict[str, Ledger] = {}

    def start_over(self, view: Cluster) -> None:
        """Switches to other environments, and forgets what was staged, audited and last done."""
        self.stage({})
        self.known_ledgers, self.last_command = {}, None
        self.audits, self.audited_view = [], None
        if self.demo != "":
            self.test_command, self.restart_commands = "", {}
        self.set_view(view)

    def set_view(self, view: Cluster) -> None:
        if view.differs_from(self.view.readings):
            self.suspects, self.crash = {}, None  # Their line numbers are out of date.
            self.verdict = []
        elif self.crash and not view.is_down:
            self.suspects, self.crash = {}, None
        self.view = view
        self.known_ledgers = view.ledgers | self.known_ledgers
        self.node = self.node if self.node < len(view.nodes) else 0
        if view.lacks_a_node:
            return
        if self.staged_set:
            self.stage_set(self.staged_set)
        else:
            self.staged = {
                patch_id: on for patch_id, on in self.staged.items() if view.would_change(patch_id, on)
            }

    def suspect(self, found: Blame) -> None:
        self.suspects = {suspect.id: suspect for suspect in found.suspects if suspect.id}

    def accept_history(self) -> None:
        """Takes the history as it now stands for the one that z and Z keep to."""
        self.known_ledgers |= self.view.ledgers

    def stage(self, changes: dict[str, bool]) -> None:
        self.staged, self.staged_set = changes, None

    def stage_set(self, wanted: PatchSet) -> None:
        """Stages the differences from a profile or a recipe. They are recomputed when the disk changes."""
        self.staged = toggles(self.view.readings, wanted.ids)
        self.staged_set = wanted if self.staged else None

    @property
    def audit_is_due(self) -> bool:
        audited = self.audited_view
        return bool(self.view.readings) and (not audited or self.view.readings != audited.readings)

    @property
    def environment(self) -> Environment:
        return self.view.nodes[self.node].environment

    @property
    def peers(self) -> tuple[Environment, ...]:
        """The other nodes, which may still have a file's original."""
        return tuple(environment for environment in self.view.environments if environment != self.environment)

    @property
    def staged_intent(self) -> Intent:
        on = tuple(patch_id for patch_id, is_on in self.staged.items() if is_on)
        off = tuple(patch_id for patch_id in self.staged if patch_id not in on)
        return Intent(on=on, off=off)

    @property
    def restart_command(self) -> str:
        return self.restart_commands.get(self.view.is_down) or self.restart_commands.get(False, "")

    @property
    def why_not_read(self) -> str | None:
        return None if self.view.nodes else "No environment is open. Choose one with e."

    @property
    def why_not_write(self) -> str | None:
        if self.read_only:
            return "Opened with --read-only, so nothing can be written."
        if self.trial:
            return "A restart is being tried, so nothing can be written yet. t stops it."
        for environment in self.view.environments:
            if environment.link.is_image:
                return f"{environment.link.name} can only be read. E exports patches for a new image."
        return self.why_not_read

    @property
    def why_not_review(self) -> str | None:
        interrupted = "A write was interrupted. Press r first."
        return self.why_not_write or (interrupted if self.view.interrupted else None)

    def command(self, name: str, /, **values: object) -> str:
        """The command line that does this, with these values of its options, to the open environments."""
        environments = self.view.environments
        by_root: dict[str, list[str]] = {}
        for environment in environments:
            targets = by_root.setdefault(environment.root, [])
            if not environment.link.is_local or len(environments) > 1:
                targets += ["--on", environment.link.name]
        places = [[*targets, "--env", root] for root, targets in by_root.items()]
        return " && ".join(self.command_at(place, name, **values) for place in places or [[]])

    def command_here(self, name: str, /, **values: object) -> str:
        """As `command`, for the node that is shown alone."""
        return self.command_at(self.environment.options, name, **values)

    def command_at(self, place: Sequence[str], name: str, /, **values: object) -> str:
        """As `command`, for one `place`, given as its --on and --env. It works from any folder."""
        hint = Hint("", name, flags=tuple(COMMANDS[name].words(values)[1:]), scope=tuple(place))
        return with_catalogs(hint, map(os.path.abspath, self.scope.patches))

    def command_for(
        self,
        intent: Intent,
        verify: bool = False,
        files: Sequence[str] = (),
        patch_set: PatchSet | None = None,
    ) -> str:
        force = intent.force
        if patch_set and not verify:  # `sync` has no --verify.
            return self.command("sync", profile=patch_set.path, force=force, file=files)
        commands = []
        if intent.others_off:
            commands.append(self.command("revert", all=True, force=force))
        elif intent.off:
            commands.append(self.command("revert", ids=intent.off, force=force))
        if intent.on or intent.put_back:
            commands.append(
                self.command(
                    "apply", ids=intent.on, wiped=intent.put_back, force=force, verify=verify, file=files
                )
            )
        return " && ".join(commands)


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
    session.set_view(first_view(session.scope, found.environments if alone else []))
    return Start(found=found)


def enter_demo(session: Session, version: str, resources: ExitStack, dialogue: Dialogue) -> str | None:
    """Moves the session to the demo. Returns any warnings about its release."""
    from patchbay._ops.demo.sample import demo_scope, write_sample_wheel

    scope = resources.enter_context(demo_scope(version, session.named.patches, dialogue, session.read_only))
    session.scope, session.demo = scope, version
    session.test_command, session.restart_commands = "", {True: scope.start_command}
    if not version:
        session.wheels += (write_sample_wheel(os.path.dirname(session.scope.own_catalog)),)
    return " ".join(scope.warnings) or None
