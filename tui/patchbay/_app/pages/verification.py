"""What verifying found, failures first.

The patch list's cursor follows this page's, so that x reverts the same patch on both.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from textual.app import ComposeResult

from patchbay._app.input.actions import Action
from patchbay._app.pages.list_page import Detail, ListPage
from patchbay._app.render.header import node_names
from patchbay._app.render.spans import paragraphs
from patchbay._app.widgets.document_pane import DocumentPane
from patchbay._ops.status import Reading
from patchbay._ops.verify.result import Proof, VerifyOutcome
from patchbay._reports.lines import Line

_LOOKS = {
    VerifyOutcome.FAILED: ("✗", "bad"),
    VerifyOutcome.NOT_VERIFIABLE: ("▲", "warning"),
    VerifyOutcome.PASSED: ("✓", "good"),
}


class VerificationPage(ListPage[bool]):
    """Lists the results of verifying. Its answer is whether to verify again."""

    def __init__(self, results: Sequence[tuple[Reading, list[Proof]]]) -> None:
        super().__init__()
        self._readings = [reading for reading, _ in results]
        names = node_names([reading.environment for reading in self._readings])
        proofs = [
            (proof, f" on {name}" if names[1:] else "")
            for name, (_, its) in zip(names, results, strict=True)
            for proof in its
        ]
        self._proofs = sorted(proofs, key=lambda each: list(_LOOKS).index(each[0].outcome))
        self._summary = DocumentPane(classes="note")

    def body(self) -> ComposeResult:
        yield self._summary
        yield from super().body()

    async def begin(self) -> None:
        tally = Counter(proof.outcome for proof, _ in self._proofs)
        glyph, role = _LOOKS[self._proofs[0][0].outcome]
        said = ", ".join(f"{number} {outcome.value}" for outcome, number in tally.items())
        advice = [(" x", "key"), (" rolls back the selected patch.", "")]
        can_act = VerifyOutcome.FAILED in tally and not self.shell.session.why_not_write
        self._summary.tell([[(f"{glyph} {said}.", role), *(advice if can_act else [])]])
        self.rows.set_titles("Verify")
        self.rows.fill(len(self._proofs))
        self.show_detail()

    def follow_disk(self) -> None:
        if self.shell.session.view.differs_from(self._readings):
            said = "▲ Out of date: the files have changed since. "
            self._summary.tell([[(said, "warning"), ("V", "key"), (" verifies again.", "")]])
            self.rows.refresh()

    def row(self, index: int, width: int) -> Line:
        proof, where = self._proofs[index]
        glyph, role = _LOOKS[proof.outcome]
        off = "" if proof.id in self.shell.session.view.applied else "  not applied now"
        return [(f"{glyph} {proof.outcome.value} ", role), (proof.id, "strong"), (where, ""), (off, "faint")]

    def detail(self) -> Detail:
        proof, where = self._proofs[self.rows.cursor]
        trace = paragraphs([proof.detail.rstrip()], "faint") if proof.detail.strip() else []
        return Detail(proof.id + where, [*paragraphs([proof.summary]), [], *trace])

    def show_detail(self) -> None:
        self.shell.home.select(self._proofs[self.rows.cursor][0].id)
        super().show_detail()

    def own_actions(self) -> list[Action]:
        again = Action("V", "Verify every applied patch again", lambda: self.finish(True), group="Look")
        return [*self.borrowed(("x", "z", "Z", "Y")), again, *self.browsing("full width")]
