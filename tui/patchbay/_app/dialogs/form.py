"""The one dialog for everything that needs a few values. It stays open, as typed, until they are accepted."""

from __future__ import annotations

import os
import shlex
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TypeVar

from textual import events
from textual.widget import Widget

from patchbay._app.dialogs.path_completion import complete
from patchbay._app.input.actions import Action
from patchbay._app.input.key_queue import Press
from patchbay._app.pages.page import Dialog
from patchbay._app.render.spans import paragraphs
from patchbay._app.widgets.bars import Bar
from patchbay._app.widgets.document_pane import DocumentPane
from patchbay._app.widgets.field import Field
from patchbay._reports.lines import Line
from patchbay._target.core.errors import UsageError
from patchbay._target.core.named_tuple import NamedTuple

Answer = TypeVar("Answer")

NO_OR_YES = ("no", "yes")
ONE_PATH, MANY_PATHS = 1, 2
MAX_CHOICES_SHOWN = 24


def as_path(typed: str) -> str:
    return os.path.abspath(os.path.expanduser(typed))


def as_words(typed: str) -> list[str]:
    try:
        return shlex.split(typed)
    except ValueError as error:
        raise UsageError(f"Cannot split {typed} into words: {error}.") from None


class FormField(NamedTuple):
    name: str  # its key among the values
    label: str
    value: str = ""
    hint: str = ""
    options: tuple[str, ...] = ()  # to choose from, in place of typing
    optional: bool = False
    paths: int = 0  # ONE_PATH or MANY_PATHS, for tab to complete
    takes_lines: bool = False  # a paste of several lines is its value, and sends the form


class FormDialog(Dialog[Answer]):
    def __init__(
        self,
        title: str,
        about: str,
        fields: Sequence[FormField],
        submit: Callable[[dict[str, str]], Awaitable[Answer]],
    ) -> None:
        super().__init__(title)
        self._about = about
        self.fields = fields
        self._submit = submit
        self._at = 0
        self._listed = ""  # the text whose completions were shown last
        self._chosen = {each.name: each.value or each.options[0] for each in fields if each.options}
        self._inputs = {each.name: Field(each.value, each.hint) for each in fields if not each.options}
        self._entries = [
            Widget(
                Bar(partial(self._label, each), classes="label"),
                Bar(partial(self._options, each)) if each.options else self._inputs[each.name],
                classes="entry",
            )
            for each in fields
        ]

    def contents(self) -> list[Widget]:
        return [DocumentPane([*paragraphs([self._about]), []]), *self._entries]

    async def begin(self) -> None:
        self._go_to(0)

    def own_actions(self) -> list[Action]:
        spec = self.fields[self._at]
        choosing = [
            Action("right space", "", partial(self._choose, 1), "choose"),
            Action("left", "", partial(self._choose, -1)),
        ]
        return [
            Action("enter", "", self._accept, "go"),
            *([Action("tab", "", self._complete, "complete")] if spec.paths else []),
            Action(
                "down tab" if spec.paths else "tab down",
                "",
                partial(self._go_to, self._at + 1),
                "next" if self.fields[1:] else "",
            ),
            Action("shift+tab up", "", partial(self._go_to, self._at - 1)),
            *(choosing if spec.options else []),
            Action("escape ctrl+c", "", self.finish, "cancel"),
        ]

    async def type(self, press: Press) -> None:
        spec = self.fields[self._at]
        if spec.takes_lines and "\n" in press.text.strip():
            await self._accept({spec.name: press.text})
        elif field := self._inputs.get(spec.name):
            await field.take(press)

    async def _complete(self) -> None:
        """Completes the path in this field, or goes to the next field if there is nothing to add or show."""
        spec = self.fields[self._at]
        field = self._inputs[spec.name]
        typed = field.value
        text, choices = await self.shell.work("Looking", lambda _: complete(typed, spec.paths == MANY_PATHS))
        if text == typed and (not choices or self._listed == typed):
            self._go_to(self._at + 1)
            return
        field.put(text)
        if choices:
            self._listed, more = text, len(choices) - MAX_CHOICES_SHOWN
            self.say(
                [
                    [
                        ("  ".join(choices[:MAX_CHOICES_SHOWN]), "accent"),
                        (f"  and {more:,} more" * (more > 0), "faint"),
                    ]
                ]
            )

    def on_mouse_down(self, event: events.MouseDown) -> None:
        for index, entry in enumerate(self._entries):
            if entry.region.contains_point(event.screen_offset):
                self.message.when_its_turn_comes(partial(self._pointed_at, index))

    def _pointed_at(self, index: int) -> None:
        self._go_to(index)
        if self.fields[index].options:
            self._choose(1)

    def _label(self, spec: FormField, width: int) -> Line:
        here = spec is self.fields[self._at]
        return [("▸ " if here else "  ", "accent"), (spec.label, "key" if here else "")]

    def _options(self, spec: FormField, width: int) -> Line:
        chosen = self._chosen[spec.name]
        return [
            (f"● {option}  ", "accent strong") if option == chosen else (f"○ {option}  ", "faint")
            for option in spec.options
        ]

    def _go_to(self, index: int) -> None:
        self._at = index % len(self.fields)
        self.set_focus(self._inputs.get(self.fields[self._at].name))
        for bar in self.query(Bar):
            bar.refresh()

    def _choose(self, step: int) -> None:
        name, options = self.fields[self._at].name, self.fields[self._at].options
        self._chosen[name] = options[(options.index(self._chosen[name]) + step) % len(options)]
        self._go_to(self._at)

    async def _accept(self, pasted: dict[str, str] | None = None) -> None:
        values = self._chosen | {name: field.value.strip() for name, field in self._inputs.items()}
        values |= pasted or {}
        for index, spec in enumerate(self.fields):
            if not values[spec.name] and not spec.optional:
                self._go_to(index)
                self.say([[(f"Fill in {spec.label}; grey text is only a hint.", "warning")]])
                return
        self.add_class("working")
        try:
            self.finish(await self._submit(values))
        finally:
            self.remove_class("working")
            if self.is_attached and not self.finished:
                self._go_to(self._at)
