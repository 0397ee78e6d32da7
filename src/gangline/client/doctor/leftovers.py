"""Finds harmful leftovers of a stopped scheduler or a faulty operator."""

import time
from collections import defaultdict
from collections.abc import AsyncIterator, Container, Iterable, Iterator
from contextlib import suppress

from gangline.client.doctor.cluster import Cluster
from gangline.client.doctor.findings import Verdict, ok, problem
from gangline.client.doctor.hooks import configurations, is_answered
from gangline.client.doctor.neighbours import alive, is_led, kueues_webhooks
from gangline.dialects.core import keys
from gangline.dialects.core.pod_objects import POD, PodObject
from gangline.dialects.core.store import Store
from gangline.dialects.reader.owners import ancestors, named_group
from gangline.dialects.registry import OWNER_KINDS
from gangline.dialects.schedulers.kueue.objects import CONTROLLER as KUEUE
from gangline.dialects.schedulers.kueue.pods import MANAGED
from gangline.dialects.schedulers.kueue.workload import IN_USE, WORKLOAD
from gangline.dialects.schedulers.volcano.group import FOR_PLAIN_PODS
from gangline.dialects.schedulers.volcano.spec import CONTROLLER as VOLCANO
from gangline.kube.client import ApiError
from gangline.live.watch.lists import Listing
from gangline.model.explanation import listed

_OURS_AND_UNBOUND = keys.SCHEDULER_NAME, ""
_AWAIT_GANGLINE = (
    "{} wait for Gangline, which is not running; start it, or if you have removed it, "
    "submit them again for another scheduler"
)
_OLD_ENOUGH = 600.0
_FINALIZERS = {"kueue.x-k8s.io/": KUEUE, "volcano.sh/": VOLCANO, "kai.scheduler/": "kai-scheduler"}
_REMOVED_BY_SERVE = (POD.name, MANAGED), (WORKLOAD.name, IN_USE)


async def groups(cluster: Cluster) -> AsyncIterator[Verdict]:
    for each in _verdicts(_leaked(await cluster.listing())):
        yield each


async def finalizers(cluster: Cluster) -> AsyncIterator[Verdict]:
    running = await alive(cluster)
    with suppress(ApiError):  # Only its webhooks show a Kueue that is in an unusual namespace.
        for _, service in await kueues_webhooks(cluster):
            if await is_answered(cluster, service):
                running.add(KUEUE)
    removed = _REMOVED_BY_SERVE if await is_led(cluster) else ()
    for each in _verdicts(_stuck(await cluster.listing(), running, removed)):
        yield each


async def of_gangline(cluster: Cluster) -> AsyncIterator[Verdict]:
    listing = await cluster.listing()
    for each in _verdicts(() if await is_led(cluster) else _dependents(listing)):
        yield each


async def webhooks(cluster: Cluster) -> AsyncIterator[Verdict]:
    """Report the webhooks that fail closed, and whose Service has no ready endpoint."""
    problems = []
    for plural, item in await configurations(cluster):
        closed = (each.client_config for each in item.webhooks if each.failure_policy == "Fail")
        services = {str(each.service): each.service for each in closed if each.service}
        problems += [
            f"{item.metadata.name} refuses all that it matches, since nothing answers for "
            f"{name}; `kubectl delete {plural} {item.metadata.name}`"
            for name, service in sorted(services.items())
            if not await is_answered(cluster, service)
        ]
    for each in _verdicts(problems):
        yield each


def _verdicts(problems: Iterable[str]) -> list[Verdict]:
    return [*map(problem, problems)] or [ok("none is left behind")]


def _leaked(listing: Listing) -> Iterator[str]:
    """Report leaked PodGroups. Volcano counts a group against its queue as long as it exists."""
    store = Store()
    used = set()
    leaked = []
    for kind in OWNER_KINDS:
        for item in listing[kind]:
            store.put(kind, item)
    for pod in listing[POD]:
        is_live = isinstance(pod, PodObject) and pod.status.phase not in ("Succeeded", "Failed")
        if is_live and (found := named_group(pod.metadata)):
            used.add(found[0][:2])
    for kind in (kind for kind in OWNER_KINDS if kind.name == "PodGroup"):
        for meta in (item.metadata for item in listing[kind]):
            if (meta.namespace, meta.name) in used or FOR_PLAIN_PODS in meta.labels:
                continue
            job = next(iter(ancestors(meta, store)), None)
            is_old = meta.created < time.time() - _OLD_ENOUGH
            if (not job.job or job.dialect.is_over(job.job)) if job else is_old:
                leaked.append(f"{meta.namespace}/{meta.name}")
    if leaked:
        yield f"PodGroups with no pods, and no job to make any: {listed(leaked)}; delete them"


def _stuck(
    listing: Listing, running: Container[str], removed: Container[tuple[str, str]]
) -> Iterator[str]:
    """Report the finalizers of other schedulers that are not `running` to remove them.

    `removed` has the kinds and finalizers that `serve` sees to. One of those is stuck only if it
    is still on an object that is being deleted.
    """
    holders: defaultdict[str, list[str]] = defaultdict(list)
    for kind, items in listing.items():
        for meta in (item.metadata for item in items):
            for finalizer in meta.finalizers:
                if (kind.name, finalizer) in removed and not meta.deletion_timestamp:
                    continue
                owners = (name for part, name in _FINALIZERS.items() if part in finalizer)
                if any(owner not in running for owner in owners):
                    name = "/".join(filter(None, (meta.namespace, meta.name)))
                    holders[finalizer].append(f"{kind.name} {name}")
    for finalizer, names in sorted(holders.items()):
        yield (
            f"{finalizer} is on {listed(names)}, and its controller is not running, so they "
            "cannot be deleted; remove it with `kubectl edit`"
        )


def _dependents(listing: Listing) -> Iterator[str]:
    """Report the jobs and pods that depend on Gangline."""
    found: defaultdict[str, list[str]] = defaultdict(list)
    for item in (each for items in listing.values() for each in items):
        meta, name = item.metadata, f"{item.metadata.namespace}/{item.metadata.name}"
        if meta.annotations.get(keys.SUSPENDED) == keys.FOR_NOW:
            found["Gangline suspended {}, and is not there to resume them"].append(name)
        elif isinstance(item, PodObject) and keys.KEEPER in meta.labels:
            found["each of {} keeps a shared card; delete it once its sharers have ended"].append(
                name
            )
        elif (
            isinstance(item, PodObject)
            and (item.spec.scheduler_name, item.spec.node_name) == _OURS_AND_UNBOUND
        ):
            found[_AWAIT_GANGLINE].append(name)
    yield from (message.format(listed(names)) for message, names in found.items())
