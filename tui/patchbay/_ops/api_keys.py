"""Keeps a server's API keys out of what is shown of its log. vLLM logs its options, and errors quote them."""

from __future__ import annotations

import os
import re
from contextlib import suppress

from patchbay._ops.environments import Environment
from patchbay._target.core.errors import PatchbayError
from patchbay._target.scripts.mod_run import Mask
from patchbay._target.servers import asking, listening

_NAMED = re.compile(r"""(?i)(--api[-_]key[ =]|api_key['"]?(?:=|: ))(\[[^\]\n]*\]|[^\s,]+)""")
_SET = re.compile(r"""(?:--api[-_]key[ =]|\bVLLM_API_KEY=)["']?([^\s"']+)""")
_SEVERAL = re.compile(r"--api[-_]key((?: +[^\s<>|&;-][^\s<>|&;]*)+)")  # up to the next option


class ApiKeys:
    """Those that these environments' containers, our own variables and a shell `command` set."""

    def __init__(self, *environments: Environment, command: str = "") -> None:
        self._keys: set[str] = set()
        self._asked: set[tuple[Environment, tuple[int, int]]] = set()
        settings = [command, f"VLLM_API_KEY={os.environ.get('VLLM_API_KEY', '')}"]
        for link, _ in environments:
            if link.engine:  # A server that is down, or that crashes at once, has no process to ask.
                container = link.engine.inspect()
                settings += [" ".join(container.command), *(container.inspected["Config"].get("Env") or ())]
        for setting in settings:
            self._keys.update(_SET.findall(setting))
            self._keys.update(key.strip("'\"") for keys in _SEVERAL.findall(setting) for key in keys.split())

    def learn(self, environment: Environment, servers: list[listening.ServerProcess]) -> None:
        for server in servers:
            if (environment, server.identity) not in self._asked:
                self._keys.update(environment.link.call(asking.api_keys, server.process.pid))
                self._asked.add((environment, server.identity))

    def hide(self, text: str) -> str:
        return Mask({}, list(self._keys)).text(_NAMED.sub(r"\1***", text))


def keys_of(environment: Environment) -> ApiKeys:
    """With those of its running servers."""
    keys = ApiKeys(environment)
    with suppress(PatchbayError):
        keys.learn(environment, environment.link.call(listening.look, environment.install).servers)
    return keys
