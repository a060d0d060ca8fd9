"""An HTTP server on loopback."""

import contextlib
import re
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from tests.support.programs import require


class Seen(NamedTuple):
    path: str
    headers: dict  # names in lower case


def self_signed(folder, name):
    """A server's TLS context for 127.0.0.1, and the path of its certificate, which also holds its key."""
    pem = folder / f"{name}.pem"
    request = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} -days 1"
    extensions = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    command = [*require("openssl"), *request.split(), *extensions, "-keyout", pem, "-out", pem]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    return context, str(pem)


class Web:
    """Answers what `serve`, `redirect` and `route` set up, and 404 otherwise. Lists requests in `seen`."""

    def __init__(self, tls=None):
        self.seen = []
        self.sent = 0
        self.closing = threading.Event()  # A route that stalls waits on this.
        self._routes = {}
        web = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                web.seen.append(Seen(self.path, {name.lower(): text for name, text in self.headers.items()}))
                with contextlib.suppress(ConnectionError):  # A client may hang up on purpose.
                    web._routes.get(self.path, lambda request: request.send_error(404))(self)

            do_CONNECT = do_HEAD = do_GET

            def log_message(self, *_):
                """Keep the tests' output clean."""

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def route(self, path, answer):
        """Have `answer(request)` reply by hand. Returns the URL."""
        self._routes[path] = answer
        return self.url + path

    def serve(self, path, body, status=200, headers=None):
        """Returns the URL. A header set to None is left out."""
        body = body.encode() if isinstance(body, str) else body

        def answer(request):
            request.send_response(status)
            for name, text in {"Content-Length": len(body), **(headers or {})}.items():
                if text is not None:
                    request.send_header(name, str(text))
            request.end_headers()
            if request.command != "HEAD":
                request.wfile.write(body)

        return self.route(path, answer)

    def serve_in_ranges(self, path, body):
        """As `serve`, but it heeds a Range header. `sent` counts the bytes."""

        def answer(request):
            asked = re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("Range", ""))
            part = body[int(asked[1]) : int(asked[2]) + 1] if asked else body
            self.sent += len(part)
            request.send_response(206 if asked else 200)
            if asked:
                request.send_header("Content-Range", f"bytes {asked[1]}-{asked[2]}/{len(body)}")
            request.send_header("Content-Length", str(len(part)))
            request.end_headers()
            if request.command != "HEAD":
                request.wfile.write(part)

        return self.route(path, answer)

    def redirect(self, path, location):
        return self.serve(path, b"", 302, {"Location": location})

    def intercept(self, path, answer):
        """Has `answer(request)` go before the route of `path`. It may return (status, headers) to send."""
        usual = self._routes[path]

        def first(request):
            if not (reply := answer(request)):
                return usual(request)
            request.send_response(reply[0])
            for name, text in {"Content-Length": "0", **reply[1]}.items():
                request.send_header(name, text)
            return request.end_headers()

        return self.route(path, first)

    def close(self):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
