"""Where the vLLM of an install keeps its cache, whoever runs it and whether or not it is running."""

from __future__ import annotations

import os
import pwd
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from ..core.install import Install, Process
from ..discovery import supervisors
from ..discovery.proc_table import ProcFiles
from ..system.safe_reads import names_or_empty, text_or_empty

UNIT_FOLDERS = ("/etc/systemd/system", "~/.config/systemd/user")
ACCOUNTS = "/etc/passwd"  # not `pwd.getpwall`, which may ask a directory server for thousands
_VARIABLES = ("VLLM_CACHE_ROOT", "XDG_CACHE_HOME", "HOME")
_HOMES_WITH_NO_ACCOUNT = ("/", "/tmp")  # of a container's --user that /etc/passwd does not list


def root_from(variables: Mapping[str, str], home: str, folder: str = "") -> str:
    """The cache folder of a process that has these variables and runs in `folder`, as in vLLM's `envs.py`."""
    home = variables.get("HOME", home)
    default = os.path.join(variables.get("XDG_CACHE_HOME", os.path.join(home, ".cache")), "vllm")
    root = variables.get("VLLM_CACHE_ROOT", default)
    if root == "~" or root.startswith("~/"):
        root = home + root[1:]
    root = os.path.join(folder, os.path.expanduser(root))
    return os.path.realpath(root) if os.path.exists(root) else os.path.abspath(root)


def root_of(process: Process) -> str:
    """The cache folder that a live process uses, by its mapped files, its variables or else its user.

    A worker's title overwrites what /proc shows of its variables, so a parent's stand in for them.
    """
    table = ProcFiles()
    user = supervisors.user_of(process.pid)
    before, mark, _ = text_or_empty(f"/proc/{process.pid}/maps").partition("/torch_compile_cache/")
    if mark:
        return "/" + before.rpartition("\n")[2].partition("/")[2]
    session = supervisors.stat_field(process.pid, supervisors.SESSION)
    for pid in supervisors.ancestry(process.pid):
        if (supervisors.user_of(pid), supervisors.stat_field(pid, supervisors.SESSION)) != (user, session):
            break
        variables = table.variables(pid)
        is_whole = variables and "::" not in (table.arguments(pid) or [""])[0]
        if is_whole or "VLLM_CACHE_ROOT" in variables:
            return root_from(variables, _home_of(user), table.folder(process.pid))
    return _root_of_user(user)


def likely_roots(install: Install) -> list[str]:
    """The existing cache folders of the users and services that may start this vLLM next.

    Not every user's: a host may be shared.
    """
    users = {os.stat(install.site_packages).st_uid}
    with suppress(KeyError):
        users.add(pwd.getpwnam(os.environ["SUDO_USER"]).pw_uid)
    roots = [own_root(), *_roots_of_services(install)]
    if supervisors.in_container():
        users.update(account.pw_uid for account in pwd.getpwall())
        roots += [root_from({**_own_variables(), "HOME": home}, "") for home in _HOMES_WITH_NO_ACCOUNT]
    shared = _variables_of_others()
    roots += [root_from(shared, _home_of(user)) for user in sorted(users - {os.geteuid()})]
    return [root for root in dict.fromkeys(roots) if os.path.isdir(root)]


def roots_of_accounts() -> list[str]:
    """The default caches that exist in the homes of this machine's own accounts."""
    homes = (home for line in text_or_empty(ACCOUNTS).splitlines() for home in line.split(":")[5:6])
    return [root for root in dict.fromkeys(root_from({}, home, "/") for home in homes) if os.path.isdir(root)]


def own_root() -> str:
    return root_from(_own_variables(), _home_of(os.geteuid()))


def _own_variables() -> dict[str, str]:
    return {name: os.environ[name] for name in _VARIABLES if name in os.environ}


def _home_of(user: int | None) -> str:
    try:
        return pwd.getpwuid(os.geteuid() if user is None else user).pw_dir
    except KeyError:
        return "/"


def _root_of_user(user: int | None) -> str:
    return own_root() if user in (None, os.geteuid()) else root_from(_variables_of_others(), _home_of(user))


def _variables_of_others() -> dict[str, str]:
    """Those of our cache variables that other users' processes have too.

    Empty outside a container. A container gives the same variables to all that it runs, but HOME by default
    only.
    """
    shared = _own_variables() if supervisors.in_container() else {}
    if shared.get("HOME") == _home_of(os.geteuid()):
        del shared["HOME"]
    return shared


def _roots_of_services(install: Install) -> Iterator[str]:
    # Debian's Python is in /usr/bin, and the commands that pip installs for it in /usr/local/bin.
    programs = [os.path.dirname(install.python or ""), f"{install.site_packages.rpartition('/lib')[0]}/bin"]
    for folder in map(os.path.expanduser, UNIT_FOLDERS):
        for name in names_or_empty(folder):
            if name.endswith(".service"):
                extras = [f"{name}.d/{extra}" for extra in names_or_empty(f"{folder}/{name}.d")]
                lines = [line for file in (name, *extras) for line in _lines_of(f"{folder}/{file}")]
                if any("vllm" in line and f"{each}/" in line for line in lines for each in programs if each):
                    yield _root_of_service(lines, "root" if folder == UNIT_FOLDERS[0] else "")


def _root_of_service(lines: Sequence[str], user: str) -> str:
    assignments, from_files, folder = [], [], "/"
    for line in lines:
        key, _, value = map(str.strip, line.partition("="))
        if key == "Environment":
            assignments += _words_of(value)
        elif key == "EnvironmentFile":
            from_files += [" ".join(_words_of(each)) for each in _lines_of(value.lstrip("-"))]
        user = value if key == "User" else user
        folder = value if key == "WorkingDirectory" else folder
    home = _home_of(int(user)) if user.isdecimal() else os.path.expanduser(f"~{user}")
    pairs = (each.replace("%h", home).partition("=") for each in (*assignments, *from_files))
    return root_from({name.strip(): value.strip() for name, _, value in pairs}, home, folder)


def _lines_of(path: str) -> list[str]:
    """The lines of a systemd unit or environment file, without comments and with continued lines joined."""
    lines = (line.strip() for line in text_or_empty(path).splitlines())
    return (
        "\n".join(line for line in lines if not line.startswith(("#", ";"))).replace("\\\n", " ").split("\n")
    )


def _words_of(text: str) -> list[str]:
    from shlex import split

    try:
        return split(text)
    except ValueError:  # An open quote.
        return []
