"""From what `--on` was given to a link."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from patchbay._target.core.errors import UsageError
from patchbay._transports.link import Link

if TYPE_CHECKING:
    from patchbay._transports.route import Route

LOCAL = "local"
MAX_TARGET_LENGTH = 1024


def connect(spec: str, workspace: str = ".") -> Link:
    """The link to the target that `spec` names.

    Nothing is started until the link is used. `workspace` replaces an image's working folder.
    """
    if spec == LOCAL:
        from patchbay._transports.local import LocalLink

        return LocalLink()
    from patchbay._transports.remote import RemoteLink
    from patchbay._transports.route import TARGET_FORMS, Route

    if len(spec) > MAX_TARGET_LENGTH:
        raise UsageError(f"A target's name is longer than {MAX_TARGET_LENGTH} characters.", [], TARGET_FORMS)
    return RemoteLink(route_to(spec, spec, Route(), workspace))


def route_to(spec: str, part: str, via: Route, workspace: str = ".") -> Route:
    """The route that `part` of `spec` names, starting from `via`."""
    from patchbay._transports.route import bad_target
    from patchbay._transports.schemes import container, image, ssh

    match part.partition(":"):
        case (engine, ":", rest) if engine in container.ENGINES:
            return container.ContainerRoute(engine, spec, rest, via)
        case ("image", ":", rest):
            return image.ImageRoute(spec, rest, via, workspace)
        case ("ssh", ":", rest):
            host, slash, inner = rest.partition("/")
            to_host = ssh.SshRoute(spec, host, via)
            return route_to(spec, inner, to_host, workspace) if slash else to_host
    raise bad_target(spec, f"{part!r} starts with no known kind of target")


def running_containers() -> list[str]:
    """A target for each container that runs on this machine. An engine that is absent or slow has none."""
    if os.environ.get("PATCHBAY_CONTAINERS") == "off":
        return []
    from patchbay._transports.schemes.container import running

    return running()
