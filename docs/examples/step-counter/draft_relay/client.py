from __future__ import annotations


class Client:
    def __init__(self, send):
        self._send = send

    def draft(self, tokens: list[int]) -> list[int]:
        """A late draft is no draft: the target model goes on alone."""
        try:
            return self._send(tokens)
        except TimeoutError:
            return []
