"""Whose turn it is: queues by fair share down the tree, then priority, user and age."""

from enum import IntEnum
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
    due: float
    """When the gang should have started, if it says."""
    rank: float
    """The time as of which the gang stands in line: its submission, but in the order `Learned`."""
    created: float
    gang: GangKey
    user_account: Account

    @property
    def priority(self) -> int:
        return -self.negative_priority


def first_among(siblings: list[Account]) -> list[Account]:
    """The sibling accounts that are tied for first place. Users tie, as priority comes first."""
    user_accounts = [account for account in siblings if account.user]
    if len(siblings) <= 1 or len(user_accounts) == len(siblings):
        return siblings
    keys = {account: account.share_key() for account in siblings if not account.user}
    least = min(keys.values())
    if any(account.share_key() < least for account in user_accounts):
        return user_accounts
    return [account for account, key in keys.items() if key == least]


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
    shares = [account.share_key() for account in position.user_account.path[-2:0:-1]]
    return shares, within_tie(position)


def within_tie(position: QueuePosition) -> tuple[object, ...]:
    """A key that sorts the positions of queues whose shares are equal."""
    return (
        position.negative_priority,
        position.is_growth,
        position.due,
        position.user_account.share_key(),
        position.rank,
        position.created,
        position.gang,
    )
