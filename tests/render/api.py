"""The few routes of GitHub's REST API that labels and tags need, on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from tests.render.github import REPOSITORY


class Api(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.pull_request = None
        self.tags = {}
        self.permission = "write"
        self.read_only = False
        self.after_write = lambda: None
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, method, path, body):
        if method == "GET":
            if path == "pulls/7" and self.pull_request:
                return 200, self.pull_request
            if path == "collaborators/someone/permission":
                return 200, {"permission": self.permission}
            if (prefix := path.removeprefix("git/matching-refs/tags/")) != path:
                found = {name: sha for name, sha in self.tags.items() if name.startswith(prefix)}
                return 200, [
                    {"ref": f"refs/tags/{name}", "object": {"sha": sha}} for name, sha in found.items()
                ]
            return 404, {}
        tag = (
            body["ref"].removeprefix("refs/tags/")
            if method == "POST"
            else path.removeprefix("git/refs/tags/")
        )
        if self.read_only:
            return 403, {}
        if (tag in self.tags) == (method == "POST") or (method == "PATCH" and not body.get("force")):
            return 422, {}
        if method == "DELETE":
            del self.tags[tag]
        else:
            self.tags[tag] = body["sha"]
        self.after_write()
        return 200, {}


class _Handler(BaseHTTPRequestHandler):
    def _respond(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        status, value = 401, {}
        if self.headers["Authorization"] == "Bearer token":
            status, value = self.server.answer(
                self.command, self.path.removeprefix(f"/repos/{REPOSITORY}/"), body
            )
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())

    do_GET = do_POST = do_PATCH = do_DELETE = _respond

    def log_message(self, *_):
        pass
