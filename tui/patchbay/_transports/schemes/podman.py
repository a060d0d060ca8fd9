"""`podman:[USER@]NAME`: a running container."""

from __future__ import annotations

from patchbay._transports.containers import ContainerRoute
from patchbay._transports.route import Route


def route(spec: str, rest: str, via: Route) -> Route:
    return ContainerRoute("podman", spec, rest, via)
