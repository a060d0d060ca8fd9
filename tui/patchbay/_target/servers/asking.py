"""Sends a server one real request. `/health` will not do: it runs no model."""

from __future__ import annotations

import http.client
import io
import json
import socket
import ssl
import wave
from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

from ..discovery.supervisors import as_owner, shares_namespace
from ..discovery.vllm_processes import ProcFiles
from .listening import address_of, in_its_folder, options_of

PROMPT = "The capital of France is"
_LISTING_SECONDS = 10.0
_MAX_REPLY_BYTES = 32 << 20
_NO_SUCH_ROUTE = (404, 405, 501)
_BOUNDARY = "patchbay-form"

ANSWERED = "answered"
FAILED = "failed"  # It took the request, and gave an error or nothing.
SILENT = "silent"  # It did not list its models, or took too long. It may be starting, or busy.
UNASKABLE = "unaskable"  # It may be well, but takes no request that we can make.


class Reply(NamedTuple):
    kind: str
    text: str  # the answer, or else the cause

    @property
    def answer(self) -> str | None:
        return self.text if self.kind == ANSWERED else None

    @property
    def is_up(self) -> bool:
        return self.kind in (ANSWERED, UNASKABLE)


def api_keys(pid: int) -> list[str]:
    """The keys that a server accepts, and any that its command line overrides. Never show or store them."""
    with as_owner(pid):
        variable = ProcFiles().variables(pid).get("VLLM_API_KEY", "")
    return [key for key in (*options_of(pid).get("api-key", []), variable) if key]


def ask(pid: int, seconds: float) -> Reply:
    address = address_of(pid)
    if address is None:
        return Reply(SILENT, "it does not listen")
    if not isinstance(address, str) and not shares_namespace(pid, "net"):
        return Reply(UNASKABLE, "it listens in another network namespace")
    client = _Client(pid, address)
    try:
        status, listing = client.send("/v1/models", min(seconds, _LISTING_SECONDS))
    except ssl.SSLError as error:
        return Reply(UNASKABLE, f"its TLS refuses the connection ({error.reason})")
    except (OSError, http.client.HTTPException) as error:
        return Reply(SILENT, f"it does not list its models ({_cause(error)})")
    if status in (401, 403):
        return Reply(UNASKABLE, "it wants an API key that is not among its options or variables")
    model = _at(listing, "data", 0, "id")
    if status != 200 or not isinstance(model, str):
        return _error("/v1/models", status, listing)
    for route, kind, body in _requests(model):
        try:
            status, reply = client.send(route, seconds, kind, body)
        except (OSError, http.client.HTTPException) as error:
            is_late = isinstance(error, socket.timeout)
            return Reply(SILENT if is_late else FAILED, f"{route} gave no answer ({_cause(error)})")
        if status == 200 and (answer := _answer_in(reply)) is not None:
            return Reply(ANSWERED, answer)
        # Older releases have every route, and say this of those that do not fit the model.
        if status not in _NO_SUCH_ROUTE and "model does not support" not in str(reply):
            return _error(route, status, reply)
    return Reply(UNASKABLE, "its model takes none of the requests that Patchbay knows")


class _Client:
    def __init__(self, pid: int, address: tuple[str, int] | str) -> None:
        self._pid, self._address = pid, address
        self._has_tls = "ssl-certfile" in options_of(pid)
        keys = api_keys(pid)
        self._headers = {"Authorization": f"Bearer {keys[0]}".encode()} if keys else {}

    def send(self, route: str, seconds: float, kind: str = "", body: bytes | None = None) -> tuple[int, Any]:
        with closing(http.client.HTTPConnection("localhost")) as connection:
            connection.sock = self._connect(seconds)
            headers = {**self._headers, "Content-Type": kind.encode()} if body else self._headers
            try:
                connection.request("POST" if body else "GET", route, body, headers)
            except ValueError:  # Its message would quote the key.
                raise http.client.HTTPException("its API key cannot be sent") from None
            response = connection.getresponse()
            text = response.read(_MAX_REPLY_BYTES).decode(errors="replace")
        try:
            return response.status, json.loads(text)
        except ValueError:
            return response.status, text

    def _connect(self, seconds: float) -> socket.socket:
        if isinstance(self._address, str):
            connection = socket.socket(socket.AF_UNIX)
            connection.settimeout(seconds)
            try:
                with as_owner(self._pid):
                    connection.connect(in_its_folder(self._pid, self._address))
            except OSError:
                connection.close()
                raise
        else:
            connection = socket.create_connection(self._address, seconds)
        if not self._has_tls:
            return connection
        # /proc has shown that the socket is this process's own, and its certificate is for another name.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context.wrap_socket(connection)


def _requests(model: str) -> Iterator[tuple[str, str, bytes]]:
    """A route, a content type and a body for each kind of model, the commonest first."""
    bodies: dict[str, dict[str, Any]] = {
        "/v1/completions": {"prompt": PROMPT, "max_tokens": 12, "temperature": 0},
        "/v1/embeddings": {"input": PROMPT},
        "/classify": {"input": PROMPT},
        "/pooling": {"input": PROMPT},
        "/score": {"text_1": PROMPT, "text_2": "Paris"},
    }
    for route, body in bodies.items():
        yield route, "application/json", json.dumps({"model": model, **body}).encode()
    yield "/v1/audio/transcriptions", f"multipart/form-data; boundary={_BOUNDARY}", _second_of_silence(model)


def _second_of_silence(model: str) -> bytes:
    sound = io.BytesIO()
    with wave.open(sound, "wb") as writer:
        writer.setparams((1, 2, 16_000, 0, "NONE", ""))
        writer.writeframes(bytes(32_000))
    field = f"--{_BOUNDARY}\r\nContent-Disposition: form-data; name="
    opening = f'{field}"model"\r\n\r\n{model}\r\n{field}"file"; filename="silence.wav"\r\n\r\n'
    return opening.encode() + sound.getvalue() + f"\r\n--{_BOUNDARY}--\r\n".encode()


def _answer_in(reply: Any) -> str | None:
    for text in (_at(reply, "choices", 0, "text"), _at(reply, "text")):
        if isinstance(text, str):
            return text
    for key in ("embedding", "probs", "score", "data"):
        if (numbers := _at(reply, "data", 0, key)) is not None:
            while isinstance(_at(numbers, 0), list):
                numbers = numbers[0]
            return f"{key} {json.dumps(numbers[:3] if isinstance(numbers, list) else numbers)}"
    return None


def _at(value: Any, *keys: str | int) -> Any:
    try:
        for key in keys:
            value = value[key]
    except (LookupError, TypeError):
        return None
    return value


def _error(route: str, status: int, reply: Any) -> Reply:
    message = _at(reply, "error", "message") or _at(reply, "message") or reply
    return Reply(FAILED, f"{route} gave status {status}: {' '.join(str(message).split())}")


def _cause(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
