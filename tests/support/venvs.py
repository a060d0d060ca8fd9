"""Small environments and catalogs on the real disk."""

import base64
import difflib
import hashlib
import os
import shutil
import sys

from patchbay._target.core.install import Install

PYTHON_VERSION = "{}.{}".format(*sys.version_info)


def numbered(count, name="line"):
    return "".join(f"{name}_{number} = {number}\n" for number in range(1, count + 1))


def as_bytes(content):
    return content.encode() if isinstance(content, str) else content


def unified(path, before, after, context=3):
    old, new = (
        "/dev/null" if text is None else f"{side}/{path}" for side, text in (("a", before), ("b", after))
    )
    lines = [(text or "").splitlines(keepends=True) for text in (before, after)]
    return "".join(difflib.unified_diff(*lines, old, new, n=context))


class Venv:
    """A working venv whose packages are installed as pip leaves them, with a true RECORD."""

    def __init__(self, root):
        self.root = root
        self.python = root / "bin/python"
        self.site = root / f"lib/python{PYTHON_VERSION}/site-packages"
        self.site.mkdir(parents=True)
        self.python.parent.mkdir()
        base = os.path.realpath(sys.executable)
        self.python.symlink_to(base)
        (root / "pyvenv.cfg").write_text(
            f"home = {os.path.dirname(base)}\nversion = {PYTHON_VERSION}.0\n"
            "include-system-site-packages = false\n"
        )
        self.ship({"vllm/a.py": numbered(40), "vllm/b.py": numbered(40, "other")})

    def ship(self, files, version="0.35.0", name="vllm"):
        """Install or upgrade a distribution. Like pip, it removes only what the old RECORD names."""
        for old in self.site.glob(f"{name}-*.dist-info"):
            for line in (old / "RECORD").read_text().splitlines():
                (self.site / line.split(",")[0]).unlink(missing_ok=True)
            shutil.rmtree(old)
        info = f"{name}-{version}.dist-info"
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        rows = []
        for path, content in {f"{name}/__init__.py": "", **files, f"{info}/METADATA": metadata}.items():
            data = as_bytes(content)
            self.write(path, data)
            hashed = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
            rows.append(f"{path},sha256={hashed},{len(data)}\n")
        self.write(f"{info}/RECORD", "".join(rows) + f"{info}/RECORD,,\n")
        if name == "vllm":
            self.version = version

    @property
    def install(self):
        site = os.fspath(self.site)
        return Install(
            site, f"{site}/vllm", os.fspath(self.python), PYTHON_VERSION, self.version, False, True
        )

    def read(self, path):
        return (self.site / path).read_bytes().decode()

    def write(self, path, content):
        (self.site / path).parent.mkdir(parents=True, exist_ok=True)
        (self.site / path).write_bytes(as_bytes(content))

    def edit(self, path, old, new):
        assert old in self.read(path)
        self.write(path, self.read(path).replace(old, new, 1))

    def contents(self, store=False):
        """Every file's bytes, less bytecode and, unless asked for, the store."""
        left_out = {"__pycache__"} if store else {"__pycache__", ".patchbay"}
        return {
            path.relative_to(self.site).as_posix(): path.read_bytes()
            for path in self.site.rglob("*")
            if path.is_file() and not left_out & set(path.relative_to(self.site).parts)
        }


class Catalog:
    def __init__(self, root):
        self.root = root
        root.mkdir()

    def diff(self, patch_id, text):
        (self.root / f"{patch_id}.patch").write_bytes(as_bytes(text))

    def folder(self, patch_id, manifest, files=None):
        for name, content in {"patch.toml": manifest, **(files or {})}.items():
            path = self.root / patch_id / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(as_bytes(content))
