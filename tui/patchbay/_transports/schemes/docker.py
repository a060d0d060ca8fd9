"""`docker:[USER@]NAME`: a running container."""

from __future__ import annotations

from ..engines import ContainerRoute
from ..route import Route


def route(spec: str, rest: str, via: Route) -> Route:
    return ContainerRoute("docker", spec, rest, via)
