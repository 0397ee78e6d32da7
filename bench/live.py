"""Gangline, its peers and a client that only posts bindings, each on a real API server."""

import asyncio
import json
import re
import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path

import aiohttp
import uvloop

from bench import versions, volcano
from bench.arena import GANG_SIZE, SCHEDULER, concurrently, fresh_arena
from bench.results import Result, latency
from gangline.dialects.core.pod_objects import POD
from gangline.dialects.schedulers.volcano.group import Volcano

NODES, PODS = 5000, 10_000
IDLE_GANGS = 200
SHARE_OF_CEILING = 0.88


def run(rounds):
    # The baseline comes compiled, so compiling must not count against this version either.
    versions.CURRENT.python("-m", "compileall", "-q", versions.CURRENT.root / "src")
    runs = defaultdict(list)
    contenders = {
        "ceiling": (ceiling, NODES, PODS),
        "gangline": (gangline, NODES, PODS),
        "released": (released, NODES, PODS),
        "kube": (kube_scheduler, NODES, PODS),
        "small": (gangline, NODES // 10, PODS // 10),
    }
    if volcano.PROGRAM:
        contenders["volcano"] = volcano.contend, NODES, PODS
    for _ in range(rounds):
        for name, contest in contenders.items():
            runs[name].append(uvloop.run(_contest(*contest)))
            shown = {key: round(v, 2) for key, v in runs[name][-1].items() if key != "idle"}
            print(name, shown, file=sys.stderr)

    def median(name, figure):
        return statistics.median(each[figure] for each in runs[name])

    def rate(name):
        rates = [each["rate"] for each in runs[name]]
        return f"{median(name, 'rate'):,.0f} binds/s ({min(rates):,.0f} to {max(rates):,.0f})"

    def cpu_per_pod(name):
        return 1000 * median(name, "cpu") / PODS

    def cost(name):
        return (
            f"{rate(name)}; all bound {median(name, 'seconds'):.1f} s after its start; "
            f"{cpu_per_pod(name):.2f} ms of CPU per pod; "
            f"{median(name, 'memory'):.0f} MB"
        )

    yield Result("Ready-made bindings", rate("ceiling"))
    yield Result("kube-scheduler", cost("kube"))
    if volcano.PROGRAM:
        yield Result(f"Volcano, with {' '.join(volcano.FLAGS)}", cost("volcano"))
    yield Result(f"Gangline at {versions.BASELINE}", cost("released"))
    last_write = f"last event or status {median('gangline', 'reported'):.1f} s after the last bind"
    yield Result("Gangline", f"{cost('gangline')}; {last_write}")
    yield versions.ratio(
        "Own CPU for each pod", cpu_per_pod("gangline"), cpu_per_pod("released"), "ms", 2 / 3
    )
    for peer, title, least in (
        ("kube", "kube-scheduler", 4),
        ("ceiling", "ready-made bindings", SHARE_OF_CEILING),
    ):
        ratio = median("gangline", "rate") / median(peer, "rate")
        yield Result(f"Against {title}", f"{ratio:.2f}x", f"at least {least}x", ratio >= least)
    ours, theirs = median("gangline", "memory"), median("kube", "memory")
    yield Result(
        "Peak memory", f"{ours:.0f} MB", f"kube-scheduler's {theirs:.0f} MB", ours <= theirs
    )
    idle = [seconds for each in runs["gangline"] for seconds in each["idle"]]
    yield latency("Idle cluster: a gang's last pod created, to its first bind", idle, 50)
    growth = [median("gangline", key) / median("small", key) for key in ("seconds", "memory")]
    yield Result(
        "Live, from 500 nodes and 1,000 pods to ten times both",
        f"time from start {growth[0]:.1f}x, memory {growth[1]:.1f}x",
        "at most 12x",
        max(growth) <= 12,
    )


async def _contest(contender, nodes, pods):
    async with fresh_arena(nodes, pods) as arena:
        return await contender(arena, pods)


async def ceiling(arena, pods):
    posts = (
        arena.client.post(
            f"{POD.path('default', name)}/binding",
            {"metadata": {"name": name, "uid": uid}, "target": {"name": arena.nodes[index // 8]}},
        )
        for index, (name, uid) in enumerate(arena.uids.items())
    )
    figures, _ = await asyncio.gather(arena.timed(pods), concurrently(posts))
    return figures


async def kube_scheduler(arena, pods):
    config = arena.folder.state / "scheduler.json"
    settings = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {
            "kubeconfig": str(arena.folder.kubeconfig),
            "qps": 1e4,
            "burst": 20000,
        },
        "leaderElection": {"leaderElect": False},
        "profiles": [{"schedulerName": SCHEDULER}],
    }
    config.write_text(json.dumps(settings))
    program = Path(arena.record.binaries) / "kube-scheduler"
    arena.children.start(SCHEDULER, [program, f"--config={config}", "--secure-port=0"])
    figures = await arena.timed(pods)
    figures["memory"], figures["cpu"] = arena.usage()
    return figures


async def gangline(arena, pods):
    figures = await _serve(versions.CURRENT, arena, pods)
    figures["idle"] = [await _idle_gang(arena, f"idle-{index}") for index in range(IDLE_GANGS)]
    return figures


async def released(arena, pods):
    return await _serve(versions.baseline(), arena, pods)


async def _serve(version, arena, pods):
    """The CPU is the whole process's, from its start until its last event and status."""
    command, address = arena.serve_command()
    arena.children.variables["PYTHONPATH"] = version.env["PYTHONPATH"]
    arena.children.start(SCHEDULER, command)
    figures = await arena.timed(pods)
    figures["reported"] = await _all_reported(address) - max(arena.stopwatch.times.values())
    figures["memory"], figures["cpu"] = arena.usage()
    groups = json.loads(await arena.client.get(Volcano.kind.path()))["items"]
    events = json.loads(await arena.client.get("/api/v1/events"))["items"]
    assert all(group["status"]["phase"] == "Running" for group in groups)
    assert sum(event["reason"] == "Scheduled" for event in events) == len(groups)
    return figures


async def _all_reported(address):
    async with aiohttp.ClientSession() as session, asyncio.timeout(300):
        while True:
            async with session.get(f"http://{address}/metrics") as response:
                if re.search("^gangline_reports_due 0.0$", await response.text(), re.M):
                    return time.perf_counter()
            await asyncio.sleep(0.1)


async def _idle_gang(arena, gang):
    """From before the last pod is sent, until the watch shows a bind."""
    bound = len(arena.stopwatch.times)
    await arena.create_group(gang)
    for index in range(GANG_SIZE - 1):
        await arena.create_pod(gang, index)
    await asyncio.sleep(0.05)
    began = time.perf_counter()
    await arena.create_pod(gang, GANG_SIZE - 1)
    await arena.stopwatch.until(bound + GANG_SIZE)
    return min(arena.stopwatch.times[f"{gang}-{index}"] for index in range(GANG_SIZE)) - began
