"""Fake nodes in a cluster that is not a sandbox, or fake GPUs on the nodes that KWOK runs there."""

import asyncio
import logging
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from http import HTTPStatus

import msgspec

from gangline.dialects.core import keys
from gangline.dialects.core.objects import NODE, Json, NodeObject
from gangline.dialects.dra.objects import DEVICE_CLASS
from gangline.dialects.fake.gpus import device_classes
from gangline.errors import GanglineError, first_error
from gangline.kube.client import APPLY_PATCH, ApiError, Client
from gangline.kube.credentials import Login
from gangline.sandbox import statuses
from gangline.sandbox.exporter import exporting
from gangline.sandbox.kubelet import Kubelet, is_kwoks

log = logging.getLogger(__name__)

_TAINT = {"key": keys.FAKE, "value": "true", "effect": "NoSchedule"}
_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
_RENEWAL_SECONDS = 10


class _Nodes(msgspec.Struct):
    """A list of Nodes."""

    items: list[NodeObject]


async def join(
    login: Login,
    nodes: list[Json],
    address: tuple[str, int],
    say: Callable[[str], None],
    *,
    kwok: bool,
) -> None:
    """Run fake nodes in a cluster until a signal comes, and then delete them.

    With `kwok` none is added, and KWOK's nodes get the GPUs of the first of `nodes`.
    """
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with Client(login.load) as client:
        present = msgspec.json.decode(await client.get(NODE.path()), type=_Nodes).items
        own: list[str] = []
        kubelet = Kubelet(client, runs=lambda node: node.metadata.name in own)
        try:
            async with exporting(kubelet.usage, *address) as url, asyncio.TaskGroup() as tasks:
                if any(keys.FAKE_DRA in node["metadata"]["labels"] for node in nodes):
                    await install_device_classes(client)
                count = await (
                    _equip(client, present, nodes[0]) if kwok else _add(client, present, nodes, own)
                )
                running = tasks.create_task(kubelet.run(0)), tasks.create_task(_renew(client, own))
                say(f"{count:,} nodes have fake GPUs. Their metrics are at {url}")
                await stop.wait()
                for task in running:
                    task.cancel()
        except* GanglineError as errors:
            raise first_error(errors) from None
        finally:
            for name in own:
                with suppress(ApiError):
                    await client.request("DELETE", NODE.path("", name))


async def install_device_classes(client: Client) -> None:
    for each in device_classes():
        try:
            await client.post(DEVICE_CLASS.path(), each)
        except ApiError as error:
            if error.status not in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                raise


async def _add(client: Client, present: list[NodeObject], nodes: list[Json], own: list[str]) -> int:
    """Create the nodes, or take over those that an earlier run left. Their names go in `own`."""
    known = {node.metadata.name: node for node in present}
    names = [node["metadata"]["name"] for node in nodes]
    for old in filter(None, map(known.get, names)):
        if old.metadata.labels.get(keys.FAKE) != "true" or is_kwoks(old):
            raise GanglineError(
                f"the cluster already has a node {old.metadata.name}; rename the pool"
            )
    for name, node in zip(names, nodes, strict=True):
        if name not in known:
            spec = node["spec"] | {"taints": [*node["spec"]["taints"], _TAINT]}
            status = node["status"] | statuses.node_ready(0, time.time())
            await client.post(NODE.path(), node | {"spec": spec, "status": status})
        own.append(name)
    return len(own)


async def _equip(client: Client, present: list[NodeObject], pattern: Json) -> int:
    """Give KWOK's nodes the GPUs and GPU labels of `pattern`, and return how many there are."""

    def of_gpus(part: Json) -> Json:
        return {k: v for k, v in part.items() if k.startswith(("nvidia.com/", keys.FAKE))}

    if not (theirs := list(filter(is_kwoks, present))):
        raise GanglineError("KWOK runs no node in this cluster; make those first")
    amounts = of_gpus(pattern["status"]["allocatable"])
    for path in (NODE.path("", node.metadata.name) for node in theirs):
        await client.patch(path, {"metadata": {"labels": of_gpus(pattern["metadata"]["labels"])}})
        await client.patch(
            f"{path}/status", {"status": {"capacity": amounts, "allocatable": amounts}}
        )
    return len(theirs)


async def _renew(client: Client, names: list[str]) -> None:
    """Keep renewing the nodes' Leases, or the node lifecycle controller would think them lost."""
    params = {"fieldManager": keys.SCHEDULER_NAME, "force": "true"}
    while True:
        for name in names:
            now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
            spec = {"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": now}
            lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "spec": spec}
            try:
                await client.request("PATCH", f"{_LEASES}/{name}", lease, APPLY_PATCH, params)
            except ApiError as error:
                log.warning("cannot renew the lease of %s: %s", name, error)
                break
        await asyncio.sleep(_RENEWAL_SECONDS)
