"""What `/metrics` shows. Nothing is labelled by job."""

from collections import Counter as Tally

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from gangline.model.accelerators import all_milli, bound_on_all
from gangline.model.quota import MILLI
from gangline.views.view import View

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)

BINDS = Counter("gangline_binds", "Pods bound", registry=REGISTRY)
BIND_FAILURES = Counter("gangline_bind_failures", "Binds refused", registry=REGISTRY)
STOPS = Counter("gangline_stops", "Gangs stopped or shrunk", ["reason"], registry=REGISTRY)
REPORTS = Counter("gangline_reports", "Status updates and events written", registry=REGISTRY)
REPORTS_DUE = Gauge("gangline_reports_due", "Gangs with status to write", registry=REGISTRY)
WAITING = Gauge(
    "gangline_waiting_gangs", "Gangs with pods that wait", ["reason"], registry=REGISTRY
)
PASS_SECONDS = Histogram(
    "gangline_pass_seconds",
    "Time taken to learn the latest facts and decide",
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5),
    registry=REGISTRY,
)
GPUS = Gauge("gangline_gpus", "GPUs", ["model", "state"], registry=REGISTRY)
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
DRIFT = Counter("gangline_drift", "What those found to be wrong", ["kind"], registry=REGISTRY)
MISSED = Gauge(
    "gangline_shadow_startable_gangs", "Waiting gangs that Gangline would start", registry=REGISTRY
)
MISSED_GPU_SECONDS = Counter(
    "gangline_shadow_missed_gpu_seconds", "What those gangs could have used", registry=REGISTRY
)
for _kind in ("pods", "nodes", "books"):  # So that the first drift shows as an increase.
    DRIFT.labels(_kind)
for _stage in ("read", "decide", "bind", "stop", "control", "explain", "report", "webhook", "api"):
    INTERNAL_ERRORS.labels(_stage)

Samples = dict[str, dict[tuple[str, ...], float]]
_MEASURED = {
    "gpus": GPUS,
    "queues": QUEUE_GPUS,
    "waits": LONGEST_WAIT,
    "gangs": GANGS,
    "reasons": WAITING,
}


def measure(view: View) -> Samples:
    """Samples for the gauges that need a look at every node and gang. `show` publishes them."""
    cards = Tally((n.gpu_model, str(state)) for n in view.engine.nodes() for state in n.cards)
    queues = {
        (queue.name, name): all_milli(getattr(queue, name)) / MILLI
        for queue in view.engine.queues()
        for name in ("used", "waiting", "guarantee", "cap")
        if name != "cap" or bound_on_all(queue.cap, queue.used) is not None
    }
    waits: dict[tuple[str, ...], float] = {}
    for each in view.standings:
        if each.position:
            waits[each.queue,] = max(waits.get((each.queue,), 0), view.now - each.gang.created)
    phases = Tally((str(each.phase),) for each in view.standings)
    reasons = Tally((reason.code,) for reason in view.engine.reasons().values())
    return dict(zip(_MEASURED, map(dict, (cards, queues, waits, phases, reasons)), strict=True))  # type: ignore[arg-type]


def show(samples: Samples) -> None:
    for name, gauge in _MEASURED.items():
        gauge.clear()
        for labels, value in samples[name].items():
            gauge.labels(*labels).set(value)
