"""A fresh etcd and API server, full of waiting pods, with a stopwatch on every bind."""

import asyncio
import re
import sys
import time
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import psutil

from gangline.dialects.core.objects import NODE
from gangline.dialects.core.pod_objects import POD
from gangline.dialects.schedulers.volcano.group import Volcano
from gangline.inputs.cluster import pool_nodes
from gangline.inputs.pools import Pool
from gangline.kube.client import ApiError, Client
from gangline.kube.credentials import Login
from gangline.kube.watch import Identity, Watch
from gangline.sandbox import control_plane, crds
from gangline.sandbox.binaries import find_binaries
from gangline.sandbox.children import Children, reserve_port
from gangline.sandbox.folder import Folder, Record

GANG_SIZE = 8
SCHEDULER = "contender"


def open_crd(api_version, kind, plural, scope):
    group, version = api_version.split("/")
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    served = {"name": version, "served": True, "storage": True}
    return {
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [served | {"schema": {"openAPIV3Schema": schema}}],
        },
    }


class _BoundPod(msgspec.Struct):
    metadata: Identity


class Stopwatch:
    """When each pod was first seen bound."""

    def __init__(self):
        self.times = {}
        self._changed = asyncio.Event()

    def update(self, pod):
        self.times.setdefault(pod.metadata.name, time.perf_counter())

    def delete(self, identity):
        """A bind stands, though its pod goes."""

    def flush(self):
        self._changed.set()

    async def until(self, pods):
        async with asyncio.timeout(1800):
            while len(self.times) < pods:
                self._changed.clear()
                await self._changed.wait()


class Arena:
    def __init__(self, client, children, folder, record):
        self.client, self.children, self.folder, self.record = client, children, folder, record
        self.stopwatch = Stopwatch()
        self.nodes, self.uids = [], {}

    async def populate(self, nodes, pods):
        post = self.client.post
        await post("/api/v1/namespaces/default/serviceaccounts", {"metadata": {"name": "default"}})
        await post(
            crds.PATH, open_crd(Volcano.kind.api_version, "PodGroup", "podgroups", "Namespaced")
        )
        manifests = list(pool_nodes(Pool(nodes)))
        self.nodes = [node["metadata"]["name"] for node in manifests]
        await concurrently(post(NODE.path(), node) for node in manifests)
        gangs = [f"gang-{index}" for index in range(pods // GANG_SIZE)]
        await concurrently(self.create_group(gang) for gang in gangs)
        await concurrently(self.create_pod(gang, i) for gang in gangs for i in range(GANG_SIZE))

    async def create_group(self, gang):
        group = {
            "apiVersion": Volcano.kind.api_version,
            "kind": "PodGroup",
            "metadata": {"name": gang},
            "spec": {"minMember": GANG_SIZE},
        }
        await self.create_custom(Volcano.kind.path("default"), group)

    async def create_custom(self, path, manifest):
        while True:
            try:
                return await self.client.post(path, manifest)
            except ApiError as error:
                if error.status != 404:  # The CRD takes a moment to be served.
                    raise
                await asyncio.sleep(0.1)

    async def create_pod(self, gang, index, **spec):
        name = f"{gang}-{index}"
        limits = {"nvidia.com/gpu": "1", "cpu": "8", "memory": "64Gi"}
        pod = {
            "metadata": {"name": name, "annotations": {"scheduling.k8s.io/group-name": gang}},
            "spec": {
                "schedulerName": SCHEDULER,
                "containers": [{"name": "main", "image": "train", "resources": {"limits": limits}}],
                **spec,
            },
        }
        created = await self.client.post(POD.path("default"), pod)
        self.uids[name] = msgspec.json.decode(created, type=_BoundPod).metadata.uid

    def serve_command(self):
        """With the address that it will answer at."""
        address = f"127.0.0.1:{reserve_port()}"
        flags = [f"--kubeconfig={self.folder.kubeconfig}", f"--scheduler-name={SCHEDULER}"]
        return [sys.executable, "-m", "gangline", "serve", f"--listen={address}", *flags], address

    async def timed(self, pods):
        """The rate runs from the first bind to the last, so starting up counts against no one."""
        began = time.perf_counter()
        await self.stopwatch.until(pods)
        first, last = min(self.stopwatch.times.values()), max(self.stopwatch.times.values())
        return {"rate": (pods - 1) / (last - first), "seconds": last - began}

    def usage(self):
        """The contender's peak resident memory in MB, and its CPU seconds."""
        pid = self.record.processes[SCHEDULER].pid
        peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
        return int(peak[1]) / 1024, sum(psutil.Process(pid).cpu_times()[:2])


@asynccontextmanager
async def fresh_arena(nodes, pods):
    """No controller manager or kubelet runs, so the contender shares the cores with no one else."""
    with TemporaryDirectory() as path:
        folder, record = Folder(Path(path)), Record(str(find_binaries()))
        folder.create(record)
        children = Children(folder, record)
        _, port = control_plane.write_credentials(folder)
        try:
            async with Client(Login(folder.kubeconfig).load) as client:
                await control_plane.start_api_server(children, Path(record.binaries), port, client)
                arena = Arena(client, children, folder, record)
                await arena.populate(nodes, pods)
                bound = {"fieldSelector": "spec.nodeName!="}
                watch = Watch(client, POD.path(), _BoundPod, arena.stopwatch, params=bound)
                async with asyncio.TaskGroup() as tasks:
                    helpers = [tasks.create_task(watch.run()), tasks.create_task(children.watch())]
                    await asyncio.sleep(2)
                    yield arena
                    for helper in helpers:
                        helper.cancel()
        finally:
            children.stop()


async def concurrently(calls, width=64):
    async def work():
        for call in calls:
            await call

    await asyncio.gather(*(work() for _ in range(width)))
