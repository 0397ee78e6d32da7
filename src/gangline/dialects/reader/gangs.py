"""Declares a gang from its pods and their owners: the steps that all dialects share."""

import math
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec.structs import replace

from gangline.dialects.core import keys
from gangline.dialects.core.limits import LONGEST_NAME, MOST_ROLES, as_priority, at_most, shortened
from gangline.dialects.core.objects import Malformed, Metadata, Object
from gangline.dialects.core.parsing import checked_size
from gangline.dialects.core.pod_objects import PodObject
from gangline.dialects.core.store import Obstacle, Store
from gangline.dialects.framework.convention import JobMetadata
from gangline.dialects.framework.group import Dialect, Member, current, eldest
from gangline.dialects.framework.job import JobDialect
from gangline.dialects.framework.suspend import is_out_of_time
from gangline.dialects.framework.terms import (
    RawTerms,
    heeding_marks,
    raw_terms_of,
    read_terms,
    readable_terms,
)
from gangline.dialects.jobs.job import JOB, JobObject
from gangline.dialects.native.start_conditions import (
    NO_CONDITIONS,
    StartConditions,
    read_start_conditions,
)
from gangline.dialects.pods.pod import read_pod
from gangline.dialects.reader.owners import is_queued
from gangline.dialects.reader.queue_names import through_local_queue
from gangline.dialects.reader.remaking import with_remaking
from gangline.dialects.reader.users import inherited_stamp
from gangline.dialects.reader.workloads import queued_job
from gangline.dialects.registry import CONVENTIONS
from gangline.dialects.schedulers.kueue.admission import obeying
from gangline.dialects.schedulers.kueue.labels import QUEUE_NAME
from gangline.dialects.schedulers.kueue.workload import QueuedJob
from gangline.errors import InputError
from gangline.model.blockers import Inactive, InternalError, Invalid, UserForbidden
from gangline.model.facts import Admission, Gang, GangKey, Pod, Terms
from gangline.model.policy import Queue
from gangline.model.quantity import MAX_SECONDS

_MOST_TOPOLOGY_KEYS = 16
_NO_OWNER = Object(metadata=Metadata())


class Declared(NamedTuple):
    """A gang as its dialect and the conventions have read it."""

    gang: Gang
    queues: list[Queue]
    """The queues that exist only because the gang names them."""
    job: QueuedJob | None = None
    conditions: StartConditions = NO_CONDITIONS


def declare(
    dialect: Dialect[Any],
    key: GangKey,
    owner: Object | None,
    members: Collection[Member],
    store: Store,
) -> Declared:
    """Read one gang. What is wrong with its objects becomes its blocker."""
    if not owner:
        members = [_dated_by_job(member, store) for member in members]
    created = owner.metadata.created if owner else min(m.submitted for m in current(members))
    gang = Gang(key, created=created)
    levels: tuple[frozenset[RawTerms], ...] = ()
    subject = f"{key.kind.partition('.')[0]} {key.name}"
    if isinstance(owner, Malformed) and owner.fault:
        return Declared(unread(key, members, InternalError(owner.fault)), [])
    try:
        if isinstance(owner, Malformed):
            raise InputError(owner.problem)
        admission = _admission(dialect, owner, store)
        speakers = _speakers(dialect, owner, members, store, is_queued=bool(admission))
        jobs = _jobs(speakers, store)
        of_owner = [owner.metadata] if owner else []
        of_jobs = [job.metadata for job in jobs]
        above = of_owner + of_jobs
        levels = (
            frozenset(map(raw_terms_of, of_owner)),
            frozenset(map(raw_terms_of, of_jobs)),
            frozenset(member.raw_terms for member in speakers),
        )
        priority = max((member.pod.priority for member in speakers), default=0)
        gang = replace(gang, priority=priority, admission=admission)
        terms = read_terms(*levels)
        if not terms.submitter and (stamp := inherited_stamp(speakers, store)):
            terms = replace(terms, submitter=stamp[keys.USER])
            above.append(Metadata(annotations=stamp))
        if (deadline := max((job.deadline for job in jobs), default=math.inf)) < math.inf:
            terms = replace(terms, deadline=deadline)
        gang = dialect.declare(replace(gang, terms=terms), owner or _NO_OWNER, members, store)
        metadata = _job_metadata(subject, key, above, speakers)
        # A late role may have no pods yet, so its annotations are read from its template.
        has_more = not admission and any(role.late for role in gang.roles)
        more = _speakers(dialect, owner, (), store, is_queued=False) if has_more else ()
        metadata = metadata._replace(by_roles=_by_roles(above, [*speakers, *more]))
        queues: list[Queue] = []
        for convention in CONVENTIONS:
            queues += convention.implied_queues(metadata, store)
            gang = convention.amend(gang, metadata, store)
        if gang.terms.queue == terms.queue and QUEUE_NAME not in metadata.labels:
            gang = through_local_queue(gang, store)
        gang = heeding_marks(gang, terms, (member.pod for member in speakers))
        gang = with_remaking(_as_charged(gang, members), dialect, members)
        if job := queued_job(dialect, gang, owner, members, metadata, store):
            gang = obeying(gang, job, store, has_started=_has_started(gang, dialect, members))
        implied = [each for each in queues if gang.terms.queue.startswith(each.name)]
        return Declared(_bounded(gang), implied, job, read_start_conditions(metadata.annotations))
    except InputError as error:
        terms = readable_terms(*levels)  # A slip in one annotation must not void the others.
        blocker = Invalid(subject, str(error), error.value)
        gang = replace(gang, terms=terms, blocker=blocker)
        with suppress(InputError):
            return Declared(_as_charged(_bounded(gang), members), [])
        gang = _bounded(replace(gang, minimum=1, roles=(), localities=(), bundles=()))
        return Declared(_as_charged(gang, members), [])


def _has_started(gang: Gang, dialect: Dialect[Any], members: Collection[Member]) -> bool:
    if isinstance(dialect, JobDialect):
        return gang.admission is not Admission.WANTED
    pods = (member.pod for member in members)
    return any(pod.node and not (pod.finished or pod.terminating) for pod in pods)


def unread(key: GangKey, members: Collection[Member], obstacle: Obstacle) -> Gang:
    """A gang of which only the pods are known. No default limit ends it, and none evicts it."""
    gang = Gang(
        key,
        priority=max((member.pod.priority for member in members), default=0),
        created=min((member.submitted for member in members), default=0.0),
        terms=Terms(time_limit=MAX_SECONDS),
    )
    return held_up(_as_charged(gang, members), obstacle)


def held_up(gang: Gang, obstacle: Obstacle | Invalid | None) -> Gang:
    """The gang waiting for the obstacle. Its rights are unknown, so it is not evicted."""
    if not obstacle or isinstance(gang.blocker, Inactive):
        return gang
    return replace(gang, blocker=obstacle, terms=replace(gang.terms, preemptible=False))


def _bounded(gang: Gang) -> Gang:
    """The gang with its numbers and names in range, whoever read them. May raise InputError."""
    if gang.roles or gang.localities:
        at_most(MOST_ROLES, gang.roles, "roles")
        at_most(2 * MOST_ROLES, gang.localities, "topology constraints")
        at_most(_MOST_TOPOLOGY_KEYS, {each.key for each in gang.localities}, "topology levels")
        for name in (*(role.name for role in gang.roles), *(e.key for e in gang.localities)):
            at_most(LONGEST_NAME, name, "characters in the name of a role or a level")
        for each in gang.localities:
            checked_size(each.size)
    checked_size(gang.minimum)
    if gang.priority != as_priority(gang.priority):
        gang = replace(gang, priority=as_priority(gang.priority))
    terms = gang.terms
    if max(len(terms.queue), len(terms.submitter)) > LONGEST_NAME:
        terms = replace(terms, queue=shortened(terms.queue), submitter=shortened(terms.submitter))
        return replace(gang, terms=terms)
    return gang


def _as_charged(gang: Gang, members: Collection[Member]) -> Gang:
    """The gang in the queue that its running pods were bound in, so that no edit moves it out."""
    pods = (member.pod for member in members if member.pod.tenure.queue)
    queue = min((p.tenure.queue for p in pods if not (p.finished or p.terminating)), default="")
    # An ACL says who may start a job, and one that runs may still mend itself.
    is_forbidden = isinstance(gang.terms.refusal, UserForbidden)
    if not queue or (queue == gang.terms.queue and not is_forbidden):
        return gang
    return replace(gang, terms=replace(gang.terms, queue=queue, refusal=None))


def member_of(pod: Pod, item: PodObject, meta: Metadata) -> Member:
    spec = item.spec
    raw_terms = raw_terms_of(meta, spec.priority_class_name, spec.preemption_policy == "Never")
    ended = pod.ending.at if pod.ending else math.inf
    return Member(pod, meta, spec.scheduler_name, pod.created, ended, raw_terms, spec)


def job_of(member: Member, store: Store) -> JobObject | None:
    reference = member.meta.job
    job = reference and store.get(JOB, (member.pod.namespace, reference.name), JobObject)
    return job if job and reference and job.metadata.uid == reference.uid else None


def _admission(dialect: Dialect[Any], owner: Object | None, store: Store) -> Admission | None:
    if not (owner and isinstance(dialect, JobDialect) and is_queued(owner, store)):
        return None
    if dialect.is_suspended(owner):
        return None if is_out_of_time(owner) else Admission.WANTED
    return Admission.GRANTED if keys.ADMITTED in owner.metadata.annotations else None


def _speakers(
    dialect: Dialect[Any],
    owner: Object | None,
    members: Collection[Member],
    store: Store,
    *,
    is_queued: bool,
) -> Collection[Member]:
    """The pods from which the gang's terms and priority are read.

    A job that may have no pods is read from its templates, so that its terms stay the same.
    """
    if not (owner and isinstance(dialect, JobDialect) and (is_queued or not members)):
        return current(members)
    speakers = []
    for each in dialect.outline(owner, store).sets:
        item = PodObject(metadata=each.template.metadata, spec=store.admitted(each.template.spec))
        speakers.append(member_of(replace(read_pod(item), role=each.role), item, item.metadata))
    return speakers


def _jobs(members: Collection[Member], store: Store) -> list[JobObject]:
    one_of_each = {
        owner.uid: member for member in members for owner in member.meta.owner_references
    }
    return [job for member in one_of_each.values() if (job := job_of(member, store))]


def _job_metadata(
    subject: str, key: GangKey, above: list[Metadata], members: Collection[Member]
) -> JobMetadata:
    first = eldest(members) if members else None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    for meta in reversed(above + ([first.meta] if first else [])):
        labels |= meta.labels
        annotations |= meta.annotations
    if not first:
        return JobMetadata(subject, key.namespace, labels, annotations, "")
    owner = first.meta.controller
    return JobMetadata(
        subject,
        key.namespace,
        labels,
        annotations,
        first.scheduler,
        priority_class=first.raw_terms.priority_class,
        is_service=bool(owner and owner.kind == "ReplicaSet"),
    )


def _by_roles(
    above: list[Metadata], members: list[Member]
) -> tuple[tuple[tuple[str, ...], Mapping[str, str]], ...]:
    own = {key: value for meta in reversed(above) for key, value in meta.annotations.items()}
    roles = {member.pod.role: member.meta.annotations for member in reversed(members)}
    return ((), own), *(((role,), roles[role]) for role in sorted(roles))


def _dated_by_job(member: Member, store: Store) -> Member:
    job = job_of(member, store)
    return member._replace(submitted=job.metadata.created) if job else member
