"""Finds harmful leftovers of a stopped scheduler or a faulty operator, for `doctor`."""

import time
from collections import defaultdict
from collections.abc import Container, Iterator

import msgspec
from msgspec import field

from gangline.dialects.core import keys
from gangline.dialects.core.objects import POD, Fields, Object, PodObject
from gangline.dialects.core.store import Store
from gangline.dialects.reader.owners import ancestors, named_group
from gangline.dialects.registry import OWNER_KINDS
from gangline.dialects.schedulers.kueue.objects import CONTROLLER as KUEUE
from gangline.dialects.schedulers.volcano.spec import CONTROLLER as VOLCANO
from gangline.kube.client import Client
from gangline.live.watch.lists import Listing
from gangline.model.explanation import listed

_OURS_AND_UNBOUND = keys.SCHEDULER_NAME, ""
_OLD_ENOUGH = 600.0
_FINALIZERS = {"kueue.x-k8s.io/": KUEUE, "volcano.sh/": VOLCANO, "kai.scheduler/": "kai-scheduler"}


class _Service(Fields):
    """The Service that a webhook calls."""

    namespace: str
    name: str


class _Target(Fields):
    """A webhook's `clientConfig`."""

    service: _Service | None = None
    url: str = ""


class _Webhook(Fields):
    """One webhook of a configuration."""

    client_config: _Target
    failure_policy: str = "Fail"


class _Configuration(Object):
    """A MutatingWebhookConfiguration or a ValidatingWebhookConfiguration."""

    webhooks: list[_Webhook] = []


class _Configurations(Fields):
    """A list of webhook configurations."""

    items: list[_Configuration] = []


class _Readiness(Fields):
    """An endpoint's `conditions`."""

    ready: bool = True


class _Endpoint(Fields):
    """One endpoint of an EndpointSlice."""

    conditions: _Readiness = field(default_factory=_Readiness)


class _Slice(Fields):
    """An EndpointSlice."""

    endpoints: list[_Endpoint] | None = None


class _Slices(Fields):
    """A list of EndpointSlices."""

    items: list[_Slice] = []


def groups(listing: Listing) -> Iterator[str]:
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
            if (meta.namespace, meta.name) in used:
                continue
            job = next(iter(ancestors(meta, store)), None)
            is_old = meta.created < time.time() - _OLD_ENOUGH
            if (not job.job or job.dialect.is_over(job.job)) if job else is_old:
                leaked.append(f"{meta.namespace}/{meta.name}")
    if leaked:
        yield f"PodGroups with no pods, and no job to make any: {listed(leaked)}; delete them"


def finalizers(listing: Listing, alive: Container[str]) -> Iterator[str]:
    """Report the finalizers of other schedulers that are not `alive` to remove them."""
    holders: defaultdict[str, list[str]] = defaultdict(list)
    for kind, items in listing.items():
        for meta in (item.metadata for item in items):
            for finalizer in meta.finalizers:
                owners = (name for part, name in _FINALIZERS.items() if part in finalizer)
                if any(owner not in alive for owner in owners):
                    name = "/".join(filter(None, (meta.namespace, meta.name)))
                    holders[finalizer].append(f"{kind.name} {name}")
    for finalizer, names in sorted(holders.items()):
        yield (
            f"{finalizer} is on {listed(names)}, and its controller is not running, so they "
            "cannot be deleted; remove it with `kubectl edit`"
        )


def of_gangline(listing: Listing) -> Iterator[str]:
    """Report the jobs and pods that depend on Gangline. Call it only while no Gangline runs."""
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
            found["{} wait for a Gangline; submit them again for another scheduler"].append(name)
    yield from (message.format(listed(names)) for message, names in found.items())


async def webhooks(client: Client) -> list[str]:
    """Report the webhooks that fail closed, and whose Service has no ready endpoint."""
    problems = []
    for sort in ("mutating", "validating"):
        plural = f"{sort}webhookconfigurations"
        body = await client.get(f"/apis/admissionregistration.k8s.io/v1/{plural}")
        for item in msgspec.json.decode(body, type=_Configurations).items:
            closed = (each.client_config for each in item.webhooks if each.failure_policy == "Fail")
            services = {(s.namespace, s.name) for each in closed if (s := each.service)}
            problems += [
                f"{item.metadata.name} refuses all that it matches, since nothing answers for "
                f"{namespace}/{name}; `kubectl delete {plural} {item.metadata.name}`"
                for namespace, name in sorted(services)
                if not await _is_answered(client, namespace, name)
            ]
    return problems


async def _is_answered(client: Client, namespace: str, name: str) -> bool:
    path = f"/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices"
    body = await client.get(path, {"labelSelector": f"kubernetes.io/service-name={name}"})
    slices = msgspec.json.decode(body, type=_Slices).items
    return any(each.conditions.ready for part in slices for each in part.endpoints or ())
