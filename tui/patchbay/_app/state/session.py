"""What one run of the app remembers."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from patchbay._app.state.cluster import Cluster
from patchbay._ops.environments import Environment, Scope
from patchbay._planning.change.intent import Intent
from patchbay._reports.command_lines import with_catalogs
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.hints import Hint, Message
from patchbay._target.core.requests import Ledger

if TYPE_CHECKING:
    from patchbay._ops.audit.audit import Audit
    from patchbay._ops.blame.blame import Suspect
    from patchbay._ops.recipes.patch_set import PatchSet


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
        self.see(view)

    def see(self, view: Cluster) -> None:
        if view.differs_from(self.view.readings):
            self.suspects = {}  # Their line numbers are out of date.
        self.view = view
        self.known_ledgers = view.ledgers | self.known_ledgers
        self.node = self.node if self.node < len(view.nodes) else 0
        if view.lacks_a_node:
            return
        if self.staged_set:
            self.stage_set(self.staged_set)
        else:
            self.staged = {each: on for each, on in self.staged.items() if view.would_change(each, on)}

    def stage(self, changes: dict[str, bool]) -> None:
        self.staged, self.staged_set = changes, None

    def stage_set(self, wanted: PatchSet) -> None:
        """Marks what differs from a profile or a recipe. The marks follow the disk until nothing does."""
        from patchbay._ops.profiles import toggles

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
        return tuple(each for each in self.view.environments if each != self.environment)

    @property
    def staged_intent(self) -> Intent:
        on, off = (tuple(each for each, on in self.staged.items() if on is side) for side in (True, False))
        return Intent(on=on, off=off)

    @property
    def why_not_read(self) -> str | None:
        return None if self.view.nodes else "No environment is open. Choose one with e."

    @property
    def why_not_write(self) -> str | None:
        if self.read_only:
            return "Opened with --read-only, so nothing can be written."
        for environment in self.view.environments:
            if environment.link.is_image:
                return f"{environment.link.name} can only be read. E exports patches for a new image."
        return self.why_not_read

    def command(
        self, *words: str, environments: Sequence[Environment] = (), trailing: Sequence[str] = ()
    ) -> str:
        """The command line that does this to the open environments."""
        chosen = environments or self.view.environments
        by_root: dict[str, list[str]] = {}
        for each in chosen:
            named = not each.link.is_local or len(chosen) > 1
            by_root.setdefault(each.root, []).extend(["--on", each.link.name] if named else [])
        places = [[*targets, "--env", root] for root, targets in by_root.items()]
        return " && ".join(self.command_at(each, *words, trailing=trailing) for each in places or [[]])

    def command_at(self, place: Sequence[str], *words: str, trailing: Sequence[str] = ()) -> str:
        """The command line for one `place`, given as its --on and --env. It works from any folder."""
        hint = Hint("", words[0], words[1:], ("--", *trailing) if trailing else (), tuple(place))
        return with_catalogs(hint, map(os.path.abspath, self.scope.patches))

    def command_for(
        self,
        intent: Intent,
        verify: bool = False,
        files: Sequence[str] = (),
        patch_set: PatchSet | None = None,
    ) -> str:
        force = ["--force"] if intent.force else []
        local = [word for file in files for word in ("--file", file)]
        if patch_set and not verify:  # `sync` has no --verify.
            return self.command("sync", patch_set.path, *force, *local)
        revert = ["--all"] if intent.others_off else list(intent.off)
        apply = [*intent.on, *(["--wiped"] if intent.put_back else [])]
        flags = [*(["--verify"] if verify else []), *local]
        commands = [
            self.command("revert", *revert, *force) if revert else "",
            self.command("apply", *apply, *force, *flags) if apply else "",
        ]
        return " && ".join(filter(None, commands))
