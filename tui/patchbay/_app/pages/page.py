"""What all pages share: a heading, a line for messages, a footer, and keys that come from its actions."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine, Sequence
from functools import partial
from typing import NamedTuple, TypeVar, cast

from textual.app import ComposeResult
from textual.content import Content
from textual.screen import Screen
from textual.widget import Widget
from textual.worker import Worker

from patchbay._app.document_pane import DocumentPane
from patchbay._app.input import Action, Press, grouped, perform
from patchbay._app.jobs import Job
from patchbay._app.render.header import heading, trial_lines
from patchbay._app.render.spans import escaped, message_lines, shortened
from patchbay._app.shell import Answerable, Shell
from patchbay._app.widgets import Bar, Field, KeyBar
from patchbay._reports.lines import Line
from patchbay._target.core.text import count

Answer = TypeVar("Answer")

PROGRESS_CELLS = 20


class _Prompt(NamedTuple):
    row: Widget
    field: Field
    changed: Callable[[str], object]


class Page(Screen[None], Answerable[Answer], inherit_bindings=False):
    def __init__(self) -> None:
        super().__init__()
        self.top_bar = Bar(lambda width: heading(self.shell.session, width), "bar")
        self.message = DocumentPane(classes="note")
        self.trial_pane = DocumentPane(classes="note")
        self.key_bar = KeyBar()
        self.offer: Action | None = None  # made by the message, and gone with it at the next key
        self._prompt: _Prompt | None = None

    @property
    def shell(self) -> Shell:
        return cast(Shell, self.app)

    @property
    def columns(self) -> int:
        return self.app.size.width

    def compose(self) -> ComposeResult:
        yield self.top_bar
        yield from self.body()
        yield self.trial_pane
        yield self.message
        yield self.key_bar

    def body(self) -> ComposeResult:
        raise NotImplementedError

    async def begin(self) -> None:
        """Runs once the page shows, before its first key."""

    def follow_disk(self) -> None:
        """Called when the session has a new reading of the disk, after a write by this app or another."""

    def own_actions(self) -> list[Action]:
        return []

    def actions(self) -> list[Action]:
        return self.own_actions() + grouped("Anywhere", self.back_action(), *self.shell.global_actions())

    def shared_actions(
        self, keys: Sequence[str], then: Callable[[], Awaitable[None]] | None = None
    ) -> list[Action]:
        """Some of the patch list's actions. `then` brings this page up to date after each."""

        async def run(action: Action) -> None:
            await perform(action.run)
            if then:
                await self.keeping_message(then)

        return [
            action._replace(run=partial(run, action))
            for action in self.shell.home.menu()
            if action.keys in keys
        ]

    def back_action(self) -> Action:
        return Action("escape", "Go back", self.finish, "back")

    def lead(self) -> Line:
        """What the footer says before its keys."""
        return []

    def say(self, lines: list[Line], offer: Action | None = None) -> None:
        self.message.set_lines(lines)
        self.offer = offer

    def show_server(self) -> None:
        """Draws what changes by the second: the header's clock, and the trial."""
        self.top_bar.refresh()
        if self.trial_pane.is_attached:
            self.trial_pane.set_lines(trial_lines(self.shell.session, self.columns))

    def in_background(self, group: str, work: Callable[[], Coroutine[None, None, None]]) -> Worker[None]:
        """Runs `work` as a worker in the named group.

        Cancelling the group, or leaving the page, keeps a stale result from being drawn.
        """
        return self.run_worker(work, name=group, group=group)

    async def keeping_message(self, work: Callable[[], Awaitable[None]]) -> None:
        said, offer = self.message.document, self.offer
        await work()
        self.message.show(said)
        self.offer = offer

    def offer_keys(self) -> None:
        self.key_bar.offer(self.lead(), self._actions_now())

    def _actions_now(self) -> list[Action]:
        if self._prompt:
            return self._prompt_actions(self._prompt)
        if offer := self.offer:
            return [offer, *(action for action in self.actions() if offer.keys not in action.keys.split())]
        return self.actions()

    async def press(self, press: Press) -> None:
        prompt, actions = self._prompt, self._actions_now()
        self.say([])
        for action in actions:
            if press.key in action.keys.split():
                await self.take(action)
                return
        if prompt:
            await prompt.field.take(press)
            await perform(lambda: prompt.changed(prompt.field.value))
        else:
            await self.type(press)

    async def type(self, press: Press) -> None:
        """Handles a key or a paste that no action takes. By default it says where that would work."""
        if press.key == "paste":
            self.shell.keyboard.refuse_burst()
            self.say([[("To find the patch behind a crash, paste its log on the patch list.", "warning")]])
        for action in self.shell.home.menu():
            if press.key in action.keys.split():
                elsewhere = f"{press.key} acts on the patch list, and esc leads back there."
                self.say([[(self.shell.session.why_not_read or elsewhere, "warning")]])

    async def take(self, action: Action) -> None:
        if not action.why_not:
            await perform(action.run)
            return
        reason, shown = action.why_not, self.shell.session.view.readings
        if action.rereads and (await self.shell.reread()).differs_from(shown):
            reason = "The list was out of date. Nothing was done; look, then try again."
        self.say(message_lines([reason], "warning"))

    async def prompt(self, label: str, value: str, changed: Callable[[str], object]) -> None:
        """Takes the keys for a line of text, until enter keeps it or esc clears it."""
        field = Field(value)
        row = Widget(Bar(lambda _: [(f" {label}", "key")], classes="label"), field, classes="entry prompt")
        await self.mount(row, before=self.key_bar)
        self.set_focus(field)
        self._prompt = _Prompt(row, field, changed)

    def while_prompting(self) -> list[Action]:
        return []

    def _prompt_actions(self, prompt: _Prompt) -> list[Action]:
        async def close(value: str) -> None:
            self._prompt = None
            await prompt.row.remove()
            await perform(lambda: prompt.changed(value))

        return [
            Action("enter", "", lambda: close(prompt.field.value), "keep"),
            *self.while_prompting(),
            Action("escape ctrl+c", "", lambda: close(""), "clear"),
        ]

    def show_progress(self, job: Job, seconds: float) -> None:
        label, done, total = job.stage
        if total:
            filled = PROGRESS_CELLS * min(done, total) // total
            figure = f" {100 * min(done, total) // total:3}% "
            meter = [("█" * filled, "accent"), ("░" * (PROGRESS_CELLS - filled), "rule"), (figure, "strong")]
        else:
            meter = [(f"{seconds:.0f} s  ", "accent")]
        label = "Stopping; a write is never left half done" if job.cancelled else label
        self.say([[*meter, (shortened(label, self.size.width - PROGRESS_CELLS - 9), "")]])
        waiting = self.shell.keyboard.waiting
        lead = [(f" {count(waiting, 'key')} waiting ", "staged")] if waiting else []
        self.key_bar.offer(lead, [] if job.cancelled else [Action("escape", "", job.cancel, "cancel")])


class Dialog(Page[Answer]):
    """A box over the page that asked."""

    def __init__(self, title: str, is_error: bool = False) -> None:
        super().__init__()
        self._title = title
        self._grave = is_error

    def contents(self) -> list[Widget]:
        raise NotImplementedError

    def compose(self) -> ComposeResult:
        box = Widget(*self.contents(), id="box", classes="framed grave" if self._grave else "framed active")
        box.border_title = Content(shortened(escaped(self._title), 68))
        yield box
        yield Widget(self.message, self.key_bar, id="foot")

    def actions(self) -> list[Action]:
        return self.own_actions()
