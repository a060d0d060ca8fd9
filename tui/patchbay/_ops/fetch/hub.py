"""The Hugging Face hub: its addresses, and the operator's login there."""

from __future__ import annotations

import os
from urllib.parse import urlsplit

from patchbay._target.core.errors import PatchbayError
from patchbay._target.system.safe_reads import text_or_empty

_HOSTS = ("huggingface.co", "www.huggingface.co", "hf.co")


def is_hub(url: str) -> bool:
    return urlsplit(url).hostname in _HOSTS


def endpoint() -> str:
    return os.environ.get("HF_ENDPOINT", "").strip().rstrip("/") or f"https://{_HOSTS[0]}"


def token() -> str | None:
    """HF_TOKEN, else the one that `hf auth login` saved."""
    origin, found = "HF_TOKEN", os.environ.get("HF_TOKEN", "").strip()
    opted_out = os.environ.get("HF_HUB_DISABLE_IMPLICIT_TOKEN", "").upper() in ("1", "ON", "YES", "TRUE")
    if not found and not opted_out:
        origin = _token_file()
        found = text_or_empty(origin).strip()
    if not (found.isascii() and found.isprintable()):
        raise PatchbayError(
            f"{origin} holds a character that no token has.", [], "Set it again, or run: hf auth login"
        )
    return found or None


def _token_file() -> str:
    cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    home = os.environ.get("HF_HOME") or os.path.join(cache, "huggingface")
    return os.path.expandvars(os.path.expanduser(os.environ.get("HF_TOKEN_PATH") or f"{home}/token"))
