"""The date on which a simulation begins, which budgets and reservations go by."""

import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from gangline.engine import Engine
from gangline.model.facts import Fact
from gangline.model.policy import Policy, Queue
from gangline.model.queue_rules import format_moment

_DAY = 86400
# On this day a week and a month begin together, so that every budget has a whole period.
_FIRST_DAY = datetime(2024, 1, 1, tzinfo=UTC).timestamp()


def first_day(setting: Sequence[Fact], notes: list[str], begins: Sequence[float] = ()) -> float:
    """A start for jobs with no dates: today, or the day of an earlier reservation or `begin`."""
    if not (starts := [*_reservation_starts(setting), *begins]):
        return _FIRST_DAY
    day = min(time.time(), *starts) // _DAY * _DAY
    notes.append(f"the simulation begins at {format_moment(day)}; --start changes that")
    return day


def unmet_reservations(setting: Sequence[Fact], now: float, epoch: float) -> Iterator[str]:
    if not _reservation_starts(setting):
        return
    engine = Engine.restore(Policy(), setting, epoch=epoch)
    engine.decide(now)
    for queue in engine.queues():
        yield from (f"queue {queue.name}: {r.problem}" for r in queue.reservations if r.problem)


def _reservation_starts(setting: Sequence[Fact]) -> list[float]:
    return [each.start for fact in setting if isinstance(fact, Queue) for each in fact.reservations]
