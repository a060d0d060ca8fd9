"""Pages that are one document: a diff at full width, a report, text that was copied."""

from __future__ import annotations

import asyncio
import re
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

from textual.app import ComposeResult
from textual.widget import Widget

from patchbay._app.document_pane import DocumentPane
from patchbay._app.input import Action, grouped, perform
from patchbay._app.pages.page import Page
from patchbay._app.render.document import SIDE_BY_SIDE_FROM, Document
from patchbay._app.render.spans import paragraphs, report_lines, wrap_points
from patchbay._app.shell import Shell
from patchbay._reports.lines import Line, Report
from patchbay._target.core.text import count

Answer = TypeVar("Answer")

CONTEXTS = (0, 1, 3, 6, 12, 25, 50, 100, 1_000_000)


def diff_actions(page: Page[Any], pane: DocumentPane, loaded: asyncio.Event | None = None) -> list[Action]:
    """The actions for moving through a diff, changing how it is shown, and copying it.

    They wait for `loaded`, if the diff may still be worked out.
    """
    shell = page.shell

    def on_diff(act: Callable[..., object], *args: object) -> Callable[[], Awaitable[None]]:
        async def run() -> None:
            if loaded:
                await loaded.wait()
            if not pane.document.comparisons:
                shell.say("There is no diff here.", "warning")
            else:
                await perform(lambda: act(*args))

        return run

    def jump(kind: str, forward: bool) -> None:
        if targets := pane.document.starts(kind):
            shell.say(f"{kind.capitalize()} {pane.jump(targets, forward) + 1} of {len(targets)}", "faint")

    async def widen(steps: int) -> None:
        document = pane.document
        context = CONTEXTS[max(min(CONTEXTS.index(document.context) + steps, len(CONTEXTS) - 1), 0)]
        pane.show(await shell.work("Comparing", lambda _: Document(document.parts, context)), keep_place=True)
        shell.say(
            "The whole file" if context == CONTEXTS[-1] else f"{count(context, 'line')} of context", "faint"
        )

    def switch_view() -> None:
        if pane.line_width < SIDE_BY_SIDE_FROM:
            shell.say(f"Side by side needs a pane {SIDE_BY_SIDE_FROM} columns wide.", "warning")
            return
        shell.session.side_by_side = not shell.session.side_by_side
        pane.refold()

    return grouped(
        "Diff",
        Action("]", "Next hunk", on_diff(jump, "hunk", True)),
        Action("[", "Previous hunk", on_diff(jump, "hunk", False)),
        Action("}", "Next file", on_diff(jump, "file", True)),
        Action("{", "Previous file", on_diff(jump, "file", False)),
        Action("+ =", "More context", on_diff(widen, 1)),
        Action("-", "Less context", on_diff(widen, -1)),
        Action("|", "Switch between side by side and one column", on_diff(switch_view)),
        Action("y", "Copy the diff", on_diff(lambda: copy(shell, "The diff", pane.document.as_diff()))),
    )


class DocumentPage(Page[Answer]):
    def __init__(self, title: str, document: Document, searching: bool = False) -> None:
        super().__init__()
        self.pane = DocumentPane(classes="framed active")
        self.pane.show(document)
        self.pane.set_titles(title)
        self._searching = searching

    def body(self) -> ComposeResult:
        yield Widget(self.pane, id="body")

    async def begin(self) -> None:
        if self._searching:
            await self._search()

    def own_actions(self) -> list[Action]:
        pane = self.pane
        no_search = None if pane.search_pattern else "Nothing is being searched for. / starts a search."
        labels = {
            "]": "hunk",
            "}": "file" if pane.document.starts("listed") else "",
            "+ =": "context",
            "y": "copy",
        }
        diffs = diff_actions(self, pane) if pane.document.comparisons else []
        return [
            *grouped(
                "Move",
                Action("j down", "Scroll down", lambda: pane.scroll_lines(1)),
                Action("k up", "Scroll up", lambda: pane.scroll_lines(-1)),
                Action("pagedown ctrl+d J", "Next page", lambda: pane.scroll_lines(pane.page_height - 1)),
                Action("pageup ctrl+u K", "Previous page", lambda: pane.scroll_lines(1 - pane.page_height)),
                Action("g home", "To the top", lambda: pane.scroll_to_line(0)),
                Action("G end", "To the end", lambda: pane.scroll_to_line(sys.maxsize)),
                Action("/ ctrl+f", "Search", self._search, "search"),
                Action("n", "Next match", lambda: self._find(True), "next", no_search),
                Action("N", "Previous match", lambda: self._find(False), "", no_search),
            ),
            *(action._replace(label=labels.get(action.keys, "")) for action in diffs),
        ]

    def back_action(self) -> Action:
        return super().back_action()._replace(keys="escape left")

    async def _search(self) -> None:
        await self.prompt("Search", "", self._set_search)

    def _set_search(self, text: str) -> None:
        self.pane.search_pattern = re.compile(re.escape(text), re.IGNORECASE) if text else None
        self.pane.refresh()
        if text:
            self._find(True, inclusive=True)

    def _find(self, forward: bool, inclusive: bool = False) -> None:
        said: Line = [("No line matches.", "warning")]
        if matches := self.pane.matches():
            said = [(f"Match {self.pane.jump(matches, forward, inclusive) + 1} of {len(matches)}", "faint")]
        self.say([said])


class CopiedPage(DocumentPage[None]):
    """Shows text that was copied, since tmux by default drops what is sent to the clipboard."""

    def __init__(self, what: str, text: str) -> None:
        super().__init__("", Document(paragraphs([text.removesuffix("\n")])))
        self.pane.remove_class("framed")  # A border would be selected along with the text.
        self._what = what

    async def begin(self) -> None:
        sent = f"✓ {self._what} was sent to the clipboard."
        otherwise = " If it did not arrive (tmux needs set-clipboard on), select it here with shift held."
        self.say([[(sent, "good"), (otherwise, "faint")]])


async def copy(shell: Shell, what: str, text: str) -> None:
    shell.copy_to_clipboard(text)
    await shell.ask(CopiedPage(what, text))


async def copy_shell_line(shell: Shell, what: str, command: str) -> None:
    shell.copy_to_clipboard(command)
    await shell.ask(CopiedPage(what, continued(command, shell.page.columns - 5)))


def copying(shell: Shell, command: str, label: str = "") -> Action:
    copy = partial(copy_shell_line, shell, "The command", command)
    why_not = None if command else "Only the app can do this."
    return Action("Y", "Copy the command that does the same", copy, label, why_not)


def continued(command: str, width: int) -> str:
    """Wraps a command with backslashes, so that a shell still reads it as one.

    Pasted with plain line breaks, its first line would run without --env.
    """
    lines, quote = [], ""
    for start, end in wrap_points(command, max(width, 8)):
        line = "'" if quote == "'" else ""
        for char in command[start:end]:
            if char in "'\"" and quote in ("", char):
                quote = "" if quote else char
        lines.append(line + command[start:end] + ("'" if quote == "'" else ""))
    return "\\\n".join(lines)


class ReportPage(DocumentPage[None]):
    def __init__(
        self, title: str, report: Report, command: str, usage: str = "", at_end: bool = False
    ) -> None:
        super().__init__(title, Document(report_lines(report)))
        self._command = command
        self._usage = usage
        self._at_end = at_end

    async def begin(self) -> None:
        self.shell.session.last_command = self._command
        if self._at_end:
            self.call_after_refresh(self.pane.scroll_to_line, sys.maxsize)

    def own_actions(self) -> list[Action]:
        actions = [Action("enter", "Close", self.finish)]
        if self._usage:
            copy_usage = partial(copy, self.shell, "The usage", self._usage)
            actions.append(Action("y", "Copy how to use it", copy_usage, "copy usage"))
        actions.append(copying(self.shell, self._command, "copy command"))
        return [*grouped("Report", *actions), *super().own_actions()]
