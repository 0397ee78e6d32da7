"""One job in full: why it waits, and where its pods are."""

import math
from collections.abc import Iterator
from datetime import UTC, tzinfo
from functools import partial

from msgspec import Struct

from gangline.dialects.core.kind_names import is_called
from gangline.dialects.core.objects import timestamp
from gangline.dialects.registry import DIALECTS
from gangline.dialects.status.why import (
    Answer,
    EndEstimate,
    StartEstimate,
    answer_from,
    clock,
    naming_unlisted,
)
from gangline.errors import InputError, NotFoundError
from gangline.model import replace
from gangline.model.decisions import Phase
from gangline.model.explanation import Explanation, listed
from gangline.model.facts import Gang, GangKey, Pod
from gangline.model.quantity import counted
from gangline.model.story import WARNINGS
from gangline.model.submission import JobState
from gangline.views.jobs import BETWEEN_PODS, Job, keyed_jobs
from gangline.views.story import kind_of, with_story
from gangline.views.view import View

NO_SUCH_JOB_HEADER = "X-Gangline-No-Such-Job"
"""Marks the 404 that `serve` gives for an unknown job, as against one for an unknown route."""
_MOST_PODS = 512


class PodRow(Struct, frozen=True):
    """One pod on a job's page."""

    name: str
    role: str
    needs: str
    state: str
    node: str | None


class Details(Struct, frozen=True):
    """A job's page: its row, the answer of `why`, and its pods."""

    job: Job
    answer: Answer
    pods: list[PodRow]
    discreet: bool = False
    """Whether the answer may leave out the names of other namespaces' jobs."""


def details(
    view: View, namespace: str, name: str, *, discreet: bool = False, zone: tzinfo | None = UTC
) -> Details:
    """One job in full. `name` is the job's or one of its pods', as NAME or KIND/NAME."""
    key, job = _find(view, namespace, name)
    gangs = {key} | {r.key for r in view.records if isinstance(r, Gang) and r.sweep == key}
    pods = [each for each in view.records if isinstance(each, Pod) and each.gang in gangs]
    pods.sort(key=lambda pod: (pod.role, pod.rank, len(pod.name), pod.name))
    live = [each for each in view.standings if each.gang.key in gangs]
    gang = next((each for each in live if each.phase is Phase.WAITING), live[0] if live else None)
    if (
        gang
        and (job.state in (JobState.WAITING, JobState.STARTING) or job.reason)
        and not job.state.is_final
    ):
        answer = waiting_answer(view, gang.gang.key, job.name, discreet=discreet, zone=zone)
        job = replace(job, estimate=answer.estimate)
    else:
        explanation = view.explain(key)
        job = replace(
            job, likely_end=EndEstimate.of(explanation.likely_end if explanation else None)
        )
        lines = (summary(job), *outlook(explanation, view.now, zone))
        answer = Answer(job.name, job.reason, "\n".join(lines), as_of=timestamp(view.now))
        if job.state is JobState.WAITING:
            answer = replace(answer, cause=job.message)
    return Details(
        job,
        with_story(replace(answer, foreign=view.foreign), job.story, view.now, zone),
        [*map(_row, pods[:_MOST_PODS])],
        discreet and _has_neighbours(view, key.namespace),
    )


def waiting_answer(
    view: View, gang: GangKey, name: str, *, discreet: bool, zone: tzinfo | None, opening: str = ""
) -> Answer:
    """Why a gang waits, told under its job's name. `opening` replaces "NAME waits: "."""
    explanation = view.explain(gang)
    now = timestamp(view.now)
    if explanation and explanation.reason:
        if view.reader:
            explanation = naming_unlisted(explanation, view.reader.store)
        answer = answer_from(explanation, view.now, discreet=discreet, zone=zone, opening=opening)
        return replace(answer, job=name)
    then = "If it does not start, see that `gangline serve` runs."
    message = (
        f"Nothing is in {name}'s way. {'Gangline would start it now.' if view.foreign else then}"
    )
    return Answer(
        name,
        "Starting",
        message,
        1,
        estimated_start=now,
        as_of=now,
        estimate=StartEstimate.at_once(view.now),
    )


def outlook(explanation: Explanation | None, now: float, zone: tzinfo | None) -> Iterator[str]:
    """Sentences on a running job: when its time is up, and what is wrong with it or its GPUs."""
    if not explanation:
        return
    risk, likely_end = explanation.risk, explanation.likely_end
    is_cut_short = risk and risk.code in WARNINGS
    if risk:
        yield f"Beware: {risk}."
    if likely_end and not likely_end.is_guess and not is_cut_short:
        yield likely_end.sentence("end", partial(clock, now, zone))
    if explanation.ends < math.inf:
        ends = clock(now, zone, explanation.ends)
        yield (
            f"That is before its time limit, at {ends}."
            if is_cut_short
            else f"Its time is up at {ends}."
        )
    if explanation.protection:
        yield explanation.protection
    if explanation.mistake:
        yield f"It keeps running, but could not start again after a stop: {explanation.mistake}."


def _has_neighbours(view: View, namespace: str) -> bool:
    return any(each.gang.key.namespace != namespace for each in view.standings)


def _find(view: View, namespace: str, text: str) -> tuple[GangKey, Job]:
    sort, _, name = text.rpartition("/")
    jobs = dict(keyed_jobs(view, namespace, math.inf))
    named = [key for key in jobs if key.name == name]
    if sort:
        named.sort(key=lambda key: _likeness(key, sort), reverse=True)
    if not named:  # The name may be a pod's.
        for pod in (r for r in view.records if isinstance(r, Pod) and r.name == name):
            if namespace in ("", pod.namespace) and pod.gang:
                gangs = (r for r in view.records if isinstance(r, Gang) and r.key == pod.gang)
                sweeps = (gang.sweep for gang in gangs)
                named += [key for key in (pod.gang, *sweeps) if key and key in jobs]
    if not named:
        where = f" in namespace {namespace}; check -n" if namespace else ""
        raise NotFoundError(f"there is no job {text}{where}")
    if len(homes := sorted({key.namespace for key in named})) > 1:
        raise InputError(f"there is a job {name} in {listed(homes)}; choose one with -n")
    return named[0], jobs[named[0]]


def _likeness(key: GangKey, sort: str) -> tuple[bool, bool]:
    """How well a gang's kind fits the word for it. `job` can mean Volcano's, but only second."""
    dialect = DIALECTS.get(key.kind)
    is_meant = bool(dialect and dialect.kind and is_called(dialect.kind, sort))
    return kind_of(key).lower() == sort.lower().removesuffix("s"), is_meant


def summary(job: Job) -> str:
    if job.message == BETWEEN_PODS:
        return f"{job.name} has no pod that runs: {job.message}."
    if job.state is JobState.RUNNING:
        idle = f": {job.message}" if job.idle_gpus else ""  # `outlook` tells of any warning.
        return f"{job.name} runs with {counted(job.pods, 'pod')}{idle}."
    verb = f"{'has' if job.state.is_final else 'is'} {job.state}"
    detail = f": {job.message}" if job.message else ""
    return f"{job.name} {'waits' if job.state is JobState.WAITING else verb}{detail}."


def _row(pod: Pod) -> PodRow:
    state = "waiting" if not pod.node and not pod.finished else pod.stage.name.lower()
    if pod.ending and (pod.ending.exit_code or pod.ending.cause):
        state = f"{state}: {pod.ending}"
    return PodRow(
        pod.name, pod.role, str(pod.shape), "stopping" if pod.terminating else state, pod.node
    )
