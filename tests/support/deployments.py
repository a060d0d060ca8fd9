"""A container as operators deploy one: with mounts, and a start that runs something before the server."""

from tests.support.command import run_patchbay
from tests.support.containers import SITE
from tests.support.programs import wait_until
from tests.support.venvs import Catalog, numbered, unified

SHIPPED = numbered(40)
NAMES = ("a", "b", "c", "d", "e", "models/f", "models/g")
SERVER = """\
import signal, sys
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
from vllm import a
print(f"INFO 01-01 00:00:00 serving {a.line_5} {a.line_20}", flush=True)
signal.pause()
"""
RELEASE = {"vllm/entrypoints/serve.py": SERVER, **{f"vllm/{name}.py": SHIPPED for name in NAMES}}


def with_line(number, value):
    return SHIPPED.replace(f"line_{number} = {number}\n", f"line_{number} = {value}\n")


class Deployment:
    def __init__(self, engine, image, folder, name="srv"):
        self.engine, self.image, self.folder, self.name = engine, image, folder, name
        self.target = f"{engine.name}:{name}"
        self.options, self.start = [], "true"
        self.catalog = Catalog(folder / f"catalog-of-{name}")
        self.catalog.diff("five", unified("vllm/a.py", SHIPPED, with_line(5, 55)))
        self.catalog.diff("twenty", unified("vllm/a.py", SHIPPED, with_line(20, 22)))
        self.catalog.diff("bad", unified("vllm/a.py", SHIPPED, with_line(30, "{}['head_sise']")))

    def put(self, path, text):
        (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / path).write_text(text)
        return self.folder / path

    def mount(self, path, place):
        """Mounts a path of the folder read-only. A relative `place` is in site-packages."""
        place = place if place.startswith("/") else f"{SITE}/{place}"
        self.options.append(f"--volume={self.folder / path}:{place}:ro")

    def build(self, steps):
        """Adds these lines of a Dockerfile to its image."""
        self.put("context/Dockerfile", f"FROM {self.image}\n{steps}\n")
        self.image += "-built"
        layers = (
            ["--layers", "--ulimit=nofile=1024:1024", "--ulimit=nproc=1024:1024"]
            if self.engine.name == "podman"
            else []
        )
        self.engine.run("build", *layers, "--network=none", f"--tag={self.image}", self.folder / "context")

    def recreate(self, is_served=True):
        self.engine.run("stop", "-t", "0", self.name, check=False)
        self.engine.run("rm", "--force", self.name, check=False)
        command = ("bash", "-c", f"{self.start} && exec python -m vllm.entrypoints.serve --api-key hunter22")
        flags = ("--detach", "--network=none", f"--name={self.name}", *self.options)
        self.engine.run("run", *flags, self.image, *command)
        return self.served() if is_served else None

    def served(self):
        """The two numbers that the server found in vllm/a.py."""
        lines = wait_until(
            lambda: self.engine.run("logs", self.name).splitlines()[-1:] if self._is_up() else []
        )
        return tuple(map(int, lines[0].split()[-2:]))

    def _is_up(self):
        return "serving" in self.engine.run("logs", self.name)

    def shell(self, script):
        return self.engine.run("exec", self.name, "sh", "-c", f"cd {SITE}/vllm && {script}")

    def read(self, path):
        return self.shell(f"cat ../{path}")

    def patchbay(self, *words):
        return run_patchbay("--on", self.target, "--patches", self.catalog.root, *words)

    def origins(self):
        files = self.patchbay("audit", "--json").ok().json["environments"][0]["files"]
        return {file["path"].removeprefix("vllm/"): file["origin"] for file in files}
