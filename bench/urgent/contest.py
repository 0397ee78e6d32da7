"""One contender's run, on an API server of its own. The steps are the same for all."""

import asyncio
import json
import time
from contextlib import suppress
from typing import NamedTuple

from bench.arena import SCHEDULER, concurrently, fresh_arena
from bench.urgent.kubelets import Kubelets
from bench.urgent.outcome import Outcome, judge
from bench.urgent.usage import Usage
from bench.urgent.workload import PRIORITIES
from gangline.dialects.core.objects import PRIORITY_CLASS
from gangline.dialects.core.pod_objects import POD

_SETUP_SECONDS = 600
_QUIET_SECONDS = 2


class Score(NamedTuple):
    finished: bool
    seconds: float
    """From before the wave's first object is sent, to its last bind or the end of our patience."""
    wave_cpu: float
    total_cpu: float
    megabytes: float
    overbooked: int
    outcome: Outcome


async def contest(contender, workload, patience):
    nodes = sum(map(len, workload.racks.values()))
    async with fresh_arena(nodes, pods=0) as arena, asyncio.TaskGroup() as tasks:
        gangs = [*workload.running, *workload.urgent, workload.warm_up]
        kubelets = Kubelets(arena.client, tasks, gangs)
        helpers = [tasks.create_task(kubelets.run())]
        run = _Run(arena, contender, workload, kubelets)
        async with asyncio.timeout(_SETUP_SECONDS):
            await run.fill_cluster()
            usage = run.start_contender()
            helpers.append(tasks.create_task(usage.follow_forks()))
            await run.warm_up()
        score = await run.wave(usage, patience)
        for helper in helpers:
            helper.cancel()
    return score


class _Run:
    def __init__(self, arena, contender, workload, kubelets):
        self._arena, self._client = arena, arena.client
        self._contender, self._workload, self._kubelets = contender, workload, kubelets

    async def fill_cluster(self):
        """The running pods are made with their nodes, so all contenders start from one layout."""
        for name, value in PRIORITIES.items():
            priority = {"metadata": {"name": name}, "value": value}
            await self._client.post(PRIORITY_CLASS.path(), priority)
        await self._contender.install(self._arena, self._workload)
        await self._submit(self._workload.running)
        pods = sum(gang.size for gang in self._workload.running)
        await self._kubelets.until(lambda: len(self._kubelets.running) == pods)

    def start_contender(self):
        processes = self._arena.record.processes
        others = set(processes)
        self._contender.start(self._arena)
        return Usage(each.pid for name, each in processes.items() if name not in others)

    async def warm_up(self):
        """Have a gang without GPUs bound, and let the contender end the writes of its start."""
        gang, running = self._workload.warm_up, self._kubelets.running
        await self._submit([gang])
        await self._kubelets.until(lambda: running.issuperset(gang.pods))
        for pod in gang.pods:
            await self._client.request("DELETE", POD.path("default", pod))
        await self._kubelets.until(lambda: running.isdisjoint(gang.pods))
        await self._until_quiet()
        assert self._kubelets.stopped == set(gang.pods), "pods were evicted before the wave"

    async def wave(self, usage, patience):
        pods = {pod for gang in self._workload.urgent for pod in gang.pods}
        bound_at = self._kubelets.bound_at
        began, cpu_before = time.perf_counter(), usage.cpu_seconds()
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                await self._submit(self._workload.urgent)
                await self._kubelets.until(lambda: pods <= bound_at.keys())
        wave_cpu = usage.cpu_seconds() - cpu_before
        finished = pods <= bound_at.keys()
        seconds = max(map(bound_at.get, pods)) - began if finished else patience
        if finished:
            await asyncio.sleep(_QUIET_SECONDS)  # Evictions that are still on their way count.
        listed = json.loads(await self._client.get(POD.path()))["items"]
        return Score(
            finished,
            seconds,
            wave_cpu,
            usage.cpu_seconds(),
            usage.peak_megabytes(),
            len(self._kubelets.overbooked),
            judge(self._workload, listed),
        )

    async def _submit(self, gangs):
        await concurrently(self._submit_gang(gang) for gang in gangs)

    async def _submit_gang(self, gang):
        await self._contender.create_group(self._arena, gang)
        for index, name in enumerate(gang.pods):
            container = {
                "name": "main",
                "image": "train",
                "resources": {"limits": gang.resources()},
            }
            spec = {
                "schedulerName": SCHEDULER,
                "priorityClassName": gang.priority,
                "restartPolicy": "Never",
                "nodeName": gang.nodes[index] if gang.nodes else "",
                "containers": [container],
            }
            metadata = {"name": name} | self._contender.pod_metadata(gang)
            await self._client.post(POD.path("default"), {"metadata": metadata, "spec": spec})

    async def _until_quiet(self):
        """Wait for a spell with hardly a write. Leases and saved state are written for ever."""
        before, now = 0, await self._revision()
        while now - before > 5:
            await asyncio.sleep(_QUIET_SECONDS)
            before, now = now, await self._revision()

    async def _revision(self):
        """etcd's count of all writes, which a list gives as its version."""
        listing = json.loads(await self._client.get(PRIORITY_CLASS.path()))
        return int(listing["metadata"]["resourceVersion"])
