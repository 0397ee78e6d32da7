"""The whole cluster on one screen, for the dashboard and for `top`."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from heapq import nlargest
from itertools import chain

from msgspec import Struct

from gangline.model import replace
from gangline.model.cards import totals
from gangline.model.decisions import CardState, NodeStatus, Phase
from gangline.model.facts import GangKey, Namespace, Node, Pod
from gangline.model.policy import DEFAULT_QUEUE
from gangline.model.predictions import Estimate, Forecast
from gangline.model.quota import MILLI
from gangline.model.sizes import gpus_of
from gangline.views.idle import idleness
from gangline.views.jobs import RECENT_SECONDS, Job, keyed_jobs
from gangline.views.pages.job_lists import Row, grouped, paged
from gangline.views.pages.nodes import ModelRow, model_rows, natural_order, rack_of
from gangline.views.pages.paging import FIRST_PAGES, Extent, Search
from gangline.views.pages.queues import QueueRow, queue_rows
from gangline.views.story import kind_of
from gangline.views.view import View

_OUT_OF_SERVICE = (CardState.DRAINING, CardState.CORDONED, CardState.FAILED, CardState.NOT_READY)
_IDLE_SHOWN = 20
_BARS = 12
_MOST_CARDS = 64


class NodeRow(Struct, frozen=True, array_like=True):
    """One node on the map of GPUs."""

    name: str
    model: str
    cards: list[int | CardState]
    """Each card's state or, for a card in use, the index of its queue in `Overview.queues`."""
    cordoned: bool


class Rack(Struct, frozen=True):
    """The nodes that have the same rack label, or the nearest thing to one."""

    name: str
    nodes: list[NodeRow]


class Bar(Struct, frozen=True):
    """A job on the timeline. A time that is not known is None."""

    namespace: str
    name: str
    queue: str
    gpus: float
    start: float | None
    end: float | None
    planned: bool = False
    reserved: int = 0
    """How many nodes are reserved for the job."""
    likely: tuple[float, float, float] | None = None
    """The earliest, likely and latest start of a planned job, or end of a running one."""
    time_limit: float | None = None
    """The seconds that a planned job may run."""
    kind: str = ""


class Missed(Struct, frozen=True):
    """A job that Gangline would have started, while its own scheduler left it waiting."""

    namespace: str
    name: str
    gpus: float
    since: float
    seconds: float = 0.0
    is_over: bool = False
    kind: str = ""


class Overview(Struct, frozen=True):
    """All that the dashboard's first page and `top` show."""

    now: float
    foreign: bool
    cards: dict[CardState, int]
    counts: dict[str, int]
    queues: list[QueueRow]
    racks: list[Rack]
    jobs: dict[str, list[Row]]
    timeline: list[Bar]
    missed: list[Missed] = []
    idle_gpus: float = 0.0
    """The GPUs in use that are known to do no work."""
    idle_gpu_hours: float = 0.0
    idle_jobs: list[Job] = []
    """The jobs that have wasted most."""
    extents: dict[str, Extent] = {}
    """The part of each list that `jobs` has."""
    models: list[ModelRow] = []
    out_of_service: dict[str, CardState] = {}
    """The state of each node with GPUs that is failed, not ready, draining or cordoned."""


def overview(view: View, search: Search = FIRST_PAGES, *, with_limits: bool = True) -> Overview:
    """`search` is for the lists of jobs, and `with_limits` for those who may read queues."""
    statuses, nodes = view.engine.queues(), view.engine.nodes()
    groups = grouped(view, keyed_jobs(view, "", RECENT_SECONDS))
    lists = paged(view, groups, search)
    idle = idleness(view.standings, view.now)
    idlers = (row.job for row in groups["running"] if row.job.idle_gpus)
    return Overview(
        view.now,
        view.foreign,
        totals(nodes),
        {name: len(rows) for name, rows in groups.items()},
        queue_rows(statuses, with_limits=with_limits),
        _racks(view, nodes, {status.name: index for index, status in enumerate(statuses)}),
        lists.jobs,
        _timeline(view),
        idle_gpus=idle.gpus if idle else 0.0,
        idle_gpu_hours=idle.gpu_hours if idle else 0.0,
        idle_jobs=nlargest(_IDLE_SHOWN, idlers, key=lambda job: job.idle_gpu_hours),
        extents=lists.extents,
        models=model_rows(nodes),
        out_of_service={n.name: n.state for n in nodes if n.cards and n.state in _OUT_OF_SERVICE},
    )


def _racks(view: View, nodes: list[NodeStatus], numbers: Mapping[str, int]) -> list[Rack]:
    specs = {each.name: each for each in view.records if isinstance(each, Node)}
    users = _users(view, specs, numbers)
    racks: defaultdict[str, list[NodeRow]] = defaultdict(list)
    for node in sorted(nodes, key=lambda node: natural_order(node.name)):
        if node.cards:
            # Slices of one card may be in several queues, so whole cards are given out first.
            gpus = users[node.name].items()
            whole = Counter({queue: milli // MILLI for queue, milli in gpus})
            parts = sorted((-(milli % MILLI), queue) for queue, milli in gpus if milli % MILLI)
            owners = chain(sorted(whole.elements()), (queue for _, queue in parts))
            cards = node.cards[:_MOST_CARDS]
            shown = [next(owners, s) if s is CardState.USED else s for s in cards]
            rack = rack_of(specs[node.name]) if node.name in specs else ""
            racks[rack].append(NodeRow(node.name, node.gpu_model, shown, node.cordoned))
    return [Rack(name, racks[name]) for name in sorted(racks, key=natural_order)]


def _users(
    view: View, nodes: Mapping[str, Node], numbers: Mapping[str, int]
) -> defaultdict[str, Counter[int]]:
    """For each node, the thousandths of GPUs that each queue works on, by the queue's number."""
    queues = {each.gang.key: each.queue for each in view.standings}
    idle = {each.gang.key for each in view.standings if each.idle_since is not None}
    homes = {r.name: r.queue for r in view.records if isinstance(r, Namespace) and r.queue}
    users: defaultdict[str, Counter[int]] = defaultdict(Counter)
    shared: set[tuple[str, int]] = set()
    for pod in view.records:
        if isinstance(pod, Pod) and pod.node and not pod.finished and pod.gang not in idle:
            if pod.shape.share:  # A shared card is drawn in the colour of its first pod's queue.
                own = {(pod.node, card) for card in pod.devices} - shared
                shared |= own
                gpus = float(len(own))
            else:
                gpus = gpus_of(pod.shape, nodes.get(pod.node)) or float(bool(pod.shape.claims))
            queue = queues.get(pod.gang) if pod.gang else homes.get(pod.namespace)
            number = numbers.get(queue or DEFAULT_QUEUE, -1)
            users[pod.node][number] += round(MILLI * min(_MOST_CARDS, gpus))
    return users


def _timeline(view: View) -> list[Bar]:
    """Bars for the largest running jobs, and the first in line with an estimate or reservation."""
    bars: dict[GangKey, Bar] = {}
    for each in view.standings:
        key, job = each.gang.key, each.gang.sweep or each.gang.key
        who = job.namespace, job.name, each.queue, each.gpus / MILLI
        if each.phase is not Phase.WAITING and each.started is not None:
            bar = Bar(*who, each.started, _finite(each.ends), each.phase is Phase.STARTING)
            bar = replace(bar, likely=_range(view.likely_ends.get(job)))
            if (other := bars.get(job)) and not other.planned:  # A sweep is one bar.
                bar = replace(bar, gpus=bar.gpus + other.gpus, start=other.start)
            bars[job] = bar
        elif job not in bars and (
            (forecast := view.forecasts.get(key, Forecast())).estimate or each.reserved
        ):
            start = each.free_by if forecast.by_limits is None else forecast.by_limits
            limit = each.gang.terms.time_limit or math.inf
            bars[job] = Bar(
                *who,
                _finite(start),
                _finite(start + limit),
                True,
                len(each.reserved),
                _range(forecast.estimate),
                _finite(limit),
            )
    bars = {job: replace(bar, kind=kind_of(job)) for job, bar in bars.items()}
    running = sorted((b for b in bars.values() if not b.planned), key=lambda b: -b.gpus)[:_BARS]
    planned = [bar for bar in bars.values() if bar.planned][:_BARS]
    running.sort(key=lambda bar: bar.likely[1] if bar.likely else bar.end or math.inf)
    planned.sort(key=lambda bar: bar.likely[1] if bar.likely else bar.start or math.inf)
    return running + planned


def _range(estimate: Estimate | None) -> tuple[float, float, float] | None:
    return (estimate.earliest, estimate.likely, estimate.latest) if estimate else None


def _finite(time: float) -> float | None:
    return time if time < math.inf else None
