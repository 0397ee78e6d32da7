"""Submits a job that has ended once more, under its own name."""

from http import HTTPStatus
from typing import Any

import msgspec

from gangline.client.creating import create, own_stamp
from gangline.client.finding import Found, find_one
from gangline.client.manifest import Bundle
from gangline.client.session import Session
from gangline.data import merged
from gangline.dialects.core import keys
from gangline.dialects.core.objects import Json, Object
from gangline.dialects.core.store import Store
from gangline.dialects.core.users import STAMP
from gangline.dialects.framework.job import JobDialect
from gangline.dialects.jobs.job import JOB
from gangline.dialects.pods.marks import set_marks
from gangline.dialects.reader.owners import ancestors, is_queued
from gangline.dialects.registry import OWNER_KINDS
from gangline.dialects.webhook.mutation import templates_in
from gangline.errors import GanglineError
from gangline.kube.client import ApiError

# What belongs to one run of a job, in its annotations or its labels.
_OF_ONE_RUN = frozenset(
    [
        *(keys.SUSPENDED, keys.ADMITTED, keys.SECONDS_USED, keys.PARALLELISM, keys.RETRIED),
        *(keys.STARTED, keys.EVICTED_FOR, keys.FLAVORS, keys.WHY, keys.WHY_FIELDS),
        *(keys.HOLD, keys.BEGIN, *STAMP),
    ]
)
_JOB_UID_LABELS = ("controller-uid", "batch.kubernetes.io/controller-uid")


async def rerun(session: Session, name: str) -> str:
    """Replace an ended job by a new one with the same manifest. Returns its name."""
    job = await find_one(session.client, session.namespace, name)
    if not job.dialect:
        raise GanglineError(f"{job.name} has no job object to run again; apply its manifest anew")
    old = job.objects[0]
    if above := ancestors(old.metadata, job.store):
        raise GanglineError(f"{job.name} is a part of {above[-1].key.name}; rerun that instead")
    if not job.ending:
        raise GanglineError(f"{job.name} has not ended, and only an ended job can be run again")
    data: Json = msgspec.json.decode(await session.client.get(job.kind.address(old)))
    new = as_new(data, job.dialect, old, job.store)
    new["metadata"]["annotations"] |= await own_stamp(session)
    dependents = await _dependents(session, data) if job.kind is JOB else []
    made = Bundle(new, dependents)
    await create(session, made, job.kind, replacing=old, old_parts=_mistakable_parts(job))
    return job.name


def _mistakable_parts(job: Found) -> set[str]:
    """The UIDs of the child jobs and pods that an operator could take for the next run's.

    Operators find them by name, so a new TrainJob would succeed at once by the old one's JobSet.
    """
    if job.kind is JOB:  # A Job selects its pods by its UID.
        return set()
    owners = (each for kind in OWNER_KINDS for each in job.store.all(kind))
    uid = job.objects[0].metadata.uid
    return {
        each.metadata.uid
        for each in (*owners, *job.named)
        if any(above.key.uid == uid for above in ancestors(each.metadata, job.store))
    }


def as_new(data: Json, dialect: JobDialect[Any], old: Object, store: Store) -> Json:
    """The job's manifest, without what Kubernetes and the scheduler have added to it."""
    # Suspending gives a Job that was admitted in part its whole size back.
    new: Json = merged(data, dialect.switched(old, suspend=True))
    if not is_queued(old, store):
        new = merged(new, dialect.switched(old, suspend=False))
    new = _as_written(new)
    templates = [*templates_in(new["spec"])]
    for template in templates:
        set_marks(template, None)
    spec, is_batch = new["spec"], dialect.kind is JOB
    has_own_selector = is_batch and not spec.get("manualSelector")
    unwanted = _OF_ONE_RUN.union(_JOB_UID_LABELS if has_own_selector else ())
    for meta in (part.setdefault("metadata", {}) for part in (new, *templates)):
        for field in ("labels", "annotations"):
            meta[field] = {k: v for k, v in (meta.get(field) or {}).items() if k not in unwanted}
    if has_own_selector:
        spec.pop("selector", None)
    if is_batch and keys.RETRIES in new["metadata"]["annotations"] and spec["backoffLimit"] == 0:
        del spec["backoffLimit"]  # The scheduler has set that, to end the Job's last retry.
    return new


async def _dependents(session: Session, job: Json) -> list[Json]:
    """The Job's own Services and mounted ConfigMaps, which Kubernetes deletes with it."""
    home = f"/api/v1/namespaces/{session.namespace}"
    pod = job["spec"]["template"]["spec"]
    found: list[Json] = []
    if pod.get("subdomain"):
        services = msgspec.json.decode(await session.client.get(f"{home}/services"))["items"]
        found += ({"apiVersion": "v1", "kind": "Service"} | each for each in services)
    for name in sorted(
        {v["configMap"]["name"] for v in pod.get("volumes", ()) if "configMap" in v}
    ):
        try:
            found.append(msgspec.json.decode(await session.client.get(f"{home}/configmaps/{name}")))
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
    return [
        _as_written(each)
        for each in found
        if job["metadata"]["uid"] in (o["uid"] for o in each["metadata"].get("ownerReferences", ()))
    ]


def _as_written(item: Json) -> Json:
    kept = ("name", "namespace", "labels", "annotations")
    meta = {key: value for key, value in item["metadata"].items() if key in kept}
    return {key: value for key, value in item.items() if key != "status"} | {"metadata": meta}
