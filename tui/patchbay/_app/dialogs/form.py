"""The one dialog for everything that needs a few values. It stays open, as typed, until they are accepted."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from textual import events
from textual.widget import Widget

from patchbay._app.input.actions import Action
from patchbay._app.input.key_queue import Press
from patchbay._app.pages.page import Dialog
from patchbay._app.render.spans import paragraphs
from patchbay._app.widgets.bars import Bar
from patchbay._app.widgets.document_pane import Pane
from patchbay._app.widgets.field import Field
from patchbay._reports.lines import Line

Answer = TypeVar("Answer")

NO_OR_YES = ("no", "yes")


def as_path(typed: str) -> str:
    return os.path.abspath(os.path.expanduser(typed))


class FormField(NamedTuple):
    label: str  # also its key among the values
    value: str = ""
    hint: str = ""
    options: tuple[str, ...] = ()  # to choose from, in place of typing
    optional: bool = False


class FormDialog(Dialog[Answer]):
    def __init__(
        self,
        title: str,
        about: str,
        blanks: Sequence[FormField],
        submit: Callable[[dict[str, str]], Awaitable[Answer]],
    ) -> None:
        super().__init__(title)
        self._about = about
        self._blanks = blanks
        self._submit = submit
        self._at = 0
        self._chosen = {each.label: each.value or each.options[0] for each in blanks if each.options}
        self._fields = {each.label: Field(each.value, each.hint) for each in blanks if not each.options}
        self._entries = [
            Widget(
                Bar(partial(self._label, each), classes="label"),
                Bar(partial(self._options, each)) if each.options else self._fields[each.label],
                classes="entry",
            )
            for each in blanks
        ]

    def contents(self) -> list[Widget]:
        return [Pane([*paragraphs([self._about]), []]), *self._entries]

    async def begin(self) -> None:
        self._go_to(0)

    def own_actions(self) -> list[Action]:
        blank = self._blanks[self._at]
        choosing = [
            Action("right space", "", partial(self._choose, 1), "choose"),
            Action("left", "", partial(self._choose, -1)),
        ]
        return [
            Action("enter", "", self._accept, "go"),
            Action("tab down", "", partial(self._go_to, self._at + 1), "next" if self._blanks[1:] else ""),
            Action("shift+tab up", "", partial(self._go_to, self._at - 1)),
            *(choosing if blank.options else []),
            Action("escape ctrl+c", "", self.finish, "cancel"),
        ]

    async def type(self, press: Press) -> None:
        if field := self._fields.get(self._blanks[self._at].label):
            await field.take(press)

    def on_mouse_down(self, event: events.MouseDown) -> None:
        for index, entry in enumerate(self._entries):
            if entry.region.contains_point(event.screen_offset):
                self.message.when_its_turn_comes(partial(self._pointed_at, index))

    def _pointed_at(self, index: int) -> None:
        self._go_to(index)
        if self._blanks[index].options:
            self._choose(1)

    def _label(self, blank: FormField, width: int) -> Line:
        here = blank is self._blanks[self._at]
        return [("▸ " if here else "  ", "accent"), (blank.label, "key" if here else "")]

    def _options(self, blank: FormField, width: int) -> Line:
        chosen = self._chosen[blank.label]
        return [
            (f"● {option}  ", "accent strong") if option == chosen else (f"○ {option}  ", "faint")
            for option in blank.options
        ]

    def _go_to(self, index: int) -> None:
        self._at = index % len(self._blanks)
        self.set_focus(self._fields.get(self._blanks[self._at].label))
        for bar in self.query(Bar):
            bar.refresh()

    def _choose(self, step: int) -> None:
        label, _, _, options, _ = self._blanks[self._at]
        self._chosen[label] = options[(options.index(self._chosen[label]) + step) % len(options)]
        self._go_to(self._at)

    async def _accept(self) -> None:
        values = self._chosen | {label: field.value.strip() for label, field in self._fields.items()}
        for index, blank in enumerate(self._blanks):
            if not values[blank.label] and not blank.optional:
                self._go_to(index)
                self.say([[(f"Fill in {blank.label}; grey text is only a hint.", "warning")]])
                return
        self.add_class("working")
        try:
            self.finish(await self._submit(values))
        finally:
            self.remove_class("working")
            if self.is_attached and not self.finished:
                self._go_to(self._at)
