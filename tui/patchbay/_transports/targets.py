"""From what `--on` was given to a link."""

from __future__ import annotations

import importlib
import os
from typing import TYPE_CHECKING

from patchbay._target.core.errors import UsageError
from patchbay._transports.link import Link

if TYPE_CHECKING:
    from patchbay._transports.route import Route

MAX_TARGET_LENGTH = 1024
_FORMS = "Use docker:NAME, podman:NAME, ssh:HOST, ssh:HOST/docker:NAME or image:NAME."


def connect(spec: str) -> Link:
    """Nothing is started until the link is used."""
    if spec == "local":
        from patchbay._transports.local import LocalLink

        return LocalLink()
    from patchbay._transports.remote import RemoteLink
    from patchbay._transports.route import Route

    if len(spec) > MAX_TARGET_LENGTH:
        raise UsageError(f"A target's name is longer than {MAX_TARGET_LENGTH} characters.", next_step=_FORMS)
    return RemoteLink(route_to(spec, spec, Route()))


def route_to(spec: str, part: str, via: Route) -> Route:
    """The route that `part` of `spec` names, starting from `via`."""
    scheme, colon, rest = part.partition(":")
    module = os.path.join(os.path.dirname(__file__), "schemes", f"{scheme}.py")
    if not (colon and scheme.isalpha() and os.path.isfile(module)):
        raise bad_target(spec, f"{part!r} starts with no known kind of target")
    route: Route = importlib.import_module(f"{__package__}.schemes.{scheme}").route(spec, rest, via)
    return route


def bad_target(spec: str, cause: str) -> UsageError:
    return UsageError(f"{spec!r} is no target: {cause}.", next_step=_FORMS)


def running_containers() -> list[str]:
    """A target for each container that runs on this machine. An engine that is absent or slow has none."""
    if os.environ.get("PATCHBAY_CONTAINERS") == "off":
        return []
    from patchbay._transports.containers import running

    return running()
