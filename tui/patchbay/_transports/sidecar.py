"""Reaches the files of a container that is down, from a throw-away container beside it.

The engine keeps the container's root mounted for us, so `_target` runs on the real files, at their own
paths, and nothing is copied. The container is not started, stopped or changed. A start that comes meanwhile
shares the same mount, as it does with a `docker exec`.

The engine follows a mount's source on the host. So if the container may run meanwhile, and could swap a
folder for a link, the sidecar mounts only the root itself and changes into it. That costs it /proc and /sys,
which importing vLLM needs. So of a container at rest, it binds the root's folders over its own.

All of it hangs on one pipe: when the link ends, however that happens, the sidecar and the mount go too.
"""

from __future__ import annotations

import contextlib
import posixpath
from shlex import join, quote

from patchbay._target.core.errors import PatchbayError
from patchbay._target.servers.listening import UNSEEN_SERVER
from patchbay._transports.containers import (
    SIDECAR_LABEL,
    EngineRoute,
    confinement,
    removal,
    throw_away_name,
    workspace_flag,
)
from patchbay._transports.engine import Container, DownError, Engine, explain_engine
from patchbay._transports.opening import GREET_AND_BOOT, NO_PYTHON
from patchbay._transports.route import Route

# What `_target` needs to find Python, packages and caches. Any other variable may be a secret.
_PATH_VARIABLES = (
    *("PATH", "HOME", "LD_LIBRARY_PATH", "PYTHONPATH", "PYTHONUSERBASE", "PYTHONPYCACHEPREFIX"),
    *("VIRTUAL_ENV", "CONDA_PREFIX", "UV_PROJECT_ENVIRONMENT", "UV_CACHE_DIR", "WORKSPACE_DIR"),
    *("VLLM_CACHE_ROOT", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "UV_TOOL_DIR"),
    *("UV_PYTHON_INSTALL_DIR", "CONDA_EXE", "CONDA_ENVS_PATH", "MAMBA_ROOT_PREFIX"),
    *("PIPX_HOME", "PYENV_ROOT"),
)
_ENGINES_OWN = ("/dev", "/proc", "/sys", "/run")
_NOT_MOUNTED = "patchbay: the root was not mounted"

# A link is left out, because the engine would follow it on the host.
_LIST_IN_A_SHELL = 'for n in *; do [ -L "$n" ] || { [ ! -d "$n" ] && [ ! -f "$n" ]; } || echo "$n"; done'
_LIST_IN_PYTHON = (
    "import os;[print(e.name) for e in os.scandir() if not e.is_symlink() and (e.is_dir() or e.is_file())]"
)
# `hold` prints the root's path, and then blocks on its full pipe until the right-hand side has ended. Without
# the last `exit`, the shell would make way for the client, and close that pipe.
_SESSION = """exec 3<&0
{{ {hold}; }} </dev/null 3<&- | {{
read -r root && [ "$(head -c 1 | wc -c)" -eq 1 ] || {{ echo {not_mounted} >&2; exit 1; }}
{add_mounts}
{run} "$@" <&3
exit
}}"""
_MOUNT_THE_ROOT = 'set -- "--mount=type=bind,src=$root,dst=/patchbay{mode}" "$@"'
_MOUNT_ITS_FOLDERS = """\
names=$({run} "--mount=type=bind,src=$root,dst=/patchbay,readonly" {lister} </dev/null) || exit
set -f; IFS='
'
for name in $names; do
case /$name in {skipped}|/*[!A-Za-z0-9_.+-]*|/.*) continue;; esac
set -- "--mount=type=bind,src=$root/$name,dst=/$name{mode}" "$@"
done"""
_NOT_ENTERED = "patchbay: the root was not entered"
# The image's own Python runs this as root, before our code. A write must know which files are mounts.
_ENTER = f"""\
import grp, os, pwd, sys
def refuse(kind, error, trace):
    print("{_NOT_ENTERED}:", error, file=sys.stderr, flush=True)
    os._exit(3)
sys.excepthook = refuse
def enter(user, groups, folder, has_home, volumes):
    rows = [row.split(b" ") for row in open("/proc/self/mountinfo", "rb")]
    rows = [[*row[:4], row[4][9:] or b"/", *row[5:]] for row in rows if row[4].startswith(b"/patchbay")]
    os.chroot("/patchbay")
    os.chdir("/")
    os.makedirs("/proc/self", exist_ok=True)
    with open("/proc/self/mountinfo", "wb") as table:
        table.writelines(map(b" ".join, rows))
    points = [os.fsdecode(row[4].decode("unicode_escape").encode("latin-1")) for row in rows]
    if hidden := [path for path in volumes if os.path.realpath(path) not in points]:
        raise OSError("a link hides the mount " + hidden[0])
    name, _, group = user.partition(":")
    known = next((one for one in pwd.getpwall() if name in (one.pw_name, str(one.pw_uid))), None)
    if known and not group:
        groups += [one.gr_name for one in grp.getgrall() if known.pw_name in one.gr_mem]
    main = group or str(known.pw_gid if known else 0)
    ids = [int(one) if one.isdecimal() else grp.getgrnam(one).gr_gid for one in (main, *groups)]
    os.setgroups(ids)
    os.setgid(ids[0])
    os.setuid(known.pw_uid if known else int(name))
    os.chdir(folder)
    if not has_home:
        os.environ["HOME"] = known.pw_dir if known else "/"
"""


class SidecarRoute(EngineRoute):
    makes_its_target = True

    def __init__(self, inside: Route, engine: Engine, container: Container, user: str | None) -> None:
        self.name, self.short_name = inside.name, inside.short_name
        self._inside, self._engine, self._container = inside, engine, container
        config, mounts = container.inspected["Config"], container.inspected["Mounts"] or ()
        self._user, self._folder = user or config.get("User") or "0", config.get("WorkingDir") or "/"
        self._groups = container.inspected["HostConfig"].get("GroupAdd") or []
        self._volumes = {one["Destination"]: one for one in mounts if one["Type"] in ("bind", "volume")}
        self._variables = [one for one in config.get("Env") or () if one.partition("=")[0] in _PATH_VARIABLES]
        self._variables += [f"{UNSEEN_SERVER}=1"] if container.may_be_looping else []
        self._sidecars: list[str] = []

    def command(self, argv: list[str]) -> list[str]:
        inspected = self._container.inspected
        if not (hold := _hold(self._engine.client, self._container)):
            raise DownError(
                f"Cannot reach {self.name}: it is down, and {inspected['Driver']} storage hides its files.",
                next_step=f"Put a good file in with `docker cp`, then run: {self._engine.typed('start')}",
            )
        sidecar = throw_away_name()
        self._sidecars += [sidecar, f"{sidecar}-list"]
        run = join([self._engine.client, "run", *self._confinement()])
        mode = ",readonly" if inspected["HostConfig"].get("ReadonlyRootfs") else ""
        if _may_run(self._container):
            add_mounts, flags = _MOUNT_THE_ROOT.format(mode=mode), self._flags_to_enter()
            argv = [word.replace(NO_PYTHON, f"{_NOT_ENTERED}: its image has no Python") for word in argv]
            argv = [f"{self._entering()}\n{word}" if word == GREET_AND_BOOT else word for word in argv]
        else:
            lister = self._lister(f"{sidecar}-list", argv[0])
            skipped = "|".join(map(quote, [*_ENGINES_OWN, *self._volumes]))
            add_mounts = _MOUNT_ITS_FOLDERS.format(run=run, lister=lister, skipped=skipped, mode=mode)
            flags = [f"--user={self._user}", f"--workdir={self._folder}", f"--volumes-from={inspected['Id']}"]
            flags += [f"--group-add={group}" for group in self._groups]
        flags += [f"--name={sidecar}", f"--entrypoint={argv[0]}", workspace_flag(".")]
        flags += [f"--env={variable}" for variable in self._variables]
        script = _SESSION.format(hold=hold, not_mounted=_NOT_MOUNTED, add_mounts=add_mounts, run=run)
        return self._engine.via.command(
            ["sh", "-c", script, "sh", *flags, self._container.image_id, *argv[1:]]
        )

    def _lister(self, name: str, program: str) -> str:
        listing = ["-c", _LIST_IN_A_SHELL] if program == "sh" else ["-I", "-S", "-B", "-c", _LIST_IN_PYTHON]
        flags = [f"--name={name}", "--user=0", "--workdir=/patchbay", f"--entrypoint={program}"]
        return join([*flags, self._container.image_id, *listing])

    def _flags_to_enter(self) -> list[str]:
        flags = ["--user=0", "--workdir=/", "--cap-add=SYS_CHROOT"]
        empty = ",notmpcopyup" if self._container.speaks_podman else ""
        flags += [f"--tmpfs=/patchbay{folder}:rw{empty}" for folder in ("/proc", "/dev")]
        flags += [f"--volume={device}:/patchbay{device}:ro" for device in ("/dev/null", "/dev/urandom")]
        for path, mount in self._volumes.items():
            source = mount["Name"] if mount["Type"] == "volume" else mount["Source"]
            flags.append(f"--volume={source}:/patchbay{path}:{'rw' if mount['RW'] else 'ro'}")
        return flags

    def _entering(self) -> str:
        has_home = any(variable.startswith("HOME=") for variable in self._variables)
        return f"{_ENTER}enter(*{(self._user, self._groups, self._folder, has_home, [*self._volumes])!a})"

    def _confinement(self) -> list[str]:
        users = self._container.inspected["HostConfig"].get("UsernsMode")
        podmans = ["--read-only-tmpfs=false"] if self._container.speaks_podman else []
        return [
            *confinement(self._container.speaks_podman),
            *podmans,
            # Whatever is not bound is the sidecar's own, so a write there must fail and not be lost.
            "--read-only",
            "--security-opt=label=disable",
            "--env=NVIDIA_VISIBLE_DEVICES=void",
            f"--label={SIDECAR_LABEL}={self._container.id}",
            *([f"--userns={users}"] if users in ("host", "keep-id") else []),
        ]

    def explain(self, complaint: str) -> tuple[str, str] | None:
        engine = self._engine
        if _NOT_ENTERED in complaint or (_NOT_MOUNTED in complaint and _may_run(self._container)):
            return "it cannot be opened while it loops", f"Run `{engine.typed('stop')}`, and repeat this."
        return (
            explain_engine(engine.client, complaint)
            or engine.via.explain(complaint)
            or (
                "it is down, and no container could be run on its files",
                f"Check that its image and its mounts are still there, with: {engine.typed('inspect')}",
            )
        )

    def advise(self, error: PatchbayError, user_id: int) -> None:
        self._inside.advise(error, user_id)

    def clean_up(self) -> None:
        sidecars, self._sidecars = self._sidecars, []
        _remove(self._engine, self._container, sidecars)


def _may_run(container: Container) -> bool:
    """Whether it could run without being told to. podman shows a first crash as any other end."""
    is_revived = container.is_podmans and container.restart_policy != "no" and container.has_crashed
    return container.is_running or container.may_be_looping or is_revived


def can_reach(container: Container) -> bool:
    return _hold("", container) is not None


def _hold(client: str, container: Container) -> str | None:
    """A shell command that prints where the container's root is mounted, and keeps it so while it writes."""
    layer = (container.inspected.get("GraphDriver") or {}).get("Data") or {}
    if container.speaks_podman:
        return _podman_mount(client, container)
    if container.is_podmans and "UpperDir" in layer:
        # Its service would write a whole export to disk. Its `cp` holds only a root that it finds unmounted,
        # and fails if the container ends meanwhile, so that is for a store that podman here does not have.
        root = posixpath.join(posixpath.dirname(layer["UpperDir"]), "merged")
        return (
            f"if podman container exists {container.id} 2>/dev/null; "
            f"then {_podman_mount('podman', container)}; "
            f"else echo {quote(root)}; {client} cp {container.id}:/ -; fi"
        )
    export = f"{client} export {container.id}"  # Unlike `docker cp`, it does not lock the container.
    if root := layer.get("MergedDir", ""):
        return f"echo {quote(root)}; {export}"
    if container.inspected.get("Driver") == "overlayfs":  # containerd's image store
        return f"{client} info --format {{{{.DockerRootDir}}}}/rootfs/overlayfs/{container.id} && {export}"
    return None


def _podman_mount(client: str, container: Container) -> str:
    """In a session of its own, so that it unmounts even if we are killed."""
    mount = (
        f'[ "$(id -u)" = 0 ] || set -- {client} unshare; "$@" {client} mount {container.id} && '
        f'{{ yes; "$@" {client} unmount {container.id}; }} 2>/dev/null'
    )
    return join(["setsid", "sh", "-c", mount])


def remove_unstarted(engine: Engine, container: Container) -> None:
    """Removes any sidecar whose client was killed between making it and starting it, which --rm misses."""
    filters = (f"--filter=label={SIDECAR_LABEL}={container.id}", "--filter=status=created")
    _remove(engine, container, engine.run("ps", "--all", "--quiet", *filters).split())


def _remove(engine: Engine, container: Container, sidecars: list[str]) -> None:
    if sidecars:
        with contextlib.suppress(PatchbayError):  # --rm usually came first.
            engine.run(*removal(container.speaks_podman, sidecars))
