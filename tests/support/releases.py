"""Published vLLM releases, fetched once with pip, for tests marked `real`."""

import os
import re
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

from packaging.requirements import Requirement

from tests.support.cache import CACHE, built_once, locked, run_as_operator
from tests.support.interpreters import real_python
from tests.support.venvs import Venv

RELEASES = (
    *("0.11.2", "0.12.0", "0.13.0", "0.14.1", "0.15.0", "0.16.0", "0.17.1", "0.18.1", "0.19.1"),
    *("0.20.2", "0.21.0", "0.22.1", "0.23.0", "0.24.0", "0.25.1", "0.26.0", "0.27.1"),
    *(f"0.{minor}.0" for minor in range(28, 37)),
)
WHEELS = CACHE / "wheels"
PLATFORMS = ("manylinux1", "manylinux_2_24", "manylinux_2_28", "manylinux_2_31", "manylinux_2_35")
COMPILED = re.compile(r"\.(so(\.\d+)*|cubin)$")
LARGE_BYTES = 4 << 20

CPU_RELEASE, CPU_PYTHON, CPU_TORCH = "0.32.0", "3.11", "torch==2.13.0"
GPU_ONLY = re.compile(
    "torch|nvidia|flashinfer|tilelang|quack|tokenspeed|humming|fastsafetensors|instanttensor|pynvvideocodec",
    re.IGNORECASE,
)
CPU_IMPORTS = "import vllm.model_executor.model_loader, vllm.model_executor.models.deepseek_v2"


class Release(Venv):
    """A venv that holds a real release. Its constructor only names the parts."""

    def __init__(self, root, version, python_version):
        self.root, self.version, self.python_version = Path(root), version, python_version
        self.python = self.root / "bin/python"
        self.site = self.root / f"lib/python{python_version}/site-packages"

    @property
    def install(self):
        return super().install._replace(python_version=self.python_version)

    def link_interpreter(self, python):
        self.site.mkdir(parents=True, exist_ok=True)
        self.python.parent.mkdir()
        self.python.symlink_to(python)
        (self.root / "pyvenv.cfg").write_text(
            f"home = {os.path.dirname(python)}\nversion = {self.python_version}.0\n"
            "include-system-site-packages = false\n"
        )


def release_wheel(version):
    """The path of that release's x86_64 wheel. Never write to it."""
    with locked(f"vllm-{version}"):
        WHEELS.mkdir(exist_ok=True)
        if not any(WHEELS.glob(f"vllm-{version}-*.whl")):
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                run_as_operator(
                    *(sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:"),
                    *(f"--platform={platform}_x86_64" for platform in PLATFORMS),
                    *("--python-version=3.12", f"--dest={scratch}", f"vllm=={version}"),
                )
                (fetched,) = Path(scratch).iterdir()
                fetched.rename(WHEELS / fetched.name)
        return next(WHEELS.glob(f"vllm-{version}-*.whl"))


def release_requirements(version):
    """What that release requires here, without its extras."""
    with zipfile.ZipFile(release_wheel(version)) as wheel:
        metadata = wheel.read(f"vllm-{version}.dist-info/METADATA").decode()
    required = map(Requirement, re.findall(r"^Requires-Dist: (.*)$", metadata, re.MULTILINE))
    here = {"extra": "", "python_version": CPU_PYTHON}
    return [each for each in required if each.marker is None or each.marker.evaluate(here)]


def install_release(version, folder, whole=False):
    """A new venv at `folder` with that release. Unless `whole`, files and RECORD omit compiled libraries."""
    release = Release(folder, version, "{}.{}".format(*sys.version_info))
    release.link_interpreter(os.path.realpath(sys.executable))
    _unpack(release, whole)
    return release


def cpu_vllm(folder=None):
    """A vLLM that really imports, on the CPU.

    With `folder`, the test's own writable copy there. Without, the shared one, which is only to be read.
    """
    shared = Release(built_once(f"cpu-vllm-{CPU_RELEASE}", _build_cpu_vllm), CPU_RELEASE, CPU_PYTHON)
    return shared if folder is None else copy_of(shared, folder)


def cpu_dependencies():
    """A shared venv with all that vLLM needs on the CPU, and no vLLM."""
    folder = built_once(f"cpu-dependencies-{CPU_RELEASE}", _build_cpu_dependencies)
    return Release(folder, CPU_RELEASE, CPU_PYTHON)


def copy_of(shared, folder):
    own = Release(folder, shared.version, shared.python_version)
    shutil.copytree(shared.site, own.site, copy_function=_copy_or_link)
    own.link_interpreter(os.path.realpath(shared.python))
    return own


def _unpack(release, whole):
    with zipfile.ZipFile(release_wheel(release.version)) as wheel:
        members = [
            member
            for member in wheel.infolist()
            if whole or not (COMPILED.search(member.filename) or member.file_size > LARGE_BYTES)
        ]
        for member in members:
            path = wheel.extract(member, release.site)
            if member.external_attr >> 16 & 0o100:
                os.chmod(path, 0o755)
    kept = {member.filename for member in members}
    record = release.site / f"vllm-{release.version}.dist-info/RECORD"
    rows = record.read_bytes().splitlines(keepends=True)
    record.write_bytes(b"".join(row for row in rows if row.decode().rsplit(",", 2)[0].strip('"') in kept))


def _build_cpu_dependencies(folder):
    run_as_operator(real_python(CPU_PYTHON), "-m", "venv", folder)
    wanted = [each for each in release_requirements(CPU_RELEASE) if not GPU_ONLY.match(each.name)]
    run_as_operator(folder / "bin/python", "-m", "pip", "install", CPU_TORCH)
    run_as_operator(folder / "bin/python", "-m", "pip", "install", CPU_TORCH, *wanted)


def _build_cpu_vllm(folder):
    """vLLM alone, with a .pth that leads to its dependencies, so that a copy of it is small."""
    dependencies = cpu_dependencies()
    release = Release(folder, CPU_RELEASE, CPU_PYTHON)
    release.link_interpreter(os.path.realpath(dependencies.python))
    _unpack(release, whole=True)
    release.write("dependencies.pth", f"{dependencies.site}\n")
    # Proves the build, and leaves the bytecode that makes every copy import quickly.
    run_as_operator(release.python, "-I", "-c", CPU_IMPORTS)


def _copy_or_link(source, destination):
    """Only large binaries are shared, so a test that writes source in place cannot spoil the cache."""
    if os.path.getsize(source) <= LARGE_BYTES:
        shutil.copy2(source, destination)
    elif os.stat(source).st_dev == os.stat(os.path.dirname(destination)).st_dev:
        os.link(source, destination)
    else:
        os.symlink(source, destination)
