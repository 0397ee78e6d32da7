"""Whose turn it is: queues by fair share down the tree, then priority, user and age."""

from collections.abc import Callable
from enum import IntEnum
from heapq import heappop, heappush
from itertools import groupby, pairwise
from typing import NamedTuple

from gangline.engine.quota.account import Account
from gangline.model.facts import GangKey


class Step(IntEnum):
    """The steps of a pass, in order."""

    NOMINATED = 0
    REPAIR = 1
    START = 2
    """For waiting gangs, and for the elastic pods that are within a guarantee."""
    GROW = 3


class QueuePosition(NamedTuple):
    """A gang's place in line. Positions sort one user's gangs; between users, shares decide."""

    step: Step
    negative_priority: int
    is_growth: bool
    """Whether the turn is for elastic pods, which go after other gangs' minimums."""
    created: float
    gang: GangKey
    user_account: Account

    @property
    def priority(self) -> int:
        return -self.negative_priority


class FairHeap:
    """A heap of positions in line order.

    Shares move with every start, so accounts are compared only when the first position is asked
    for.
    """

    def __init__(self) -> None:
        self._ranks: dict[Account, list[QueuePosition]] = {}
        self._branches: dict[Account | None, dict[Account, None]] = {}
        """For each account, the children that have positions below them. None has the root."""

    def __bool__(self) -> bool:
        return bool(self._ranks)

    def push(self, position: QueuePosition) -> None:
        if position.user_account not in self._ranks:
            self._ranks[position.user_account] = []
            for account, parent in pairwise((*position.user_account.path, None)):
                assert account
                self._branches.setdefault(parent, {})[account] = None
        heappush(self._ranks[position.user_account], position)

    def first(self, counts: Callable[[QueuePosition], bool]) -> QueuePosition | None:
        """The first position that still `counts`. Those that are found not to are dropped."""
        return self._first_below(None, counts) if self._ranks else None

    def _first_below(
        self, account: Account | None, counts: Callable[[QueuePosition], bool]
    ) -> QueuePosition | None:
        if account and account.user:
            positions = self._ranks[account]
            while positions and not counts(positions[0]):
                heappop(positions)
            if not positions:
                del self._ranks[account]
            return positions[0] if positions else None
        children = self._branches[account]
        for tied in _in_groups(list(children)):
            firsts = []
            for child in tied:
                if position := self._first_below(child, counts):
                    firsts.append(position)
                else:
                    del children[child]
            if firsts:
                return firsts[0] if len(firsts) == 1 else min(firsts, key=_within_tie)
        del self._branches[account]
        return None


def first_among(siblings: list[Account]) -> list[Account]:
    """The sibling accounts that are tied for first place."""
    return _in_groups(siblings)[0]


def foremost(user_accounts: list[Account]) -> list[Account]:
    """Of these users' accounts, those under the queues that a `FairHeap` would take first."""
    found: list[Account] = []
    branches, depth = [user_accounts], 2
    while branches:
        next_branches = []
        for branch in branches:
            below: dict[Account, list[Account]] = {}
            for user_account in branch:
                below.setdefault(user_account.path[-depth], []).append(user_account)
            first = first_among(list(below))
            found += [account for account in first if account.user]
            next_branches += [below[account] for account in first if not account.user]
        branches, depth = next_branches, depth + 1
    return found


def place_in_line(position: QueuePosition) -> tuple[object, ...]:
    """A key that sorts positions as a `FairHeap` would, if no share moved."""
    return [account.share_key() for account in position.user_account.path[-2:0:-1]], _within_tie(
        position
    )


def _in_groups(siblings: list[Account]) -> list[list[Account]]:
    """Siblings in order, tied ones together. Users form one group, as priority comes first."""
    if len(siblings) == 1:
        return [siblings]
    user_accounts = [account for account in siblings if account.user]
    if len(user_accounts) == len(siblings):
        return [user_accounts]
    queues = sorted((each for each in siblings if not each.user), key=Account.share_key)
    groups = [list(tied) for _, tied in groupby(queues, Account.share_key)]
    if user_accounts:
        groups = sorted(
            [*groups, user_accounts], key=lambda group: min(map(Account.share_key, group))
        )
    return groups


def _within_tie(position: QueuePosition) -> tuple[object, ...]:
    return (
        position.negative_priority,
        position.is_growth,
        position.user_account.share_key(),
        position.created,
        position.gang,
    )
