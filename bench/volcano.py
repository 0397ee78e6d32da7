"""Volcano's scheduler as a contender, if you supply its program. It opens no port."""

import os
import shutil

from bench.arena import SCHEDULER, concurrently
from bench.custom import create, define
from gangline.dialects.core.objects import Kind, Object
from gangline.dialects.framework.hypernodes import HYPER_NODE
from gangline.dialects.schedulers.volcano.group import Volcano

PROGRAM = shutil.which("vc-scheduler", path=os.environ.get("GANGLINE_OPERATORS_DIR", ""))
# Its rate limit is lifted, as kube-scheduler's is.
FLAGS = ("--kube-api-qps=10000", "--kube-api-burst=20000", "--leader-elect=false")

_QUEUE = Kind(Volcano.kind.api_version, "Queue", "queues", Object, namespaced=False)
_NUMA = Kind(
    "nodeinfo.volcano.sh/v1alpha1", "Numatopology", "numatopologies", Object, namespaced=False
)


async def contend(arena, pods):
    """Bind the arena's waiting pods, with the built-in actions and plugins."""
    await install(arena)
    defaults = {"spec": {"queue": "default"}, "status": {"phase": "Pending"}}
    gangs = {name.rpartition("-")[0] for name in arena.uids}
    await concurrently(arena.client.patch(Volcano.kind.path("default", g), defaults) for g in gangs)
    start(arena)
    figures = await arena.timed(pods)
    figures["memory"], figures["cpu"] = arena.usage()
    return figures


async def install(arena):
    for kind in (_QUEUE, HYPER_NODE, _NUMA):
        await define(arena, kind)
    await create_queue(arena, "root")
    await create_queue(arena, "default", parent="root")


async def create_queue(arena, name, **spec):
    """Create it and open it, as Volcano's controllers would."""
    await create(arena, _QUEUE, name, spec=spec | {"weight": 1})
    await arena.client.patch(f"{_QUEUE.path(name=name)}/status", {"status": {"state": "Open"}})


def start(arena, *flags):
    where = f"--kubeconfig={arena.folder.kubeconfig}", f"--scheduler-name={SCHEDULER}"
    arena.children.variables["DEBUG_SOCKET_DIR"] = "."
    arena.children.start(SCHEDULER, [PROGRAM, *where, *FLAGS, *flags])
