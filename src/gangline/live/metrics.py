"""What `/metrics` shows. Nothing is labelled by job."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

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
