"""An HTTP server on loopback."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Seen(NamedTuple):
    path: str
    headers: dict  # names in lower case


class Web:
    """Answers what `serve`, `redirect` and `route` set up, and 404 otherwise. Lists requests in `seen`."""

    def __init__(self):
        self.seen = []
        self.closing = threading.Event()  # A route that stalls waits on this.
        self._routes = {}
        web = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                web.seen.append(Seen(self.path, {name.lower(): text for name, text in self.headers.items()}))
                with contextlib.suppress(ConnectionError):  # A client may hang up on purpose.
                    web._routes.get(self.path, lambda request: request.send_error(404))(self)

            do_CONNECT = do_GET

            def log_message(self, *_):
                """Keep the tests' output clean."""

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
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
            request.wfile.write(body)

        return self.route(path, answer)

    def redirect(self, path, location):
        return self.serve(path, b"", 302, {"Location": location})

    def close(self):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
