"""Why a job waits: worked out afresh by those who may read the cluster, and else as last stored."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from http import HTTPStatus

from gangline.dialects.answer import Answer, answer_from, clock, stored_answer
from gangline.dialects.batch import JobObject, is_out_of_time
from gangline.dialects.objects import POD, Kind, Object, PodObject, find_condition, timestamp
from gangline.dialects.reader import DIALECTS, Reader
from gangline.errors import GanglineError, InputError
from gangline.kube.client import ApiError, Client
from gangline.live.survey import list_objects, survey
from gangline.model import replace
from gangline.model.explanation import Explanation
from gangline.model.facts import GangKey, Pod
from gangline.model.quantity import counted

_OWNERS = tuple(dialect.kind for dialect in DIALECTS.values() if dialect.kind)


@dataclass(frozen=True, slots=True)
class _Job:
    """What its namespace shows of it."""

    name: str
    objects: list[Object]
    """The one that was named first, and then any other that declares its gang."""
    pods: list[PodObject]
    gang: GangKey | None

    @property
    def waiting(self) -> list[PodObject]:
        pending = (pod for pod in self.pods if pod.status.phase == "Pending")
        return [p for p in pending if not p.spec.node_name and not p.metadata.deletion_timestamp]


async def why(client: Client, namespace: str, name: str, state_namespace: str) -> Answer:
    job = await _find(client, namespace, name)
    if not job.gang:
        return _not_waiting(job)
    scheduler = (job.waiting or job.pods)[0].spec.scheduler_name
    try:
        found = await survey(client, state_namespace, [scheduler])
    except ApiError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        return _as_stored(job) if job.waiting else _not_waiting(job)
    explanation = next(found.engine.explain([job.gang]), None)
    if not job.waiting:
        answer = _not_waiting(job)
        return replace(
            answer, message="\n".join([answer.message, *_outlook(explanation, found.now)])
        )
    if not found.reader.serves(scheduler):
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
    kinds = [kind for kind in (*_OWNERS, POD) if _is_called(kind, sort)]
    if not kinds and sort != "gang":
        raise InputError(
            f"{sort!r} is not a kind of job; use job, podgroup, pod or gang, or just the name"
        )
    reader, listed = Reader(), dict[Kind, list[Object]]()
    for kind in (*_OWNERS, POD):
        try:
            listed[kind] = await list_objects(client, kind, namespace)
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN or kind is POD:
                raise
        for item in listed.setdefault(kind, []):
            reader.update(kind, item)
    gangs = {fact.uid: fact.gang for fact in reader.take() if isinstance(fact, Pod) and fact.gang}
    named = [item for kind in kinds for item in listed[kind] if item.metadata.name == name]
    uids = {item.metadata.uid for item in named[:1]}
    pods = [item for item in listed[POD] if isinstance(item, PodObject)]
    own = [
        pod
        for pod in pods
        if uids & {pod.metadata.uid, pod.metadata.job and pod.metadata.job.uid}
        or (sort != "pod" and gangs[pod.metadata.uid].name == name)
        or (not sort and not named and _controller_name(pod) == name)
    ]
    if not named and not own:
        raise GanglineError(f"there is no job {text} in namespace {namespace}; check -n")
    job = _Job(name, named[:1], own, None)
    if not own:
        return job
    gang = gangs[(job.waiting or own)[0].metadata.uid]
    members = [pod for pod in pods if gangs[pod.metadata.uid] == gang]
    objects = [*named[:1], *filter(None, [reader.owner(gang)]), *members]
    return _Job(name, objects, own if len(own) > 1 else members, gang)


def _controller_name(pod: PodObject) -> str:
    """A Deployment's pods belong to a ReplicaSet, whose name ends in their template's hash."""
    owner, suffix = pod.metadata.controller, pod.metadata.labels.get("pod-template-hash")
    return owner.name.removesuffix(f"-{suffix}") if owner else ""


def _is_called(kind: Kind, sort: str) -> bool:
    return sort.lower().partition(".")[0] in ("", kind.name.lower(), kind.plural)


def _not_waiting(job: _Job) -> Answer:
    phases = [pod.status.phase for pod in job.pods if not pod.metadata.deletion_timestamp]
    owner = next((each for each in job.objects if isinstance(each, JobObject)), None)
    if owner and is_out_of_time(owner):
        advice = "To run it again, raise the limit and set spec.suspend to false"
        return Answer(job.name, "TimeUp", f"{job.name} reached its time limit. {advice}.")
    if owner and owner.spec.suspend:
        return Answer(job.name, "Inactive", f"{job.name} waits: it is suspended.")
    if running := sum(phase in ("Pending", "Running") for phase in phases):
        return Answer(job.name, None, f"{job.name} runs with {counted(running, 'pod')}.")
    if phases or (owner and owner.is_("Complete", "Failed")):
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
    condition = find_condition(job.waiting[0].status.conditions, "PodScheduled")
    if condition and condition.message:
        return Answer(job.name, condition.reason, condition.message)
    return Answer(job.name, "Unknown", f"{job.name} waits, and no scheduler has said why yet.")
