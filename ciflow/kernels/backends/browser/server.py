"""The loopback server that hands the test page its work.

The page posts its answers to `post`, or sends small ones on the WebSocket `socket`, and asks `next` for more
work. It also holds `alive` open, so that its crash is noticed at once in any browser.

A message is the length of its JSON, the JSON, then each blob. Every part starts on a multiple of 8, so that a
typed array can view a blob in place. page/wire.mjs is the other end.
"""

import contextlib
import html
import json
import os
import queue
import secrets
import select
import socketserver
import threading
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from wsproto import ConnectionType, WSConnection
from wsproto.events import AcceptConnection, BytesMessage, CloseConnection
from wsproto.utilities import RemoteProtocolError

from ciflow.core.errors import BadInput, CannotRun, CiflowError
from ciflow.kernels.backends.browser.files import path_of, route_of
from ciflow.kernels.backends.browser.modules import Modules, is_script, with_help
from ciflow.kernels.backends.host import HostLost, HostSilent
from ciflow.kernels.backends.webgpu.channel import GpuMessage

PAGE_FILES = {path.name: path for path in (Path(__file__).parent / "page").iterdir()}
_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".json": "application/json",
    ".mjs": "text/javascript; charset=utf-8",
    ".wasm": "application/wasm",
}
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",  # the URL holds the token
    # Isolation gives a threaded WASM build its SharedArrayBuffer.
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Embedder-Policy": "require-corp",
}
_WRAPPERS = "commonjs/"
"""What the route of the ES module for a CommonJS file starts with."""
_ALIGNMENT = 8
_READ_BYTES = 1 << 16
_CLAIM_SECONDS = 5
_QUIET_SECONDS = 15
"""Browsers and proxies drop a request that stays silent for long."""


def public_origin() -> str | None:
    """The HTTPS proxy through which a device that cannot reach this loopback comes in."""
    if not (origin := os.environ.get("CIFLOW_ORIGIN", "").strip().rstrip("/").lower()):
        return None
    if not origin.startswith("https://") or urlsplit(origin).path or not _port():
        raise BadInput(
            f"CIFLOW_ORIGIN={origin} is not an HTTPS address without a path, or CIFLOW_PORT is not set",
            "set CIFLOW_ORIGIN to the proxy's https://HOST[:PORT], and CIFLOW_PORT to its target port",
        )
    return origin


def public_url(url: str) -> str | None:
    """The page as another device reaches it, if the user has set up a proxy."""
    origin = public_origin()
    return origin + urlsplit(url).path if origin else None


def _port() -> int:
    given = os.environ.get("CIFLOW_PORT", "").strip() or "0"
    if not given.isdecimal() or int(given) > 65_535:
        raise BadInput(f"CIFLOW_PORT is {given}, which is not a port number")
    return int(given)


def _encode(message: GpuMessage) -> list[bytes | memoryview]:
    text = json.dumps({"head": message.head, "sizes": [len(blob) for blob in message.blobs]}).encode()
    parts: list[bytes | memoryview] = [len(text).to_bytes(_ALIGNMENT, "little")]
    for part in (text, *message.blobs):
        parts += [part, bytes(-len(part) % _ALIGNMENT)]
    return parts


def _decode(data: bytes) -> GpuMessage:
    length = int.from_bytes(data[:_ALIGNMENT], "little")
    offset = _ALIGNMENT + length
    envelope = json.loads(data[_ALIGNMENT:offset])
    blobs = []
    for size in envelope["sizes"]:
        offset += -offset % _ALIGNMENT
        blobs.append(memoryview(data)[offset : offset + size])
        offset += size
    return GpuMessage(envelope["head"], blobs)


def _worker_script(start: Mapping[str, str]) -> bytes:
    """What a library's worker runs in place of its own script. page/workers.mjs asks for it."""
    template = "start-module.mjs" if start.get("type") == "module" else "start-classic.js"
    text = PAGE_FILES[template].read_text("utf-8")
    for name in ("watcher", "script"):
        text = text.replace(f'"{{{{ {name} }}}}"', json.dumps(start[name]))
    return text.encode()


# Not HTTPServer, which looks up its own name as it starts: on macOS that can take half a minute.
class PageServer(socketserver.ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = os.name == "posix"
    request_queue_size = 64

    def __init__(self, modules: Modules | None = None) -> None:
        origin = public_origin()
        try:
            super().__init__(("127.0.0.1", _port()), _Handler)
        except OSError as error:
            message = f"cannot serve the test page on 127.0.0.1:{_port()}: {error.strerror}"
            raise CannotRun(message, "set CIFLOW_PORT to a free port, or unset it") from error
        port = self.server_address[1]
        self.hosts = {f"127.0.0.1:{port}", f"localhost:{port}"}
        if origin:
            self.hosts.add(urlsplit(origin).netloc)
        self.token = secrets.token_urlsafe(16)
        self.url = f"http://127.0.0.1:{port}/{self.token}/index.html"
        self.modules = modules
        self.refused: list[str] = []
        """The files that the page could not get, each with the reason."""
        self.wrappers: dict[str, str] = {}
        """The ES modules that the page has made for CommonJS files, by the path of each file's URL."""
        self.claim = threading.Lock()
        self.to_page: queue.SimpleQueue[GpuMessage] = queue.SimpleQueue()
        self.from_page: queue.SimpleQueue[GpuMessage | None] = queue.SimpleQueue()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def file_url(self, path: Path) -> str:
        return f"/{self.token}/{route_of(path)}"

    def index(self) -> bytes:
        page = PAGE_FILES["index.html"].read_text("utf-8")
        folder = base = f"/{self.token}/"
        imports = {}
        if self.modules:
            folder = f"{self.file_url(self.modules.entry.parent)}/"
            imports = self.modules.import_map(self.file_url, lambda path: base + _WRAPPERS + route_of(path))
        page = page.replace("{{ folder }}", html.escape(folder)).replace("{{ base }}", base)
        return page.replace("{{ imports }}", json.dumps(imports).replace("<", "\\u003c")).encode()

    def deliver(self, data: bytes) -> None:
        message = _decode(data)
        if "wrappers" in message.head:
            self.wrappers = message.head["wrappers"]
        else:
            self.from_page.put(message)

    def receive(self, seconds: float) -> GpuMessage:
        try:
            message = self.from_page.get(timeout=seconds)
        except queue.Empty:
            raise HostSilent(seconds) from None
        if message is None:
            raise HostLost("the page crashed or the browser was closed")
        return message

    def close(self) -> None:
        self.to_page.put(GpuMessage({"done": True}))
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: PageServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # `alive` reports a browser that has gone
            super().handle()

    def log_message(self, format: str, *args: object) -> None:
        pass

    def do_GET(self) -> None:
        route = self._route()
        wrapped = self.path.replace(_WRAPPERS, "", 1)
        if route and (start := parse_qs(urlsplit(self.path).query).get("ciflow-worker")):
            self._answer(".js", [_worker_script(json.loads(start[-1]))])
        elif route == "index.html":
            self._answer(".html", [self.server.index()])
        elif route == "socket":
            self._read_socket()
        elif route in PAGE_FILES:
            self._answer(PAGE_FILES[route].suffix, [PAGE_FILES[route].read_bytes()])
        elif route.startswith(_WRAPPERS) and wrapped in self.server.wrappers:
            self._answer(".mjs", [self.server.wrappers[wrapped].encode()])
        elif route.startswith("files/") and self.server.modules:
            self._file(self.server.modules, path_of(route))
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def do_POST(self) -> None:
        route, length = self._route(), self.headers.get("Content-Length", "0")
        if route == "alive":
            self._watch()
        elif route == "next":
            try:
                message = self.server.to_page.get(timeout=_QUIET_SECONDS)
            except queue.Empty:
                message = GpuMessage({"wait": True})
            self._answer("", _encode(message))
        elif route == "post" and length.isdecimal():
            body = self.rfile.read(int(length))
            if len(body) == int(length):
                self.server.deliver(body)
                self._answer("", [])
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def _route(self) -> str:
        """What follows the token. Checking Host keeps out a site whose name was pointed at this address."""
        token, _, route = self.path.partition("?")[0].removeprefix("/").partition("/")
        known = secrets.compare_digest(token.encode(), self.server.token.encode())
        return route if known and self.headers.get("Host", "").lower() in self.server.hosts else ""

    def _file(self, modules: Modules, path: Path) -> None:
        found = modules.files.find(path)
        if isinstance(found, str):
            self._refuse(f"{modules.display_path(path)} {found}")
            return
        is_run = is_script(found) and self.headers.get("Sec-Fetch-Dest") != "empty"  # as it is for fetch()
        try:
            data = modules.script(found, self.server.file_url) if is_run else found.read_bytes()
        except CiflowError as error:
            self._refuse(with_help(error))
        except OSError as error:
            self._refuse(f"{modules.display_path(path)} cannot be read ({error.strerror})")
        else:
            self._answer(".js" if is_run else found.suffix.lower(), [data])

    def _refuse(self, reason: str) -> None:
        self.server.refused.append(reason)
        self.send_error(HTTPStatus.NOT_FOUND)

    def _read_socket(self) -> None:
        """Answers each message with an empty one."""
        self.close_connection = True
        socket, parts = WSConnection(ConnectionType.SERVER), []
        headers = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in self.headers.items()]
        try:
            socket.initiate_upgrade_connection(headers, self.path)
        except RemoteProtocolError:
            self.send_error(HTTPStatus.BAD_REQUEST)
            return
        self.wfile.write(socket.send(AcceptConnection()))
        while data := self.connection.recv(_READ_BYTES):
            socket.receive_data(data)
            for event in socket.events():
                if isinstance(event, CloseConnection):
                    return
                if isinstance(event, BytesMessage):
                    parts.append(event.data)
                    if event.message_finished:
                        self.server.deliver(b"".join(parts))
                        parts.clear()
                        self.wfile.write(socket.send(BytesMessage(b"")))

    def _watch(self) -> None:
        # Two pages would answer each other's batches. One that reloads waits here for its former self.
        if not self.server.claim.acquire(timeout=_CLAIM_SECONDS):
            self.send_error(HTTPStatus.CONFLICT)
            return
        self.close_connection = True
        with contextlib.suppress(OSError):
            self._begin("")
            self.end_headers()
            self.wfile.write(bytes(2048))  # some browsers hold a response back until they can sniff it
            while not select.select([self.connection], [], [], _QUIET_SECONDS)[0]:
                self.wfile.write(b"\0")
        self.server.from_page.put(None)
        self.server.claim.release()

    def _begin(self, suffix: str) -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", _TYPES.get(suffix, "application/octet-stream"))
        for name, value in _HEADERS.items():
            self.send_header(name, value)

    def _answer(self, suffix: str, parts: Sequence[bytes | memoryview]) -> None:
        self._begin(suffix)
        self.send_header("Content-Length", str(sum(map(len, parts))))
        self.end_headers()
        for part in parts:
            self.wfile.write(part)
