"""Answers in every form, and connections that are kept, lost, silent or given up."""

import asyncio
import gc
import gzip
import socket
import weakref
from contextlib import aclosing

import pytest
from aiohttp import web

from gangline.kube.client import ApiError
from gangline.kube.http import dial, pool
from gangline.kube.http.response import Response
from tests.kube.wire import (
    CHUNKED,
    HANG_UP,
    OK,
    ZIPPED,
    Server,
    all_lines,
    chunks,
    client_of,
    failure,
    reply,
    talk,
)

_TEXT = b"one\ntwo\n"
_ZIP = gzip.compress(_TEXT)


@pytest.mark.parametrize("is_split", [False, True])
@pytest.mark.parametrize(
    ("data", "is_kept"),
    [
        pytest.param(reply(200, _TEXT), True, id="of a stated length"),
        pytest.param(CHUNKED + chunks(b"one\nt", b"wo\n", b""), True, id="chunked"),
        pytest.param(reply(200, _ZIP, ZIPPED), True, id="zipped"),
        pytest.param(
            CHUNKED[:-2] + ZIPPED + b"\r\n\r\n" + chunks(_ZIP[:9], _ZIP[9:], b""), True, id="both"
        ),
        pytest.param(
            reply(200, gzip.compress(b"one\n") + gzip.compress(b"two\n"), ZIPPED),
            True,
            id="zipped in two parts",
        ),
        pytest.param(b"HTTP/1.1 103 Hints\r\n\r\n" + reply(200, _TEXT), True, id="after a hint"),
        pytest.param(reply(200, _TEXT, b"connection: close"), False, id="the last"),
        pytest.param(b"HTTP/1.0 200 OK\r\n\r\n" + _TEXT, False, id="ended by closing"),
    ],
)
async def test_a_body_is_read_in_any_form(data, is_kept, is_split):
    pieces = [part for i in range(0, len(data), 7) for part in (data[i : i + 7], 0.001)]
    step = [*(pieces if is_split else [data]), *([HANG_UP] if b"/1.0" in data else [])]
    async with talk(step, step, step) as (server, client):
        assert [await client.post("/", {}), await client.post("/", {})] == [_TEXT, _TEXT]
        assert await all_lines(client) == [b"one", b"two"]
    assert server.connections[:2] == ([0, 0] if is_kept else [0, 1])


@pytest.mark.parametrize(
    "step",
    [
        pytest.param([OK[:-1], HANG_UP], id="a short body"),
        pytest.param([CHUNKED + chunks(b"a"), HANG_UP], id="no last chunk"),
        pytest.param([OK[:20], HANG_UP], id="half the headers"),
        pytest.param(b"SSH-2.0\r\n", id="another protocol"),
        pytest.param(CHUNKED + b"zz\r\n", id="a bad chunk"),
        pytest.param(reply(200, b"not zipped", ZIPPED), id="not zipped"),
        pytest.param(reply(200, _ZIP[:-4], ZIPPED), id="zipped in part"),
        pytest.param(OK[:17] + b"Long: " + b"x" * 3_000_000, id="an endless header"),
    ],
)
async def test_a_spoilt_answer_is_no_answer_and_spoils_no_other(step):
    async with talk(step, OK) as (server, client):
        error = await failure(client.post("/", {}))
        assert (error.status, len(server.heard)) == (0, 1)
        assert "no answer" not in str(error)
        assert await client.post("/", {}) == b"ok"


@pytest.mark.parametrize("step", [OK + reply(408), [OK, 0.02, reply(408)]])
async def test_an_answer_that_nobody_asked_for_is_not_taken_for_the_next(step):
    async with talk(step, OK) as (server, client):
        assert await client.post("/", {}) == b"ok"
        await server.ended.get()
        assert await client.post("/", {}) == b"ok"


async def test_a_refusal_has_its_message_and_headers_and_keeps_the_connection():
    steps = reply(404, b'{"message": "gone"}', b"x-some-thing: 1"), reply(502, b"text"), reply(302)
    async with talk(*steps) as (server, client):
        errors = [await failure(client.get("/")) for _ in steps]
    assert [(e.status, str(e)) for e in errors] == [(404, "gone"), (502, "text"), (302, "Reason")]
    assert errors[0].headers["X-Some-Thing"] == "1"
    assert server.connections == [0, 0, 0]


async def test_a_throttled_write_is_sent_again_unless_the_caller_will_not_wait():
    async with talk(reply(429), OK, reply(429, b"", b"retry-after: 900")) as (server, client):
        assert await client.post("/", {"a": 1}) == b"ok"
        error = await failure(client.request("POST", "/", {"a": 1}, waits=False))
    assert (error.status, error.retry_after) == (429, 30)
    assert [each.body for each in server.heard] == [b'{"a":1}'] * 3


@pytest.mark.parametrize("has_tls", [False, True])
async def test_a_kept_connection_that_the_server_has_closed_is_not_used(keys, has_tls):
    async with (
        Server([OK, HANG_UP], OK, tls=keys.server("127.0.0.1") if has_tls else None) as server,
        client_of(server.url, keys.client()) as client,
    ):
        await client.post("/", {})
        await server.ended.get()
        await asyncio.sleep(0.02)
        assert await client.post("/", {}) == b"ok"
    assert server.connections == [0, 1]


async def test_a_read_survives_a_close_that_the_loop_has_not_seen_yet():
    async with talk(OK, OK) as (server, client):
        await client.get("/")
        with socket.socket(
            fileno=socket.dup(server.writers[0].get_extra_info("socket").fileno())
        ) as end:
            end.shutdown(socket.SHUT_RDWR)
        assert await client.get("/") == b"ok"


@pytest.mark.parametrize("method", ["POST", "PATCH"])
async def test_a_write_whose_outcome_is_unknown_is_never_sent_again(method):
    async with talk(OK, HANG_UP, OK) as (server, client):
        await client.get("/")
        error = await failure(client.request(method, "/", {}))
    assert (error.status, error.transient, len(server.heard)) == (0, True, 2)


@pytest.mark.parametrize("method", ["GET", "PUT", "DELETE"])
async def test_what_can_be_done_twice_is_sent_once_more(method):
    async with talk(HANG_UP, OK, HANG_UP, HANG_UP, OK) as (server, client):
        assert await client.request(method, "/") == b"ok"
        assert (await failure(client.request(method, "/"))).status == 0
    assert server.connections == [0, 1, 1, 2]


async def test_a_write_that_the_guard_forbids_surely_does_not_leave():
    """The lease may lapse while a connection is made, or between two tries."""
    allowed = []

    def guard():
        if not (allowed and allowed.pop()):
            raise ApiError(503, "not the leader")

    async with talk(OK, HANG_UP, reply(429), guard=guard) as (server, client):
        writing = asyncio.create_task(client.post("/", {}))
        allowed.append(True)
        await asyncio.sleep(0)
        allowed.clear()
        assert (await failure(writing)).status == 503
        await client.get("/")
        for method in ("PUT", "POST"):
            allowed.append(True)
            assert (await failure(client.request(method, "/", {}))).status == 503
    assert [each.line.split()[0] for each in server.heard] == ["GET", "PUT", "POST"]


async def test_a_port_that_nobody_listens_on_is_named():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        async with client_of(url) as client:
            error = await failure(client.post("/", {}))
    assert str(error).startswith(f"cannot reach the API server at {url}: ")


async def test_a_handshake_that_gets_no_answer_is_given_up(monkeypatch):
    monkeypatch.setattr(dial, "CONNECT_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        async with client_of(f"https://127.0.0.1:{mute.getsockname()[1]}") as client:
            assert str(await failure(client.get("/"))).endswith("no answer")


@pytest.mark.parametrize("step", [[], OK[:-1]])
async def test_silence_ends_a_request_and_its_connection(step):
    async with talk(step, patience=0.2) as (server, client):
        assert str(await failure(client.get("/"))).endswith("no answer")
        assert await server.ended.get() == 0
    assert len(server.heard) == 1


async def test_only_silence_counts_against_patience():
    trickle = [CHUNKED, *[chunks(b"a\n"), 0.1] * 12, chunks(b"")]
    quiet = [CHUNKED, 1.2, chunks(b"late", b"")]
    async with talk(trickle, quiet, patience=1) as (server, client):
        reading = asyncio.create_task(client.get("/"))
        while not server.heard:
            await asyncio.sleep(0.01)
        assert await all_lines(client, may_be_silent=True) == [b"late"]
        assert await reading == b"a\n" * 12


async def test_a_cancelled_request_s_answer_reaches_nobody_else():
    async with talk([0.1, reply(200, b"stale")], OK) as (server, client):
        first = asyncio.create_task(client.post("/", {}))
        while not server.heard:
            await asyncio.sleep(0.005)
        first.cancel()
        await asyncio.wait([first])
        assert await client.post("/", {}) == b"ok"
        assert await server.ended.get() == 0


async def test_a_stream_that_is_left_early_is_closed():
    async with talk(CHUNKED + chunks(b"a\n")) as (server, client):
        async with aclosing(client.lines("/", {})) as bursts:
            assert await anext(bursts) == []
        assert await server.ended.get() == 0


@pytest.mark.parametrize("has_tls", [False, True])
async def test_a_slow_reader_holds_the_server_back_and_loses_nothing(keys, has_tls):
    step = [CHUNKED, *[chunks(b"x" * 99_999 + b"\n")] * 200, chunks(b""), HANG_UP]
    async with (
        Server(step, tls=keys.server("127.0.0.1") if has_tls else None) as server,
        client_of(server.url, keys.client()) as client,
    ):
        bursts = client.lines("/", {})
        await anext(bursts)
        await asyncio.sleep(0.2)
        sizes = [len(lines) async for lines in bursts]
    assert sum(sizes) == 200
    assert max(sizes) < 100


async def test_a_busy_stream_is_read_in_bursts_and_in_order(monkeypatch):
    monkeypatch.setattr("gangline.kube.client._BUSY_SECONDS", 0.02)
    monkeypatch.setattr("gangline.kube.client._GAP_SECONDS", 10)
    sent = [b"%d" % number for number in range(100)]
    step = [CHUNKED, *(part for line in sent for part in (chunks(line + b"\n"), 0.003))]
    async with talk([*step, chunks(b"")]) as (_, client):
        bursts = [lines async for lines in client.lines("/", {})]
    assert [line for lines in bursts for line in lines] == sent
    assert len(bursts) < 70


async def test_connections_are_as_many_as_the_requests_at_once_and_lapse(monkeypatch):
    monkeypatch.setattr(pool, "_IDLE_SECONDS", 0.3)
    async with talk(*[OK] * 10) as (server, client):
        for _ in range(3):
            await asyncio.gather(*(client.post("/", {}) for _ in range(3)))
        assert {await server.ended.get() for _ in range(3)} == set(server.connections)
        assert await client.post("/", {}) == b"ok"
    assert await server.ended.get() == 3


async def test_a_container_s_streams_are_a_web_socket():
    async def echo(request):
        channel = web.WebSocketResponse(protocols=["v5.channel.k8s.io"])
        await channel.prepare(request)
        await channel.send_str(f"{request.path_qs} {request.headers['Authorization']}")
        await channel.close()
        return channel

    runner = web.ServerRunner(web.Server(echo))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    async with client_of(f"http://127.0.0.1:{runner.addresses[0][1]}", authorization="t") as client:
        channel = await client.channels("/exec", [("command", "a"), ("command", "b")])
        assert await channel.receive_str() == "/exec?command=a&command=b t"
        await channel.close()
    await runner.cleanup()


@pytest.mark.parametrize("pieces", [[], [OK[:9], OK[9:]]], ids=["unused", "complete"])
def test_a_response_is_freed_without_the_collector(pieces):
    response = Response()
    for piece in pieces:
        response.feed(piece)
    alive = weakref.ref(response)
    gc.disable()
    try:
        del response
        assert alive() is None
    finally:
        gc.enable()
