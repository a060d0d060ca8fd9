"""How long or risky work talks to whoever asked for it."""

from __future__ import annotations

from patchbay._target.core.errors import PatchbayError


class CancelledError(PatchbayError):
    def __init__(self) -> None:
        super().__init__("Cancelled; nothing was changed.")


class Dialogue:
    """Silent, and consents to nothing. The app and the command line each have their own."""

    def progress(self, label: str, done: int = 0, total: int | None = None) -> None:
        """Called often, from any thread, and only where it is safe to stop: it may raise CancelledError."""

    def exhibit(self, texts: dict[str, bytes]) -> None:
        """By name: what the next question is about, for one who wants to read it before answering."""

    def confirm(self, question: str, details: list[str]) -> bool:
        return False
