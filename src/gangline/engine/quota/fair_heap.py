"""A heap of positions in the order that `fair_share.py` defines."""

from bisect import bisect_left, insort
from collections.abc import Callable
from heapq import heappop, heappush
from typing import NamedTuple, TypeAlias

from gangline.engine.quota.account import Account, ShareKey
from gangline.engine.quota.fair_share import QueuePosition, within_tie

Counts: TypeAlias = Callable[[QueuePosition], bool]


class FairHeap:
    """The positions, in a tree like that of their accounts.

    Shares move with every start, so siblings are compared only when the first position is asked
    for, and then only those that have changed.
    """

    def __init__(self) -> None:
        self._top = _Branch(None)

    def __bool__(self) -> bool:
        return bool(self._top.children)

    def push(self, position: QueuePosition) -> None:
        path, branch = position.user_account.path, self._top
        for account in (*path[:0:-1], path[1], path[0]):
            if account not in branch.children:
                branch.children[account] = _Branch(account)
            branch.unranked.add(account)
            branch = branch.children[account]
        heappush(branch.positions, position)

    def first(self, counts: Counts) -> QueuePosition | None:
        """The first position that still `counts`. Those that are found not to are dropped."""
        return self._top.first(counts) if self._top.children else None


class _Rank(NamedTuple):
    """A child's place among its siblings. Its true place may have fallen behind this one."""

    share: ShareKey | tuple[()]
    """Empty for a user, since priority comes first among users."""
    is_for_users: bool
    tie: tuple[object, ...]
    """The key of the child's first position. It is empty until that has been looked for."""
    child: Account


class _Branch:
    """The positions at and below one account.

    A queue's users compete with its child queues as one, so they are under one more branch, which
    has the queue itself for its key.
    """

    __slots__ = ("_account", "_order", "_ranks", "_share", "children", "positions", "unranked")

    def __init__(self, account: Account | None) -> None:
        self.positions: list[QueuePosition] = []
        """A user's positions, as a heap."""
        self.children: dict[Account, _Branch] = {}
        self.unranked: set[Account] = set()
        self._account = account
        self._share: ShareKey | None = None
        """The account's key when its children were ranked. While that lasts, so do their keys."""
        self._ranks: dict[Account, tuple[_Rank, ShareKey]] = {}
        self._order: list[_Rank] = []

    def first(self, counts: Counts) -> QueuePosition | None:
        if not self.children:
            while self.positions and not counts(self.positions[0]):
                heappop(self.positions)
            return self.positions[0] if self.positions else None
        if self._account in self.children and len(self.children) > 1:
            self._drop_idle_users(self._account, counts)
        if len(self.children) == 1:
            return self._first_of(next(iter(self.children)), counts)
        self._follow_shares()
        order, firsts = self._order, dict[Account, QueuePosition]()
        while order and (child := order[0].child) not in firsts:
            if position := self._first_of(child, counts):
                firsts[child] = position
                if len(order) > 1 and order[1].share == order[0].share:
                    self._rank(child, within_tie(position))
                    if self.children[child]._has_queues():
                        self.unranked.add(child)  # Its next position may win a tie that this loses.
        return firsts[order[0].child] if order else None

    def _first_of(self, child: Account, counts: Counts) -> QueuePosition | None:
        if not (position := self.children[child].first(counts)):
            del self.children[child]
            self.unranked.discard(child)
            self._unrank(child)
        return position

    def _drop_idle_users(self, queue: Account, counts: Counts) -> None:
        """The users rank by the least share among them, which must be of one who has a position."""
        users = self.children[queue]
        for user in list(users.children):
            if not users._first_of(user, counts):
                self.unranked.add(queue)
        if not users.children:
            self._first_of(queue, counts)

    def _has_queues(self) -> bool:
        return len(self.children) > (self._account in self.children)

    def _follow_shares(self) -> None:
        share = self._account.share_key() if self._account else None
        if not share or share is not self._share:
            self._share, ranks = share, self._ranks
            self.unranked.update([c for c in ranks if ranks[c][1] is not self._share_of(c)])
        while self.unranked:
            self._rank(self.unranked.pop(), ())

    def _share_of(self, child: Account) -> ShareKey:
        if child is self._account:
            return min(user.share_key() for user in self.children[child].children)
        return child.share_key()

    def _rank(self, child: Account, tie: tuple[object, ...]) -> None:
        self._unrank(child)
        share = self._share_of(child)
        rank = _Rank(() if child.user else share, child is self._account, tie, child)
        self._ranks[child] = rank, share
        insort(self._order, rank)

    def _unrank(self, child: Account) -> None:
        if found := self._ranks.pop(child, None):
            del self._order[self._order.index(found[0], bisect_left(self._order, found[0]))]
