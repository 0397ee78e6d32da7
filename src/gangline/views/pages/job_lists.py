"""The jobs that wait, run and have ended, as three lists."""

from collections.abc import Iterable

from msgspec import Struct

from gangline.model import replace
from gangline.model.facts import GangKey
from gangline.model.predictions import Forecast
from gangline.model.submission import JobState
from gangline.views.jobs import RECENT_SECONDS, Job, keyed_jobs, with_estimates
from gangline.views.pages.paging import Extent, Search
from gangline.views.view import View

_USUAL_ROWS = {"running": 100, "waiting": 200, "ended": 20}
GROUPS = tuple(_USUAL_ROWS)


class Row(Struct, frozen=True):
    """A job in a list, with its start if every job runs to its time limit."""

    job: Job
    estimate: float | None = None
    place: int | None = None
    """The waiting job's number in the order of likely starts. None if it has no estimate.

    `job.position` counts only the jobs that wait for the same nodes or quota, so it cannot
    order a list that spans queues.
    """


class JobLists(Struct, frozen=True):
    """One page of each of the three lists."""

    now: float
    foreign: bool
    jobs: dict[str, list[Row]]
    extents: dict[str, Extent]


def job_lists(view: View, search: Search, namespace: str = "") -> JobLists:
    return paged(view, grouped(view, keyed_jobs(view, namespace, RECENT_SECONDS)), search)


def grouped(view: View, jobs: Iterable[tuple[GangKey, Job]]) -> dict[str, list[Row]]:
    """The largest running jobs come first, the soonest to start, and the latest to end."""
    groups: dict[str, list[Row]] = {name: [] for name in GROUPS}
    for key, job in with_estimates(view, list(jobs)):
        if job.state in (JobState.WAITING, JobState.SUSPENDED):
            groups["waiting"].append(Row(job, view.forecasts.get(key, Forecast()).by_limits))
        else:
            groups["ended" if job.state.is_final else "running"].append(Row(job))
    groups["running"].sort(key=lambda row: -row.job.gpus)
    groups["waiting"].sort(key=_likely_start)
    groups["waiting"] = [
        replace(row, place=place) if row.job.estimate else row
        for place, row in enumerate(groups["waiting"], 1)
    ]
    return groups


def paged(view: View, groups: dict[str, list[Row]], search: Search) -> JobLists:
    jobs, extents = {}, {}
    for name, rows in groups.items():
        jobs[name], extents[name] = search.page(name, rows, _text_of, _USUAL_ROWS[name])
    return JobLists(view.now, view.foreign, jobs, extents)


def _likely_start(row: Row) -> tuple[bool, str]:
    estimate = row.job.estimate
    return estimate is None, estimate.start if estimate else ""


def _text_of(row: Row) -> str:
    job = row.job
    return f"{job.namespace}/{job.name} {job.queue} {job.user}"
