"""How a request gets to the server, and as whom."""

import asyncio
import json
import socket
import ssl
import sys
import time
from base64 import b64encode
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from itertools import count
from threading import Thread
from urllib.parse import parse_qsl, urlsplit

import pytest
import yaml

from gangline.kube.client import Client
from gangline.kube.credentials import Credentials, Login
from tests.kube.wire import HANG_UP, OK, Server, Tunnel, client_of, failure, reply, talk


async def test_a_request_has_its_prefix_query_headers_and_body():
    params = {"fieldSelector": "spec.nodeName!=", "continue": "a+b/c= &é"}
    async with (
        Server(OK, OK) as server,
        client_of(f"{server.url}/k8s/c-1", authorization="Bearer t") as client,
    ):
        await client.request("PATCH", "/a b/é/%2F/5%?x=1", {"k": "é"}, "text/odd", params)
        await client.request("POST", "/", headers={"Accept-Encoding": "gzip"})
    first, second = server.heard
    method, target, _ = first.line.split(" ")
    assert (method, urlsplit(target).path) == ("PATCH", "/k8s/c-1/a%20b/%C3%A9/%2F/5%25")
    assert dict(parse_qsl(urlsplit(target).query)) == {"x": "1", **params}
    assert json.loads(first.body) == {"k": "é"}
    wanted = {"Host": server.address, "Authorization": "Bearer t", "Content-Type": "text/odd"}
    assert first.headers.items() >= {**wanted, "Accept-Encoding": "identity"}.items()
    assert first.headers["User-Agent"].startswith("gangline/")
    assert second.headers.items() >= {"Content-Length": "0", "Accept-Encoding": "gzip"}.items()


async def test_a_line_break_cannot_begin_a_header():
    async with talk(OK) as (server, client):
        for value in ("a\r\nEvil: 1", "a\nEvil: 1", "a\r"):
            error = await failure(client.request("GET", "/", headers={"Token": value}))
            assert "line break" in str(error)
        await client.get("/a\r\nEvil: 1")
    assert [each.line for each in server.heard] == ["GET /a%0D%0AEvil:%201 HTTP/1.1"]


@pytest.mark.parametrize("url", ["127.0.0.1:1", "ftp://127.0.0.1", "https://", "http://[::1", ""])
async def test_a_url_that_is_no_server_s_is_explained(url):
    async with client_of(url) as client:
        assert "the server's URL" in str(await failure(client.get("/")))


async def test_a_password_in_the_url_is_sent():
    async with Server(OK) as server, client_of(f"http://me:p%40ss@{server.address}") as client:
        await client.get("/")
    assert server.heard[0].headers["Authorization"] == f"Basic {b64encode(b'me:p@ss').decode()}"


async def test_a_server_may_have_an_ipv6_address(keys):
    async with AsyncExitStack() as stack:
        try:
            server = await stack.enter_async_context(Server(OK, tls=keys.server("::1"), host="::1"))
        except OSError:
            pytest.skip("this machine has no IPv6 loopback")
        async with client_of(server.url, keys.client()) as client:
            assert await client.get("/") == b"ok"
    assert server.heard[0].headers["Host"] == f"[::1]:{server.port}"


async def test_the_server_must_prove_the_name_that_the_kubeconfig_gives(keys):
    async with Server(OK, tls=keys.server("api.test")) as server:
        async with client_of(server.url, keys.client()) as client:
            assert "certificate verify failed" in str(await failure(client.get("/")))
        async with client_of(server.url, server_name="api.test") as trusts_nobody:
            assert "certificate verify failed" in str(await failure(trusts_nobody.get("/")))
        async with client_of(server.url, keys.client(), server_name="api.test") as client:
            assert await client.get("/") == b"ok"
    assert len(server.heard) == 1


async def test_a_renewed_certificate_gets_a_new_connection(keys):
    async with Server(OK, reply(401), OK, tls=keys.server("127.0.0.1", asks=True)) as server:
        async with client_of(server.url, keys.client()) as unknown:
            assert (await failure(unknown.post("/", {}))).status == 0
        async with Client(lambda: Credentials(server.url, keys.client(known=True))) as client:
            assert [await client.get("/"), await client.get("/")] == [b"ok", b"ok"]
    first, second, third = (each.certificate["serialNumber"] for each in server.heard)
    assert first == second != third


async def test_a_token_is_read_again_when_it_is_due_and_once_when_it_is_refused():
    async with Server(OK, OK, reply(401), reply(401)) as server:
        base = Credentials(server.url, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        tokens = iter([replace(base, authorization="old", renew_at=0)])
        later = (replace(base, authorization=name) for name in ("new", "newer"))
        async with Client(lambda: next(tokens, None) or next(later)) as client:
            await client.get("/")
            await client.get("/")
            assert (await failure(client.post("/", {}))).status == 401
    assert [each.headers["Authorization"] for each in server.heard] == ["new"] * 3 + ["newer"]
    assert server.connections == [0] * 4


async def test_a_kubeconfig_s_plugin_proxy_and_server_name_work_together(keys, tmp_path):
    plugin = (
        "import json, os; print(json.dumps({'apiVersion': 'client.authentication.k8s.io/v1',"
        "'kind': 'ExecCredential', 'status': {'token': str(os.getpid())}}))"
    )
    command = {"command": sys.executable, "args": ["-S", "-c", plugin]}
    user = {"exec": {"apiVersion": "client.authentication.k8s.io/v1", **command}}
    async with (
        Server(reply(401), OK, tls=keys.server("api.test")) as server,
        Tunnel(server.port) as proxy,
    ):
        cluster = {"server": server.url, "proxy-url": proxy.url, "tls-server-name": "api.test"}
        cluster["certificate-authority-data"] = b64encode(keys.authority.certificate).decode()
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "c", "user": user}],
        }
        (tmp_path / "config").write_text(yaml.safe_dump(config))
        async with Client(Login(tmp_path / "config").load) as client:
            assert await client.post("/", {}) == b"ok"
    assert len({each.headers["Authorization"] for each in server.heard}) == 2
    assert len(proxy.heard) == 1


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_a_proxy_carries_tls_and_sees_only_its_own_password(keys, scheme):
    large = bytes(3_000_000)
    async with (
        Server(OK, reply(200, large), tls=keys.server("127.0.0.1", asks=True)) as server,
        Tunnel(server.port, tls=keys.server("127.0.0.1") if scheme == "https" else None) as proxy,
    ):
        options = {"proxy": f"{scheme}://me:pw@{proxy.address}", "authorization": "Bearer t"}
        async with client_of(f"{server.url}/pre", keys.client(known=True), **options) as client:
            assert [await client.post("/a", {}), await client.get("/b")] == [b"ok", large]
    [asked] = proxy.heard
    assert asked.line == f"CONNECT {server.address} HTTP/1.1"
    assert asked.headers["Proxy-Authorization"] == f"Basic {b64encode(b'me:pw').decode()}"
    assert "Authorization" not in asked.headers
    assert server.heard[0].line == "POST /pre/a HTTP/1.1"
    assert "Proxy-Authorization" not in server.heard[0].headers


async def test_a_proxy_is_given_the_whole_url_of_a_plain_server():
    async with (
        Server() as server,
        Server(OK) as proxy,
        client_of(server.url, proxy=f"http://me:pw@{proxy.address}") as client,
    ):
        assert await client.get("/a") == b"ok"
    assert proxy.heard[0].line == f"GET {server.url}/a HTTP/1.1"
    assert "Proxy-Authorization" in proxy.heard[0].headers


@pytest.mark.parametrize(
    ("step", "message"), [(reply(407), "407"), ([], "no answer"), (HANG_UP, "closed")]
)
async def test_a_proxy_s_failure_is_not_the_server_s_refusal(step, message):
    async with (
        Server(step) as proxy,
        client_of(f"https://{proxy.address}", proxy=proxy.url, patience=0.2) as client,
    ):
        error = await failure(client.post("/", {}))
        await proxy.ended.get()
    assert error.status == 0
    assert message in str(error)


async def test_a_request_may_be_given_up_at_any_turn_of_the_loop(keys):
    """The server has a thread of its own, so that it can answer between two turns."""

    def shake_hands(listener, context):
        with suppress(OSError):
            while True:
                plain, _ = listener.accept()
                with suppress(OSError), context.wrap_socket(plain, server_side=True) as secure:
                    secure.recv(2**16)
                    secure.sendall(OK)

    loop, complaints = asyncio.get_running_loop(), []
    loop.set_exception_handler(lambda _, context: complaints.append(context))
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.socket(type=socket.SOCK_DGRAM) as always_writable,
    ):
        loop.add_writer(always_writable, loop.call_soon, time.sleep, 0.01)  # Ends each turn.
        server = Thread(target=shake_hands, args=(listener, keys.server("127.0.0.1")))
        server.start()
        url, tls = f"https://127.0.0.1:{listener.getsockname()[1]}", keys.client()
        for turns in count():
            async with client_of(url, tls) as client:
                request = asyncio.create_task(client.get("/"))
                for _ in range(turns):
                    await asyncio.sleep(0)
                request.cancel()
                await asyncio.wait([request])
            if not request.cancelled():
                break
        loop.remove_writer(always_writable)
        listener.shutdown(socket.SHUT_RDWR)
        server.join()
    assert (request.result(), complaints) == (b"ok", [])
