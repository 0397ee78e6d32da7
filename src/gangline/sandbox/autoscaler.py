"""Grows and shrinks the sandbox's pools, as cluster-autoscaler does when seen from outside."""

import asyncio
import logging
import time
from collections.abc import Sequence

import msgspec

from gangline.dialects.core.nodes import read_node
from gangline.dialects.core.objects import NAMESPACE, NODE, Json, NodeObject, Object, find_condition
from gangline.dialects.core.pod_objects import POD, PodObject
from gangline.inputs.cluster import GrowingPool
from gangline.kube.client import ApiError, Client
from gangline.sandbox import statuses
from gangline.sandbox.mirror import Mirror
from gangline.sandbox.scale_up import Rehearsal, Tenant

log = logging.getLogger(__name__)

_SCAN_SECONDS = 1.0
_KEEP = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
_DOOMED = "ToBeDeletedByClusterAutoscaler"
_LEAST_PRIORITY = -10
"""cluster-autoscaler adds no node for a pod whose priority is below this."""


class Autoscaler:
    """Adds the nodes that unschedulable pods would fit on, and removes those that stay empty."""

    def __init__(self, client: Client, pools: Sequence[GrowingPool], log_port: int) -> None:
        self._client, self._pools, self._log_port = client, pools, log_port
        self._changed = changed = asyncio.Event()
        self._nodes = Mirror(client, NODE, NodeObject, changed)
        self._pods = Mirror(client, POD, PodObject, changed)
        self._namespaces = Mirror(client, NAMESPACE, Object, changed)
        self._possible = {
            name: read_node(msgspec.convert(manifest, NodeObject))
            for pool in pools
            for name, manifest in pool.nodes.items()
        }
        self._coming: dict[str, float] = {}
        """When each ordered node is due. It is kept here until the watch shows it."""
        self._needed: set[str] = set()
        self._idle_since: dict[str, float] = {}

    async def run(self) -> None:
        watches = [each.watch for each in (self._nodes, self._pods, self._namespaces)]
        async with asyncio.TaskGroup() as tasks:
            for watch in watches:
                tasks.create_task(watch.run())
            while True:
                await asyncio.sleep(_SCAN_SECONDS)
                if all(watch.current for watch in watches):
                    await self._scan(time.monotonic())

    async def _scan(self, now: float) -> None:
        present = {name: node for (_, name), node in self._nodes.items.items()}
        self._coming = {name: due for name, due in self._coming.items() if name not in present}
        if self._changed.is_set():
            self._changed.clear()
            self._needed = self._needed_nodes(present)
        self._idle_since = {
            name: self._idle_since.get(name, now)
            for name, node in present.items()
            if name not in self._needed and node.metadata.annotations.get(_KEEP) != "true"
        }
        for pool in self._pools:
            try:
                await self._shrink(pool, present, now)
                await self._grow(pool, present, now)
            except ApiError as error:  # The next scan tries again.
                log.warning("cannot resize the pool %s: %s", pool.name, error)

    def _needed_nodes(self, present: dict[str, NodeObject]) -> set[str]:
        """The nodes, present or not, that have a pod or would get one."""
        pods = [
            p for p in self._pods.items.values() if p.status.phase not in ("Succeeded", "Failed")
        ]
        bound = [pod for pod in pods if pod.spec.node_name]
        needed = {pod.spec.node_name for pod in bound if not _is_daemon(pod)}
        if not (pending := sorted(filter(_asks_for_a_node, pods), key=_urgency)):
            return needed
        nodes = [read_node(present[name]) for name in sorted(present)]
        nodes += map(self._possible.__getitem__, self._coming)
        known = {node.name for node in nodes}
        rehearsal = Rehearsal(
            nodes,
            (node for name, node in self._possible.items() if name not in known),
            {name: each.metadata.labels for (_, name), each in self._namespaces.items.items()},
        )
        for pod in bound:
            rehearsal.add(Tenant.of(pod), pod.spec.node_name)
        return needed.union(filter(None, (rehearsal.seat(Tenant.of(pod)) for pod in pending)))

    async def _grow(self, pool: GrowingPool, present: dict[str, NodeObject], now: float) -> None:
        absent = [name for name in pool.nodes if name not in present and name not in self._coming]
        size = len(pool.nodes) - len(absent)
        for name in sorted(absent, key=lambda name: name not in self._needed):
            if name in self._needed or size < pool.least:
                self._coming[name] = now + pool.scale_up_delay
                size += 1
        for name, manifest in pool.nodes.items():
            if name in self._coming and self._coming[name] <= now:
                await self._client.post(NODE.path(), statuses.joined(manifest, self._log_port))
                # Should the watch never show it, as when it is deleted at once, it is made again.
                self._coming[name] = now + self._client.patience

    async def _shrink(self, pool: GrowingPool, present: dict[str, NodeObject], now: float) -> None:
        """Taint a node at one scan and delete it at the next, unless it got a pod meanwhile."""
        own = [name for name in reversed(pool.nodes) if name in present]
        idle = (name for name in own if name in self._idle_since)
        due = [name for name in idle if now - self._idle_since[name] >= pool.scale_down_delay]
        going = set(due[: max(0, len(own) - pool.least)])
        for name in own:
            node, path = present[name], NODE.path("", name)
            version = {"resourceVersion": node.metadata.resource_version}
            others: list[object] = [each for each in node.spec.taints if each.key != _DOOMED]
            is_doomed = len(others) < len(node.spec.taints)
            if name in going and is_doomed:
                await self._client.request("DELETE", path, {"preconditions": version})
            elif name in going or is_doomed:
                taints = others if is_doomed else [*others, _doom()]
                await self._client.patch(path, {"metadata": version, "spec": {"taints": taints}})


def _doom() -> Json:
    return {"key": _DOOMED, "value": str(int(time.time())), "effect": "NoSchedule"}


def _is_daemon(pod: PodObject) -> bool:
    owner = pod.metadata.controller
    return bool(owner and owner.kind == "DaemonSet")


def _asks_for_a_node(pod: PodObject) -> bool:
    if pod.spec.node_name or pod.metadata.deletion_timestamp or _is_daemon(pod):
        return False
    found = find_condition(pod.status.conditions, "PodScheduled")
    is_unschedulable = found and (found.status, found.reason) == ("False", "Unschedulable")
    return bool(is_unschedulable) and (pod.spec.priority or 0) >= _LEAST_PRIORITY


def _urgency(pod: PodObject) -> tuple[int, float, str, str]:
    meta = pod.metadata
    return -(pod.spec.priority or 0), meta.created, meta.namespace, meta.name
