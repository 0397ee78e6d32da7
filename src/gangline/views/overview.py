"""The whole cluster on one screen, for the dashboard and for `top`."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from msgspec import Struct

from gangline.dialects.core import keys
from gangline.model import replace
from gangline.model.accelerators import all_milli, bound_on_all, other_milli
from gangline.model.decisions import CardState, NodeStatus, Phase, QueueStatus
from gangline.model.facts import GangKey, Namespace, Node, Pod
from gangline.model.policy import DEFAULT_QUEUE
from gangline.model.quantity import GPU
from gangline.model.quota import MILLI
from gangline.model.submission import JobState
from gangline.views.jobs import RECENT_SECONDS, Job, keyed_jobs
from gangline.views.view import View

_RACK_LABELS = (
    keys.RACK,
    "network.topology.nvidia.com/leaf",
    "topology.kubernetes.io/rack",
    "cloud.google.com/gce-topology-subblock",
    "topology.k8s.aws/network-node-layer-3",
    "nvidia.com/gpu.clique",
    "topology.kubernetes.io/zone",
)
_SHOWN = {"running": 100, "waiting": 200, "ended": 20}
_ESTIMATED = 20
_BARS = 12
_MOST_CARDS = 64


class QueueRow(Struct, frozen=True):
    """One queue in the overview. Amounts are GPUs."""

    name: str
    depth: int
    guarantee: float | None
    cap: float | None
    used: float
    waiting: float
    running_jobs: int
    waiting_jobs: int
    problem: str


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


class Row(Struct, frozen=True):
    """A job in one of the overview's lists, with its estimated start."""

    job: Job
    estimate: float | None = None


class Missed(Struct, frozen=True):
    """A job that Gangline would have started, while its own scheduler left it waiting."""

    namespace: str
    name: str
    gpus: float
    since: float
    seconds: float = 0.0
    is_over: bool = False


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


def overview(view: View, find: str = "") -> Overview:
    """The overview. `find` keeps only the jobs that have it in their name, namespace or queue."""
    statuses, nodes = view.engine.queues(), view.engine.nodes()
    waiting = [each.gang.key for each in view.standings if each.position][:_ESTIMATED]
    estimates = view.engine.estimates(waiting) if view.estimates is None else view.estimates
    groups: dict[str, list[Row]] = {name: [] for name in _SHOWN}
    counts = dict.fromkeys(_SHOWN, 0)
    for key, job in keyed_jobs(view, "", RECENT_SECONDS):
        is_waiting = job.state in (JobState.WAITING, JobState.SUSPENDED)
        group = "ended" if job.state.is_final else "waiting" if is_waiting else "running"
        counts[group] += 1
        if find in f"{job.namespace}/{job.name} {job.queue}":
            groups[group].append(Row(job, estimates.get(key)))
    groups["running"].sort(key=lambda row: -row.job.gpus)
    cards = Counter(state for node in nodes for state in node.cards)
    return Overview(
        view.now,
        view.foreign,
        {state: cards[state] for state in CardState},
        counts,
        list(_queue_rows(statuses)),
        _racks(view, nodes, {status.name: index for index, status in enumerate(statuses)}),
        {name: rows[: _SHOWN[name]] for name, rows in groups.items()},
        _timeline(view, estimates),
    )


def _queue_rows(statuses: list[QueueStatus]) -> Iterator[QueueRow]:
    depths: dict[str, int] = {}
    for each in statuses:
        depths[each.name] = depths.get(each.parent, -1) + 1
        bounds = bound_on_all(each.guarantee, {}), bound_on_all(each.cap, each.used)
        guarantee, cap = (None if bound is None else bound / MILLI for bound in bounds)
        used, waiting = (all_milli(charge) / MILLI for charge in (each.used, each.waiting))
        yield QueueRow(
            each.name,
            depths[each.name],
            guarantee,
            cap,
            used,
            waiting,
            each.running_jobs,
            each.waiting_jobs,
            each.problem,
        )


def _racks(view: View, nodes: list[NodeStatus], numbers: Mapping[str, int]) -> list[Rack]:
    queues = {each.gang.key: each.queue for each in view.standings}
    homes = {r.name: r.queue for r in view.records if isinstance(r, Namespace) and r.queue}
    users: defaultdict[str, list[int]] = defaultdict(list)
    shared: set[tuple[str, int]] = set()
    rack_of: dict[str, str] = {}
    for record in view.records:
        if isinstance(record, Node):
            rack_of[record.name] = next(filter(None, map(record.labels.get, _RACK_LABELS)), "")
        elif isinstance(record, Pod) and record.node and not record.finished:
            own = {(record.node, card) for card in record.devices} - shared
            shared |= own
            queue = queues.get(record.gang) if record.gang else homes.get(record.namespace)
            claimed = 1 if record.shape.claims else 0
            whole = record.shape.request(GPU) + math.ceil(
                other_milli(record.shape.requests) / MILLI
            )
            cards = min(_MOST_CARDS, whole or len(own) or claimed)
            users[record.node] += [numbers.get(queue or DEFAULT_QUEUE, -1)] * cards
    racks: defaultdict[str, list[NodeRow]] = defaultdict(list)
    for node in nodes:
        if node.cards:
            owners = iter(sorted(users[node.name]))
            shown = [
                next(owners, s) if s is CardState.USED else s for s in node.cards[:_MOST_CARDS]
            ]
            racks[rack_of.get(node.name, "")].append(
                NodeRow(node.name, node.gpu_model, shown, node.cordoned)
            )
    return [Rack(name, racks[name]) for name in sorted(racks, key=lambda name: (len(name), name))]


def _timeline(view: View, estimates: Mapping[GangKey, float]) -> list[Bar]:
    """Bars for the largest running jobs, and the first in line with an estimate or reservation."""
    bars: dict[GangKey, Bar] = {}
    for each in view.standings:
        key, job = each.gang.key, each.gang.sweep or each.gang.key
        who = job.namespace, job.name, each.queue, each.gpus / MILLI
        if each.phase is not Phase.WAITING and each.started is not None:
            bar = Bar(*who, each.started, _finite(each.ends), each.phase is Phase.STARTING)
            if (other := bars.get(job)) and not other.planned:  # A sweep is one bar.
                bar = replace(bar, gpus=bar.gpus + other.gpus, start=other.start)
            bars[job] = bar
        elif job not in bars and (key in estimates or each.reserved):
            start = estimates.get(key, each.free_by)
            limit = each.gang.terms.time_limit or math.inf
            bars[job] = Bar(*who, _finite(start), _finite(start + limit), True, len(each.reserved))
    running = sorted((b for b in bars.values() if not b.planned), key=lambda b: -b.gpus)[:_BARS]
    planned = [bar for bar in bars.values() if bar.planned][:_BARS]
    running.sort(key=lambda bar: bar.end or math.inf)
    return running + sorted(planned, key=lambda bar: bar.start or math.inf)


def _finite(time: float) -> float | None:
    return time if time < math.inf else None
