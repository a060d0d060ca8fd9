"""The colours (dark, light, and the terminal's own sixteen), and the fallback to ASCII.

styles.tcss takes its variables from here.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from textual.color import Color
from textual.filter import LineFilter
from textual.theme import BUILTIN_THEMES, Theme

from patchbay._ops.user_folders import state_dir
from patchbay._reports.lines import ASCII_GLYPHS, GLYPHS
from patchbay._target.system.files import replace_file, text_or_empty

NAMES = ("dark", "light", "terminal")

# role: dark, light, terminal
_ROLES = {
    "strong": ("bold", "bold", "bold"),
    "faint": ("#8b93a5", "#667080", "dim"),
    "rule": ("#4a5163", "#b4bbc7", "dim"),
    "accent": ("#7ab0ff", "#0b5cc4", "cyan"),
    "key": ("bold #7ab0ff", "bold #0b5cc4", "bold cyan"),
    "good": ("#7fd88f", "#14732f", "green"),
    "warning": ("#f2c261", "#8f5c00", "yellow"),
    "bad": ("#ff8585", "#c01c28", "red"),
    "staged": ("bold #d7a3ff", "bold #7d35c9", "bold magenta"),
    "bar": ("on #232734", "on #e9eaec", "none"),
    "brand": ("bold #14161d on #7ab0ff", "bold #ffffff on #0b5cc4", "bold reverse"),
    "badge": ("bold #14161d on #f2c261", "bold #1c2128 on #ffd75f", "bold reverse yellow"),
    "cursor": ("bold on #2c3a57", "bold on #d3e3fd", "none"),
    "over-cursor": ("none", "none", "bold not dim reverse default"),
    "added": ("on #17301f", "on #dcfbe2", "green"),
    "removed": ("on #3a1c22", "on #ffe3e1", "red"),
    "added-word": ("bold #f0fff3 on #245c35", "bold #1c2128 on #a5f0b5", "reverse"),
    "removed-word": ("bold #fff0f0 on #752b35", "bold #1c2128 on #ffb9b5", "reverse"),
    "match": ("#14161d on #f2c261", "#1c2128 on #ffd75f", "reverse underline yellow"),
    "keyword": ("#d7a3ff", "#a0209a", "bold"),
    "string": ("#a8d8a0", "#0a5f3c", "none"),
    "number": ("#ffab70", "#a04a00", "none"),
    "comment": ("italic #8b93a5", "italic #667080", "dim"),
    "function": ("#7ab0ff", "#0b5cc4", "bold"),
    "builtin": ("#6fd3dd", "#056a78", "none"),
}
# Sixteen colours cannot tint a line, so its text takes the colour, and syntax has it only in the context.
_CONTEXT_SYNTAX = {"keyword": "magenta", "string": "yellow", "number": "cyan", "builtin": "cyan"}
# Of 256 colours, the nearest to each dark tint is a grey.
_DARK_256 = {
    "added": "on color(22)",
    "removed": "on color(52)",
    "added-word": "bold color(231) on color(28)",
    "removed-word": "bold color(231) on color(124)",
    "cursor": "bold on color(238)",
    "bar": "on color(235)",
    "comment": "italic color(248)",
}
_STATES = {
    "patched": "good",
    "drifted": "warning",
    "upstream": "accent",
    "inapplicable": "faint",
    "invalid": "bad",
}
_STAND_INS = str.maketrans(
    {
        **{GLYPHS[state]: glyph for state, glyph in ASCII_GLYPHS.items()},
        **dict(zip("╭╮╰╯─│┃·…→←↑↓›✓✗≠█░▸▌", "++++-|#|~><^v>+x!#.>>", strict=True)),
        **dict.fromkeys("▁▂▃▄▅▆▇", " "),  # the ends of a scroll bar
        "▾": "v",
    }
)


class ColourScheme:
    def __init__(self, name: str, colour_system: str | None) -> None:
        self.name = name
        roles = {role: styles[NAMES.index(name)] for role, styles in _ROLES.items()}
        if name == "dark" and colour_system == "256":
            roles |= _DARK_256
        if name == "terminal":
            roles |= {f"context-{role}": style for role, style in _CONTEXT_SYNTAX.items()}
        self._roles = roles | {state: roles[role] for state, role in _STATES.items()}
        self._styles: dict[str, Style] = {}

    def style(self, roles: str) -> Style:
        """The style for space-separated roles. Later roles win, and an unknown one is plain."""
        if roles not in self._styles:
            self._styles[roles] = sum(
                (Style.parse(self._roles.get(role, "none")) for role in roles.split()), Style()
            )
        return self._styles[roles]

    @property
    def theme(self) -> Theme:
        if self.name == "terminal":
            own = BUILTIN_THEMES["ansi-dark"]
            cursor = {f"input-cursor-{part}": "ansi_default" for part in ("background", "foreground")}
            variables = {**own.variables, **cursor, "input-cursor-text-style": "reverse"}
            return replace(
                own, name=self.name, primary="ansi_cyan", secondary="ansi_default", variables=variables
            )
        dark = self.name == "dark"
        return Theme(
            name=self.name,
            dark=dark,
            primary=self._roles["accent"],
            secondary=self._roles["rule"],
            warning=self._roles["warning"],
            error=self._roles["bad"],
            foreground="#d8dce6" if dark else "#1c2128",
            background="#17181c" if dark else "#ffffff",
            surface="#2a2b2e" if dark else "#e9eaec",
        )


def choose_theme(
    colour_system: str | None, variables: Mapping[str, str] = os.environ, saved: str = ""
) -> str:
    if "NO_COLOR" in variables:
        return "terminal"
    if variables.get("PATCHBAY_THEME") in NAMES:
        return variables["PATCHBAY_THEME"]
    if colour_system not in ("truecolor", "256"):
        return "terminal"
    if saved in NAMES:
        return saved
    return "light" if variables.get("COLORFGBG", "").rpartition(";")[2] in ("7", "15") else "dark"


def saved_theme() -> str:
    return text_or_empty(os.path.join(state_dir(), "theme")).strip()


def save_theme(name: str) -> None:
    replace_file(os.path.join(state_dir(), "theme"), f"{name}\n".encode())


class AsciiOnly(LineFilter):
    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        return [
            segment if segment.text.isascii() else segment._replace(text=_ascii(segment.text))
            for segment in segments
        ]


def _ascii(text: str) -> str:
    return "".join(char if char.isascii() else "?" * cell_len(char) for char in text.translate(_STAND_INS))
