"""Tells when a blocked gang could start by moves, and rations the searches that find nothing."""

import math
from bisect import bisect_left, insort
from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from functools import cache

from gangline.engine.gangs.gang import GangState
from gangline.engine.moves.planner import MovePlan, MovePlanner
from gangline.engine.quota.fair_share import QueuePosition
from gangline.engine.quota.request import Request
from gangline.engine.work import MILLISECOND
from gangline.model.facts import GangKey

# Searches that find nothing take a twentieth of the time, and may save up for two seconds.
_STEPS_PER_SECOND = 50 * MILLISECOND
_SECONDS_SAVED = 2.0


class MoveRetries:
    """The gangs that may move, and the blocked gangs in lines of like ones.

    A move that starts one gang of a line would start any, so only the first of each is tried. The
    lines are kept only while some gang may move.
    """

    def __init__(self, planner: MovePlanner) -> None:
        self.movable: set[GangKey] = set()
        self._planner, self._work, self._clock = planner, planner.cluster.work, planner.clock
        self._lines: dict[Hashable, list[QueuePosition]] = {}
        self._blocked: dict[GangKey, tuple[Hashable, tuple[Request, ...]]] = {}
        self._is_watching = self._is_due = False
        self._round: deque[Hashable] = deque()
        self._called: set[GangKey] = set()
        self._retry = math.inf
        self._rested_at = -math.inf
        """When the searches so far will have been paid for."""

    @property
    def next_timer(self) -> float:
        if not (self.movable and self._blocked):
            return math.inf
        is_held_up = self._round or self._is_due
        return min(self._retry, self._clock.now + 1 if is_held_up else math.inf)

    def count(self, gang: GangState) -> None:
        if gang.is_movable:
            self.movable.add(gang.key)
            return
        self.movable.discard(gang.key)
        if not self.movable and self._is_watching:
            self._lines, self._blocked, self._is_watching = {}, {}, False

    def add(self, gang: GangState) -> None:
        """Line up a gang that has just been refused what it `wants`."""
        if self._is_watching and gang.wants and not gang.run:
            self.remove(gang.key)
            line = tuple(map(_likeness, gang.wants))
            self._blocked[gang.key] = line, gang.wants
            insort(self._lines.setdefault(line, []), gang.wants[0].position)

    def remove(self, key: GangKey) -> None:
        if self._blocked and key in self._blocked:
            line, wants = self._blocked.pop(key)
            positions = self._lines[line]
            del positions[bisect_left(positions, wants[0].position)]
            if not positions:
                del self._lines[line]
            self._called.discard(key)

    def schedule_round(self) -> None:
        self._is_due = True

    def plan(self, key: GangKey, wants: Iterable[Request]) -> MovePlan | None:
        """Search on a gang's own turn. If the ration is spent, it is looked at in a later round."""
        if key in self._called or self._is_rested:
            self._called.discard(key)
            return self._search(wants)
        self._is_due = True
        return None

    def due(self, in_line: Iterable[GangKey]) -> Iterator[GangKey]:
        """The gangs to wake, since moves would start them."""
        if not self._is_watching:
            self._is_watching = self._is_due = True
            for key in in_line:
                self.add(self._planner.ledger.gangs[key])
        if self._clock.now >= self._retry:
            self._is_due, self._retry = True, math.inf
        free = cache(self._planner.free)
        while self._is_rested and (self._round or self._begin_round()):
            if not (positions := self._lines.get(self._round.popleft())):
                continue
            wants = self._blocked[key := positions[0].gang][1]
            wants = tuple(each for each in wants if each.scarce_amount <= free(each.pool.scarce))
            self._spend(1)
            try:
                is_worth_a_turn = bool(wants and self._search(wants))
            except Exception:  # The gang's turn makes the same search, and contains the error.
                is_worth_a_turn = True
            if is_worth_a_turn:
                self._called.add(key)
                yield key

    @property
    def _is_rested(self) -> bool:
        return self._rested_at <= self._clock.now

    def _begin_round(self) -> bool:
        if self._is_due:
            self._is_due = False
            self._round.extend(sorted(self._lines, key=lambda line: self._lines[line][0]))
        return bool(self._round)

    def _search(self, wants: Iterable[Request]) -> MovePlan | None:
        before = self._work.steps
        for request in wants:
            plan, retry = self._planner.plan(request)
            self._retry = min(self._retry, retry)
            if plan:
                return plan
            if self._work.steps - before > _STEPS_PER_SECOND:
                break
        self._spend(self._work.steps - before)
        return None

    def _spend(self, steps: int) -> None:
        saved_since = max(self._rested_at, self._clock.now - _SECONDS_SAVED)
        self._rested_at = saved_since + steps / _STEPS_PER_SECOND


def _likeness(request: Request) -> Hashable:
    """All that decides whether moves would start a gang, besides its place in line."""
    pods = tuple((batch.shape, batch.selectors, len(batch.pods)) for batch in request.batches)
    return request.user_account, request.profile, pods
