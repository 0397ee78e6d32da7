"""One stand-in for every node's kubelet. No controller runs, so no victim is made again."""

import asyncio
import time
from collections import Counter
from http import HTTPStatus

import msgspec

from bench.urgent.workload import GPUS_PER_NODE
from gangline.dialects.core.pod_objects import POD
from gangline.kube.client import STRATEGIC_PATCH, ApiError
from gangline.kube.watch import Identity, Watch

EXIT_SECONDS = 0.5

_RUNNING = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}


class _Metadata(Identity):
    deletion_timestamp: str | None = None


class _Spec(msgspec.Struct, rename="camel"):
    node_name: str


class _Status(msgspec.Struct):
    phase: str


class _Pod(msgspec.Struct):
    metadata: _Metadata
    spec: _Spec
    status: _Status


class Kubelets:
    """Runs each bound pod at once, and removes a deleted one after EXIT_SECONDS."""

    def __init__(self, client, tasks, gangs):
        self.bound_at, self.running, self.stopped = {}, set(), set()
        self.overbooked = set()
        """The nodes that ever had too many GPUs in use, counting pods that had yet to exit."""
        self._client, self._tasks = client, tasks
        self._gpus = {pod: gang.gpus_per_pod for gang in gangs for pod in gang.pods}
        self._nodes, self._used = {}, Counter()
        self._slots = asyncio.Semaphore(64)
        self._changed = asyncio.Event()

    async def run(self):
        bound = {"fieldSelector": "spec.nodeName!="}
        await Watch(self._client, POD.path(), _Pod, self, params=bound).run()

    async def until(self, condition):
        while not condition():
            self._changed.clear()
            await self._changed.wait()

    def update(self, pod):
        name = pod.metadata.name
        if name not in self.bound_at:
            self._admit(name, pod.spec.node_name)
        if pod.status.phase == "Running":
            self.running.add(name)
        if pod.metadata.deletion_timestamp and name not in self.stopped:
            self.stopped.add(name)
            self._tasks.create_task(self._exit(name))

    def delete(self, identity):
        self.running.discard(identity.name)
        self._used[self._nodes.pop(identity.name)] -= self._gpus[identity.name]

    def flush(self):
        self._changed.set()

    def _admit(self, name, node):
        self.bound_at[name], self._nodes[name] = time.perf_counter(), node
        self._used[node] += self._gpus[name]
        if self._used[node] > GPUS_PER_NODE:
            self.overbooked.add(node)
        self._tasks.create_task(self._send("PATCH", f"{name}/status", _RUNNING, STRATEGIC_PATCH))

    async def _exit(self, name):
        await asyncio.sleep(EXIT_SECONDS)
        await self._send("DELETE", name, {"gracePeriodSeconds": 0}, "application/json")

    async def _send(self, method, name, body, content_type):
        async with self._slots:
            try:
                await self._client.request(method, POD.path("default", name), body, content_type)
            except ApiError as error:
                if error.status != HTTPStatus.NOT_FOUND:
                    raise
