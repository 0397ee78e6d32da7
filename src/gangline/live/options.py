"""All that `serve` is told."""

from pathlib import Path
from typing import NamedTuple

from gangline.dialects.core.keys import SCHEDULER_NAME
from gangline.dialects.reader.other_schedulers import KueueJobs
from gangline.live.idle.prometheus import Source
from gangline.live.webhook import Route
from gangline.model.predictions import EndedRun
from gangline.records.settings import Settings

LEASE_PREFIX = "gangline-leader"


class ServeOptions(NamedTuple):
    """The flags of `serve`, once they have been read and checked."""

    settings: Settings
    state_namespace: str
    route: Route | None
    """How the API server reaches the webhook. None turns the webhook off."""
    shadow: bool
    history: Path | None
    history_days: int | None
    lease_name: str
    lease_seconds: int
    recount_seconds: float
    autoscaling: bool = True
    """Whether to make objects that ask for nodes, and to annotate the nodes that must stay."""
    provision_seconds: float = 900.0
    kueue_jobs: KueueJobs = KueueJobs.AUTO
    kueue_metrics: bool = False
    prometheus: Source | None = None
    """Where to learn which GPUs are idle."""
    primer: tuple[EndedRun, ...] = ()
    """Run times from before this `serve`, for predictions to begin with."""
    kept_log_lines: int = 100
    """How many of a stopped pod's last lines are kept. With 0, no log is read."""
    notify_url: str = ""
    notify_token: Path | None = None


def default_lease(settings: Settings) -> str:
    """The Lease's name. Replicas with other scheduler names elect a leader of their own."""
    names = settings.scheduler_names
    return LEASE_PREFIX if SCHEDULER_NAME in names else f"{LEASE_PREFIX}-{min(names)}"
