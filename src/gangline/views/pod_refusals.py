"""Why Kubernetes would refuse a Job's pods. It accepts the Job itself, which then never starts."""

from collections.abc import Iterator

from gangline.dialects.core.objects import NAMESPACE, Json, Object
from gangline.dialects.core.pod_objects import PodSpec
from gangline.dialects.core.resource_quota import RESOURCE_QUOTA, QuotaObject, charge_of
from gangline.dialects.core.store import Store
from gangline.model.blockers import NeverInResourceQuota
from gangline.model.quantity import CPU, MEMORY, parse_milli

_ENFORCE = "pod-security.kubernetes.io/enforce"
# A quota on one of these refuses every pod that does not set it.
_COMPULSORY = {kind + name for kind in ("", "requests.", "limits.") for name in (CPU, MEMORY)}


def over_quota(
    pod: PodSpec, pods: int, namespace: str, store: Store
) -> NeverInResourceQuota | None:
    """The ResourceQuota that is too small for this many pods, even when it is empty."""
    for quota in _quotas(pod, namespace, store):
        hard = quota.read(quota.spec.hard)
        for key, amount in sorted(charge_of(pod, [quota]).items()):
            if pods * amount > hard[key]:
                return NeverInResourceQuota(*key, pods * amount, hard[key])
    return None


def likely_refusals(pod: PodSpec, written: Json, namespace: str, store: Store) -> Iterator[str]:
    """What would refuse the pod, unless a webhook amends it. `written` is its spec in full."""
    for quota in _quotas(pod, namespace, store):
        given = {key for _, key in charge_of(pod, [quota])}
        for key in sorted(_COMPULSORY.intersection(quota.spec.hard) - given):
            yield f"ResourceQuota {quota.metadata.name} needs each pod to set {key}"
    for sizes in filter(None, (each.resources for each in pod.containers)):
        for name in sorted(sizes.requests.keys() & sizes.limits.keys()):
            if parse_milli(sizes.requests[name]) > parse_milli(sizes.limits[name]):
                yield f"it asks for more {name} than its default limit of {sizes.limits[name]}"
    home = store.get(NAMESPACE, ("", namespace), Object)
    level = home.metadata.labels.get(_ENFORCE) if home else None
    rule = f"the namespace enforces the Pod Security level {level}, which"
    if level in ("baseline", "restricted") and any(
        "hostPath" in each for each in written.get("volumes") or ()
    ):
        yield f"{rule} forbids folders of the node as volumes"
    if level == "restricted" and not all("securityContext" in c for c in written["containers"]):
        yield f"{rule} needs a securityContext on each container"


def _quotas(pod: PodSpec, namespace: str, store: Store) -> Iterator[QuotaObject]:
    own = (each for each in store.all(RESOURCE_QUOTA) if each.metadata.namespace == namespace)
    return (each for each in own if isinstance(each, QuotaObject) and each.covers(pod))
