"""How to restart a server, by what started it."""

from __future__ import annotations

from shlex import quote

from patchbay._ops.shell_commands import as_root, on_host, on_target
from patchbay._target.core.install import Process
from patchbay._transports.link import Link


def ways_to_restart(link: Link, processes: list[Process]) -> list[tuple[str, str]]:
    """Returns a sentence and a restart command for each supervisor of these processes.

    Workers end with their server, so they need none of their own.
    """
    servers = [each for each in processes if "::" not in each.title]
    others = [each for each in processes if not each.title.startswith("ray::")]
    if not others:
        return [("These are Ray's workers. Restart vLLM on the head node, and it starts new ones.", "")]
    by_supervisor: dict[object, list[Process]] = {}
    for process in servers or others:
        by_supervisor.setdefault(process.supervisor, []).append(process)
    return [_way_to_restart(link, group) for group in by_supervisor.values()]


def _way_to_restart(link: Link, processes: list[Process]) -> tuple[str, str]:
    kind, name, engine = processes[0].supervisor
    kill = f"kill {' '.join(str(process.pid) for process in processes)}"
    kill = on_target(link, f"sh -c '{kill}'" if link.container else kill)  # A slim image has no /bin/kill.
    if kind == "service":
        return "It is a systemd service. Restart it with:", as_root(link, f"systemctl restart {quote(name)}")
    if kind == "user-service":
        restart = on_target(link, f"systemctl --user restart {quote(name)}")
        return "It is a user's systemd service. As that user, restart it with:", restart
    if kind == "container":
        return _way_to_restart_container(link, name, engine)
    if kind == "exec":
        loss = ", which deletes this change" if link.is_ephemeral() else ""
        return (
            "A launcher started it inside the container, so a restart of the container would not. "
            f"A launcher that waits for it (no -d) stops its containers when it ends{loss}. "
            "Otherwise stop it with this, and repeat the launcher's exec:",
            kill,
        )
    return "Stop it with this, and start it as before:", kill


def _way_to_restart_container(link: Link, host_name: str, engine: str) -> tuple[str, str]:
    main = "It is the container's main process."
    start_anew = "Start a new one, with the change exported as a mod or built into its image."
    if engine == "kubernetes":
        return f"{main} Kubernetes replaces the container when it ends. {start_anew}", ""
    if engine == "podman" and link.is_ephemeral():  # Docker's restart ignores --rm, and podman's does not.
        return f"{main} Under podman with --rm, even a restart would delete the container. {start_anew}", ""
    if link.container:
        client, name = link.container
        danger = " Stopping it would delete the container." if link.is_ephemeral() else ""
        way = f"{main}{danger} This restarts it and keeps the change:"
        return way, on_host(link, f"{client} restart {name}")
    # We are inside it, where neither its name nor --rm shows. Its host name is its id, by default.
    caveat = ", unless it was run with --rm" if engine == "podman" else ""
    way = (
        f"{main} On its host, this restarts it and keeps the change{caveat} (use its name if this is no id):"
    )
    return way, f"{engine or 'docker'} restart {quote(host_name)}"
