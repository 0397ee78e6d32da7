"""The blocked gangs that line up for each reservation."""

from collections.abc import Iterable
from functools import partial

from gangline.engine.backfill.reservation import ReservationScope
from gangline.engine.placement.pools import Pool
from gangline.engine.quota.fair_heap import FairHeap
from gangline.engine.quota.fair_share import QueuePosition
from gangline.engine.quota.request import Request
from gangline.model.facts import GangKey


class Candidates:
    """A line for each scope. Precedence comes before shares, as it would displace a holder."""

    def __init__(self) -> None:
        self._entries: dict[GangKey, tuple[ReservationScope, Request]] = {}
        self._lines: dict[ReservationScope, dict[tuple[bool, float], FairHeap]] = {}

    def __contains__(self, scope: ReservationScope) -> bool:
        return scope in self._lines

    def pools(self) -> Iterable[Pool]:
        return (scope for scope in self._lines if isinstance(scope, Pool))

    def enter(self, request: Request, scope: ReservationScope) -> None:
        if not self._has_entered(scope, request.profile.precedence, request.position):
            lines = self._lines.setdefault(scope, {})
            lines.setdefault(request.profile.precedence, FairHeap()).push(request.position)
        self._entries[request.key] = scope, request

    def withdraw(self, gang: GangKey) -> None:
        self._entries.pop(gang, None)

    def first(self, scope: ReservationScope) -> Request | None:
        lines = self._lines.get(scope, {})
        for precedence in sorted(lines, reverse=True):
            if position := lines[precedence].first(partial(self._has_entered, scope, precedence)):
                return self._entries[position.gang][1]
            del lines[precedence]
        self._lines.pop(scope, None)
        return None

    def _has_entered(
        self, scope: ReservationScope, precedence: tuple[bool, float], position: QueuePosition
    ) -> bool:
        if not (entry := self._entries.get(position.gang)):
            return False
        return (entry[0], entry[1].profile.precedence, entry[1].position) == (
            scope,
            precedence,
            position,
        )
