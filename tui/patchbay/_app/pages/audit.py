"""Every file against what shipped: what differs, who accounts for it, and the way back."""

from __future__ import annotations

import time
from functools import partial
from typing import TYPE_CHECKING

from textual.app import ComposeResult

from patchbay._app.dialogs.form import FormDialog, FormField, as_path
from patchbay._app.dialogs.question import Choice, complain
from patchbay._app.flows import later
from patchbay._app.flows.commit import review
from patchbay._app.input.actions import Action, grouped
from patchbay._app.pages.list_page import Browser, Detail
from patchbay._app.pages.patches_actions import borrowed
from patchbay._app.render.audit_rows import Branch, branches
from patchbay._app.render.document import Part
from patchbay._app.render.header import banners, node_names
from patchbay._app.render.spans import column, harmless, shortened, width_of
from patchbay._app.widgets.document_pane import Pane
from patchbay._ops.audit.audit import Audit, audit, differences_between
from patchbay._ops.audit.shipped_bytes import Sources, originals, require_wheels, unexplained_changes
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import on_all
from patchbay._ops.restore import propose_restore
from patchbay._planning.comparison import of_patch
from patchbay._reports.lines import Line
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.text import count

if TYPE_CHECKING:
    from patchbay._app.app import PatchbayApp

MAX_FILES_AT_ONCE = 20


class AuditPage(Browser[None]):
    def __init__(self) -> None:
        super().__init__()
        self._summary = Pane(classes="note")
        self._audits: list[Audit] = []
        self._branches: list[Branch] = []
        self._name_width = 0
        self._packages: list[str] = []
        self._sources = Sources()
        self._taken = ""
        self._outdated = False
        self._differing = 0  # files, between the nodes

    def body(self) -> ComposeResult:
        yield self._summary
        yield from super().body()

    async def begin(self) -> None:
        self.rows.entitle("Audit")
        self._sources = Sources(self.app.session.wheels)
        try:
            await self._run()
        except PatchbayError:
            self.finish()
            raise

    async def _run(self, packages: list[str] | None = None) -> None:
        session, named = self.app.session, self._packages if packages is None else packages

        def check(dialogue: Dialogue) -> list[Audit]:
            catalog = session.scope.catalog()
            return on_all(lambda each: audit(each, catalog, dialogue, named), session.view.environments)

        taken = time.strftime("%H:%M:%S")
        self._audits, self._packages = await self.app.work("Auditing", check), named
        self._taken, self._outdated, session.audited = taken, False, True
        self.app.home.banners.tell(banners(session))
        await self._show()

    def follow_disk(self) -> None:
        if self._audits and self.app.session.view.differs_from([each.reading for each in self._audits]):
            self._outdated = True
            self._sum_up()

    def _sum_up(self) -> None:
        found = self._audits[self.app.session.node]
        role = "warning" if found.faults else "good"
        lines = [[("▲ " if found.faults else "✓ ", role), (found.summary, role)]]
        if self._differing:
            lines.append([(f"▲ The nodes differ in {count(self._differing, 'file')}, marked ≠.", "warning")])
        if self._outdated:
            said = f"▲ Out of date: files have changed since {self._taken}. "
            lines = [[(said, "warning"), ("R", "key"), (" audits again.", "")]]
        self._summary.tell(lines)

    async def _show(self) -> None:
        session = self.app.session
        found, names = self._audits[session.node], node_names(session.view.environments)
        first_time = not self._branches
        differing = differences_between(self._audits) if names[1:] else {}
        self._branches, self._differing = branches(found, differing, names), len(differing)
        self._name_width = max((width_of([each.lead, each.name]) for each in self._branches), default=0)
        worst = (at for at, each in enumerate(self._branches) if each.is_file and each.unexplained)
        self.rows.fill(len(self._branches), next(worst, 0) if first_time else self.rows.cursor)
        self.rows.entitle(f"Audit of {names[session.node]}" if names[1:] else "Audit", f"as of {self._taken}")
        self._sum_up()
        self.show_detail()

    def row(self, index: int, width: int) -> Line:
        lead, (name, role), (verdict, verdict_role), *_ = self._branches[index]
        room = min(self._name_width, width * 3 // 5) - len(lead[0]) if lead[0] else len(name)
        name = column(shortened(harmless(name), room, keep_end=True), room) if verdict else name
        verdict = shortened(harmless(verdict), width - len(lead[0]) - room - 2)
        return [lead, (name, role), ("  ", ""), (verdict, verdict_role)]

    def detail(self) -> Detail:
        branch, found = self._branches[self.rows.cursor], self._audits[self.app.session.node]
        load = partial(_differences, found, branch, self._sources) if branch.files else None
        key = (found.reading.survey, branch.path, self._sources)
        return Detail(branch.path or branch.name[0], branch.about, key, load)

    def own_actions(self) -> list[Action]:
        if not self._branches:
            return []
        app, branch = self.app, self._branches[self.rows.cursor]
        no_edit = None if branch.unexplained else branch.beyond_reach or "Nothing at this row is unexplained."
        needs_bytes = any(not file.explained and file.change != "added" for file in branch.files)
        fetch = "fetch" if needs_bytes and not self._sources.fetch and not self._sources.wheels else ""
        no_restore = app.session.why_not_write or (None if branch.is_file else no_edit)
        capture = later(app, "flows.add_capture.capture", [branch.path], self._sources)

        async def capture_here() -> None:
            if await capture():
                self.finish()

        return [
            *grouped(
                "Audit",
                Action(
                    "x", "Restore the shipped bytes, after a review", self._restore, "restore", no_restore
                ),
                Action("c", "Capture this as a patch", capture_here, "capture", no_edit),
                Action("f", "Fetch the published wheel, for the shipped bytes", self._fetch, fetch, no_edit),
                Action("W", "Take the shipped bytes from a wheel file", self._use_wheel),
                Action("p", "Audit further packages too", self._add_packages),
                Action("R", "Audit again", self._run, "again"),
            ),
            *borrowed(app, ("z", "Z"), then=self._run),
            *borrowed(app, ("o",), then=self._show),
            *self.browsing("full width"),
        ]

    async def _restore(self) -> None:
        session, branch, sources = self.app.session, self._branches[self.rows.cursor], self._sources
        path = branch.path
        flags = [*(["--fetch"] if sources.fetch else []), *(f"--wheel={each}" for each in sources.wheels)]
        here, found = [session.environment], self._audits[session.node]
        files = [file for file in branch.files if branch.is_file or not file.explained]
        lacking = (await self.app.work("Looking", partial(originals, found, files, sources))).lacking
        if lacking and not sources.fetch:
            ways = {
                Choice("f", "fetch the published wheel"): self._fetch,
                Choice("W", "name a wheel"): self._use_wheel,
            }
            answer = await complain(
                self.app, PatchbayError("The shipped bytes are not at hand.", lacking), list(ways)
            )
            for choice, obtain in ways.items():
                if choice.label == answer:
                    await obtain()
            if self._sources != sources:
                await self._restore()
            return
        written = await review(
            self.app,
            "Restore",
            lambda dialogue: propose_restore(here, session.scope.catalog(), [path], sources, dialogue),
            lambda _: session.command("restore", path, *flags, environments=here),
        )
        if written:
            await self.keeping_message(self._run)

    async def _fetch(self) -> None:
        await self._take_from(self._sources._replace(fetch=True))

    async def _use_wheel(self) -> None:
        async def take(values: dict[str, str]) -> None:
            wheel = as_path(values["Wheel"])
            await self._take_from(self._sources._replace(wheels=(*self._sources.wheels, wheel)))

        about = "A wheel of this build, on this machine. Its files are trusted only where their hashes agree."
        await self.app.ask(
            FormDialog("Shipped bytes", about, [FormField("Wheel", hint="e.g. ./vllm.whl")], take)
        )

    async def _take_from(self, sources: Sources) -> None:
        found = self._audits[self.app.session.node]

        def obtain(dialogue: Dialogue) -> None:
            require_wheels(sources)
            originals(found, found.unexplained, sources, dialogue)

        await self.app.work("Getting the shipped bytes", obtain)
        self._sources, self.app.session.wheels = sources, tuple(sources.wheels)
        self.show_detail()

    async def _add_packages(self) -> None:
        about = "vLLM, and every package that a patch touches, is always audited."
        blanks = [
            FormField("Packages", " ".join(self._packages), "e.g. flashinfer transformers", optional=True)
        ]
        await self.app.ask(
            FormDialog("Audit more", about, blanks, lambda given: self._run(given["Packages"].split()))
        )


def _differences(found: Audit, branch: Branch, sources: Sources) -> list[Part]:
    files, survey = branch.files[:MAX_FILES_AT_ONCE], found.reading.survey
    changes = unexplained_changes(found, [each for each in files if not each.explained], sources, Dialogue())
    parts: list[Part] = [
        [(f"{path}: {why.partition('; add --')[0]}", "warning")] for path, why in changes.lacking.items()
    ]
    if changes.lacking:
        parts += [[("f", "key"), (" fetches the published wheel; ", ""), ("W", "key"), (" names one.", "")]]
    parts += changes.comparisons
    for file in files:
        for patch_id in file.patches if file.explained else ():
            parts += [each for each in of_patch(survey, patch_id) if each.path == file.path]
    if len(branch.files) > len(files):
        parts += [[], [(f"And {len(branch.files) - len(files):,} more; each has its own row.", "faint")]]
    return parts


async def show(app: PatchbayApp) -> None:
    await app.ask(AuditPage())
