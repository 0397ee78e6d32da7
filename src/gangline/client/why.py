"""Why a job waits, or how it ended: worked out by us or by `serve`, or else as last stored."""

import math
import re
import time
from collections.abc import Iterator
from contextlib import suppress

from gangline.client import hints
from gangline.client.finding import Found, find, list_namespace
from gangline.client.session import Access, Session, Unanswered
from gangline.client.stories import Subject, story_of, story_of_gone
from gangline.dialects.core.objects import Object, find_condition
from gangline.dialects.core.pod_objects import PodObject
from gangline.dialects.framework.suspend import is_out_of_time
from gangline.dialects.reader.misspelt import meant_by, unserved
from gangline.dialects.status.conditions import opening
from gangline.dialects.status.why import Answer, stored_answer
from gangline.errors import GanglineError, NotFoundError
from gangline.live.watch.snapshot import surveyed
from gangline.model import replace
from gangline.model.blockers import InternalError, KindUnlisted
from gangline.model.decisions import Phase
from gangline.model.facts import GangKey
from gangline.model.quantity import counted
from gangline.model.start_conditions import Held
from gangline.model.submission import JobState
from gangline.views.jobs import BETWEEN_PODS, Job, keyed_jobs, row_of_gone
from gangline.views.story import events_of, kind_of, with_story
from gangline.views.why import Details, details, summary, waiting_answer

# What `serve` has failed on, or may not list, cannot be worked out afresh.
_KNOWN_TO_SERVE = (InternalError.__name__, KindUnlisted.__name__)
_PLAIN_NAME = re.compile(r"[a-z0-9][-a-z0-9.]*")


async def why(session: Session, namespace: str, name: str) -> Answer:
    # Listing a namespace takes seconds if it has thousands of jobs, so `serve` is asked first.
    served = await _from_serve(session, namespace, name) if _PLAIN_NAME.fullmatch(name) else None
    if (
        served
        and _tells_all(served)
        and served.job.name == name
        and served.job.kind != "VolcanoJob"
    ):
        return served.answer  # A Volcano Job's status may have more to say.
    try:
        job = await find(session.client, namespace, name)
    except NotFoundError:
        if not (story := await story_of_gone(session, namespace, name)):
            raise
        return _of_ended(row_of_gone(story))
    if not served or len(job.namesakes) > 1:
        served = await _from_serve(session, namespace, _asked_name(job))
    if job.gang and job.waits:
        answer = await _of_waiting(session, job, job.gang, served)
    else:
        answer = await _of_other(session, namespace, job, served)
    if not answer.story and served:
        answer = with_story(answer, served.job.story, time.time(), None)
    elif not answer.story and (story := await story_of(session, Subject.of(job, namespace))):
        answer = with_story(answer, events_of(story), time.time(), None)
    trouble = job.dialect.trouble(job.objects[0]) if job.dialect else ""
    lines = answer.message, trouble, *_advice(session.access, name, job, answer)
    return replace(answer, message="\n".join(filter(None, lines)))


def _tells_all(served: Details) -> bool:
    """Whether the job is in line, and a look at the cluster itself could add nothing."""
    return bool(served.answer.estimate and served.job.position and not served.discreet)


def _advice(access: Access, name: str, job: Found, answer: Answer) -> Iterator[str]:
    """The commands that would help, as the caller can run them."""
    if answer.reason == Held.__name__:
        yield f"Let it start with: {hints.gangline(access, 'release', name)}"
    elif answer.reason == "TimeUp" and job.dialect and job.is_over:
        longer = hints.gangline(access, "extend", name, "1h")
        yield f"If its queue allows more time, add an hour with: {longer}"
        yield f"Run it again with: {hints.gangline(access, 'rerun', name)}"
    elif answer.reason == "PodsMissing" and job.dialect and not job.pods:
        describe = hints.kubectl(access, "describe", job.kind.resource, job.name)
        yield f"See why with: {describe}"


async def _of_waiting(
    session: Session, job: Found, gang: GangKey, served: Details | None
) -> Answer:
    if served and _tells_all(served):
        return replace(served.answer, job=job.name)
    try:
        view = (await session.survey()).view()
    except Unanswered:
        if served:
            return replace(served.answer, job=job.name)
        return as_stored(job.name, job.objects, job.waiting)
    stored = as_stored(job.name, job.objects, job.waiting)
    if stored.reason in _KNOWN_TO_SERVE and not view.foreign:
        return stored
    if not job.awaits_admission and not view.engine.progress(gang):
        return _waits(job, "OtherScheduler", unserved(job.waiting[0].spec.scheduler_name))
    answer = waiting_answer(view, gang, job.name, discreet=False, zone=None)
    return replace(answer, foreign=view.foreign)


async def _of_other(session: Session, namespace: str, job: Found, served: Details | None) -> Answer:
    """The answer for a job that is not in line. Its own objects give the first sentence."""
    answer = _not_waiting(job)
    if job.is_over:
        row = served.job if served and served.job.state.is_final else None
        row = row or await _ended_row(session, namespace, job)
        if row and answer.reason != "TimeUp":
            return replace(_of_ended(row), job=job.name)
        return replace(answer, story=row.story) if row else answer
    if not served and job.gang:
        with suppress(Unanswered, NotFoundError):
            view = (await session.survey()).view()
            served = details(view, namespace, _asked_name(job), zone=None)
    if served and _is_in_trouble(served.job):
        return replace(served.answer, job=job.name)
    if served and served.job.state is JobState.RUNNING:
        _, *outlook = served.answer.message.splitlines()
        message = "\n".join([answer.message, *outlook])
        return replace(answer, message=message, story=served.job.story)
    return answer


def _is_in_trouble(row: Job) -> bool:
    """Whether a job that has started is short of pods, or is being stopped."""
    is_short = row.state is JobState.RUNNING and bool(row.reason)
    return is_short or row.state in (JobState.DAMAGED, JobState.STOPPING)


async def _ended_row(session: Session, namespace: str, job: Found) -> Job | None:
    """An ended job's row, from its namespace's objects and its story, with no wider rights."""
    found = surveyed(await list_namespace(session.client, namespace), None)
    subject = Subject.of(job, namespace)
    if story := await story_of(session, subject):
        found = found._replace(stories={story.gang: story})
    rows = keyed_jobs(found.view(decide=False), namespace, math.inf)
    own = (row for key, row in rows if key.name == subject.name and subject.is_(key))
    return next((row for row in own if row.state.is_final), None)


def _of_ended(row: Job) -> Answer:
    return Answer(
        row.name, "TimeUp" if row.reason == "TimeUp" else None, summary(row), story=row.story
    )


async def _from_serve(session: Session, namespace: str, name: str) -> Details | None:
    zone = {"utcOffset": str(time.localtime().tm_gmtoff)}
    try:
        return await session.ask(f"namespaces/{namespace}/jobs/{name}", Details, zone)
    except (Unanswered, NotFoundError):
        return None
    except GanglineError as error:  # `--server` is down, which matters only to one who needs it.
        try:
            await session.survey()
        except Unanswered:
            raise error from None
        return None


def _asked_name(job: Found) -> str:
    """A pod's name leads to its job, even if jobs of several kinds share a name."""
    if pods := job.waiting or job.named:
        return pods[0].metadata.name
    return f"{kind_of(job.dialect.key(job.objects[0]))}/{job.name}" if job.dialect else job.name


def _not_waiting(job: Found) -> Answer:
    """The answer for a job that is not in line: it runs, is over or suspended, or has no pods."""
    phases = [pod.status.phase for pod in job.pods if not pod.metadata.deletion_timestamp]
    dialect, owner = job.dialect, job.objects[0]
    if dialect and is_out_of_time(owner):
        return Answer(job.name, "TimeUp", f"{job.name} reached its time limit.")
    if job.is_over:
        return Answer(job.name, None, f"{job.name} has ended.")
    if dialect and dialect.is_suspended(owner):
        return _waits(job, "Inactive", "it is suspended")
    if running := sum(phase in ("Pending", "Running") for phase in phases):
        return Answer(job.name, None, f"{job.name} runs with {counted(running, 'pod')}.")
    if phases:
        return Answer(job.name, None, f"{job.name} has no pod that runs: {BETWEEN_PODS}.")
    return _waits(job, "PodsMissing", "it has no pods, as its controller has made none")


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
    if waiting and meant_by(scheduler := waiting[0].spec.scheduler_name):
        cause = unserved(scheduler)
        return Answer(name, "OtherScheduler", f"{name} waits: {cause}.", cause=cause)
    return Answer(name, "Unknown", f"{name} waits, and no scheduler has said why yet.")
