"""What the page's server gives out, and to whom."""

import http.client
import socket
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from wsproto import ConnectionType, WSConnection
from wsproto.events import BytesMessage, Request

from ciflow.core.errors import BadInput
from ciflow.kernels.backends.browser.files import route_of
from ciflow.kernels.backends.browser.modules import Modules
from ciflow.kernels.backends.browser.server import PageServer, _encode
from ciflow.kernels.backends.webgpu.channel import GpuMessage

SERVED = [
    "repo/app/adapter.mjs",
    "repo/dist/kernels.wasm",
    "repo/node_modules/.pnpm/a@1/node_modules/a/index.js",
    "node_modules/hoisted/index.js",
]
WITHHELD = [
    "outside.txt",
    "repo-other/file.txt",
    "repo/.env",
    "repo/.git/config",
    "repo/app/.env.local",
    "repo/.pnpm/file.js",
    "repo/node_modules/.cache/file.js",
    "repo/node_modules/.pnpm/a@1/.npmrc",
]


@pytest.fixture
def home(tmp_path):
    """Below a dot folder, as a project may well be."""
    folder = tmp_path.resolve() / ".work"
    for name in SERVED + WITHHELD:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    (folder / "repo/app/out.txt").symlink_to(folder / "outside.txt")
    (folder / "repo/app/env.txt").symlink_to(folder / "repo/.env")
    return folder


@pytest.fixture
def server(home):
    with closing(PageServer(Modules(home / SERVED[0], home / "repo/app", {}, shipped=False))) as server:
        yield server


def ask(server, path, method="GET", **headers):
    with closing(http.client.HTTPConnection(*server.server_address)) as connection:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return response.read().decode() if response.status == 200 else response.status


def test_it_listens_on_loopback_with_a_token_of_its_own(server):
    assert server.socket.getsockname()[0] == "127.0.0.1"
    with closing(PageServer()) as other:
        assert "ciflow" in ask(other, f"/{other.token}/index.html")
        assert ask(other, f"/{server.token}/index.html") == 404


def test_the_token_and_the_host_are_checked(server, home):
    route = route_of(home / SERVED[0])
    assert ask(server, f"/{server.token}/{route}?v=1") == SERVED[0]
    assert ask(server, f"/{route}") == 404
    assert ask(server, f"/{server.token}/{route}", Host="other.example") == 404
    assert ask(server, "/wrong/post", "POST") == 404
    assert server.from_page.empty()


def test_only_the_project_and_its_packages_are_served(server, home):
    def get(name):
        return ask(server, f"/{server.token}/{route_of(home)}/{name}")

    assert [get(name) for name in SERVED] == SERVED
    detours = ["repo/../outside.txt", "repo/%2e%2e/outside.txt", "repo/%2eenv", "repo/app/", "repo/a%00b"]
    for name in [*WITHHELD, *detours, "repo/app/out.txt", "repo/app/env.txt"]:
        assert get(name) == 404, name


def test_a_second_page_cannot_join_a_run(server, monkeypatch):
    monkeypatch.setattr("ciflow.kernels.backends.browser.server._CLAIM_SECONDS", 0.01)
    with closing(http.client.HTTPConnection(*server.server_address)) as first:
        first.request("POST", f"/{server.token}/alive")
        with first.getresponse() as held:
            assert held.status == 200
            assert ask(server, f"/{server.token}/alive", "POST") == 409


@pytest.mark.parametrize(
    ("name", "value"), [("CIFLOW_PORT", "eighty"), ("CIFLOW_ORIGIN", "http://plain.example")]
)
def test_a_wrong_setting_is_named(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(BadInput, match=name):
        PageServer()


def test_a_message_on_the_socket_arrives_whole_before_its_receipt(server):
    assert ask(server, f"/{server.token}/socket") == 400
    assert ask(server, "/wrong/socket") == 404
    data = b"".join(_encode(GpuMessage({"n": 1}, [bytes(range(256)) * 1000])))
    page = WSConnection(ConnectionType.CLIENT)
    with socket.create_connection(server.server_address, timeout=60) as connection:

        def answer_to(*events):
            connection.sendall(b"".join(map(page.send, events)))
            while not (answer := next(page.events(), None)):
                page.receive_data(connection.recv(1000))
            return answer

        answer_to(Request(urlsplit(server.url).netloc, f"/{server.token}/socket"))
        answer_to(BytesMessage(data[:5], message_finished=False), BytesMessage(data[5:]))
        message = server.from_page.get_nowait()
    assert (message.head, message.blobs) == ({"n": 1}, [bytes(range(256)) * 1000])
