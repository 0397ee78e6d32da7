"""A cluster loaded into a private engine, whose decisions nobody carries out."""

import logging
import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from gangline.dialects.reader.reader import Reader
from gangline.engine import Engine
from gangline.model.decisions import Phase, Standing
from gangline.model.explanation import Explanation
from gangline.model.facts import GangKey
from gangline.model.predictions import Estimate, Forecast
from gangline.model.story import Story
from gangline.records.snapshot import Snapshot
from gangline.records.state import Present, facts_in

log = logging.getLogger(__name__)

_MOST_WORK_FOR_A_LIST = 3000
_MOST_WORK_FOR_A_NEWCOMER = 10_000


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
    known: Mapping[GangKey, Forecast] | None = None
    """The forecasts that `serve` has ready, if making them afresh would take long."""
    stories: Mapping[GangKey, Story] = field(default_factory=dict)
    """What `serve` remembers of jobs. A recording has none."""

    @classmethod
    def of(
        cls,
        snapshot: Snapshot,
        reader: Reader | None = None,
        *,
        decide: bool = True,
        stories: Mapping[GangKey, Story] | None = None,
    ) -> "View":
        facts = [*snapshot.settings.growable, *facts_in(snapshot.records)]
        engine = Engine.restore(snapshot.settings.policy, facts, snapshot.memory, _log_error)
        engine.decide(snapshot.at, limit=math.inf if decide else 0)
        now, records = snapshot.at, snapshot.records
        return cls(engine, now, records, snapshot.foreign, reader, stories=stories or {})

    @cached_property
    def standings(self) -> list[Standing]:
        return self.engine.standings()

    @cached_property
    def forecasts(self) -> Mapping[GangKey, Forecast]:
        """The forecasts of all the waiting gangs, or of as many as a moment's work reaches."""
        if self.known is not None:
            return self.known
        return self.engine.forecasts(waiting_in(self.standings), _MOST_WORK_FOR_A_LIST)

    @cached_property
    def likely_ends(self) -> Mapping[GangKey, Estimate]:
        return self.engine.likely_ends()

    def explain(self, key: GangKey) -> Explanation | None:
        forecasts = self.known
        if forecasts is not None and key not in forecasts:
            forecasts = self.engine.forecasts([key], _MOST_WORK_FOR_A_NEWCOMER)
        return next(self.engine.explain([key], forecasts), None)


def waiting_in(standings: Iterable[Standing]) -> list[GangKey]:
    return [each.gang.key for each in standings if each.phase is Phase.WAITING and each.pods]


def _log_error(gang: GangKey, error: Exception) -> None:
    log.error("an internal error is contained to %s: %r", gang, error)
