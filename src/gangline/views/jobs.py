"""Every kind of job as a row of one table."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec import Struct

from gangline.dialects.core.objects import timestamp
from gangline.model import replace
from gangline.model.decisions import Phase, Standing
from gangline.model.facts import Gang, GangKey, Pod, Stage
from gangline.model.policy import DEFAULT_QUEUE
from gangline.model.quantity import counted
from gangline.model.quota import MILLI
from gangline.model.reasons import InternalError, Invalid, KindUnlisted, ResourceQuotaRefusal
from gangline.model.submission import OUT_OF_TIME, JobState, Submission
from gangline.records.validity import is_moment
from gangline.views.view import View

RECENT_SECONDS = 86400.0
WOULD_START = "Gangline would start it now"
# The reason of a Job's Failed condition. An MPIJob may append a slash and its pod's reason.
_OUT_OF_RETRIES = "BackoffLimitExceeded"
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
    priority: int = 0
    position: int | None = None
    reason: str | None = None
    message: str = ""
    submitted: str | None = None
    started: str | None = None
    ends: str | None = None
    """When the job ended, or when its time will be up."""


class Jobs(Struct, frozen=True):
    """The answer of `gangline jobs`."""

    jobs: list[Job]
    as_of: str
    foreign: bool = False


def list_jobs(view: View, namespace: str = "", recent: float = RECENT_SECONDS) -> Jobs:
    """The jobs that run, then those that wait in line order, and then the latest endings."""
    return Jobs(
        [job for _, job in keyed_jobs(view, namespace, recent)], timestamp(view.now), view.foreign
    )


def keyed_jobs(view: View, namespace: str, recent: float) -> list[tuple[GangKey, Job]]:
    """The rows of `list_jobs`, each with its gang's key or its sweep's."""
    submissions, finished, gangs = _sorted_out(view, namespace)
    live: defaultdict[GangKey, list[Standing]] = defaultdict(list)
    for each in view.standings:
        if namespace in ("", each.gang.key.namespace):
            live[each.gang.sweep or each.gang.key].append(each)
    jobs: dict[GangKey, Job] = {}
    for key, standings in live.items():
        own = submissions.get(key)
        if not (own and own.state.is_final) and any(each.pods for each in standings):
            try:
                jobs[key] = _live(key, standings, own, finished.get(key, []), foreign=view.foreign)
            except Exception as error:
                if not view.reader:
                    raise
                fault = view.reader.store.contain(f"{key.kind} {key}", error)
                row = Job(key.name, key.namespace, _kind(key), JobState(standings[0].phase))
                jobs[key] = replace(row, reason=fault.code, message=str(fault))
    for key, own in submissions.items():
        if key not in jobs and not (own.grouped and own.state is JobState.WAITING):
            jobs[key] = _without_gang(own, gangs.get(key), finished.get(key, []))
    listed = {key[:2] for key in jobs}
    for key, pods in finished.items():
        if key[:2] not in listed:
            jobs[key] = _without_gang(_from_pods(key, pods), gangs.get(key), pods)
    since = timestamp(max(0, view.now - recent))
    ended = [
        each for each in jobs.items() if each[1].state.is_final and (each[1].ends or "") >= since
    ]
    rest = [each for each in jobs.items() if not each[1].state.is_final]
    rest.sort(key=lambda each: each[1].state in (JobState.WAITING, JobState.SUSPENDED))
    return rest + sorted(ended, key=lambda each: each[1].ends or "", reverse=True)


def _sorted_out(
    view: View, namespace: str
) -> tuple[dict[GangKey, Submission], dict[GangKey, list[Pod]], dict[GangKey, Gang]]:
    """The view's submissions, finished pods and gangs, each by the key of their job."""
    submissions, gangs, ended = {}, {}, []
    for record in view.records:
        if isinstance(record, Pod):
            if record.ending and namespace in ("", record.namespace):
                ended.append(record)
        elif isinstance(record, Gang):
            gangs[record.key] = record
        elif isinstance(record, Submission) and namespace in ("", record.key.namespace):
            submissions[record.key] = record
    finished: defaultdict[GangKey, list[Pod]] = defaultdict(list)
    for pod in ended:
        if pod.gang:
            sweep = gangs[pod.gang].sweep if pod.gang in gangs else None
            finished[sweep or pod.gang].append(pod)
            if sweep:
                gangs.setdefault(sweep, gangs[pod.gang])
    return submissions, finished, gangs


def _live(
    key: GangKey, gangs: list[Standing], own: Submission | None, ended: list[Pod], *, foreign: bool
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
    if foreign and state is JobState.STARTING:
        state, message = JobState.WAITING, WOULD_START
        if not reason and not first.gang.sweep:
            code = "Starting"
    if first.gang.sweep:
        tally = _tally(len(running), len(waiting), ended) + (f" of {own.pods:,}" if own else "")
        message = ": ".join(filter(None, (tally, message)))
    counted_in = running or waiting
    has_begun = state not in (JobState.WAITING, JobState.SUSPENDED)
    return Job(
        key.name,
        key.namespace,
        _kind(key),
        state,
        first.queue,
        pods=sum(each.pods for each in counted_in),
        gpus=sum(each.gpus for each in counted_in) / MILLI,
        priority=first.gang.priority,
        position=blocked.position,
        reason=code,
        message=message,
        submitted=_moment(own.created if own else first.gang.created),
        started=_moment(first.started) if has_begun else None,
        ends=_moment(max(each.ends for each in running)) if has_begun else None,
    )


def _tally(running: int, waiting: int, ended: list[Pod]) -> str:
    failed = sum(pod.stage is Stage.FAILED for pod in ended)
    counts = {"done": len(ended) - failed, "failed": failed, "running": running, "waiting": waiting}
    return ", ".join(f"{count:,} {word}" for word, count in counts.items() if count)


def _without_gang(own: Submission, gang: Gang | None, ended: list[Pod]) -> Job:
    """The row of a job that has no live pods: it is over, is suspended, or has yet to make them."""
    reason, message = None, ""
    if own.state is JobState.FAILED:
        reason, message = own.cause or None, "; ".join(_causes(own, ended))
    elif gang and isinstance(gang.blocker, _KEEPS_PODS_BACK):
        reason, message = gang.blocker.code, str(gang.blocker)
    elif own.state is JobState.WAITING and not ended:
        reason, message = "PodsMissing", "its controller has made no pods; see `kubectl describe`"
    if reason == OUT_OF_TIME:
        reason = "TimeUp"
    # With pods that ended and none that is live, the job is between two of its pods.
    is_between = own.state is JobState.WAITING and ended
    starts = [pod.tenure.started for pod in ended if pod.tenure.started]
    ends = own.ended or max((pod.ending.at for pod in ended if pod.ending), default=own.created)
    return Job(
        own.key.name,
        own.key.namespace,
        _kind(own.key),
        JobState.RUNNING if is_between else own.state,
        (gang and gang.terms.queue) or own.queue or DEFAULT_QUEUE,
        pods=own.pods,
        reason=reason,
        message=message,
        submitted=_moment(own.created),
        started=_moment(min(starts, default=None)),
        ends=_moment(ends) if own.state.is_final else None,
    )


def _causes(own: Submission, ended: list[Pod]) -> Iterator[str]:
    failed = [pod for pod in ended if pod.stage is Stage.FAILED]
    if first := first_failure(failed):
        others = f", and {counted(len(failed) - 1, 'more pod')}" if len(failed) > 1 else ""
        yield f"pod {first.name} failed with {first.ending}{others}"
    # Running out of retries adds nothing to the pod failure that is already named.
    if own.cause and not (first and own.cause.startswith(_OUT_OF_RETRIES)):
        yield own.cause


def first_failure(pods: Iterable[Pod]) -> Pod | None:
    """The pod that failed first. Within one second, a pod that was not told to stop comes first."""

    def earliness(pod: Pod) -> tuple[object, ...]:
        assert pod.ending
        was_stopped = pod.ending.exit_code in (137, 143) and pod.ending.cause != "OOMKilled"
        return pod.ending.at, was_stopped, pod.rank, pod.name

    return min((p for p in pods if p.ending and not p.terminating), key=earliness, default=None)


def _from_pods(key: GangKey, pods: list[Pod]) -> Submission:
    """A stand-in submission for finished pods that have no job object."""
    failed = any(pod.stage is Stage.FAILED for pod in pods)
    state = JobState.FAILED if failed else JobState.SUCCEEDED
    return Submission(key, min(pod.created for pod in pods), "", len(pods), state)


def _kind(key: GangKey) -> str:
    return "VolcanoJob" if key.kind == "Job.batch.volcano.sh" else key.kind.partition(".")[0]


def _moment(time: float | None) -> str | None:
    return timestamp(time) if time is not None and is_moment(time) else None
