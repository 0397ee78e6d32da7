"""GPUs that jobs hold and do not use."""

from collections.abc import Iterable
from typing import NamedTuple

from gangline.model.decisions import Standing
from gangline.model.quantity import format_duration
from gangline.model.quota import MILLI


class Idleness(NamedTuple):
    """The GPUs that are idle now, and what they have wasted since they last worked."""

    gpus: float
    gpu_hours: float
    since: float
    """When the first of them went idle."""

    def sentence(self, now: float) -> str:
        gpus = "1 GPU" if self.gpus == 1 else f"{self.gpus:g} GPUs"
        span = format_duration(max(0, round(now - self.since)))
        return f"{gpus} idle for {span}, wasting {self.gpu_hours:,.1f} GPU-hours"


def idleness(standings: Iterable[Standing], now: float) -> Idleness | None:
    """None if none of these gangs is known to be idle."""
    idle = [(each.gpus, each.idle_since) for each in standings if each.idle_since is not None]
    if not idle:
        return None
    milli_seconds = sum(milli * max(0, now - since) for milli, since in idle)
    gpus = sum(milli for milli, _ in idle) / MILLI
    return Idleness(gpus, milli_seconds / MILLI / 3600, min(since for _, since in idle))
