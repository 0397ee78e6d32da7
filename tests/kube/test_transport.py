"""Faults that a real API server cannot be made to show on demand, from a scripted one."""

import asyncio
import json
import ssl
from contextlib import asynccontextmanager

import msgspec
import pytest
from aiohttp import web

from gangline.kube import watch
from gangline.kube.client import ApiError, Client
from gangline.kube.credentials import Credentials
from gangline.kube.watch import Identity, Watch
from gangline.live.bind.binder import Binder
from gangline.model.decisions import Bind, Placement
from gangline.model.facts import GangKey, Pod
from gangline.model.shape import Shape


class Thing(msgspec.Struct):
    metadata: Identity
    size: int = 0


def thing(name, version="1", uid=None, **fields):
    return {"metadata": {"name": name, "uid": uid or name, "resourceVersion": version}, **fields}


def answer(body, status=200, **headers):
    async def respond(request):
        return web.json_response(body, status=status, headers=headers)

    return respond


def page(*items, version="1", more=""):
    return answer({"metadata": {"resourceVersion": version, "continue": more}, "items": items})


def stream(*events, then="close"):
    async def respond(request):
        response = web.StreamResponse()
        await response.prepare(request)
        data = b"".join(json.dumps({"type": t, "object": o}).encode() + b"\n" for t, o in events)
        for part in (data[:7], data[7:]):
            await response.write(part)
            await asyncio.sleep(0.01)
        if then == "silence":
            await asyncio.Future()
        elif then == "reset":
            await response.write(b'{"type": "ADDED", "obj')
            request.transport.abort()
        return response

    return respond


async def hang_up(request):
    request.transport.abort()
    return web.Response()


class Script:
    """Answers requests in order, and records both them and what a watch makes of them."""

    def __init__(self, *steps):
        self.steps, self.requests, self.heard = list(steps), [], []
        self.paths = []
        self.over = asyncio.Event()

    async def handle(self, request):
        self.requests.append((request.method, dict(request.query), await request.read()))
        self.paths.append(request.path)
        if not self.steps:
            self.over.set()
            await asyncio.Future()
        return await self.steps.pop(0)(request)

    @asynccontextmanager
    async def client(self):
        runner = web.ServerRunner(web.Server(self.handle, handler_cancellation=True))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        server = f"http://127.0.0.1:{runner.addresses[0][1]}"
        credentials = Credentials(server, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        try:
            async with Client(lambda: credentials, patience=1) as client, asyncio.timeout(60):
                yield client
        finally:
            await runner.cleanup()

    async def watch(self, **options):
        async with self.client() as client, asyncio.TaskGroup() as tasks:
            self.watcher = Watch(client, "/things", Thing, self, **options)
            running = tasks.create_task(self.watcher.run())
            await self.over.wait()
            running.cancel()
        return self.heard

    def versions(self):
        return [query.get("resourceVersion", "list") for _, query, _ in self.requests]

    def update(self, item):
        self.heard.append(f"+{item.metadata.uid}")

    def delete(self, identity):
        self.heard.append(f"-{identity.uid}")

    def malformed(self, identity, error, data):
        self.heard.append(f"?{identity.uid}")

    def flush(self):
        state = "current" if self.watcher.current else "stale"
        if [each for each in self.heard if each in ("current", "stale")][-1:] != [state]:
            self.heard.append(state)


async def test_a_list_is_read_in_pages_and_is_current_only_after_the_last():
    script = Script(page(thing("a"), more="next"), page(thing("b"), version="7"), stream())
    assert await script.watch() == ["+a", "stale", "+b", "current"]
    assert script.requests[1][1] == {"limit": "2000", "continue": "next"}
    assert script.versions()[2] == "7"


@pytest.mark.parametrize(
    "gone", [answer({}, 410), stream(("ERROR", {"code": 410, "message": "too old"}))]
)
async def test_after_410_a_fresh_list_reveals_what_was_deleted_or_replaced(gone):
    again = page(thing("b", uid="b2"), version="9")
    script = Script(page(thing("a"), thing("b")), gone, again, stream())
    assert (await script.watch())[-5:] == ["stale", "-b", "+b2", "-a", "current"]
    assert script.versions() == ["list", "1", "list", "9", "9"]


async def test_a_list_whose_continuation_expires_starts_again():
    script = Script(page(thing("a"), more="x"), answer({}, 410), page(thing("b")), stream())
    assert await script.watch() == ["+a", "stale", "+b", "-a", "current"]


@pytest.mark.parametrize("ending", ["close", "silence", "reset"])
async def test_a_watch_that_ends_resumes_from_the_last_bookmark(ending):
    events = ("ADDED", thing("a", "2")), ("BOOKMARK", {"metadata": {"resourceVersion": "5"}})
    script = Script(page(), stream(*events, then=ending), stream(("DELETED", thing("a", "6"))))
    heard = await script.watch()
    assert [each for each in heard if each[0] in "+-"] == ["+a", "-a"]
    assert ("stale" in heard) == (ending != "close")
    assert script.versions() == ["list", "1", "5", "6"]


async def test_throttling_and_server_errors_are_waited_out():
    throttled = answer({}, 429, **{"Retry-After": "1"})
    script = Script(throttled, answer({}, 500), page(thing("a")), answer({}, 503), stream())
    began = asyncio.get_running_loop().time()
    assert await script.watch() == ["stale", "+a", "current"]
    assert asyncio.get_running_loop().time() - began >= 1


async def test_a_huge_object_and_a_malformed_one_do_not_stop_the_stream():
    events = [thing("huge", padding="x" * 3_000_000), thing("bad", size="big"), thing("good")]
    script = Script(page(), stream(*(("ADDED", each) for each in events)))
    assert await script.watch() == ["current", "+huge", "?bad", "+good"]


async def test_a_custom_kind_that_is_denied_for_a_moment_loses_nothing():
    script = Script(page(thing("a")), answer({}, 404), answer({}, 404), page(thing("a")), stream())
    assert await script.watch(optional=True) == ["+a", "stale", "+a", "current"]


async def test_a_first_list_that_is_forbidden_is_an_error():
    with pytest.RaisesGroup(pytest.RaisesExc(ApiError, match="cannot list /things: no")):
        await Script(answer({"message": "no"}, 403)).watch()


def pod_is(uid="u", node=""):
    return answer({"metadata": {"uid": uid}, "spec": {"nodeName": node}})


@pytest.mark.parametrize(
    ("steps", "given_back"),
    [
        pytest.param([hang_up, answer({}, 500), pod_is(node="n")], False, id="it landed unheard"),
        pytest.param([answer({}, 500), pod_is(), answer({}, 201)], False, id="a retry lands"),
        pytest.param([answer({}, 409), pod_is(uid="other")], False, id="the pod was replaced"),
        pytest.param([answer({}, 404), answer({}, 404)], False, id="the pod is gone"),
        pytest.param([answer({}, 403), pod_is()], True, id="it is refused"),
        pytest.param([answer({}, 500), pod_is()] * 3, True, id="it keeps failing"),
    ],
)
async def test_a_booking_is_given_back_only_when_the_pod_is_known_to_be_unbound(steps, given_back):
    script, failures = Script(*steps), []
    async with script.client() as client, asyncio.TaskGroup() as tasks:
        binder = Binder(client, failures.append, lambda: None, pytest.fail)
        running = tasks.create_task(binder.run())
        binder.submit(
            Bind(GangKey("ns", "g"), (Placement(Pod("u", "ns", "p", Shape()), "n"),), True)
        )
        await binder.idle.wait()
        running.cancel()
    assert (bool(failures), script.steps) == (given_back, [])
    assert (
        json.loads(script.requests[0][2])["metadata"].items() >= {"name": "p", "uid": "u"}.items()
    )


async def test_a_stream_keeps_to_its_own_connection():
    ports = []

    async def note_port(request):
        ports.append(request.transport.get_extra_info("peername")[1])
        return web.Response(text="a line\n")

    async with Script(*[note_port] * 4).client() as client:
        for _ in range(2):
            await client.get("/things")
            assert [line async for lines in client.lines("/things", {}) for line in lines]
    assert ports[:2] == ports[2:]
    assert ports[0] != ports[1]


async def stall(request):
    await asyncio.Future()


@pytest.mark.parametrize("obstacle", [answer({}, 429, **{"Retry-After": "30"}), stall])
async def test_a_watch_that_cannot_reconnect_promptly_is_not_current(obstacle, monkeypatch):
    monkeypatch.setattr(watch, "_RECONNECT_SECONDS", 0.2 if obstacle is stall else 100)
    script = Script(page(), stream(), obstacle)
    async with script.client() as client, asyncio.TaskGroup() as tasks:
        client.patience = 100
        script.watcher = Watch(client, "/things", Thing, script)
        running = tasks.create_task(script.watcher.run())
        while script.heard != ["current", "stale"]:
            await asyncio.sleep(0.01)
        running.cancel()
    assert len(script.requests) <= 3


@pytest.mark.parametrize("status", [404, 429, 500, 503])
async def test_a_version_that_fails_gives_way_to_the_next(status):
    script = Script(answer({}, status), page(thing("a")), stream())
    assert await script.watch(fallbacks=["/older"]) == ["+a", "current"]
    assert script.paths == ["/things", "/older", "/older", "/older"]


async def test_a_version_whose_watch_keeps_failing_gives_way_too():
    failed = answer({}, 500)
    script = Script(page(thing("a")), failed, failed, page(thing("a")), stream())
    assert (await script.watch(fallbacks=["/older"]))[-1] == "current"
    assert script.paths[-1] == "/older"


async def test_a_kind_that_fails_is_not_absent_because_its_other_version_is():
    script = Script(answer({}, 500), answer({}, 404))
    assert await script.watch(fallbacks=["/older"], optional=True) == ["stale"]


async def test_throttling_is_waited_out_if_no_other_version_works():
    script = Script(answer({}, 429), answer({}, 404), answer({}, 429), page(thing("a")))
    async with script.client() as client:
        await Watch(client, "/things", Thing, script, fallbacks=["/older"]).list()
    assert (script.heard, script.paths[2:]) == (["+a"], ["/things"] * 2)
