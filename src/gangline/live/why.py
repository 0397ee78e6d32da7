"""Why a job waits: worked out afresh by those who may read the cluster, and else as last stored."""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from gangline.dialects.answer import Answer, answer_from, clock, stored_answer
from gangline.dialects.catalog import OWNER_KINDS
from gangline.dialects.keys import SCHEDULER_NAME
from gangline.dialects.lineage import ancestors
from gangline.dialects.objects import (
    POD,
    Kind,
    Malformed,
    Object,
    PodObject,
    find_condition,
    timestamp,
)
from gangline.dialects.outline import JobDialect
from gangline.dialects.reader import Reader
from gangline.dialects.suspending import is_out_of_time
from gangline.errors import GanglineError, InputError
from gangline.kube.client import ApiError, Client
from gangline.kube.discovery import Discovery
from gangline.live.survey import list_objects, survey
from gangline.model import replace
from gangline.model.explanation import Explanation
from gangline.model.facts import Admission, Gang, GangKey, Pod
from gangline.model.quantity import counted

_OWNERS = tuple(OWNER_KINDS)
_REPLICATED = ("deploy", "deployment", "replicaset", "rs", "statefulset", "sts")
_KIND_NAMES = {
    "vcjob": "job.batch.volcano.sh",
    "vj": "job.batch.volcano.sh",
    "pg": "podgroup",
    "lws": "leaderworkerset",
}


@dataclass(frozen=True, slots=True)
class _Job:
    """What its namespace shows of it."""

    name: str
    objects: list[Object]
    """The one that was named first, and then any other that declares its gang."""
    pods: list[PodObject]
    gang: GangKey | None
    dialect: JobDialect[Any] | None = None
    """If the object that was named is a job."""
    awaits_admission: bool = False

    @property
    def waits(self) -> bool:
        return self.awaits_admission or bool(self.waiting)

    @property
    def waiting(self) -> list[PodObject]:
        pending = (pod for pod in self.pods if pod.status.phase == "Pending")
        return [p for p in pending if not p.spec.node_name and not p.metadata.deletion_timestamp]


async def why(client: Client, namespace: str, name: str, state_namespace: str) -> Answer:
    job = await _find(client, namespace, name)
    answer = await _answer(client, job, state_namespace)
    trouble = job.dialect.trouble(job.objects[0]) if job.dialect else ""
    return replace(answer, message=f"{answer.message}\n{trouble}") if trouble else answer


async def _answer(client: Client, job: _Job, state_namespace: str) -> Answer:
    if not job.gang:
        return _not_waiting(job)
    scheduler = next((p.spec.scheduler_name for p in job.waiting or job.pods), SCHEDULER_NAME)
    try:
        found = await survey(client, state_namespace, [scheduler])
    except ApiError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        return _as_stored(job) if job.waits else _not_waiting(job)
    explanation = next(found.engine.explain([job.gang]), None)
    if not job.waits:
        answer = _not_waiting(job)
        return replace(
            answer, message="\n".join([answer.message, *_outlook(explanation, found.now)])
        )
    if not job.awaits_admission and not found.reader.serves(scheduler):
        advice = f"its pods name the scheduler {scheduler}, which Gangline does not serve"
        return Answer(job.name, "OtherScheduler", f"{job.name} waits: {advice}.")
    if explanation and explanation.reason:
        return replace(answer_from(explanation, found.now, discreet=False, zone=None), job=job.name)
    message = (
        f"Nothing is in {job.name}'s way. If it does not start, see that `gangline serve` runs."
    )
    now = timestamp(found.now)
    return Answer(job.name, "Starting", message, 1, estimated_start=now, as_of=now)


async def _find(client: Client, namespace: str, text: str) -> _Job:
    sort, _, name = text.rpartition("/")
    sort = _KIND_NAMES.get(sort.lower(), sort.lower())
    kinds = [kind for kind in (*_OWNERS, POD) if _is_called(kind, sort)]
    if not kinds and sort not in ("gang", *_REPLICATED):
        raise InputError(
            f"{sort!r} is not a kind of job; use job, rayjob, pod or the like, or just the name"
        )
    reader, listed = Reader(), dict[Kind, list[Object]]()
    discovery = Discovery(client)
    await discovery.ask()
    for kind in (*_OWNERS, POD):
        try:
            listed[kind] = await list_objects(client, kind, namespace, discovery=discovery)
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN or kind is POD:
                raise
        for each in listed.setdefault(kind, []):
            reader.update(kind, each)
    facts = reader.take()
    gangs = {fact.uid: fact.gang for fact in facts if isinstance(fact, Pod) and fact.gang}
    # An operator's job and the group or Job that it makes may have one name.
    found = ((kind, item) for kind in kinds for item in listed[kind] if item.metadata.name == name)
    kind, item = min(found, key=lambda each: _is_made(*each), default=(POD, None))
    named, dialect = [item] if item else [], OWNER_KINDS.get(kind)
    pods = [each for each in listed[POD] if isinstance(each, PodObject)]
    own = [
        pod
        for pod in pods
        if (item and item.metadata.uid in _lineage(pod, reader))
        or (sort != "pod" and gangs[pod.metadata.uid].name == name)
        or (sort in ("", *_REPLICATED) and not item and _controller_name(pod) == name)
    ]
    if not named and not own:
        raise GanglineError(f"there is no job {text} in namespace {namespace}; check -n")
    is_job = isinstance(dialect, JobDialect) and not isinstance(item, Malformed)
    job = _Job(
        name, named, own, None, dialect if is_job and isinstance(dialect, JobDialect) else None
    )
    for fact in facts:
        if (
            isinstance(fact, Gang)
            and fact.admission is Admission.WANTED
            and item
            and fact.key.uid == item.metadata.uid
        ):
            return dataclasses.replace(job, gang=fact.key, awaits_admission=True)
    if not own:
        return job
    gang = gangs[(job.waiting or own)[0].metadata.uid]
    members = [pod for pod in pods if gangs[pod.metadata.uid] == gang]
    objects = [*named, *filter(None, [reader.owner(gang)]), *members]
    return _Job(name, objects, own if len(own) > 1 else members, gang, job.dialect)


def _is_made(kind: Kind, item: Object) -> tuple[bool, bool]:
    return bool(item.metadata.controller), not isinstance(OWNER_KINDS.get(kind), JobDialect)


def _lineage(pod: PodObject, reader: Reader) -> list[str]:
    return [pod.metadata.uid, *(each.key.uid for each in ancestors(pod.metadata, reader.store))]


def _controller_name(pod: PodObject) -> str:
    """A Deployment's pods belong to a ReplicaSet, whose name ends in their template's hash."""
    owner, suffix = pod.metadata.controller, pod.metadata.labels.get("pod-template-hash")
    return owner.name.removesuffix(f"-{suffix}") if owner else ""


def _is_called(kind: Kind, sort: str) -> bool:
    name, _, group = sort.partition(".")
    return name in ("", kind.name.lower(), kind.plural) and group in ("", kind.group)


def _not_waiting(job: _Job) -> Answer:
    phases = [pod.status.phase for pod in job.pods if not pod.metadata.deletion_timestamp]
    dialect, owner = job.dialect, job.objects[0]
    if dialect and is_out_of_time(owner):
        advice = f"To run it again, raise the limit and set {'.'.join(dialect.switch)} to false"
        return Answer(job.name, "TimeUp", f"{job.name} reached its time limit. {advice}.")
    if dialect and dialect.is_suspended(owner):
        return Answer(job.name, "Inactive", f"{job.name} waits: it is suspended.")
    if running := sum(phase in ("Pending", "Running") for phase in phases):
        return Answer(job.name, None, f"{job.name} runs with {counted(running, 'pod')}.")
    if phases or (dialect and dialect.is_over(owner)):
        return Answer(job.name, None, f"{job.name} has ended.")
    advice = "it has no pods; `kubectl describe` shows why its controller has made none"
    return Answer(job.name, "PodsMissing", f"{job.name} waits: {advice}.")


def _outlook(explanation: Explanation | None, now: float) -> Iterator[str]:
    if explanation and explanation.ends < math.inf:
        yield f"Its time is up at {clock(now, None, explanation.ends)}."
    if explanation and explanation.mistake:
        yield f"It would not start now: {explanation.mistake}."


def _as_stored(job: _Job) -> Answer:
    for item in job.objects:
        if answer := stored_answer(item.metadata):
            return replace(
                answer, job=job.name, message=f"{answer.message} (As of {answer.as_of}.)"
            )
    conditions = job.waiting[0].status.conditions if job.waiting else ()
    condition = find_condition(conditions, "PodScheduled")
    if condition and condition.message:
        return Answer(job.name, condition.reason, condition.message)
    return Answer(job.name, "Unknown", f"{job.name} waits, and no scheduler has said why yet.")
