"""Volcano's scheduler as a contender, if you supply its program. It opens no port."""

import os
import shutil

from bench.arena import SCHEDULER, concurrently, open_crd
from gangline.dialects.schedulers.volcano.group import Volcano
from gangline.sandbox import crds

PROGRAM = shutil.which("vc-scheduler", path=os.environ.get("GANGLINE_OPERATORS_DIR", ""))
# It has its built-in actions and plugins, and its rate limit is lifted as kube-scheduler's is.
FLAGS = ("--kube-api-qps=10000", "--kube-api-burst=20000", "--leader-elect=false")

_API = Volcano.kind.api_version
_KINDS = (
    (_API, "Queue", "queues"),
    ("topology.volcano.sh/v1alpha1", "HyperNode", "hypernodes"),
    ("nodeinfo.volcano.sh/v1alpha1", "Numatopology", "numatopologies"),
)


async def contend(arena, pods):
    await _stand_in_for_its_controllers(arena)
    where = f"--kubeconfig={arena.folder.kubeconfig}", f"--scheduler-name={SCHEDULER}"
    arena.children.variables["DEBUG_SOCKET_DIR"] = "."
    arena.children.start(SCHEDULER, [PROGRAM, *where, *FLAGS])
    figures = await arena.timed(pods)
    figures["memory"], figures["cpu"] = arena.usage()
    return figures


async def _stand_in_for_its_controllers(arena):
    for kind in _KINDS:
        await arena.client.post(crds.PATH, open_crd(*kind, "Cluster"))
    for name, spec in (("root", {}), ("default", {"parent": "root"})):
        queue = {"apiVersion": _API, "kind": "Queue", "metadata": {"name": name}}
        queue |= {"spec": spec | {"weight": 1}, "status": {"state": "Open"}}
        await arena.create_custom(f"/apis/{_API}/queues", queue)
    defaults = {"spec": {"queue": "default"}, "status": {"phase": "Pending"}}
    gangs = {name.rpartition("-")[0] for name in arena.uids}
    await concurrently(arena.client.patch(Volcano.kind.path("default", g), defaults) for g in gangs)
