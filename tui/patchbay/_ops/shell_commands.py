"""Commands for the operator to paste, which reach a target from the operator's own shell."""

from __future__ import annotations

from shlex import quote

from patchbay._transports.link import Link


def on_host(link: Link, command: str) -> str:
    """The shell line that runs `command` on the target's machine, outside any container."""
    is_plain = not set(command) & set("'\"*&")
    return link.login + (command if is_plain or not link.login else quote(command))


def on_target(link: Link, command: str) -> str:
    if link.container:
        engine, name = link.container
        command = f"{engine} exec {name} {command}"
    return on_host(link, command)


def as_root(link: Link, command: str) -> str:
    if link.container:
        engine, name = link.container
        return on_host(link, f"{engine} exec -u 0 {name} {command}")
    return on_host(link, f"sudo {command}")
