"""How an operation reports progress, asks for consent and is cancelled."""

from __future__ import annotations

from patchbay._target.core.errors import PatchbayError


class CancelledError(PatchbayError):
    def __init__(self) -> None:
        super().__init__("Cancelled; nothing was changed.")


class Dialogue:
    """The base dialogue, which shows nothing and answers no. The app and the command line subclass it."""

    def progress(self, label: str, done: int = 0, total: int | None = None) -> None:
        """Reports progress, and may raise CancelledError.

        It is called often, from any thread, and only where it is safe to stop.
        """

    def exhibit(self, texts: dict[str, bytes]) -> None:
        """Offers texts, by name, that the operator may read before answering the next question."""

    def confirm(self, question: str, details: list[str]) -> bool:
        return False
