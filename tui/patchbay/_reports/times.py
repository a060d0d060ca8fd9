"""Formats a time in few characters."""

from __future__ import annotations

import time


def short_time(moment: float) -> str:
    """The hour if it was today, the day if it was this year, and else the date."""
    try:
        then, now = time.localtime(moment), time.localtime()
    except (OverflowError, OSError, ValueError):  # A file's time can be anything.
        return ""
    return time.strftime(
        "%H:%M" if then[:3] == now[:3] else "%b %d" if then[0] == now[0] else "%Y-%m-%d", then
    )
