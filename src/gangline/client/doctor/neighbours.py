"""The other schedulers and the operators that are in the cluster."""

import re
import time
from collections.abc import AsyncIterator

from gangline.client.doctor.cluster import Cluster
from gangline.client.doctor.findings import Verdict, note, ok, problem
from gangline.client.doctor.hooks import Service, configurations, is_answered
from gangline.dialects.core.objects import DEFAULT_SCHEDULER, Object
from gangline.dialects.core.pod_objects import POD, PodObject
from gangline.dialects.reader.other_schedulers import (
    KUEUES_WEBHOOKS,
    LEASE,
    NOT_HEARTBEATS,
    holders,
    is_held,
    scheduler_in,
)
from gangline.live.options import LEASE_PREFIX
from gangline.live.watch.lists import list_objects
from gangline.model.explanation import listed

_OPERATORS = re.compile(
    "kuberay|mpi-operator|training-operator|trainer-controller|jobset|/lws|spark-operator|"
    "gpu-operator|k8s-device-plugin|dra-driver|/kueue|volcanosh/|yunikorn|kai-scheduler|hami"
)


async def alive(cluster: Cluster) -> set[str]:
    """The names of the other schedulers and controllers that run."""
    pods = await cluster.all(POD, PodObject)
    by_lease = holders(await _leases(cluster), (), time.time())
    return {other.name for other in (*by_lease, *filter(None, map(scheduler_in, pods)))}


async def is_led(cluster: Cluster) -> bool:
    return any(
        lease.metadata.name.startswith(LEASE_PREFIX) and is_held(lease, time.time())
        for lease in await _leases(cluster)
    )


async def _leases(cluster: Cluster) -> list[Object]:
    return await list_objects(cluster.client, LEASE, params=NOT_HEARTBEATS)


async def schedulers(cluster: Cluster) -> AsyncIterator[Verdict]:
    others = await alive(cluster)
    ours = cluster.saved.settings.scheduler_names if cluster.saved else ()
    if ours and not await is_led(cluster):
        yield note("no Gangline holds the lease, so it may be down")
    yield ok(f"Gangline serves as {listed(ours)}" if ours else "Gangline has not run here")
    yield ok(f"others that are alive: {', '.join(sorted(others)) or 'none seen'}")
    for name in sorted(others.intersection(ours) - {DEFAULT_SCHEDULER}):
        yield problem(f"{name} is alive, and Gangline has its name too; stop one")


async def kueues_webhooks(cluster: Cluster) -> list[tuple[str, Service]]:
    """The name of each of Kueue's webhook configurations, with the Service that it calls."""
    found = {
        item.metadata.name: service
        for _, item in await configurations(cluster)
        for each in item.webhooks
        if (service := each.client_config.service) and each.name in KUEUES_WEBHOOKS
    }
    return list(found.items())


async def kueue(cluster: Cluster) -> AsyncIterator[Verdict]:
    if found := await kueues_webhooks(cluster):
        service = found[0][1]
        state = "answers" if await is_answered(cluster, service) else "does not answer"
        yield note(
            f"it is installed in {service.namespace}, and {state}; before Gangline takes its "
            f"jobs, stop it and delete {listed([name for name, _ in found])}, or set kueueJobs"
        )


async def operators(cluster: Cluster) -> AsyncIterator[Verdict]:
    running = (pod for pod in await cluster.all(POD, PodObject) if pod.status.phase == "Running")
    images = {each.image for pod in running for each in pod.spec.containers}
    known = {
        each.partition("@")[0].rpartition("/")[2] for each in filter(_OPERATORS.search, images)
    }
    yield ok(", ".join(sorted(known)) or "none runs in the cluster")
