"""Who changed what, and when, each with its diff."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..._ops import history
from ..._ops.wording import count
from ..._writer.request import Entry
from ..actions import Action
from ..document import Part
from ..heading import node_names
from ..menu import borrowed
from ..patch_words import when
from ..spans import Line, column
from .browser import Browser, Detail

if TYPE_CHECKING:
    from ..app import PatchbayApp

MAX_ENTRIES = 2000


class History(Browser[None]):
    def __init__(self) -> None:
        super().__init__()
        self._entries: list[Entry] = []

    async def begin(self) -> None:
        session = self.app.session
        environment, environments = session.environment, session.view.environments
        self._entries = await self.app.work("Reading", lambda _: history.entries(environment, MAX_ENTRIES))
        where = f" of {node_names(environments)[session.node]}" if len(environments) > 1 else ""
        some = "the newest " if len(self._entries) == MAX_ENTRIES else ""
        self.rows.entitle(f"History{where}", some + count(len(self._entries), "write"))
        self.rows.fill(len(self._entries))
        self.show_detail()

    def row(self, index: int, width: int) -> Line:
        entry, reading = self._entries[index], self.app.session.view.nodes[self.app.session.node].reading
        steps = {"z": reading.ledger.next_undo, "Z": reading.ledger.next_redo} if reading else {}
        marks = [
            f" {key} {'undoes' if key == 'z' else 'redoes'}" for key, each in steps.items() if each == entry
        ]
        number = f"#{entry.number}".ljust(len(str(self._entries[0].number)) + 2)
        lead = [(number, "accent"), (f"{when(entry)}  ", "faint")]
        room = width - sum(len(text) for text, _ in lead) - len("".join(marks))
        return [*lead, (column(entry.summary, room), ""), ("".join(marks), "key")]

    def detail(self) -> Detail:
        if not self._entries:
            return Detail(
                "",
                [[("Patchbay has written nothing here yet. Every write will be listed, with its diff.", "")]],
            )
        entry, environment = self._entries[self.rows.cursor], self.app.session.environment
        facts = f"{when(entry, '%Y-%m-%d %H:%M:%S')} · {entry.who} · vLLM {entry.vllm_version or 'unknown'}"

        def load() -> list[Part]:
            comparisons = history.comparisons(environment, entry)
            lacking = sorted({path for path, _, _ in entry.files} - {each.path for each in comparisons})
            return [
                *comparisons,
                *([(f"{path}: its bytes are no longer stored.", "warning")] for path in lacking),
            ]

        head = [[(entry.summary, "strong")], [(facts, "faint")], []]
        return Detail(f"#{entry.number}", head, (environment, entry), load)

    def own_actions(self) -> list[Action]:
        return [*borrowed(self.app, ("z", "Z", "o", "R"), then=self.begin), *self.browsing("full width")]


async def show(app: PatchbayApp) -> None:
    await app.ask(History())
