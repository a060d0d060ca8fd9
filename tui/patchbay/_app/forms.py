"""A form, which stays open as typed until its values are accepted, and its fields."""

from __future__ import annotations

import os
import shlex
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from glob import glob
from typing import Any, NamedTuple, TypeVar

from textual import events
from textual.widget import Widget

from patchbay._app.document_pane import DocumentPane
from patchbay._app.input import Action, Press
from patchbay._app.pages.document_page import ReportPage
from patchbay._app.pages.page import Dialog
from patchbay._app.render.spans import paragraphs
from patchbay._app.shell import Shell
from patchbay._app.widgets import Bar, Field
from patchbay._commands.declarations import COMMANDS
from patchbay._commands.options import Option, Takes
from patchbay._reports.lines import Line
from patchbay._target.core.errors import UsageError
from patchbay._target.system.files import names_or_empty

Answer = TypeVar("Answer")

Values = dict[str, Any]  # by the name of the field

NO_OR_YES = ("no", "yes")
ONE_PATH, MANY_PATHS = 1, 2
MAX_CHOICES_SHOWN = 24


def as_path(typed: str) -> str:
    return os.path.abspath(os.path.expanduser(typed))


def _as_words(typed: str) -> list[str]:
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
    parse: Callable[[str], Any] = str  # makes its value from its text, which may be empty


def fields_of(command: str, keys: str, required: str = "", **filled: str) -> list[FormField]:
    """Fields for some of a command's options, whose values are what the command line's parser would give.

    `keys` names the options, and `required` those that this form needs though the command does not.
    `filled` has the text that a field starts with.
    """
    fields = []
    for key in keys.split():
        option = COMMANDS[command].option(key)
        paths = ONE_PATH if option.takes is Takes.ONE else MANY_PATHS
        field = FormField(
            key,
            option.label,
            filled.get(key, ""),
            option.hint,
            options=NO_OR_YES if option.takes is Takes.NOTHING else option.choices,
            optional=not option.required and key not in required.split(),
            paths=paths if option.is_path else 0,
            parse=partial(_value_of, option),
        )
        fields.append(field)
    return fields


def shell_command_field(command: str) -> FormField:
    """The field for what follows `--`, where that is a program to run. A shell reads it."""
    (field,) = fields_of(command, "trailing", required="trailing")
    return field._replace(paths=MANY_PATHS, parse=lambda text: ["sh", "-c", text])


def _value_of(option: Option, text: str) -> Any:
    if option.takes is Takes.NOTHING:
        return text == "yes"
    if not text:
        return option.unset
    if option.takes is Takes.ONE:
        return as_path(text) if option.is_path else option.parse(text)
    if option.is_path:
        return _as_paths(text)
    words = _as_words(text.replace(",", " ") if option.takes is Takes.LIST else text)
    return list(map(option.parse, words))


def _as_paths(text: str) -> list[str]:
    """Splits and expands paths as a shell would. A single existing path needs no quotes.

    A word that matches no file, such as a URL, stays as it is.
    """
    if os.path.lexists(os.path.expanduser(text)):
        return [as_path(text)]
    paths = []
    for word in map(os.path.expanduser, _as_words(text)):
        paths += sorted(map(os.path.abspath, glob(word))) or [word]
    return paths


class FormDialog(Dialog[Answer]):
    def __init__(
        self,
        title: str,
        about: str,
        fields: Sequence[FormField],
        submit: Callable[[Values], Awaitable[Answer]],
    ) -> None:
        super().__init__(title)
        self._about = about
        self.fields = fields
        self._submit = submit
        self._at = 0
        self._listed = ""  # the text whose completions were shown last
        self._chosen = {spec.name: spec.value or spec.options[0] for spec in fields if spec.options}
        self._inputs = {spec.name: Field(spec.value, spec.hint) for spec in fields if not spec.options}
        self._entries = [
            Widget(
                Bar(partial(self._label, spec), classes="label"),
                Bar(partial(self._options, spec)) if spec.options else self._inputs[spec.name],
                classes="entry",
            )
            for spec in fields
        ]

    def contents(self) -> list[Widget]:
        return [DocumentPane([*paragraphs([self._about]), []]), *self._entries]

    async def begin(self) -> None:
        self._go_to(0)

    def own_actions(self) -> list[Action]:
        spec = self.fields[self._at]
        next_keys, next_label = "tab down", "next" if len(self.fields) > 1 else ""
        actions = [Action("enter", "", self._accept, "go")]
        if spec.paths:
            actions.append(Action("tab", "", self._complete, "complete"))
            next_keys = "down"
        actions.append(Action(next_keys, "", partial(self._go_to, self._at + 1), next_label))
        actions.append(Action("shift+tab up", "", partial(self._go_to, self._at - 1)))
        if spec.options:
            actions.append(Action("right space", "", partial(self._choose, 1), "choose"))
            actions.append(Action("left", "", partial(self._choose, -1)))
        return [*actions, Action("escape ctrl+c", "", self.finish, "cancel")]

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
            line = [("  ".join(choices[:MAX_CHOICES_SHOWN]), "accent")]
            if more > 0:
                line.append((f"  and {more:,} more", "faint"))
            self.say([line])

    def on_mouse_down(self, event: events.MouseDown) -> None:
        for index, entry in enumerate(self._entries):
            if entry.region.contains_point(event.screen_offset):
                self.message.queue_click(partial(self._pointed_at, index))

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
        if not pasted:
            self.shell.keyboard.refuse_burst()
        values = self._chosen | {name: field.value.strip() for name, field in self._inputs.items()}
        values |= pasted or {}
        for index, spec in enumerate(self.fields):
            if not values[spec.name] and not spec.optional:
                self._go_to(index)
                self.say([[(f"Fill in {spec.label}; grey text is only a hint.", "warning")]])
                return
        parsed = {spec.name: spec.parse(values[spec.name]) for spec in self.fields}
        self.add_class("working")
        try:
            self.finish(await self._submit(parsed))
        finally:
            self.remove_class("working")
            if self.is_attached and not self.finished:
                self._go_to(self._at)


async def ask_values(shell: Shell, title: str, about: str, fields: Sequence[FormField]) -> Values | None:
    async def accept(values: Values) -> Values:
        return values

    return await shell.ask(FormDialog(title, about, fields, accept))


async def ask_and_report(
    shell: Shell,
    title: str,
    about: str,
    fields: Sequence[FormField],
    run: Callable[[Values], Awaitable[ReportPage]],
) -> bool:
    """Shows a form, runs its values, and then shows the report. Returns whether it was run."""
    page = await shell.ask(FormDialog(title, about, fields, run))
    if page is not None:
        await shell.ask(page)
    return page is not None


class Completion(NamedTuple):
    text: str  # the whole field
    choices: list[str]  # the names that still fit, if there are several


def complete(typed: str, several: bool = False) -> Completion:
    """Completes a typed path as far as it is certain, and lists the names that still fit.

    With `several`, the field holds shell words, and the last one is completed.
    """
    whole = _complete(typed)
    if not several or " " not in typed or whole != Completion(typed, []):
        return whole
    before, _, last = typed.rpartition(" ")
    text, choices = _complete(last)
    return Completion(f"{before} {shlex.quote(text) if ' ' in text else text}", choices)


def _complete(typed: str) -> Completion:
    start = os.path.basename(typed)
    folder = os.path.expanduser(typed.removesuffix(start)) or "."
    names = sorted(names_or_empty(folder)) if typed else []
    if start in names:
        return Completion(typed, [])  # It is whole, so tab may go on to the next field.
    fitting = [
        f"{name}/" if os.path.isdir(os.path.join(folder, name)) else name
        for name in names
        if name.startswith(start) and (start or not name.startswith("."))
    ]
    shared = os.path.commonprefix(fitting) or start  # noqa: RUF071 - of names, by the letter
    return Completion(typed.removesuffix(start) + shared, fitting if fitting[1:] else [])
