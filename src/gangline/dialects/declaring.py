"""A gang, from its pods and the objects above them: first what all dialects share."""

import math
from typing import Any

from msgspec.structs import replace

from gangline.dialects.batch import JOB, JobObject
from gangline.dialects.dialect import Dialect, Member
from gangline.dialects.objects import Malformed, Metadata, Object
from gangline.dialects.store import Store
from gangline.dialects.terms import read_terms, readable_terms, wishes_of
from gangline.errors import InputError
from gangline.model.facts import Gang, GangKey
from gangline.model.reasons import Invalid

_NO_OWNER = Object(metadata=Metadata())


def declare(
    dialect: Dialect[Any], key: GangKey, owner: Object | None, members: list[Member], store: Store
) -> Gang:
    """Never raises: what cannot be read becomes the gang's blocker."""
    if not owner:
        members = [_dated_by_job(member, store) for member in members]
    current = [member for member in members if not member.pod.finished] or members
    one_of_each_job = {member.job.uid: member for member in current if member.job}.values()
    jobs = [job for member in one_of_each_job if (job := job_of(member, store))]
    levels = (
        frozenset([wishes_of(owner.metadata)] if owner else ()),
        frozenset(wishes_of(job.metadata) for job in jobs),
        frozenset(member.wishes for member in current),
    )
    gang = Gang(
        key,
        priority=max(member.pod.priority for member in current),
        created=owner.metadata.created if owner else min(each.submitted for each in current),
    )
    try:
        if isinstance(owner, Malformed):
            raise InputError(owner.problem)
        terms = read_terms(*levels)
        if (deadline := max((job.deadline for job in jobs), default=math.inf)) < math.inf:
            terms = replace(terms, deadline=deadline)
        gang = replace(gang, terms=terms)
        return dialect.declare(gang, owner or _NO_OWNER, members, store)
    except InputError as error:
        terms = readable_terms(*levels)  # A slip in one annotation must not void the others.
        blocker = Invalid(f"{key.kind.partition('.')[0]} {key.name}", str(error), error.value)
        return replace(gang, terms=terms, blocker=blocker)


def job_of(member: Member, store: Store) -> JobObject | None:
    reference = member.job
    job = reference and store.get(JOB, (member.pod.namespace, reference.name), JobObject)
    return job if job and reference and job.metadata.uid == reference.uid else None


def _dated_by_job(member: Member, store: Store) -> Member:
    job = job_of(member, store)
    return member._replace(submitted=job.metadata.created) if job else member
