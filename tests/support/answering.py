"""A small stand-in for `vllm serve` that really starts, crashes and answers, and patches for it."""

import contextlib
import json
import os
import socket
import subprocess
import urllib.request

import psutil

from tests.support.programs import wait_until
from tests.support.venvs import numbered, unified

MODEL = "vllm/model.py"
GOOD = numbered(20) + '\n\ndef answer():\n    return "Paris"\n'
MAIN = """\
import argparse, http.server, json, os, signal, socket, socketserver, ssl, subprocess, sys, time, traceback

def note(event):
    if "EVENTS" in os.environ:
        with open(os.environ["EVENTS"], "a") as events:
            events.write(f"{event} {'worker' if options.headless else 'head'}\\n")

parser = argparse.ArgumentParser()
for name in ("--port", "--uds", "--api-key", "--ssl-certfile", "--config"):
    parser.add_argument(name)
parser.add_argument("--headless", action="store_true")
options, _ = parser.parse_known_args()
if options.config:
    for line in open(options.config):
        name, _, value = line.partition(": ")
        setattr(options, name.replace("-", "_"), value.split()[0].strip("'"))
key = options.api_key or os.environ.get("VLLM_API_KEY")
signal.signal(signal.SIGTERM, lambda *_: (note("stop"), os._exit(0)))
print("non-default args:", {"api_key": [key]}, "and again", key, flush=True)
note("start")
from vllm import model
if "WORKER" in os.environ:
    subprocess.Popen(["sleep", "600"])
while options.headless or (model.line_1 == "slow" and not os.path.exists(os.environ["GO"])):
    time.sleep(0.05)

class Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body):
        if key and self.headers["Authorization"] != f"Bearer {key}":
            status, body = 401, {}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_GET(self):
        self.reply(200, {"data": [{"id": "small"}]})

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        if self.path != os.environ.get("ROUTE", "/v1/completions"):
            return self.reply(404, {"detail": "Not Found"})
        try:
            text = model.answer()
        except Exception:
            self.reply(500, {"error": {"message": "The engine failed."}})
            return traceback.print_exc()
        is_text = self.path == "/v1/completions"
        self.reply(200, {"choices": [{"text": text}]} if is_text else {"data": [{"embedding": [len(text)]}]})

if options.uds:
    server = socketserver.UnixStreamServer(options.uds, Handler)
else:
    socketserver.TCPServer.allow_reuse_address = True
    server = socketserver.TCPServer(("127.0.0.1", int(options.port or 8000)), Handler)
if options.ssl_certfile:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(options.ssl_certfile)
    server.socket = context.wrap_socket(server.socket, server_side=True)
print("listening", flush=True)
server.serve_forever()
"""
PATCHES = {
    "lyon": GOOD.replace("Paris", "Lyon"),
    "harmless": GOOD.replace("line_5 = 5", "line_5 = 50"),
    "crash": GOOD.replace("line_10 = 10", "line_10 = {}['head_sise']"),
    "fails-requests": GOOD.replace('"Paris"', "{}['head_sise']"),
    "slow": GOOD.replace("line_1 = 1\n", "line_1 = 'slow'\n"),
    "worker-crash": GOOD.replace("line_15 = 15", "assert '--headless' not in __import__('sys').argv"),
}
ASK = """\
import json, sys, urllib.request as u
headers = {"Authorization": "Bearer " + sys.argv[2]}
request = u.Request(f"http://127.0.0.1:{sys.argv[1]}/v1/completions", b"{}", headers)
print(json.load(u.build_opener(u.ProxyHandler({})).open(request))["choices"][0]["text"])
"""


def install(venv, catalog, python=None):
    venv.ship({MODEL: GOOD})
    (venv.root / "bin/vllm").write_text(f"#!{python or venv.python} -B\n{MAIN}")
    (venv.root / "bin/vllm").chmod(0o755)
    for name, text in PATCHES.items():
        catalog.diff(name, unified(MODEL, GOOD, text, context=1))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class PlainServer:
    """The stand-in as a process on this machine. On exit it ends all that runs in its folder."""

    def __init__(self, venv):
        self.venv, self.port = venv, free_port()
        self.folder = venv.root.parent / "work"
        self.folder.mkdir()
        self.log = self.folder / "log"
        self.command = f"{venv.root}/bin/vllm serve small --port {self.port}"
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        for process in self._started:
            process.wait()

    def start(self, options="", script="exec {} >>log 2>&1", **variables):
        line = script.format(f"{self.command} {options}")
        variables = {"PATH": os.environ["PATH"], "GO": f"{self.folder}/go", **variables}
        self._started.append(
            subprocess.Popen(["sh", "-c", line], env=variables, cwd=self.folder, start_new_session=True)
        )
        sign = "non-default" if "--headless" in options else "listening"
        wait_until(lambda: self.log.exists() and sign in self.log.read_text())
        return self

    def processes(self):
        return [found for found in psutil.process_iter(["cwd"]) if found.info["cwd"] == str(self.folder)]

    def process(self):
        """The one live server, or None."""
        script = [f"{self.venv.root}/bin/vllm"]
        found = [
            process
            for process in psutil.process_iter(["cwd", "cmdline"])
            if process.info["cwd"] == str(self.folder) and (process.info["cmdline"] or [])[2:3] == script
        ]
        assert len(found) <= 1
        return found[0] if found else None

    def answer(self, key=""):
        url, headers = f"http://127.0.0.1:{self.port}/v1/completions", {"Authorization": f"Bearer {key}"}
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with contextlib.suppress(OSError), opener.open(urllib.request.Request(url, b"{}", headers)) as reply:
            return json.load(reply)["choices"][0]["text"]
        return None
