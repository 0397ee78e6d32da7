"""Plays a scene on a real `serve` and API server, among bystanders. Times are wall time."""

import asyncio
import re
from contextlib import suppress
from itertools import groupby
from time import perf_counter
from typing import NamedTuple

import aiohttp
import msgspec
import uvloop

from bench.arena import SCHEDULER, concurrently, fresh_arena
from bench.cliffs.objects import URGENT, bystander, kind_of
from bench.cliffs.scene import Question
from gangline.sandbox import crds
from gangline.sandbox.control_plane import until_served

_BYSTANDER_SECONDS = 0.2
_PROBE_SECONDS = 0.05
_PATIENCE_SECONDS = 300
# Bystanders alone may keep the loop busy, so the wait for quiet has an end.
_MOST_BUSY_SECONDS = 20
# More writers would measure the API server's backlog, and not the scheduler's.
_WRITERS = 4
_SET_BY_SERVER = ("uid", "creationTimestamp")


class Delays(NamedTuple):
    """Every sample of one play, in seconds."""

    binds: list[float]
    probes: list[float]


def play(case, scale):
    return uvloop.run(_play(case.scene(scale)))


async def _play(scene):
    async with fresh_arena(nodes=0, pods=0) as arena, aiohttp.ClientSession() as session:
        # Writing every pod's status would double the set-up, and only budgets read readiness.
        has_budgets = any(each["kind"] == "PodDisruptionBudget" for each in scene.existing)
        cluster = _Cluster(arena.client, marks_ready=has_budgets)
        await cluster.prepare()
        await cluster.put(scene.existing, writers=64)
        command, address = arena.serve_command()
        arena.children.start(SCHEDULER, [*command, "--scheduler-name=gangline"])
        serve = _Serve(session, address)
        await serve.until_ready()
        await serve.until_quiet()
        onlooker = _Onlooker(cluster, serve, arena.stopwatch)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(onlooker.send_bystanders())
            tasks.create_task(onlooker.probe())
            for step in scene.steps:
                if not isinstance(step, Question):
                    await _take(step, cluster, serve, onlooker)
            onlooker.is_done = True
        return await onlooker.delays()


async def _take(step, cluster, serve, onlooker):
    """Objects trickle in, so the counts may differ from the expected. The kinds must not."""

    async def decided():
        return len(onlooker.bound - cluster.came_bound), await serve.metric("gangline_stops_total")

    wanted = bool(step.expected.bound), bool(step.expected.evicted)
    before = await decided()
    for change in step.changes:
        await cluster.put(change.come, _WRITERS)
        await cluster.remove(change.go)
        await asyncio.sleep(_BYSTANDER_SECONDS)
    deadline, seen = perf_counter() + _PATIENCE_SECONDS, None
    while seen != wanted:
        assert perf_counter() < deadline, f"{step.name}: (binds, evictions) {seen}, not {wanted}"
        await serve.until_quiet()
        seen = tuple(now > then for now, then in zip(await decided(), before, strict=True))


class _Cluster:
    """Writes a scene's objects to the API server, which gives them UIDs of its own."""

    def __init__(self, client, *, marks_ready):
        self._client, self._marks_ready = client, marks_ready
        self._uids = {}
        self.came_bound = set()
        """The pods that had a node from the start."""

    async def prepare(self):
        urgent = {"metadata": {"name": URGENT["priorityClassName"]}, "value": URGENT["priority"]}
        await self._client.post("/apis/scheduling.k8s.io/v1/priorityclasses", urgent)
        (queues,) = (c for c in crds.definitions() if c["spec"]["group"] == "gangline.dev")
        await self._client.post(crds.PATH, queues)
        await until_served(self._client, "/apis/gangline.dev/v1/queues")

    async def put(self, objects, writers=1):
        """One kind after another, so that owners exist before what they own."""
        for _, alike in groupby(objects, kind_of):
            await concurrently(map(self._put, list(alike)), writers)

    async def remove(self, objects):
        for each in objects:
            await self._client.request("DELETE", _address(each), {"gracePeriodSeconds": 0})

    async def _put(self, item):
        meta = item["metadata"]
        is_edit = meta["uid"] in self._uids
        if is_edit:
            await self._client.patch(_address(item), {"metadata": {"labels": meta["labels"]}})
        else:
            await self._create(item)
        status = item.get("status")
        if status and (is_edit or self._needs_status(item)):
            await self._client.patch(f"{_address(item)}/status", {"status": status})

    async def _create(self, item):
        meta = {key: v for key, v in item["metadata"].items() if key not in _SET_BY_SERVER}
        meta["ownerReferences"] = [
            owner | {"uid": self._uids.get(owner["uid"], owner["uid"])}
            for owner in meta.get("ownerReferences", ())
        ]
        if item["kind"] == "Pod" and "nodeName" in item["spec"]:
            self.came_bound.add(meta["name"])
        path = kind_of(item).path(meta["namespace"])
        created = await self._client.post(path, item | {"metadata": meta})
        self._uids[item["metadata"]["uid"]] = msgspec.json.decode(created)["metadata"]["uid"]

    def _needs_status(self, item):
        """The API server drops the status of a new pod."""
        return item["kind"] == "Pod" and (self._marks_ready or "nodeName" not in item["spec"])


def _address(item):
    return kind_of(item).path(item["metadata"]["namespace"], item["metadata"]["name"])


class _Serve:
    """The HTTP side of `serve`."""

    def __init__(self, session, address):
        self._session, self._address = session, address

    async def get(self, path):
        url = f"http://{self._address}{path}"
        async with self._session.get(url, raise_for_status=True) as response:
            return await response.text()

    async def metric(self, name):
        samples = re.findall(rf"^{name}(?:{{.*}})? (\S+)$", await self.get("/metrics"), re.M)
        return sum(map(float, samples))

    async def until_ready(self):
        async with asyncio.timeout(_PATIENCE_SECONDS):
            while True:
                with suppress(aiohttp.ClientError):
                    return await self.get("/readyz")
                await asyncio.sleep(0.1)

    async def until_quiet(self):
        """Until a second in which passes take under a quarter, and only bystanders are bound."""
        names = "gangline_pass_seconds_sum", "gangline_binds_total", "gangline_stops_total"
        before = [await self.metric(name) for name in names]
        for _ in range(_MOST_BUSY_SECONDS):
            await asyncio.sleep(1)
            after = [await self.metric(name) for name in names]
            busy, binds, stops = (a - b for a, b in zip(after, before, strict=True))
            if busy < 0.25 and binds <= 2 / _BYSTANDER_SECONDS and not stops:
                return
            before = after


class _Onlooker:
    """Sends small pods and health probes, and times the answers."""

    def __init__(self, cluster, serve, stopwatch):
        self._cluster, self._serve, self._stopwatch = cluster, serve, stopwatch
        self._sent, self._probes = {}, []
        self.is_done = False

    @property
    def bound(self):
        """The pods that have been seen bound, bystanders aside."""
        return self._stopwatch.times.keys() - self._sent.keys()

    async def send_bystanders(self):
        while not self.is_done:
            name = f"bystander-{len(self._sent)}"
            self._sent[name] = perf_counter()
            await self._cluster.put([bystander(name)])
            await asyncio.sleep(self._sent[name] + _BYSTANDER_SECONDS - perf_counter())

    async def probe(self):
        while not self.is_done:
            began = perf_counter()
            await self._serve.get("/healthz")
            self._probes.append(perf_counter() - began)
            await asyncio.sleep(_PROBE_SECONDS)

    async def delays(self):
        bound = self._stopwatch.times
        async with asyncio.timeout(_PATIENCE_SECONDS):
            while not self._sent.keys() <= bound.keys():
                await asyncio.sleep(0.1)
        return Delays([bound[name] - sent for name, sent in self._sent.items()], self._probes)
