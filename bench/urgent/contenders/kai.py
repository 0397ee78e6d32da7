"""KAI 0.17: its scheduler, and the binder that carries out the scheduler's requests."""

import json
import os
import shutil

from bench.arena import SCHEDULER
from bench.custom import create, define
from gangline.dialects.core.keys import RACK
from gangline.dialects.core.objects import Kind, Object

_SCHEDULER, _BINDER = (
    shutil.which(name, path=os.environ.get("GANGLINE_OPERATORS_DIR", ""))
    for name in ("kai-scheduler", "kai-binder")
)

NAME = "KAI"
IS_SUPPLIED = bool(_SCHEDULER and _BINDER)

_QUEUE = Kind("scheduling.run.ai/v2", "Queue", "queues", Object, namespaced=False)
_GROUP = Kind("scheduling.run.ai/v2alpha2", "PodGroup", "podgroups", Object)
_BIND_REQUEST = Kind("scheduling.run.ai/v1alpha2", "BindRequest", "bindrequests", Object)
_TOPOLOGY = Kind("kai.scheduler/v1alpha1", "Topology", "topologies", Object, namespaced=False)
_UNLIMITED = -1

# The plugins are the defaults. `consolidation` is left out: it moves running gangs to gather free
# room, which evicts them too. So is `stalegangeviction`, which acts only after a minute.
_SETTINGS = {"actions": "allocate, reclaim, preempt"}
_COMMON_FLAGS = (f"--scheduler-name={SCHEDULER}", "--qps=10000", "--burst=20000")
_SCHEDULER_FLAGS = (
    "--schedule-period=100ms",  # The default would add a second to each step of an eviction.
    "--v=0",  # By default it logs every attempt.
    "--listen-address=127.0.0.1:0",
    "--plugin-server-port=0",  # KAI opens this one on loopback only.
)
_BINDER_FLAGS = (
    "--max-concurrent-reconciles=64",  # As many binds at once as Gangline sends.
    "--zap-log-level=error",
    "--metrics-bind-address=0",  # For these two, 0 opens no port.
    "--health-probe-bind-address=0",
)


async def install(arena, workload):
    for kind in (_QUEUE, _GROUP, _BIND_REQUEST, _TOPOLOGY):
        await define(arena, kind)
    # KAI places no pod that mounts a missing ConfigMap, and no controller is here to make it.
    authority = {"metadata": {"name": "kube-root-ca.crt"}}
    await arena.client.post("/api/v1/namespaces/default/configmaps", authority)
    await create(arena, _TOPOLOGY, "racks", spec={"levels": [{"nodeLabel": RACK}]})
    for name in workload.queues:
        quotas = {"gpu": workload.guarantee, "cpu": _UNLIMITED, "memory": _UNLIMITED}
        resources = {
            resource: {"quota": quota, "limit": _UNLIMITED, "overQuotaWeight": 1}
            for resource, quota in quotas.items()
        }
        await create(arena, _QUEUE, name, spec={"resources": resources})


async def create_group(arena, gang):
    spec = {
        "minMember": gang.size,
        "queue": gang.queue,
        "priorityClassName": gang.priority,
        "topologyConstraint": {"topology": "racks", "requiredTopologyLevel": RACK},
    }
    await create(arena, _GROUP, gang.name, spec=spec)


def pod_metadata(gang):
    return {
        "labels": {"kai.scheduler/queue": gang.queue},
        "annotations": {"pod-group-name": gang.name},
    }


def start(arena):
    settings = arena.folder.state / "kai.json"
    settings.write_text(json.dumps(_SETTINGS))
    arena.children.variables["KUBECONFIG"] = str(arena.folder.kubeconfig)
    arena.children.start("kai-binder", [_BINDER, *_COMMON_FLAGS, *_BINDER_FLAGS])
    flags = [*_COMMON_FLAGS, *_SCHEDULER_FLAGS, f"--scheduler-conf={settings}"]
    arena.children.start(SCHEDULER, [_SCHEDULER, *flags])
