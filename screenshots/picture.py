"""A screen's cells as a PNG. Each character is placed in its own cell, as a terminal does it."""

import shutil
import subprocess
from html import escape

import resvg_py
from rich.cells import cell_len
from rich.terminal_theme import MONOKAI

FONT = "Fira Code"
FONT_SIZE, CELL_WIDTH, CELL_HEIGHT, BASELINE, MARGIN = 19.5, 12, 24, 18, 16


def require_font():
    listed = shutil.which("fc-list") and subprocess.run(["fc-list", FONT], capture_output=True).stdout
    if not listed:
        raise SystemExit(f"The font {FONT} is missing. On Debian or Ubuntu: sudo apt install fonts-firacode")


def png(lines, theme=MONOKAI):
    """`lines` holds Rich segments; `theme` gives the terminal's own colours."""
    grounds, glyphs, columns = [], [], 0
    for row, segments in enumerate(lines):
        column, y = 0, row * CELL_HEIGHT
        for text, style, _ in segments:
            ink, ground = _colours(style, theme)
            size = f'width="{cell_len(text) * CELL_WIDTH}" height="{CELL_HEIGHT}"'
            grounds.append(f'<rect x="{column * CELL_WIDTH}" y="{y}" {size} fill="{ground}"/>')
            face = f'fill="{ink}" font-weight="{700 if style and style.bold else 400}"'
            face += ' opacity="0.6"' if style and style.dim else ""
            for character in text:
                if character != " ":
                    place = f'x="{column * CELL_WIDTH}" y="{y + BASELINE}"'
                    glyphs.append(f"<text {place} {face}>{escape(character)}</text>")
                column += cell_len(character)
        columns = max(columns, column)
    width, height = columns * CELL_WIDTH + 2 * MARGIN, len(lines) * CELL_HEIGHT + 2 * MARGIN
    frame = _colours(next(iter(lines[len(lines) // 2])).style, theme)[1]
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}">'
        f'<rect width="{width}" height="{height}" rx="12" fill="{frame}"/>'
        f'<g transform="translate({MARGIN} {MARGIN})" font-family="{FONT}" font-size="{FONT_SIZE}">'
        f"{''.join(grounds)}{''.join(glyphs)}</g></svg>"
    )
    return bytes(resvg_py.svg_to_bytes(svg_string=svg))


def _colours(style, theme):
    ink = style.color.get_truecolor(theme) if style and style.color else theme.foreground_color
    ground = style.bgcolor.get_truecolor(theme, False) if style and style.bgcolor else theme.background_color
    return (ground.hex, ink.hex) if style and style.reverse else (ink.hex, ground.hex)
