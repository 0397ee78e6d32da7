"""Every kind of job as a row of one table."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from msgspec import Struct

from gangline.dialects.core.objects import timestamp
from gangline.dialects.reader.misspelt import unserved
from gangline.dialects.status.why import EndEstimate, StartEstimate
from gangline.model import replace
from gangline.model.blockers import InternalError, Invalid, KindUnlisted, ResourceQuotaRefusal
from gangline.model.decisions import Phase, Standing
from gangline.model.facts import Gang, GangKey, Namespace, Node, Pod, Stage
from gangline.model.policy import DEFAULT_QUEUE
from gangline.model.predictions import Forecast
from gangline.model.quota import MILLI
from gangline.model.sizes import gpus_of, milli_of
from gangline.model.story import WARNINGS, FailedPod, JobEvent, Story
from gangline.model.submission import OUT_OF_TIME, JobState, Submission
from gangline.model.users import user_in
from gangline.records.validity import is_moment
from gangline.views.endings import causes, first_failure
from gangline.views.idle import idleness
from gangline.views.story import events_of, kind_of, last_stop, stop_clause, submission
from gangline.views.view import View

RECENT_SECONDS = 86400.0
WOULD_START = "Gangline would start it now"
BETWEEN_PODS = "its pods have ended, and its controller has yet to replace them or to end it"
_KEEPS_PODS_BACK = (ResourceQuotaRefusal, Invalid, InternalError, KindUnlisted)


class Job(Struct, frozen=True, gc=False):
    """A job of any kind, as `gangline jobs` lists it. Times are RFC 3339, in UTC."""

    name: str
    namespace: str
    kind: str
    state: JobState
    queue: str = DEFAULT_QUEUE
    pods: int = 0
    gpus: float = 0.0
    idle_since: str | None = None
    idle_gpus: float = 0.0
    """The GPUs that it holds and does not use. Of a sweep, they are those of its idle tasks."""
    idle_gpu_hours: float = 0.0
    priority: int = 0
    position: int | None = None
    reason: str | None = None
    message: str = ""
    submitted: str | None = None
    started: str | None = None
    ends: str | None = None
    """When the job ended, or when its time will be up."""
    user: str = ""
    estimate: StartEstimate | None = None
    likely_end: EndEstimate | None = None
    """None if the job is expected to run until its time limit, or for ever."""
    exit_code: int | None = None
    """Of the pod that failed first, or 0 if the job succeeded. None if there is none."""
    story: tuple[JobEvent, ...] = ()
    """What has happened to the job, oldest first."""
    waiting_since: str | None = None
    """When a waiting job's present wait began: at its submission, or when it was last stopped."""


class Jobs(Struct, frozen=True):
    """The answer of `gangline jobs`."""

    jobs: list[Job]
    as_of: str
    foreign: bool = False


def list_jobs(view: View, namespace: str = "", recent: float = RECENT_SECONDS) -> Jobs:
    """The jobs that run, then those that wait in line order, and then the latest endings."""
    jobs = with_estimates(view, keyed_jobs(view, namespace, recent))
    return Jobs([job for _, job in jobs], timestamp(view.now), view.foreign)


def with_estimates(view: View, jobs: list[tuple[GangKey, Job]]) -> list[tuple[GangKey, Job]]:
    """The rows with their likely starts and ends. A sweep starts with the first of its tasks."""
    states = {job.state for _, job in jobs}
    starts: dict[GangKey, Forecast] = {}
    for each in view.standings if JobState.WAITING in states else ():
        if forecast := view.forecasts.get(each.gang.key):
            starts.setdefault(each.gang.sweep or each.gang.key, forecast)

    def completed(key: GangKey, job: Job) -> Job:
        if job.state is JobState.RUNNING:
            return replace(job, likely_end=EndEstimate.of(view.likely_ends.get(key)))
        if job.state is JobState.WAITING:
            return replace(job, estimate=StartEstimate.of(starts.get(key)))
        return job

    return [(key, completed(key, job)) for key, job in jobs]


def keyed_jobs(view: View, namespace: str, recent: float) -> list[tuple[GangKey, Job]]:
    """The rows of `list_jobs` without estimates, each with its gang's key or its sweep's."""
    found = _sorted_out(view, namespace)
    submissions, finished = found.submissions, found.finished
    stories = {key: s for key, s in view.stories.items() if namespace in ("", key.namespace)}
    stories |= {each.group: each for each in stories.values() if each.group}
    live: defaultdict[GangKey, list[Standing]] = defaultdict(list)
    for each in view.standings:
        if namespace in ("", each.gang.key.namespace):
            live[each.gang.sweep or each.gang.key].append(each)
    jobs: dict[GangKey, Job] = {}
    for key, standings in live.items():
        own = submissions.get(key)
        if not (own and own.state.is_final) and any(each.pods for each in standings):
            try:
                jobs[key] = _live(key, standings, own, finished.get(key, []), view)
            except Exception as error:
                if not view.reader:
                    raise
                fault = view.reader.store.contain(f"{key.kind} {key}", error)
                row = Job(key.name, key.namespace, kind_of(key), JobState(standings[0].phase))
                jobs[key] = replace(row, reason=fault.code, message=str(fault))
    for key, own in submissions.items():
        if key not in jobs and not (own.grouped and own.state is JobState.WAITING):
            jobs[key] = _without_gang(own, found, stories.get(key))
    listed = {key[:2] for key in jobs}
    for key, pods in finished.items():
        if key[:2] not in listed:
            story = stories.get(key)
            jobs[key] = _without_gang(_from_pods(key, pods, story), found, story)
    since = timestamp(max(0, view.now - recent))
    jobs = {
        key: _told(job, stories.get(key), found.oldest.get(key))
        for key, job in jobs.items()
        if not job.state.is_final or (job.ends or "") >= since
    }
    listed |= {key[:2] for key in finished}
    gone = (s for s in stories.values() if s.is_gone and s.outcome and s.latest >= since)
    for last in sorted(gone, key=lambda each: each.latest, reverse=True):
        if last.gang[:2] not in listed:  # Of the jobs that have had one name, the last is shown.
            listed.add(last.gang[:2])
            jobs[last.gang] = row_of_gone(last)
    ended = [each for each in jobs.items() if each[1].state.is_final]
    rest = [each for each in jobs.items() if not each[1].state.is_final]
    rest.sort(key=lambda each: each[1].state in (JobState.WAITING, JobState.SUSPENDED))
    return rest + sorted(ended, key=lambda each: each[1].ends or "", reverse=True)


@dataclass(slots=True)
class _Sorted:
    """A view's records, each under the key of its job."""

    submissions: dict[GangKey, Submission] = field(default_factory=dict)
    gangs: dict[GangKey, Gang] = field(default_factory=dict)
    finished: defaultdict[GangKey, list[Pod]] = field(default_factory=lambda: defaultdict(list))
    oldest: dict[GangKey, float] = field(default_factory=dict)
    """When each gang's oldest pod that has no node was made."""
    queues: dict[str, str] = field(default_factory=dict)
    """The queue that each namespace's label names."""
    nodes: dict[str, Node] = field(default_factory=dict)


def _sorted_out(view: View, namespace: str) -> _Sorted:
    found, ended = _Sorted(), []
    gangs, oldest = found.gangs, found.oldest
    for record in view.records:
        if isinstance(record, Pod):
            if record.ending and namespace in ("", record.namespace):
                ended.append(record)
            elif record.gang and not record.node:
                oldest[record.gang] = min(record.created, oldest.get(record.gang, math.inf))
        elif isinstance(record, Gang):
            gangs[record.key] = record
        elif isinstance(record, Submission) and namespace in ("", record.key.namespace):
            found.submissions[record.key] = record
        elif isinstance(record, Namespace):
            found.queues[record.name] = record.queue
        elif isinstance(record, Node):
            found.nodes[record.name] = record
    for pod in ended:
        if pod.gang:
            sweep = gangs[pod.gang].sweep if pod.gang in gangs else None
            found.finished[sweep or pod.gang].append(pod)
            if sweep:
                gangs.setdefault(sweep, gangs[pod.gang])
    return found


def _live(
    key: GangKey, gangs: list[Standing], own: Submission | None, ended: list[Pod], view: View
) -> Job:
    """The row of a job that has gangs in the engine: one, or one for each task of a sweep."""
    waiting = [each for each in gangs if each.phase is Phase.WAITING]
    running = [each for each in gangs if each.phase is not Phase.WAITING]
    first = (running or waiting)[0]
    blocked = waiting[0] if waiting else first
    state = JobState(first.phase)
    reason = blocked.reason
    code = reason.code if reason else None
    message = str(reason or "")
    if own and own.state is JobState.SUSPENDED and not running:
        state = own.state
    if view.foreign and state is JobState.STARTING:
        state, message = JobState.WAITING, WOULD_START
        if not reason and not first.gang.sweep:
            code = "Starting"
    if first.gang.sweep:
        tally = _tally(len(running), len(waiting), ended) + (f" of {own.pods:,}" if own else "")
        message = ": ".join(filter(None, (tally, message)))
    if idle := idleness(running, view.now):
        message = "; ".join(filter(None, (message, idle.sentence(view.now))))
    risk = view.engine.risk(first.gang.key) if state is JobState.RUNNING else None
    if risk and risk.code in WARNINGS:
        message = "; ".join(filter(None, (message, str(risk))))
    counted_in = running or waiting
    has_begun = state not in (JobState.WAITING, JobState.SUSPENDED)
    return Job(
        key.name,
        key.namespace,
        kind_of(key),
        state,
        first.queue,
        pods=sum(each.pods for each in counted_in),
        gpus=sum(each.gpus for each in counted_in) / MILLI,
        idle_since=_moment(idle.since) if idle else None,
        idle_gpus=idle.gpus if idle else 0.0,
        idle_gpu_hours=idle.gpu_hours if idle else 0.0,
        priority=first.gang.priority,
        position=blocked.position,
        reason=code,
        message=message,
        submitted=_moment(own.created if own else first.gang.created),
        started=_moment(first.started) if has_begun else None,
        ends=_moment(max(each.ends for each in running)) if has_begun else None,
        user=_user(key, first.gang, own),
    )


def _tally(running: int, waiting: int, ended: list[Pod]) -> str:
    failed = sum(pod.stage is Stage.FAILED for pod in ended)
    counts = {"done": len(ended) - failed, "failed": failed, "running": running, "waiting": waiting}
    return ", ".join(f"{count:,} {word}" for word, count in counts.items() if count)


def _without_gang(own: Submission, found: _Sorted, story: Story | None) -> Job:
    """The row of a job that has no live pods: it is over, is suspended, or has yet to make them."""
    gang, ended = found.gangs.get(own.key), found.finished.get(own.key, [])
    is_between = own.state is JobState.WAITING and ended
    reason, message, exit_code = None, "", 0 if own.state is JobState.SUCCEEDED else None
    if own.state is JobState.FAILED:
        reason, message, exit_code = _failure(own, ended, story)
    elif own.scheduler:
        reason, message = "OtherScheduler", unserved(own.scheduler)
    elif gang and isinstance(gang.blocker, _KEEPS_PODS_BACK):
        reason, message = gang.blocker.code, str(gang.blocker)
    elif is_between:
        message = BETWEEN_PODS
    elif own.state is JobState.WAITING:
        reason, message = "PodsMissing", "its controller has made no pods; its events say why"
    starts = [pod.tenure.started for pod in ended if pod.tenure.started]
    ends = own.ended or max((pod.ending.at for pod in ended if pod.ending), default=own.created)
    ran_in = (story and story.queue) or next((pod.tenure.queue for pod in ended), "")
    named = (gang and gang.terms.queue) or own.queue or found.queues.get(own.key.namespace)
    return Job(
        own.key.name,
        own.key.namespace,
        kind_of(own.key),
        JobState.RUNNING if is_between else own.state,
        (own.state.is_final and ran_in) or named or ran_in or DEFAULT_QUEUE,
        pods=own.pods,
        gpus=_gpus(own, ended, story, found.nodes),
        reason=reason,
        message=message,
        submitted=_moment(own.created),
        started=_moment(min(starts, default=story.started if story else None)),
        ends=_moment(ends) if own.state.is_final else None,
        user=_user(own.key, gang, own),
        exit_code=exit_code,
    )


def _gpus(own: Submission, ended: list[Pod], story: Story | None, nodes: dict[str, Node]) -> float:
    """Only a pod's node tells how large its slices are, so the templates' count comes last."""
    if story and story.gpus and story.pods == own.pods:
        return story.gpus
    if ended and len(ended) == own.pods and all(pod.node in nodes for pod in ended):
        return round(sum(gpus_of(pod.shape, nodes[pod.node or ""]) for pod in ended), 3)
    return own.gpus / MILLI or (story.gpus if story else 0.0)


def _failure(
    own: Submission, ended: list[Pod], story: Story | None
) -> tuple[str | None, str, int | None]:
    """A failed job's reason, message and exit code. The story stands in for pods that are gone."""
    failed = [pod for pod in ended if pod.stage is Stage.FAILED and not pod.terminating]
    if story:  # The pods of earlier tries are not what ended the job.
        failed = [pod for pod in failed if pod.created >= story.retried] or failed
    remembered = story.failure if story else None
    first = FailedPod.of(pod) if (pod := first_failure(failed)) else remembered
    message = causes(own.cause, first, max(0, len(failed) - 1))
    if own.cause == OUT_OF_TIME:
        return "TimeUp", message, None
    if not message and story and story.stop:
        return story.stop.event, f"it {stop_clause(story.stop)}", None
    return own.cause or None, message, (first.ending.exit_code or None) if first else None


def row_of_gone(story: Story) -> Job:
    """The row of a job that has ended, and of which nothing is left but its story."""
    assert story.outcome
    own = Submission(story.gang, pods=story.pods, state=story.outcome, submitter=story.user)
    job = _without_gang(own, _Sorted(), story)
    return _told(replace(job, submitted=story.submitted, ends=story.latest), story, None)


def _told(job: Job, story: Story | None, pods_made: float | None) -> Job:
    """The row with its story. What `serve` has not recorded is read from the row itself."""
    if story:
        events = events_of(replace(story, queue=story.queue or job.queue))
    else:
        events = (submission(job.submitted, job.queue, job.user),) if job.submitted else ()
    has_begun = job.started and job.state is not JobState.STARTING
    if has_begun and job.started and not (story and story.started):
        events += (JobEvent(job.started, "Started", "it started"),)
    if job.state.is_final and job.ends and not (story and story.outcome):
        event = "TimeUp" if job.reason == "TimeUp" else job.state.title()
        if not events or events[-1].event != event:
            events += (JobEvent(job.ends, event, job.message or f"it {job.state}"),)
    since = None
    if job.state in (JobState.WAITING, JobState.SUSPENDED):
        # A stopped job's pods are made anew, so their age tells of a stop that has no record.
        stop = last_stop(events)
        since = stop.at if stop else max(job.submitted or "", _moment(pods_made) or "") or None
    return replace(job, story=events, waiting_since=since)


def _from_pods(key: GangKey, pods: list[Pod], story: Story | None) -> Submission:
    """A stand-in submission for finished pods that have no job object."""
    # A pod that is evicted may well exit with 0, and its job has not succeeded for that.
    was_stopped = story and story.stop and story.stop.event != "Retried"
    failed = was_stopped or any(pod.stage is Stage.FAILED for pod in pods)
    state = JobState.FAILED if failed else JobState.SUCCEEDED
    gpus = sum(milli_of(pod.shape) for pod in pods)
    return Submission(key, min(pod.created for pod in pods), "", len(pods), state, gpus=gpus)


def _user(key: GangKey, gang: Gang | None, own: Submission | None) -> str:
    of_gang = user_in(gang.terms.submitter, key.namespace) if gang else ""
    return of_gang or (own.submitter if own else "")


def _moment(time: float | None) -> str | None:
    return timestamp(time) if time is not None and is_moment(time) else None
