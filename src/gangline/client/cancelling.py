"""Ends a job of any kind, by deleting whatever would make its pods again."""

from http import HTTPStatus

from gangline.client.finding import Found, find_one
from gangline.dialects.core.objects import Kind, Object, OwnerReference
from gangline.dialects.core.pod_objects import POD, PodObject
from gangline.dialects.reader.owners import ancestors
from gangline.dialects.registry import OWNER_KINDS
from gangline.errors import InputError
from gangline.kube.client import ApiError, Client

_Target = tuple[Kind, str]


async def cancel(client: Client, namespace: str, name: str) -> list[str]:
    """Delete a job, and return the kind and name of each object that was deleted."""
    job = await find_one(client, namespace, name)
    deleted = []
    for kind, own in dict.fromkeys(_targets(job)):
        try:
            await client.request(
                "DELETE", kind.path(namespace, own), {"propagationPolicy": "Background"}
            )
            deleted.append(f"{kind.name} {own}")
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
    return deleted


def _targets(job: Found) -> list[_Target]:
    """The objects to delete so that the job's pods go, and are not made again."""
    named = job.objects[0] if job.objects and job.objects[0].metadata.name == job.name else None
    if named and (job.dialect or job.kind.name == "LeaderWorkerSet"):
        above = [each for each in ancestors(named.metadata, job.store) if each.job]
        top = (above[-1].dialect.kind, above[-1].key.name) if above else (job.kind, job.name)
        return [(_served(top[0], above[-1].job if above else named), top[1])]
    if isinstance(named, PodObject) and len(job.named) == 1:
        if (maker := _maker(named, job))[0].name in ("Deployment", "ReplicaSet", "StatefulSet"):
            raise InputError(
                f"{job.name} would be made again; cancel {maker[0].name.lower()}/{maker[1]}"
            )
        return [(POD, job.name)]
    group = [(_served(job.kind, named), job.name)] if named and job.kind in OWNER_KINDS else []
    return [*(_maker(pod, job) for pod in job.named), *group]


def _maker(pod: PodObject, job: Found) -> _Target:
    """The top object that would make the pod again, or the pod itself if nothing owns it."""
    meta, owner = pod.metadata, pod.metadata.controller
    if above := ancestors(meta, job.store):
        return _served(above[-1].dialect.kind, above[-1].job), above[-1].key.name
    if name := meta.labels.get("leaderworkerset.sigs.k8s.io/name"):
        return next(kind for kind in OWNER_KINDS if kind.name == "LeaderWorkerSet"), name
    if not owner:
        return POD, meta.name
    if owner.kind == "ReplicaSet" and (suffix := meta.labels.get("pod-template-hash")):
        owner = OwnerReference(
            api_version="apps/v1", kind="Deployment", name=owner.name.removesuffix(f"-{suffix}")
        )
    return Kind(owner.api_version, owner.kind, f"{owner.kind.lower()}s", Object), owner.name


def _served(kind: Kind, item: Object | None) -> Kind:
    """The kind, in the API version in which the cluster served the item."""
    return Kind((item and item.api_version) or kind.api_version, kind.name, kind.plural, Object)
