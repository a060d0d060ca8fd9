"""The JSON of values that several commands print. Keys are spelled out, because they are a contract."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from patchbay._ops.environments import Environment, Scope
from patchbay._ops.origins import Origin
from patchbay._planning.state.status import PatchStatus
from patchbay._reports.lines import spelled
from patchbay._target.core.errors import Message, PatchbayError
from patchbay._target.core.requests import Ledger

SCHEMA = 1

Json = dict[str, Any]


class JsonText:
    """Messages that become one JSON string on printing, when their commands get --on and --env."""

    def __init__(self, messages: list[Message], separator: str = " ") -> None:
        self._messages = messages
        self._separator = separator

    def within(self, scope: Scope) -> str:
        return self._separator.join(spelled(message, scope) for message in self._messages)


def text_json(messages: Iterable[Message | None], separator: str = " ") -> JsonText | None:
    said = [message for message in messages if message]
    return JsonText(said, separator) if said else None


def messages_json(messages: Iterable[Message]) -> list[JsonText]:
    return [JsonText([message]) for message in messages]


def reason_json(status: PatchStatus) -> JsonText | None:
    return text_json([status.reason, status.hint])


def origin_json(origin: Origin | None) -> Json | None:
    return origin and {"kind": origin.kind.value, "where": origin.where, "unsure": origin.unsure}


def error_json(error: PatchbayError) -> Json:
    return {
        "title": error.title,
        "details": messages_json(error.details),
        "next_step": text_json(error.steps, "\n"),
    }


def environment_json(environment: Environment, ledger: Ledger) -> Json:
    link, install = environment
    return {
        "target": link.name,
        "container_state": link.container_state,
        "site_packages": install.site_packages,
        "python": install.python,
        "python_version": install.python_version,
        "vllm_version": install.vllm_version,
        "editable": install.editable,
        "writable": environment.is_writable,
        "interrupted": ledger.interrupted,
        "untried": ledger.is_untried,
    }


def status_json(status: PatchStatus) -> Json:
    lost = status.lost
    return {
        "id": status.id,
        "state": status.state.value,
        "reason": reason_json(status),
        "title": status.title,
        "about": status.about,
        "files": status.files,
        "source": status.source,
        "needs": status.needs,
        "covered_by": status.covered_by,
        "collides_with": status.collides_with,
        "outdated": status.outdated,
        "needs_port": status.needs_port,
        "misfits": status.misfits,
        "lost": lost and {"applied_on": lost.applied_on, "left_behind": lost.left_behind, "fits": lost.fits},
        "shadows": status.shadows,
        "notes": messages_json(status.notes),
    }
