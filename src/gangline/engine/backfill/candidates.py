"""The blocked gangs that line up for each reservation."""

from collections.abc import Iterable
from functools import partial

from gangline.engine.backfill.reservation import Contest
from gangline.engine.placement.pools import Pool
from gangline.engine.quota.fair_share import FairHeap, Rank
from gangline.engine.quota.request import Request
from gangline.model.facts import GangKey


class Contests:
    """Rank comes before shares here, since a gang that outranks a holder would displace it."""

    def __init__(self) -> None:
        self._entries: dict[GangKey, tuple[Contest, Request]] = {}
        self._lines: dict[Contest, dict[tuple[bool, float], FairHeap]] = {}

    def __contains__(self, contest: Contest) -> bool:
        return contest in self._lines

    def pools(self) -> Iterable[Pool]:
        return (contest for contest in self._lines if isinstance(contest, Pool))

    def enter(self, request: Request, contest: Contest) -> None:
        if not self._has_entered(contest, request.ticket.claim, request.rank):
            lines = self._lines.setdefault(contest, {})
            lines.setdefault(request.ticket.claim, FairHeap()).push(request.rank)
        self._entries[request.key] = contest, request

    def withdraw(self, gang: GangKey) -> None:
        self._entries.pop(gang, None)

    def first(self, contest: Contest) -> Request | None:
        lines = self._lines.get(contest, {})
        for claim in sorted(lines, reverse=True):
            if rank := lines[claim].first(partial(self._has_entered, contest, claim)):
                return self._entries[rank.gang][1]
            del lines[claim]
        self._lines.pop(contest, None)
        return None

    def _has_entered(self, contest: Contest, claim: tuple[bool, float], rank: Rank) -> bool:
        if not (entry := self._entries.get(rank.gang)):
            return False
        return (entry[0], entry[1].ticket.claim, entry[1].rank) == (contest, claim, rank)
