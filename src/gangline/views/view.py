"""A cluster loaded into a private engine, whose decisions nobody carries out."""

import logging
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

from gangline.dialects.reader.reader import Reader
from gangline.engine import Engine
from gangline.model.decisions import Standing
from gangline.model.facts import GangKey
from gangline.records.snapshot import Snapshot
from gangline.records.state import Present, facts_in

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class View:
    """A cluster at one moment, from which commands and the dashboard work out their answers."""

    engine: Engine
    """An engine that knows the records, and has run a pass unless `of` was told not to `decide`."""
    now: float
    records: Collection[Present]
    foreign: bool = False
    """Whether another scheduler is in charge of the cluster."""
    reader: Reader | None = None
    """The reader that holds a live cluster's objects. None for a recording."""
    estimates: Mapping[GangKey, float] | None = None
    """Waiting gangs' start times, if `serve` has worked them out already."""

    @classmethod
    def of(cls, snapshot: Snapshot, reader: Reader | None = None, *, decide: bool = True) -> "View":
        facts = [*snapshot.settings.growable, *facts_in(snapshot.records)]
        engine = Engine.restore(snapshot.settings.policy, facts, snapshot.memory, _log_error)
        engine.decide(snapshot.at, limit=math.inf if decide else 0)
        return cls(engine, snapshot.at, snapshot.records, snapshot.foreign, reader)

    @cached_property
    def standings(self) -> list[Standing]:
        return self.engine.standings()


def _log_error(gang: GangKey, error: Exception) -> None:
    log.error("an internal error is contained to %s: %r", gang, error)
