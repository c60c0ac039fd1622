"""The loopback server of one page's life.

The page posts a message to `exchange` and is answered, when there is more to do, with the next. It also holds
`alive` open, so that its death is noticed at once in any browser.
"""

import contextlib
import queue
import secrets
import threading
from collections.abc import Sequence
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from ciflow.backends.browser import wire
from ciflow.backends.host import HostLost
from ciflow.backends.webgpu.channel import Message

_PAGE = {path.name: path for path in (Path(__file__).parent / "page").iterdir()}
_TYPES = {".html": "text/html; charset=utf-8", ".mjs": "text/javascript"}


class PageServer(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.token = secrets.token_urlsafe(16)
        self.url = f"http://{self.host}/{self.token}/index.html"
        self.to_page: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        self.from_page: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def receive(self, seconds: float) -> Message:
        try:
            message = self.from_page.get(timeout=seconds)
        except queue.Empty:
            raise HostLost(f"no answer within {seconds:g} seconds") from None
        if message is None:
            raise HostLost("the page crashed or the browser was closed")
        return message

    def close(self) -> None:
        self.to_page.put(None)
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: PageServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # `alive` tells of a browser that has gone
            super().handle()

    def log_message(self, format: str, *args: object) -> None:
        pass

    def do_GET(self) -> None:
        route = self._route()
        if route == "alive":
            self._watch()
        elif route in _PAGE:
            self._answer(_TYPES[_PAGE[route].suffix], [_PAGE[route].read_bytes()])
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def do_POST(self) -> None:
        if self._route() != "exchange":
            self.send_error(HTTPStatus.NOT_FOUND)
            return
        length = int(self.headers["Content-Length"])
        if len(body := self.rfile.read(length)) < length:
            return
        self.server.from_page.put(wire.decode(body))
        message = self.server.to_page.get()
        self._answer("application/octet-stream", wire.encode(message or Message({"done": True})))

    def _route(self) -> str | None:
        """What follows the token. Checking Host keeps out a site whose name was pointed at this address."""
        token, _, route = self.path.removeprefix("/").partition("/")
        known = secrets.compare_digest(token.encode(), self.server.token.encode())
        return route if known and self.headers["Host"] == self.server.host else None

    def _watch(self) -> None:
        self.close_connection = True
        with contextlib.suppress(OSError):
            self.connection.recv(1)
        self.server.from_page.put(None)

    def _answer(self, content_type: str, parts: Sequence[bytes | memoryview]) -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(sum(map(len, parts))))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        for part in parts:
            self.wfile.write(part)
