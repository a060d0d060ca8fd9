"""A package index on loopback, with small wheels of vLLM."""

import base64
import hashlib
import io
import os
import zipfile
from urllib.parse import quote

from tests.support.venvs import as_bytes
from tests.support.web import Web


def wheel_bytes(version, files, unrecorded=None):
    """`unrecorded` members are added, or replace a file, after RECORD was made."""
    info = f"vllm-{version}.dist-info"
    members = {
        "vllm/__init__.py": "",
        **files,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: vllm\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: cp38-abi3-linux_x86_64\n",
    }
    rows = ""
    for path, content in members.items():
        hashed = base64.urlsafe_b64encode(hashlib.sha256(as_bytes(content)).digest()).rstrip(b"=").decode()
        rows += f"{path},sha256={hashed},{len(as_bytes(content))}\n"
    members = {**members, f"{info}/RECORD": f"{rows}{info}/RECORD,,\n", **(unrecorded or {})}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, content in members.items():
            archive.writestr(path, content)
    return buffer.getvalue()


class Index(Web):
    """While it is open it is the only index that pip knows of, and uv knows of none."""

    def __init__(self, monkeypatch, tls=None):
        super().__init__(tls)
        self.address = f"{self.url}/simple"
        self._links = []
        for name in list(os.environ):
            if name.startswith(("PIP_", "UV_")) or name.lower().endswith("_proxy"):
                monkeypatch.delenv(name)
        monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
        monkeypatch.setenv("PIP_INDEX_URL", self.address)
        monkeypatch.setenv("PIP_RETRIES", "0")

    def publish(self, version, files=None, platform="manylinux_2_28_x86_64", content=None, ranges=True):
        """Returns the wheel's path on the server."""
        content = content or wheel_bytes(version, files or {})
        return self.offer(f"vllm-{version}-cp38-abi3-{platform}.whl", content, ranges=ranges)

    def offer(self, name, content, attributes="", ranges=True):
        name = quote(name)
        (self.serve_in_ranges if ranges else self.serve)(f"/{name}", content)
        checksum = hashlib.sha256(content).hexdigest()
        self._links.append(f'<a href="/{name}#sha256={checksum}" {attributes}>{name}</a>')
        page = f"<!DOCTYPE html><html><body>{''.join(self._links)}</body></html>"
        self.serve("/simple/vllm/", page, headers={"Content-Type": "text/html"})
        return f"/{name}"

    def withdraw_all(self):
        self._links.clear()
        self.serve("/simple/vllm/", "", status=404)
        self.seen.clear()

    @property
    def downloads(self):
        """A path for each time that a wheel was opened, whole or by ranges."""
        openings = [seen for seen in self.seen if seen.headers.get("range") in (None, "bytes=0-0")]
        return [seen.path for seen in openings if seen.path.endswith(".whl")]
