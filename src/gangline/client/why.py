"""Why a job waits: worked out afresh by us or by `serve`, and else as last stored."""

from contextlib import suppress

from gangline.client.finding import Found, find
from gangline.client.session import Session, Unanswered
from gangline.dialects.core.objects import Object, PodObject, find_condition
from gangline.dialects.framework.suspend import is_out_of_time
from gangline.dialects.status.conditions import opening
from gangline.dialects.status.why import Answer, stored_answer
from gangline.errors import NotFoundError
from gangline.model import replace
from gangline.model.decisions import Phase
from gangline.model.quantity import counted
from gangline.model.reasons import InternalError, KindUnlisted
from gangline.views.why import Details, outlook, waiting_answer

# What `serve` has failed on, or may not list, cannot be worked out afresh.
_KNOWN_TO_SERVE = (InternalError.__name__, KindUnlisted.__name__)


async def why(session: Session, namespace: str, name: str) -> Answer:
    job = await find(session.client, namespace, name)
    answer = await _answer(session, namespace, job)
    trouble = job.dialect.trouble(job.objects[0]) if job.dialect else ""
    return replace(answer, message=f"{answer.message}\n{trouble}") if trouble else answer


async def _answer(session: Session, namespace: str, job: Found) -> Answer:
    if not job.gang:
        return _not_waiting(job)
    try:
        view = (await session.survey()).view()
    except Unanswered:
        return await _from_others(session, namespace, job)
    if not job.waits:
        answer = _not_waiting(job)
        more = outlook(next(view.engine.explain([job.gang]), None), view.now, None)
        return replace(answer, message="\n".join([answer.message, *more]))
    stored = as_stored(job.name, job.objects, job.waiting)
    if stored.reason in _KNOWN_TO_SERVE and not view.foreign:
        return stored
    if not job.awaits_admission and not view.engine.progress(job.gang):
        scheduler = job.waiting[0].spec.scheduler_name
        advice = f"its pods name the scheduler {scheduler}, which Gangline does not serve"
        return _waits(job, "OtherScheduler", advice)
    answer = waiting_answer(view, job.gang, job.name, discreet=False, zone=None)
    return replace(answer, foreign=view.foreign)


async def _from_others(session: Session, namespace: str, job: Found) -> Answer:
    """The answer for a user who may not list the cluster: from `serve`, or else as stored."""
    if not job.waits:
        return _not_waiting(job)
    with suppress(Unanswered, NotFoundError):
        name = job.waiting[0].metadata.name if job.waiting else job.name
        found = await session.ask(f"namespaces/{namespace}/jobs/{name}", Details)
        return replace(found.answer, job=job.name)
    return as_stored(job.name, job.objects, job.waiting)


def _not_waiting(job: Found) -> Answer:
    """The answer for a job that is not in line: it runs, is over or suspended, or has no pods."""
    phases = [pod.status.phase for pod in job.pods if not pod.metadata.deletion_timestamp]
    dialect, owner = job.dialect, job.objects[0]
    if dialect and is_out_of_time(owner):
        advice = f"To run it again, raise the limit and set {'.'.join(dialect.switch)} to false"
        return Answer(job.name, "TimeUp", f"{job.name} reached its time limit. {advice}.")
    if dialect and dialect.is_suspended(owner):
        return _waits(job, "Inactive", "it is suspended")
    if running := sum(phase in ("Pending", "Running") for phase in phases):
        return Answer(job.name, None, f"{job.name} runs with {counted(running, 'pod')}.")
    if phases or (dialect and dialect.is_over(owner)):
        return Answer(job.name, None, f"{job.name} has ended.")
    advice = "it has no pods; `kubectl describe` shows why its controller has made none"
    return _waits(job, "PodsMissing", advice)


def _waits(job: Found, code: str, cause: str) -> Answer:
    return Answer(job.name, code, f"{job.name} waits: {cause}.", cause=cause)


def as_stored(name: str, objects: list[Object], waiting: list[PodObject]) -> Answer:
    """The answer in the objects' annotations, or else in the first waiting pod's condition."""
    for item in objects:
        if answer := stored_answer(item.metadata):
            return replace(answer, job=name, message=f"{answer.message} (As of {answer.as_of}.)")
    conditions = waiting[0].status.conditions if waiting else ()
    condition = find_condition(conditions, "PodScheduled")
    if condition and condition.message:
        # A condition has no field but its text. If Gangline wrote it, the cause is all of the
        # text after the opening.
        text, start = condition.message, opening(name, Phase.WAITING)
        cause = text.removeprefix(start) if text.startswith(start) else ""
        return Answer(name, condition.reason, text, cause=cause)
    return Answer(name, "Unknown", f"{name} waits, and no scheduler has said why yet.")
