"""What `/metrics` shows. Nothing is labelled by job."""

from collections import Counter as Tally
from collections import defaultdict
from itertools import product

from msgspec.structs import asdict
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from gangline.model.accelerators import all_milli, bound_on_all, guarantee_on_all
from gangline.model.decisions import QueueStatus, Standing
from gangline.model.predictions import Accuracy
from gangline.model.quota import MILLI
from gangline.views.idle import idleness
from gangline.views.view import View

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)

BINDS = Counter("gangline_binds", "Pods bound", registry=REGISTRY)
BIND_FAILURES = Counter("gangline_bind_failures", "Binds refused", registry=REGISTRY)
STOPS = Counter("gangline_stops", "Gangs stopped or shrunk", ["reason"], registry=REGISTRY)
EVICTIONS = Counter(
    "gangline_evictions",
    "Gangs stopped or shrunk to make room, by the victim's queue",
    ["queue", "ground"],
    registry=REGISTRY,
)
WAIT_SECONDS = Histogram(
    "gangline_wait_seconds",
    "Time from a gang's submission, or its last stop, to its start",
    ["queue"],
    buckets=(1, 10, 60, 300, 900, 3600, 4 * 3600, 12 * 3600, 86400, 3 * 86400, 7 * 86400),
    registry=REGISTRY,
)
ESTIMATES = Gauge(
    "gangline_start_estimates",
    "Gangs that have started before, within or after the first range that they were given",
    ["outcome"],
    registry=REGISTRY,
)
FORECASTS = Gauge(
    "gangline_forecast_gangs", "Waiting gangs with a start estimate", registry=REGISTRY
)
REPORTS = Counter("gangline_reports", "Status updates and events written", registry=REGISTRY)
REPORTS_DUE = Gauge("gangline_reports_due", "Gangs with status to write", registry=REGISTRY)
WORKLOADS_DUE = Gauge("gangline_workloads_due", "Kueue's Workloads to review", registry=REGISTRY)
WAITING = Gauge(
    "gangline_waiting_gangs", "Gangs with pods that wait", ["reason"], registry=REGISTRY
)
PASS_SECONDS = Histogram(
    "gangline_pass_seconds",
    "Time taken to learn the latest facts and decide",
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5),
    registry=REGISTRY,
)
GPUS = Gauge("gangline_gpus", "Physical GPUs", ["model", "state"], registry=REGISTRY)
GPU_NODES = Gauge("gangline_gpu_nodes", "Nodes that have GPUs", ["state"], registry=REGISTRY)
GPU_SLICES = Gauge(
    "gangline_gpu_slices",
    "MIG instances and time slices, which are parts of the GPUs in gangline_gpus",
    ["model", "profile", "measure"],
    registry=REGISTRY,
)
QUEUE_GPUS = Gauge(
    "gangline_queue_gpus",
    "GPUs that a queue and those below it use, wait for, are guaranteed or are capped at",
    ["queue", "measure"],
    registry=REGISTRY,
)
LONGEST_WAIT = Gauge(
    "gangline_longest_wait_seconds",
    "The age of the oldest gang in line",
    ["queue"],
    registry=REGISTRY,
)
IDLE_GPUS = Gauge(
    "gangline_idle_gpus", "GPUs that jobs hold and do not use", ["queue"], registry=REGISTRY
)
IDLE_GPU_SECONDS = Gauge(
    "gangline_idle_gpu_seconds",
    "GPU-seconds for which the GPUs in gangline_idle_gpus have been idle",
    ["queue"],
    registry=REGISTRY,
)
PROMETHEUS_READINGS = Counter(
    "gangline_prometheus_readings", "Readings of the GPUs' activity", registry=REGISTRY
)
PROMETHEUS_FAILURES = Counter(
    "gangline_prometheus_failures", "Queries that Prometheus did not answer", registry=REGISTRY
)
GANGS = Gauge("gangline_gangs", "Gangs", ["phase"], registry=REGISTRY)
LEADER = Gauge("gangline_leader", "1 if this copy may write", registry=REGISTRY)
SHADOW = Gauge("gangline_shadow", "1 if this copy is a shadow", registry=REGISTRY)
REPORT_ERRORS = Counter(
    "gangline_report_errors", "Gangs whose status could not be worked out", registry=REGISTRY
)
INTERNAL_ERRORS = Counter(
    "gangline_internal_errors",
    "Faults in Gangline that were contained to one object or gang",
    ["stage"],
    registry=REGISTRY,
)
UNLISTED = Gauge(
    "gangline_unlisted", "1 for each kind that cannot be listed", ["kind"], registry=REGISTRY
)
RECOUNTS = Counter("gangline_recounts", "Checks against a fresh listing", registry=REGISTRY)
DRIFT = Counter(
    "gangline_drift",
    "Differences that a check against a fresh listing found",
    ["kind"],
    registry=REGISTRY,
)
MISSED = Gauge(
    "gangline_shadow_startable_gangs", "Waiting gangs that Gangline would start", registry=REGISTRY
)
MISSED_GPU_SECONDS = Counter(
    "gangline_shadow_missed_gpu_seconds",
    "GPU-seconds that waiting gangs could have used, had Gangline started them",
    registry=REGISTRY,
)
for _kind in ("pods", "nodes", "books"):  # So that the first drift shows as an increase.
    DRIFT.labels(_kind)
for _stage in ("read", "decide", "bind", "stop", "control", "explain", "report", "webhook", "api"):
    INTERNAL_ERRORS.labels(_stage)

Samples = dict[str, dict[tuple[str, ...], float]]
_MEASURED = {
    "gpus": GPUS,
    "nodes": GPU_NODES,
    "slices": GPU_SLICES,
    "queues": QUEUE_GPUS,
    "waits": LONGEST_WAIT,
    "gangs": GANGS,
    "reasons": WAITING,
    "idle": IDLE_GPUS,
    "wasted": IDLE_GPU_SECONDS,
}


def measure(view: View) -> Samples:
    """Samples for the gauges that need a look at every node and gang. `show` publishes them."""
    nodes = view.engine.nodes()
    cards = Tally((node.gpu_model, str(state)) for node in nodes for state in node.cards)
    states = Tally((str(node.state),) for node in nodes if node.cards)
    slices: Tally[tuple[str, ...]] = Tally()
    for node in nodes:
        for kind, name in product(node.slices, ("total", "used", "free")):
            slices[node.gpu_model, kind.profile, name] += getattr(kind, name)
    queues = {
        (queue.name, name): milli / MILLI
        for queue in view.engine.queues()
        for name, milli in _amounts(queue).items()
        if milli is not None
    }
    waits: dict[tuple[str, ...], float] = {}
    for each in view.standings:
        if each.position:
            waits[each.queue,] = max(waits.get((each.queue,), 0), view.now - each.gang.created)
    phases = Tally((str(each.phase),) for each in view.standings)
    reasons = Tally((reason.code,) for reason in view.engine.reasons().values())
    by_queue: defaultdict[tuple[str, ...], list[Standing]] = defaultdict(list)
    for each in view.standings:
        by_queue[each.queue,].append(each)
    idle = {queue: found for queue, own in by_queue.items() if (found := idleness(own, view.now))}
    idle_gpus = {queue: each.gpus for queue, each in idle.items()}
    wasted = {queue: 3600 * each.gpu_hours for queue, each in idle.items()}
    measured = cards, states, slices, queues, waits, phases, reasons, idle_gpus, wasted
    return dict(zip(_MEASURED, map(dict, measured), strict=True))  # type: ignore[arg-type]


def _amounts(queue: QueueStatus) -> dict[str, int | None]:
    return {
        "used": all_milli(queue.used),
        "waiting": all_milli(queue.waiting),
        "guarantee": guarantee_on_all(queue.guarantee) or 0,
        "cap": bound_on_all(queue.cap, queue.used),
    }


def show_accuracy(accuracy: Accuracy) -> None:
    for outcome, count in asdict(accuracy).items():
        ESTIMATES.labels(outcome).set(count)


def show(samples: Samples) -> None:
    for name, gauge in _MEASURED.items():
        gauge.clear()
        for labels, value in samples[name].items():
            gauge.labels(*labels).set(value)
