"""Logs that a sandbox's fake kubelet cannot give: long ones, and ones that never open."""

import asyncio
from contextlib import suppress
from types import SimpleNamespace

import msgspec

from gangline.live.options import ServeOptions
from gangline.live.status.rate_limit import WriteLimiter
from gangline.live.stories.chronicle import Chronicle
from gangline.model.decisions import Stop
from gangline.model.facts import Pod
from gangline.model.stops import Evicted
from gangline.records.settings import Settings
from gangline.records.state import State, as_records
from tests.support.manifests import gang, node
from tests.support.world import World

OPTIONS = ServeOptions(Settings(), "home", None, False, None, None, "lease", 15, 600.0)


class Server:
    """Stores what is applied. Rank 0 prints much, and more on SIGTERM; node b is silent."""

    def __init__(self):
        self.objects, self.opened, self.terminated = {}, [], asyncio.Event()

    async def get(self, path):
        return self.objects.get(path, b"{}")

    async def request(self, method, path, body, content_type, params):
        self.objects[path] = msgspec.json.encode(body)

    async def lines(self, path, params, may_be_silent):
        if "train-0" not in path:
            await asyncio.Event().wait()
        self.opened.append(path.split("/")[-2])
        yield []
        yield [b"T1 step %d " % number + b"x" * 5000 for number in range(500)]
        await self.terminated.wait()
        yield [b"T2 10%\r100%", b"T3 checkpoint saved \xff"]


async def evict():
    loud, *silent = *gang("train", 2), *gang("wide", 70)
    for each in (loud, *silent):
        each["spec"]["nodeSelector"] = {"kubernetes.io/hostname": "a" if each is loud else "b"}
    world, server = World(node("a"), node("b"), loud, *silent, charges=True), Server()
    world.decide(100)
    state = State(as_records(world.reader.take()))
    pods = tuple(sorted(state.of_kind(Pod).values(), key=lambda each: each.name, reverse=True))
    cache = SimpleNamespace(reader=world.reader, state=state)
    with suppress(ExceptionGroup):
        async with asyncio.timeout(60), asyncio.TaskGroup() as tasks:
            chronicle = Chronicle(server, cache, world.engine, tasks, OPTIONS, lambda: True)
            chronicle.start(WriteLimiter())
            stops = [
                Stop(key, tuple(each for each in pods if each.gang == key), Evicted("default/x"))
                for key in dict.fromkeys(each.gang for each in pods)
            ]
            async with chronicle.stopping(stops, is_urgent=True) as report:
                assert server.opened == ["train-0"]  # The silent node's pods were asked first.
                for stop in stops:
                    report(stop)
            state.apply(msgspec.structs.replace(each, terminating=True) for each in pods)
            server.terminated.set()
            while "T3" not in str(kept := await chronicle.kept_logs("default", "train")):
                await asyncio.sleep(0.05)
            raise StopAsyncIteration  # This ends the chronicle's tasks.
    return kept


def test_a_silent_node_holds_up_nothing_and_a_loud_pod_is_cut_to_its_last_lines():
    (kept,) = asyncio.run(evict()).pods
    assert kept.pod == "train-0"
    assert kept.lines[-2:] == ("T2 100%", "T3 checkpoint saved \N{REPLACEMENT CHARACTER}")
    assert kept.lines[-3].startswith("T1 step 499 ") and len(kept.lines[-3]) == 1000
    assert 15_000 < sum(len(line.encode()) for line in kept.lines) <= 16 * 1024
