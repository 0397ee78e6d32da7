"""The tree of queues, and one queue in full."""

from collections.abc import Iterator

from msgspec import Struct

from gangline.errors import NotFoundError
from gangline.model import replace
from gangline.model.accelerators import all_milli, bound_on_all, guarantee_on_all
from gangline.model.decisions import QueueStatus
from gangline.model.quantity import GPU
from gangline.model.quota import JOBS, MILLI, format_meter
from gangline.views import queue_rules
from gangline.views.jobs import RECENT_SECONDS, keyed_jobs
from gangline.views.pages.job_lists import JobLists, grouped, paged
from gangline.views.pages.paging import Extent, Search
from gangline.views.view import View


class Limit(Struct, frozen=True):
    """A queue's guarantee and cap on one thing, and its use of it, in words such as `8 GPUs`."""

    meter: str
    guarantee: str | None
    cap: str | None
    used: str
    borrowed: str


class QueueRow(Struct, frozen=True):
    """One queue in a list. Amounts are GPUs."""

    name: str
    depth: int
    guarantee: float | None
    cap: float | None
    used: float
    waiting: float
    running_jobs: int
    waiting_jobs: int
    problem: str
    limits: list[Limit] = []
    """Each thing that the queue has a guarantee or a cap on, such as one GPU model."""
    state: str = ""
    parent: str = ""


class Queues(Struct, frozen=True):
    """One page of the tree of queues."""

    now: float
    foreign: bool
    queues: list[QueueRow]
    extent: Extent


class QueueDetails(Struct, frozen=True):
    """A queue's page. Its jobs include those of the queues below it."""

    now: float
    foreign: bool
    queue: QueueRow
    weight: int | None
    rules: list[str]
    children: list[QueueRow]
    lists: JobLists


def queue_list(view: View, search: Search, *, with_limits: bool) -> Queues:
    rows = queue_rows(view.engine.queues(), with_limits=with_limits)
    return Queues(view.now, view.foreign, *search.page("page", rows, lambda row: row.name))


def queue_details(view: View, name: str, search: Search, *, with_limits: bool) -> QueueDetails:
    statuses = view.engine.queues()
    rows = {row.name: row for row in queue_rows(statuses, with_limits=with_limits)}
    if name not in rows:
        raise NotFoundError(f"there is no queue {name}")
    status = next(each for each in statuses if each.name == name)
    family = {name}
    for each in statuses:  # A parent is listed before its children.
        if each.parent in family:
            family.add(each.name)
    jobs = (each for each in keyed_jobs(view, "", RECENT_SECONDS) if each[1].queue in family)
    return QueueDetails(
        view.now,
        view.foreign,
        rows[name],
        status.weight if with_limits else None,
        list(queue_rules.sentences(status)) if with_limits else [],
        [row for row in rows.values() if row.parent == name],
        paged(view, grouped(view, jobs), search),
    )


def queue_rows(statuses: list[QueueStatus], *, with_limits: bool) -> list[QueueRow]:
    """`with_limits` is for those who may read the Queue objects."""
    depths: dict[str, int] = {}
    rows = []
    for each in statuses:
        depths[each.name] = depths.get(each.parent, -1) + 1
        bounds = guarantee_on_all(each.guarantee), bound_on_all(each.cap, each.used)
        guarantee, cap = (None if bound is None else bound / MILLI for bound in bounds)
        used, waiting = (all_milli(charge) / MILLI for charge in (each.used, each.waiting))
        row = QueueRow(
            each.name,
            depths[each.name],
            guarantee,
            cap,
            used,
            waiting,
            each.running_jobs,
            each.waiting_jobs,
            each.problem,
            list(_limits(each)),
            "Broken" if each.is_broken else str(each.state),
            each.parent,
        )
        if not with_limits:
            row = replace(row, guarantee=None, cap=None, problem="", limits=[], state="")
        rows.append(row)
    return rows


def _limits(status: QueueStatus) -> Iterator[Limit]:
    used = {**status.used, JOBS: status.running_jobs}
    for meter in sorted({*status.guarantee, *status.cap}, key=lambda m: (GPU not in m, m)):
        guarantee, cap = (
            format_meter(meter, bounds[meter]) if meter in bounds else None
            for bounds in (status.guarantee, status.cap)
        )
        in_use, borrowed = (format_meter(meter, n.get(meter, 0)) for n in (used, status.borrowed))
        yield Limit(meter, guarantee, cap, in_use, borrowed)
