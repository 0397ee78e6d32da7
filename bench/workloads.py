"""What writing Kueue's Workloads costs the bind rate: the same jobs, with and without their CRD."""

import asyncio
import json
import os
import statistics
import sys
from pathlib import Path

import uvloop

from bench.arena import GANG_SIZE, SCHEDULER, concurrently, fresh_arena
from bench.results import Result
from gangline.sandbox import crds

JOBS = int(os.environ.get("GANGLINE_BENCH_KUEUE_JOBS", "1250"))
MOST_COST = 0.15
KUEUE = "kueue.x-k8s.io/v1beta2"


def run(rounds):
    rates = {False: [], True: []}
    for number in range(rounds):
        for has_workloads in (False, True) if number % 2 else (True, False):
            figures = uvloop.run(_contest(has_workloads))
            print("with" if has_workloads else "without", figures, file=sys.stderr)
            rates[has_workloads].append(figures["rate"])
    without, beside = (statistics.median(rates[each]) for each in (False, True))
    cost = 1 - beside / without
    yield Result(
        f"Binding {JOBS:,} Kueue jobs of {GANG_SIZE} pods, while their Workloads are written",
        f"{beside:,.0f} binds/s, against {without:,.0f} with no Workloads: {cost:.0%} fewer",
        f"under {MOST_COST:.0%} fewer",
        cost < MOST_COST,
    )


async def _contest(has_workloads):
    """The real Job controller makes the pods, with no limit on its rate. No kubelet runs."""
    async with fresh_arena(JOBS, 0) as arena:
        await _make_queues(arena, has_workloads)
        await concurrently(
            arena.client.post("/apis/batch/v1/namespaces/default/jobs", _job(i))
            for i in range(JOBS)
        )
        manager = Path(arena.record.binaries) / "kube-controller-manager"
        flags = [
            "--controllers=job",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=-1",
        ]
        arena.children.start(
            "controllers", [manager, f"--kubeconfig={arena.folder.kubeconfig}", *flags]
        )
        await asyncio.sleep(15)  # It first marks each job as suspended.
        arena.children.start(SCHEDULER, arena.serve_command()[0])
        figures = await arena.timed(JOBS * GANG_SIZE)
        async with asyncio.timeout(600):
            while has_workloads and await _admitted(arena) < JOBS:
                await asyncio.sleep(5)
        return figures


async def _make_queues(arena, has_workloads):
    for crd in crds.definitions():
        spec = crd["spec"]
        if spec["group"] in KUEUE and (has_workloads or spec["names"]["kind"] != "Workload"):
            await arena.client.post(crds.PATH, crd)
    covered = ["nvidia.com/gpu", "cpu"]
    flavor = {
        "name": "any",
        "resources": [{"name": each, "nominalQuota": 10**6} for each in covered],
    }
    groups = [{"coveredResources": covered, "flavors": [flavor]}]
    for kind, scope, spec in (
        ("ResourceFlavor", "", {}),
        ("ClusterQueue", "", {"namespaceSelector": {}, "resourceGroups": groups}),
        ("LocalQueue", "/namespaces/default", {"clusterQueue": "any"}),
    ):
        item = {"apiVersion": KUEUE, "kind": kind, "metadata": {"name": "any"}, "spec": spec}
        await arena.create_custom(f"/apis/{KUEUE}{scope}/{kind.lower()}s", item)


def _job(number):
    sizes = {"limits": {"nvidia.com/gpu": "1", "cpu": "8"}}
    pods = {"schedulerName": SCHEDULER, "restartPolicy": "Never"}
    pods["containers"] = [{"name": "main", "image": "train", "resources": sizes}]
    spec = {"suspend": True, "parallelism": GANG_SIZE, "completions": GANG_SIZE}
    meta = {"name": f"job-{number}", "labels": {"kueue.x-k8s.io/queue-name": "any"}}
    return {"metadata": meta, "spec": spec | {"template": {"spec": pods}}}


async def _admitted(arena):
    workloads = json.loads(await arena.client.get(f"/apis/{KUEUE}/workloads"))["items"]
    return sum("admission" in each.get("status", {}) for each in workloads)
