"""Downloads an address that a user or a patch gave. One on the Hugging Face hub gets the hub's token."""

from __future__ import annotations

import functools
import os
from urllib.parse import urlsplit

from patchbay._edits.kinds.add_file import is_page
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.fetch.access import Access, shares_login
from patchbay._ops.fetch.http_client import MAX_DOWNLOAD_BYTES, PAGE_ADVICE, HttpError, get
from patchbay._target.core.errors import PatchbayError
from patchbay._target.core.text import public_url
from patchbay._target.system.files import text_or_empty

_HUB_HOSTS = ("huggingface.co", "www.huggingface.co", "hf.co")


def fetch(
    url: str,
    dialogue: Dialogue,
    *,
    label: str | None = None,
    limit: int = MAX_DOWNLOAD_BYTES,
    allow_page: bool = False,
    allow_empty: bool = False,
) -> bytes:
    """Downloads the file at `url`, or at HF_ENDPOINT for an address on the hub."""
    address = resolved(url)
    label = label or f"Downloading {urlsplit(url).path.rpartition('/')[2] or public_url(address)}"
    access = _HubAccess() if is_hub(url) else Access()
    reply = get(address, access, functools.partial(dialogue.progress, label), limit=limit)
    if not reply.body and not allow_empty:
        raise HttpError(address, "the server sent nothing")
    if not allow_page and (reply.content_type == "text/html" or is_page(reply.body)):
        raise HttpError(address, "the server sent a web page and not the file", PAGE_ADVICE)
    dialogue.progress(label, len(reply.body), len(reply.body))
    return reply.body


def is_hub(url: str) -> bool:
    return urlsplit(url).hostname in _HUB_HOSTS


def hub_endpoint() -> str:
    return os.environ.get("HF_ENDPOINT", "").strip().rstrip("/") or f"https://{_HUB_HOSTS[0]}"


def resolved(url: str) -> str:
    """Checks an address that a user or a patch gave, and returns where it is really fetched from."""
    _require_plain_address(url, public_url(url))
    if not is_hub(url):
        return url
    endpoint = hub_endpoint()
    _require_plain_address(endpoint, f"HF_ENDPOINT ({public_url(endpoint)})")
    return endpoint + urlsplit(url)._replace(scheme="", netloc="").geturl()


def _require_plain_address(url: str, name: str) -> None:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not url.isprintable():
        raise PatchbayError(f"{name} is not an http or https address.", [], "Correct it and try again.")
    if "@" in parts.netloc:
        raise PatchbayError(
            f"{name} holds a user name or password, which Patchbay does not send.",
            next_step="Download the file yourself, and give Patchbay the copy.",
        )


class _HubAccess(Access):
    """Sends the operator's Hugging Face token to the hub, and nowhere else."""

    def __init__(self) -> None:
        self._token = _hub_token()

    def authorization(self, url: str) -> str | None:
        return f"Bearer {self._token}" if self._token and shares_login(hub_endpoint(), url) else None


def _hub_token() -> str | None:
    """HF_TOKEN, else the token that `hf auth login` saved."""
    origin, token = "HF_TOKEN", os.environ.get("HF_TOKEN", "").strip()
    opted_out = os.environ.get("HF_HUB_DISABLE_IMPLICIT_TOKEN", "").upper() in ("1", "ON", "YES", "TRUE")
    if not token and not opted_out:
        cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
        home = os.environ.get("HF_HOME") or os.path.join(cache, "huggingface")
        origin = os.path.expandvars(os.path.expanduser(os.environ.get("HF_TOKEN_PATH") or f"{home}/token"))
        token = text_or_empty(origin).strip()
    if not (token.isascii() and token.isprintable()):
        raise PatchbayError(
            f"{origin} holds a character that no token has.", [], "Set it again, or run: hf auth login"
        )
    return token or None
