"""All that `serve` is told."""

from pathlib import Path
from typing import NamedTuple

from gangline.dialects.core.keys import SCHEDULER_NAME
from gangline.live.webhook import Route
from gangline.records.settings import Settings

LEASE_PREFIX = "gangline-leader"


class ServeOptions(NamedTuple):
    settings: Settings
    state_namespace: str
    route: Route | None
    """Without one, there is no webhook."""
    shadow: bool
    history: Path | None
    history_days: int | None
    lease_name: str
    lease_seconds: int
    recount_seconds: float


def default_lease(settings: Settings) -> str:
    """Copies that answer to other names are other schedulers, and elect their own leader."""
    names = settings.scheduler_names
    return LEASE_PREFIX if SCHEDULER_NAME in names else f"{LEASE_PREFIX}-{min(names)}"
