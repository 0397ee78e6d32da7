"""Starting on a full cluster, changing leaders, and memory over a long run."""

import asyncio
import re
import signal
import statistics
import subprocess
import time
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp
import psutil
import uvloop

from bench.arena import GANG_SIZE, concurrently, fresh_arena
from bench.results import Result
from gangline.dialects.core.objects import NODE
from gangline.dialects.core.pod_objects import POD
from gangline.inputs.cluster import cluster_nodes
from gangline.kube.client import Client
from gangline.kube.credentials import Login
from gangline.sandbox.binaries import find_binaries
from gangline.sandbox.folder import Folder
from gangline.sandbox.lifecycle import Plan, sandbox
from tests.support.manifests import gang, pod

NODES, BOUND, SPARE_NODES = 5000, 50_000, 50
STARTS, TAKEOVERS = 7, 3
PASSING, WAVE = 100_000, 1000

_numbers = count()


def restarts():
    yield from uvloop.run(_restarts())


async def _restarts():
    async with fresh_arena(NODES, 0) as arena:
        await _fill(arena)
        rounds = [(await _listing(arena.client), await _cold_start(arena)) for _ in range(STARTS)]
        listings, starts = zip(*rounds, strict=True)
        ratio = statistics.median(starts) / statistics.median(listings)
        measured = f"{_spread(starts)}, against {_spread(listings)} to list: {ratio:.2f}x"
        results = [Result("Cold start to the first bind", measured, "at most 1.5x", ratio <= 1.5)]
        # A paused leader is as silent as one whose machine died. A dead one here would be noticed.
        for cause, number, most in (
            ("clean stop", signal.SIGTERM, 2),
            ("crash", signal.SIGSTOP, 20),
        ):
            times = [await _takeover(arena, number) for _ in range(TAKEOVERS)]
            title = f"From the leader's {cause} to the standby's first bind"
            results.append(Result(title, _spread(times), f"within {most} s", max(times) <= most))
        return results


def _spread(times):
    return f"{statistics.median(times):.1f} s ({min(times):.1f} to {max(times):.1f})"


async def _level(client):
    """A collection takes the API server as long as a listing, and would fall in one turn only."""
    await client.get("/debug/pprof/heap", {"gc": "1"})
    await asyncio.sleep(1)


async def _fill(arena):
    """A running gang on nearly every node, and other schedulers' pods beside them."""
    gangs = {f"old-{node}": node for node in arena.nodes[SPARE_NODES:]}
    await concurrently(map(arena.create_group, gangs))
    await concurrently(
        arena.create_pod(name, index, nodeName=node)
        for name, node in gangs.items()
        for index in range(GANG_SIZE)
    )
    daemons = (
        pod(f"daemon-{n}", cpu=1, nodeName=arena.nodes[n % NODES], schedulerName="other")
        for n in range(BOUND - len(arena.uids))
    )
    await concurrently(arena.client.post(POD.path("default"), each) for each in daemons)
    await arena.stopwatch.until(BOUND)


async def _listing(client):
    """Nodes and pods at once, in pages of kubectl's size, with nothing decoded."""

    async def read(path):
        page = {"limit": "500"}
        while more := re.search(rb'"continue":"(.+?)"', (await client.get(path, page))[:1000]):
            page["continue"] = more[1].decode()

    await _level(client)
    began = time.perf_counter()
    await asyncio.gather(read(NODE.path()), read(POD.path()))
    return time.perf_counter() - began


async def _cold_start(arena):
    name = await _submit(arena)
    await _level(arena.client)
    began = time.perf_counter()
    with _serving(arena):
        return await _first_bind(arena, name) - began


async def _takeover(arena, number):
    with _serving(arena) as (leader, address):
        await _until_ready(address)
        with _serving(arena) as (_, address):
            await _until_ready(address)
            await asyncio.sleep(5)
            began = time.perf_counter()
            leader.send_signal(number)
            return await _first_bind(arena, await _submit(arena)) - began


@contextmanager
def _serving(arena):
    command, address = arena.serve_command()
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            yield process, address
        finally:
            process.kill()


async def _until_ready(address):
    async with aiohttp.ClientSession(raise_for_status=True) as session, asyncio.timeout(300):
        while True:
            with suppress(aiohttp.ClientError):
                async with session.get(f"http://{address}/readyz"):
                    return
            await asyncio.sleep(0.2)


async def _submit(arena):
    await arena.create_group(name := f"new-{next(_numbers)}")
    await concurrently(arena.create_pod(name, index) for index in range(GANG_SIZE))
    return name


async def _first_bind(arena, name):
    await arena.stopwatch.until(BOUND + sum(each.startswith("new-") for each in arena.uids))
    return min(arena.stopwatch.times[f"{name}-{index}"] for index in range(GANG_SIZE))


def memory():
    with TemporaryDirectory() as path:
        folder = Folder(Path(path))
        with sandbox(folder, find_binaries(), Plan(cluster_nodes(100, None))) as record:
            sizes = uvloop.run(
                _pass_through(folder, psutil.Process(record.processes["scheduler"].pid))
            )
    fifths = [max(sizes[: len(sizes) * n // 5]) for n in range(1, 6)]
    measured = ", ".join(f"{size / 2**20:.1f}" for size in fifths)
    title = f"Peak private memory after each fifth of {PASSING:,} pods"
    yield Result(title, f"{measured} MB", "within 5%", fifths[-1] <= 1.05 * fifths[0])


async def _pass_through(folder, scheduler):
    """Waves of gangs that do not all fit, so that some wait. Each has a name of its own."""
    sizes, path = [], POD.path("default")
    brief = {"gangline.dev/fake-duration": "1s", "gangline.dev/time-limit": "1h"}
    unfinished = {"fieldSelector": "status.phase!=Succeeded", "limit": "1"}
    async with Client(Login(folder.kubeconfig).load) as client:
        for _ in range(PASSING // WAVE):
            names = (f"gang-{next(_numbers)}" for _ in range(WAVE // GANG_SIZE))
            pods = (p for n in names for p in gang(n, GANG_SIZE, 2, annotations=brief))
            await concurrently(client.post(path, each) for each in pods)
            while b'"items":[]' not in await client.get(path, unfinished):
                await asyncio.sleep(0.5)
            memory = scheduler.memory_info()
            sizes.append(memory.rss - memory.shared)  # The kernel drops files' pages at will.
            await client.request("DELETE", path)
    return sizes
