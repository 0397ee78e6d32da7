"""Volcano 1.15, with the actions that evict for whole gangs."""

import json

from bench import volcano
from bench.custom import create
from gangline.dialects.framework.hypernodes import HYPER_NODE
from gangline.dialects.schedulers.volcano.group import GROUP, Volcano

NAME = "Volcano"
IS_SUPPLIED = bool(volcano.PROGRAM)

_SETTINGS = {
    # `preempt` and `reclaim` go pod by pod, and pass over a job that has a topology. Without
    # `enqueue`, a group need not find room before it may evict. Volcano tests its gang actions so.
    "actions": "allocate, gangreclaim, gangpreempt",
    "tiers": [
        # The first tier that names any victims decides, so `capacity` must be in it.
        {"plugins": [{"name": name} for name in ("priority", "gang", "conformance", "capacity")]},
        # `nodeorder` and `drf` are left out: they cost time, and nothing here needs them.
        {
            "plugins": [
                {"name": "predicates"},
                {"name": "binpack", "arguments": {"binpack.resources": "nvidia.com/gpu"}},
                {"name": "network-topology-aware"},
            ]
        },
    ],
}
_FLAGS = (
    "--schedule-period=100ms",  # The default would add a second to each step of an eviction.
    "--disable-default-scheduler-config",  # Settings that it cannot read must stop it.
)


async def install(arena, workload):
    await volcano.install(arena)
    for name in workload.queues:
        deserved = {"nvidia.com/gpu": str(workload.guarantee)}
        await volcano.create_queue(arena, name, parent="root", reclaimable=True, deserved=deserved)
    for rack, nodes in workload.racks.items():
        members = [{"type": "Node", "selector": {"exactMatch": {"name": node}}} for node in nodes]
        await create(arena, HYPER_NODE, rack, spec={"tier": 1, "members": members})


async def create_group(arena, gang):
    spec = {
        "minMember": gang.size,
        "minResources": gang.resources(gang.size),
        "queue": gang.queue,
        "priorityClassName": gang.priority,
        "networkTopology": {"mode": "hard", "highestTierAllowed": 1},
    }
    status = {"phase": "Running", "running": gang.size} if gang.nodes else {"phase": "Pending"}
    await create(arena, Volcano.kind, gang.name, spec=spec, status=status)


def pod_metadata(gang):
    return {"annotations": {GROUP: gang.name}}


def start(arena):
    # Volcano reloads its settings when anything in their folder changes, as a log would.
    settings = arena.folder.state / "volcano" / "scheduler.json"
    settings.parent.mkdir()
    settings.write_text(json.dumps(_SETTINGS))
    volcano.start(arena, f"--scheduler-conf={settings}", *_FLAGS)
