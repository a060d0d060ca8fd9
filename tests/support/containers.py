"""The tests' own container engines, each with its own storage and a socket for the docker client."""

import contextlib
import functools
import io
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.support.programs import require, wait_until
from tests.support.venvs import PYTHON_VERSION

VENV = "/opt/venv"
SITE = f"{VENV}/lib/python{PYTHON_VERSION}/site-packages"
TOOLS = ("sh", "bash", "cat", "chmod", "cp", "dirname", "env", "id", "ls", "mkdir", "rm", "sed", "sleep")
UNUSED_STDLIB = re.compile(
    r"/(test|site-packages|dist-packages|idlelib|ensurepip|lib2to3|tkinter|config-[^/]*)(/|$)|\.opt-\d\.pyc$"
)
ENGINE_CONFIG = """
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
lock_type = "file"
tmp_dir = "{folder}/tmp"
[network]
network_config_dir = "{folder}/networks"
"""
STORAGE_CONFIG = '[storage]\ndriver = "{driver}"\ngraphroot = "{folder}/graph"\nrunroot = "{folder}/run"\n'


class Engine:
    """podman: `with Engine() as engine`. Whatever runs under `engine.environment` sees no other engine."""

    name = "podman"

    def __enter__(self):
        self._client, *_ = require(self.name, "podman", "runc", "docker")
        self.folder = Path(tempfile.mkdtemp(prefix="engine-", dir="/tmp"))  # a socket's path must be short
        self.socket = self.folder / "socket"
        self.environment = {
            "CONTAINERS_CONF": f"{self.folder}/containers.conf",
            "CONTAINERS_STORAGE_CONF": f"{self.folder}/storage.conf",
            "DOCKER_CONFIG": f"{self.folder}/docker",
            "DOCKER_HOST": f"unix://{self.socket}",
        }
        self._numbers = itertools.count(1)
        with contextlib.ExitStack() as stack:
            stack.callback(self._remove_folder)
            self._configure()
            self._start_service(stack)
            stack.callback(self.remove_containers)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()

    def use(self, monkeypatch):
        for name, value in self.environment.items():
            monkeypatch.setenv(name, value)
        for name in ("CONTAINER_HOST", "CONTAINER_CONNECTION", "DOCKER_CONTEXT"):
            monkeypatch.delenv(name, raising=False)

    def podman(self, *args, check=True):
        return self.run(*args, check=check)

    def run(self, *args, check=True):
        """A command of this engine's own client. Returns what it printed."""
        ran = subprocess.run(
            [self._client, *map(str, args)],
            env=self._variables(),
            capture_output=True,
            text=True,
            cwd=self.folder,
        )
        assert ran.returncode == 0 or not check, ran.stdout + ran.stderr
        return ran.stdout

    def image(self, venv=None, *, tools=TOOLS, on_path=True):
        """A new image of this machine's Python and shell, with a copy of `venv` at /opt/venv."""
        name = f"localhost/image-{next(self._numbers)}"
        archive = self.folder / "root.tar"
        with tarfile.open(archive, "w") as tar:
            _add_system(tar, tools)
            if venv:
                tar.add(venv.root, VENV)
        path = f"{VENV}/bin:/usr/bin:/bin" if on_path else "/bin"
        self.run("import", f"--change=ENV PATH={path}", archive, name)
        archive.unlink()
        return name

    def start(self, image, *options, name=None):
        """A running container that does nothing; `options` are those of `podman run`. Returns its name."""
        name = name or f"node-{next(self._numbers)}"
        idle = [os.path.realpath(sys.executable), "-I", "-S", "-B", "-c", "import signal; signal.pause()"]
        self.run(
            "run", "--detach", "--pull=never", "--network=none", f"--name={name}", *options, image, *idle
        )
        return name

    def read(self, container, path):
        return self.run("exec", container, "cat", f"{SITE}/{path}")

    def containers(self):
        return self.run("ps", "--all", "--format={{.Names}}").split()

    def remove_containers(self):
        self.run("unpause", "--all", check=False)
        self.run("rm", "--all", "--force", "--time=0", check=False)

    def _start_service(self, stack):
        command = ["podman", "system", "service", "--time=0", self.environment["DOCKER_HOST"]]
        service = subprocess.Popen(command, env=self._variables(), stderr=subprocess.DEVNULL, cwd=self.folder)
        stack.callback(service.wait)
        stack.callback(service.kill)
        wait_until(self.socket.exists)

    def _variables(self):
        others = ("CONTAINER_HOST", "CONTAINER_CONNECTION")
        return {name: value for name, value in os.environ.items() if name not in others} | self.environment

    def _configure(self):
        (self.folder / "docker").mkdir()
        (self.folder / "docker/config.json").write_text("{}")
        (self.folder / "containers.conf").write_text(ENGINE_CONFIG.format(folder=self.folder))
        # Overlays do not stack, and the tests may be in a container themselves.
        below = subprocess.check_output(["stat", "--file-system", "--format=%T", self.folder], text=True)
        driver = "vfs" if "overlay" in below else "overlay"
        (self.folder / "storage.conf").write_text(STORAGE_CONFIG.format(driver=driver, folder=self.folder))

    def _end_monitors(self):
        """This engine's own: one lingers for five minutes after each exec, then makes the folder again."""
        for process in psutil.process_iter(["name", "cmdline"]):
            is_ours = any(word.startswith(f"{self.folder}/") for word in process.info["cmdline"] or [])
            if is_ours and process.info["name"] == "conmon":
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()

    def _remove_folder(self):
        self._end_monitors()
        mounts = [line.split()[1] for line in Path("/proc/self/mounts").read_text().splitlines()]
        for mount in sorted((each for each in mounts if each.startswith(f"{self.folder}/")), reverse=True):
            subprocess.run(["umount", "--lazy", mount], check=False)
        shutil.rmtree(self.folder, ignore_errors=True)


class DockerEngine(Engine):
    """A real Docker daemon, in mount and network namespaces of its own. podman sees an empty store."""

    name = "docker"

    def remove_containers(self):
        if names := self.containers():
            self.run("rm", "--force", *names, check=False)
            wait_until(lambda: not self.containers())

    def _start_service(self, stack):
        (daemon, _) = require("dockerd", "unshare")
        settings = {
            "hosts": [self.environment["DOCKER_HOST"]],
            "data-root": f"{self.folder}/data",
            "exec-root": f"{self.folder}/exec",
            "pidfile": f"{self.folder}/pid",
            "bridge": "none",
            "iptables": False,
            "ip-forward": False,
            "default-ulimits": {
                name: {"Name": name, "Soft": 1024, "Hard": 1024} for name in ("nofile", "nproc")
            },
        }
        (self.folder / "daemon.json").write_text(json.dumps(settings))
        # The daemon would use a containerd that it finds in /run, and keeps a key in /etc/docker.
        private = "mount -t tmpfs none /run && { [ ! -d /etc/docker ] || mount -t tmpfs none /etc/docker; }"
        command = ["unshare", "--mount", "--net", "sh", "-c", f'{private} && exec "$@"', "sh", daemon]
        variables = self._variables() | {"PATH": f"{os.environ['PATH']}:/usr/sbin"}
        log = self.folder / "daemon.log"
        with open(log, "wb") as output:
            service = subprocess.Popen(
                [*command, f"--config-file={self.folder}/daemon.json"],
                env=variables,
                stdout=output,
                stderr=output,
            )
        stack.callback(service.wait)
        stack.callback(service.terminate)
        wait_until(lambda: service.poll() is not None or "API listen on" in log.read_text())
        assert service.poll() is None, log.read_text()


ENGINES = {engine.name: engine for engine in (Engine, DockerEngine)}
both_clients = pytest.mark.parametrize(
    ("running_engine", "client"),
    [("podman", "docker"), ("podman", "podman"), ("docker", "docker")],
    indirect=["running_engine"],
    scope="session",
)


def _add_system(tar, tools):
    for path, source in _system_files(tuple(tools)).items():
        tar.add(os.path.realpath(source), path, recursive=False)
    for path, text in {
        "etc/passwd": "root:x:0:0::/root:/bin/sh\nserver:x:1000:1000::/tmp:/bin/sh\n",
        "etc/group": "root:x:0:\nserver:x:1000:\n",
    }.items():
        member = tarfile.TarInfo(path)
        member.size = len(text)
        tar.addfile(member, io.BytesIO(text.encode()))
    for path, mode in {"tmp": 0o1777, "root": 0o755}.items():
        member = tarfile.TarInfo(path)
        member.type, member.mode = tarfile.DIRTYPE, mode
        tar.addfile(member)


@functools.cache
def _system_files(tools):
    """Each path in the image with its source. Python keeps its place, so that a venv's links hold."""
    python = os.path.realpath(sys.executable)
    stdlib = Path(sysconfig.get_path("stdlib"))
    library = [
        str(path)
        for folder in stdlib.iterdir()
        if not UNUSED_STDLIB.search(f"/{folder.name}")
        for path in (folder, *folder.rglob("*"))
        if path.is_file() and not UNUSED_STDLIB.search(f"/{path.relative_to(stdlib)}")
    ]
    programs = {f"/bin/{tool}": shutil.which(tool) for tool in tools}
    if "env" in tools:
        programs["/usr/bin/env"] = programs["/bin/env"]
    binaries = [python, *programs.values(), *(path for path in library if path.endswith(".so"))]
    linked = subprocess.run(["ldd", *binaries], capture_output=True, text=True).stdout
    shared = map(os.path.normpath, re.findall(r"(/\S+) \(0x", linked))
    return programs | {path: path for path in (python, *library, *shared)}
