"""Whose turn it is: queues by fair share down the tree, then priority, submitter and age."""

from collections.abc import Callable
from enum import IntEnum
from heapq import heappop, heappush
from itertools import groupby, pairwise
from typing import NamedTuple

from gangline.engine.quota.account import Account
from gangline.model.facts import GangKey


class Turn(IntEnum):
    """The parts of a pass, in order."""

    TAKE = 0
    MEND = 1
    START = 2
    GROW = 3


class Rank(NamedTuple):
    """Ranks sort the gangs of one lane. Between lanes, the accounts decide."""

    turn: Turn
    lateness: int
    """The priority, negated."""
    created: float
    gang: GangKey
    lane: Account


class FairHeap:
    """Shares move with every start, so they are compared only when the first rank is asked for."""

    def __init__(self) -> None:
        self._ranks: dict[Account, list[Rank]] = {}
        self._branches: dict[Account | None, dict[Account, None]] = {}
        """The children of each account that have ranks below them. None has the root."""

    def __bool__(self) -> bool:
        return bool(self._ranks)

    def push(self, rank: Rank) -> None:
        if rank.lane not in self._ranks:
            self._ranks[rank.lane] = []
            for account, parent in pairwise((*rank.lane.path, None)):
                assert account
                self._branches.setdefault(parent, {})[account] = None
        heappush(self._ranks[rank.lane], rank)

    def first(self, counts: Callable[[Rank], bool]) -> Rank | None:
        """The first rank that still counts. Those that are found not to are dropped."""
        return self._first_below(None, counts) if self._ranks else None

    def _first_below(self, account: Account | None, counts: Callable[[Rank], bool]) -> Rank | None:
        if account and account.submitter:
            ranks = self._ranks[account]
            while ranks and not counts(ranks[0]):
                heappop(ranks)
            if not ranks:
                del self._ranks[account]
            return ranks[0] if ranks else None
        children = self._branches[account]
        for tied in _in_groups(list(children)):
            firsts = []
            for child in tied:
                if rank := self._first_below(child, counts):
                    firsts.append(rank)
                else:
                    del children[child]
            if firsts:
                return firsts[0] if len(firsts) == 1 else min(firsts, key=_within_tie)
        del self._branches[account]
        return None


def first_among(siblings: list[Account]) -> list[Account]:
    return _in_groups(siblings)[0]


def foremost(lanes: list[Account]) -> list[Account]:
    """The lanes of the queues that come first, as a `FairHeap` would take them."""
    found: list[Account] = []
    branches, depth = [lanes], 2
    while branches:
        next_branches = []
        for branch in branches:
            below: dict[Account, list[Account]] = {}
            for lane in branch:
                below.setdefault(lane.path[-depth], []).append(lane)
            first = first_among(list(below))
            found += [account for account in first if account.submitter]
            next_branches += [below[account] for account in first if not account.submitter]
        branches, depth = next_branches, depth + 1
    return found


def place_in_line(rank: Rank) -> tuple[object, ...]:
    """A key that sorts ranks as a `FairHeap` would, if no share moved."""
    return [account.standing() for account in rank.lane.path[-2:0:-1]], _within_tie(rank)


def _in_groups(siblings: list[Account]) -> list[list[Account]]:
    """The submitters of a queue form one group, since priority comes before their shares."""
    if len(siblings) == 1:
        return [siblings]
    lanes = [account for account in siblings if account.submitter]
    if len(lanes) == len(siblings):
        return [lanes]
    queues = sorted((each for each in siblings if not each.submitter), key=Account.standing)
    groups = [list(tied) for _, tied in groupby(queues, Account.standing)]
    if lanes:
        groups = sorted([*groups, lanes], key=lambda group: min(map(Account.standing, group)))
    return groups


def _within_tie(rank: Rank) -> tuple[object, ...]:
    return rank.lateness, rank.lane.standing(), rank.created, rank.gang
