"""Which processes are vLLM, and which install each runs from. One rule, whatever reads the process table."""

from __future__ import annotations

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator

from ..core.install import Discovery, Install, Process
from ..system.files import bytes_or_empty, file_id, is_package, is_within, mounts_in, text_or_empty
from .install_finder import discover, first_install, install_in
from .interpreters import SITE_NAMES, is_python_name, python_in, sites_of
from .supervisors import PARENT, START_TICKS, all_pids, opened, stat_field, supervisor_of, words_in

RAY_PREFIX = "ray::RayWorker"  # RayWorkerWrapper or RayWorkerProc, then the method that it is in
WORKER_PREFIXES = ("VLLM::", RAY_PREFIX, "ray::EngineCore", "ray::DPEngineCore", "ray::DPMoEEngineCore")
RAY_IDLE = "ray::IDLE"
MAX_TITLE = 120
_SITE_MARKS = tuple(f"/{name}/" for name in SITE_NAMES)


class ProcessTable(ABC):
    """Facts about this machine's processes. No method raises: what is hidden or gone is empty or None."""

    @abstractmethod
    def pids(self) -> list[int]: ...

    @abstractmethod
    def arguments(self, pid: int) -> list[str]: ...

    @abstractmethod
    def executable(self, pid: int) -> str: ...

    @abstractmethod
    def folder(self, pid: int) -> str: ...

    @abstractmethod
    def variables(self, pid: int) -> dict[str, str]: ...

    @abstractmethod
    def parent(self, pid: int) -> int | None: ...

    @abstractmethod
    def seconds_after_boot(self, pid: int) -> float | None: ...


class _Launch:
    """A Python command line, taken apart."""

    def __init__(self, arguments: list[str]) -> None:
        self.flags = self.module = self.script = ""
        rest = arguments[1:]
        while rest and not (self.module or self.script):
            word = rest.pop(0)
            if not word.startswith("-") or word == "-":
                self.script = word
            elif not word.startswith("--"):
                self._take_options(word[1:], rest)
        self.words = rest

    def _take_options(self, letters: str, rest: list[str]) -> None:
        for index, letter in enumerate(letters):
            if letter in "cmWX":
                value = letters[index + 1 :] or (rest.pop(0) if rest else "")
                self.module = value if letter == "m" else ""
                self.script = "-c" if letter == "c" else ""
                return
            self.flags += letter

    @property
    def program(self) -> str:
        return self.module.partition(".")[0] or os.path.basename(self.script)

    @property
    def title(self) -> str:
        """The module or script and up to two words after it.

        It stops at an option, which may be an API key.
        """
        words = [self.module or os.path.basename(self.script) or "python"]
        for word in self.words[:2]:
            if word.startswith("-"):
                break
            words.append(word)
        return " ".join(words)


class Attribution:
    def __init__(self, table: ProcessTable) -> None:
        self._table = table
        self._known: dict[int, tuple[str, Install | None] | None] = {}

    def running(self) -> list[tuple[Process, Install | None]]:
        """Each live vLLM process with its install, which is None for a worker that hides it from us."""
        booted = boot_time()
        found = []
        for pid in sorted(self._table.pids()):
            known = self._identify(pid)
            started = self._table.seconds_after_boot(pid) if known else None
            if not known or started is None:
                continue
            title, install = known
            if install is None or _sees_our_folder(pid, install.package_dir):
                title = "".join(c if c.isprintable() else " " for c in title[:MAX_TITLE]).strip()
                found.append((Process(pid, title, booted + started, supervisor_of(pid)), install))
        return found

    def serving(self, install: Install) -> list[Process]:
        return those_serving(self.running(), install)

    def _identify(self, pid: int) -> tuple[str, Install | None] | None:
        if pid not in self._known:
            self._known[pid] = None
            if pid != os.getpid():
                self._known[pid] = self._examine(pid)
        return self._known[pid]

    def _examine(self, pid: int) -> tuple[str, Install | None] | None:
        arguments = self._table.arguments(pid)
        if not arguments:
            return None
        retitled = not is_python_name(os.path.basename(arguments[0]))
        worker = arguments[0].startswith(WORKER_PREFIXES)
        if retitled and not worker and not is_python_name(os.path.basename(self._table.executable(pid))):
            return None
        launch = _Launch([] if retitled else arguments)
        if launch.program == "patchbay":
            return None
        mapped = _mapped_files(pid)
        library = next(filter(None, map(_vllm_library, mapped)), None)
        if not (worker or library or launch.program == "vllm" or _is_entry_point(launch.script)):
            return None
        title = " ".join(arguments).partition(" -")[0] if retitled else launch.title
        for install in self._candidates(pid, None if retitled else arguments[0], launch, mapped):
            # The library that it has loaded overrules any guess. Under uv's links it is a file in the cache.
            if install and (not library or _holds(install, *library)):
                return title, install
        if library and "/archive-v" not in library[0]:
            install = install_in(os.path.dirname(library[0]))
            return (title, install) if install else None
        return (title, None) if worker and not self._table.executable(pid) else None

    def _candidates(
        self, pid: int, command: str | None, launch: _Launch, mapped: list[str]
    ) -> Iterator[Install | None]:
        """Yields the installs that a process may run from, the likeliest first.

        A worker's title hides its command line, and may overwrite its variables.
        """
        variables = self._table.variables(pid)
        python = self._interpreter(pid, command, variables) if command else None
        if python:
            yield self._imported_by(pid, python, launch, variables)
            return
        parent = self._table.parent(pid)
        inherited = self._identify(parent) if parent else None
        if inherited:
            yield inherited[1]
        # A Ray worker's parent is the raylet, a program inside the site folder that the worker uses.
        raylet = [word for word in self._table.arguments(parent)[:1] if "/raylet" in word] if parent else []
        sites = [
            path[: path.index(mark) + len(mark)]
            for path in (*mapped, *raylet)
            for mark in _SITE_MARKS
            if mark in path
        ]
        yield from (first_install([site]) for site in dict.fromkeys(sites))
        active = python_in(variables["VIRTUAL_ENV"]) if variables.get("VIRTUAL_ENV") else None
        executable = self._table.executable(pid)
        if active and os.path.realpath(active) == executable:
            yield self._imported_by(pid, active, launch, variables)
        elif executable and not sites:
            yield self._imported_by(pid, executable, launch, variables)

    def _interpreter(self, pid: int, command: str, variables: dict[str, str]) -> str | None:
        """The path by which the process's Python was started.

        Its executable will not do: a venv's leads to the base Python.
        """
        folders = [""] if "/" in command else variables.get("PATH", "").split(os.pathsep)
        paths = (os.path.join(self._table.folder(pid), folder, command) for folder in folders)
        return next((os.path.normpath(p) for p in paths if os.path.isabs(p) and os.path.isfile(p)), None)

    def _imported_by(
        self, pid: int, python: str, launch: _Launch, variables: dict[str, str]
    ) -> Install | None:
        ahead = []
        if not set(launch.flags) & set("IP") and (launch.module or launch.script == "-c"):
            ahead.append("")
        if not set(launch.flags) & set("IE") and variables.get("PYTHONPATH"):
            ahead += variables["PYTHONPATH"].split(os.pathsep)
        installed = first_install(sites_of(python, variables.get("HOME")), python)
        for entry in ahead:
            folder = os.path.join(self._table.folder(pid), entry)
            if os.path.isabs(folder) and is_package(f"{folder}/vllm"):
                same = installed and file_id(installed.package_dir) == file_id(f"{folder}/vllm")
                return installed if same else first_install([folder])
        return installed


def boot_time() -> float:
    # /proc/stat cuts it to a second, so a restart could seem older than the write before it.
    return time.time() - time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


def those_serving(running: list[tuple[Process, Install | None]], install: Install) -> list[Process]:
    """The processes that run from `install`.

    A worker that hides its install counts for any that it can see, since it may need the restart.
    """
    ours = file_id(install.package_dir)
    return [
        process
        for process, used in running
        if (file_id(used.package_dir) == ours if used else _sees_our_folder(process.pid, install.package_dir))
    ]


def _is_entry_point(script: str) -> bool:
    return "/vllm/entrypoints/" in f"/{script}"


def _mapped_files(pid: int) -> list[str]:
    """The files of vLLM and of other installed packages that a process has mapped into memory.

    Not through psutil: it reads `smaps`, which walks every page of a server that holds 100 GB.
    """
    lines = text_or_empty(f"/proc/{pid}/maps").split("\n")
    paths = (line[line.index("/") :] for line in lines if "/vllm/" in line or "-packages/" in line)
    return list(dict.fromkeys(path.removesuffix(" (deleted)") for path in paths))


def _vllm_library(path: str) -> tuple[str, str] | None:
    """The package's folder and the path inside it, for a compiled module of vLLM."""
    before, mark, inside = path.rpartition("/vllm/")
    if mark and inside.endswith(".so") and "-packages/" not in inside and is_package(f"{before}/vllm"):
        return f"{before}/vllm", inside
    return None


def _holds(install: Install, folder: str, inside: str) -> bool:
    return folder == install.package_dir or os.path.realpath(f"{install.package_dir}/{inside}") == (
        f"{folder}/{inside}"
    )


def _sees_our_folder(pid: int, folder: str) -> bool:
    """Whether the process has the same folder at this path as we do. One in a container may have another."""
    if os.path.isdir(f"/proc/{pid}/root/"):
        return file_id(f"/proc/{pid}/root{folder}") == file_id(folder)
    return _mounted_from(str(pid), folder) == _mounted_from("self", folder)


def _mounted_from(process: str, folder: str) -> tuple[str, str] | None:
    """The device and the path on it that a process has at `folder`, by its table of mounts.

    Unlike its root, that table is open to other users.
    """
    source, longest = None, ""
    for device, root, point in mounts_in(bytes_or_empty(f"/proc/{process}/mountinfo")):
        if is_within(folder, point) and len(point) >= len(longest):
            source, longest = (device, os.path.normpath(f"{root}/{os.path.relpath(folder, point)}")), point
    return source and (source[0], source[1].lstrip("/"))


# The process table as /proc gives it, for targets that have nothing installed.

Servers = dict[str, list[Process]]  # by site-packages folder


class ProcFiles(ProcessTable):
    def pids(self) -> list[int]:
        return all_pids()

    def arguments(self, pid: int) -> list[str]:
        return words_in(pid, "cmdline")

    def executable(self, pid: int) -> str:
        return opened(pid, "exe").removesuffix(" (deleted)")

    def folder(self, pid: int) -> str:
        return opened(pid, "cwd").removesuffix(" (deleted)")

    def variables(self, pid: int) -> dict[str, str]:
        return {name: value for name, _, value in (word.partition("=") for word in words_in(pid, "environ"))}

    def parent(self, pid: int) -> int | None:
        return stat_field(pid, PARENT)

    def seconds_after_boot(self, pid: int) -> float | None:
        ticks = stat_field(pid, START_TICKS)
        return None if ticks is None else ticks / os.sysconf("SC_CLK_TCK")


def discover_with(table: ProcessTable) -> tuple[Discovery, Servers]:
    """Finds the installs in the usual places, and those of running vLLM processes, which come first.

    The same scan of the processes also gives each install's servers.
    """
    processes = Attribution(table).running()
    found = discover([install.site_packages for _, install in processes if install])
    servers = {install.site_packages: those_serving(processes, install) for install in found.installs}
    searched = [*found.searched, "the environment of each running vLLM process"]
    return Discovery(found.installs, searched), servers


def discover_all() -> tuple[Discovery, Servers]:
    return discover_with(ProcFiles())


def idle_ray_workers(install: Install) -> list[Process]:
    """Ray starts them ahead of need, so they have read their .pth files before a server gets one."""
    table, booted, found = ProcFiles(), boot_time(), []
    sites = [os.path.realpath(site) for site in (install.site_packages, *install.other_sites)]
    for pid in table.pids():
        if table.arguments(pid)[:1] == [RAY_IDLE] and (started := table.seconds_after_boot(pid)):
            raylet = os.path.realpath("".join(table.arguments(table.parent(pid) or 0)[:1]) or "/")
            if any(is_within(raylet, site) for site in sites) and _sees_our_folder(pid, install.package_dir):
                found.append(Process(pid, RAY_IDLE, booted + started, supervisor_of(pid)))
    return found


def running() -> list[tuple[Process, Install | None]]:
    return Attribution(ProcFiles()).running()


def serving(install: Install) -> list[Process]:
    return Attribution(ProcFiles()).serving(install)
