"""Who must let another gang of its queue go first, though there is quota for it."""

from typing import NamedTuple

from gangline.engine.backfill.book import Reservations
from gangline.engine.changes import Changes
from gangline.engine.placement.pools import Pool, Pools
from gangline.engine.quota.account import Account
from gangline.engine.quota.fair_share import QueuePosition
from gangline.engine.quota.request import BackfillProfile, Request
from gangline.model.facts import GangKey
from gangline.model.policy import Order
from gangline.model.quota import model_meter
from gangline.model.reasons import Behind, QuotaReserved


class IsNext(NamedTuple):
    """The condition that a gang need not wait for another. Like gangs have equal conditions."""

    account: Account
    pool: Pool
    charge: tuple[tuple[str, int], ...]
    """The part of the gang's charge that some limit counts."""
    profile: BackfillProfile

    @classmethod
    def of(cls, request: Request) -> "IsNext":
        account, charge = request.user_account.lowest_limited, dict(request.charge)
        if account.limited and len(request.by_model) == 1:
            charge |= {model_meter(model): gpus for model, gpus in request.by_model.items()}
        limited = tuple(sorted(item for item in charge.items() if item[0] in account.limited))
        profile = request.profile if limited else BackfillProfile()
        return cls(account, request.pool, limited, profile)


class HeadOfLine:
    """Holds gangs back behind a blocked gang of a strict queue, or behind reserved quota."""

    def __init__(self, pools: Pools, reservations: Reservations, changes: Changes) -> None:
        self._pools, self._reservations, self._changes = pools, reservations, changes
        self._heads: dict[Account, dict[GangKey, Request]] = {}
        """For each queue that keeps order, the gangs that were tried and found no room or quota."""
        self._accounts: dict[GangKey, Account] = {}

    def add_head(self, request: Request) -> None:
        account = self._accounts[request.key] = request.terms.account
        self._heads.setdefault(account, {})[request.key] = request

    def remove_head(self, gang: GangKey) -> None:
        if account := self._accounts.pop(gang, None):
            del self._heads[account][gang]
            if not self._heads[account]:
                del self._heads[account]
            self._changes.unblocked.add(account)

    def ahead_of(self, request: Request, now: float) -> Behind | QuotaReserved | None:
        """Why the request must wait for another gang, if it must."""
        may_be_reserved = request.user_account.limited and self._reservations.of_limits
        if request.terms.account not in self._heads and not may_be_reserved:
            return None
        return self.obstacle(IsNext.of(request), request.position, now)

    def obstacle(
        self, wish: IsNext, position: QueuePosition, now: float
    ) -> Behind | QuotaReserved | None:
        queue = position.user_account.path[1]
        heads = self._heads.get(queue, {}).values()
        if ahead := [head for head in heads if self._blocks(head, wish.pool, position)]:
            first = min(ahead, key=lambda head: head.position)
            return Behind(queue.name, name_for(first, position.gang))
        for account in wish.account.bounds:
            reserved = self._reservations.of_limits.get(account, {})
            for meter, amount in wish.charge:
                if not (held := reserved.get(meter)) or not held.bars(wish.profile, now):
                    continue
                holder = held.request
                is_same_user = holder.user_account is position.user_account
                if holder.key == position.gang or (is_same_user and position < holder.position):
                    continue
                if amount > held.spare and self._pools.overlap(holder.pool, wish.pool):
                    return QuotaReserved(name_for(holder, position.gang), meter, held.amount)
        return None

    def _blocks(self, head: Request, pool: Pool, position: QueuePosition) -> bool:
        blocks_all = head.terms.order is Order.SINGLE_FILE
        return head.position < position and (blocks_all or self._pools.overlap(head.pool, pool))


def name_for(request: Request, viewer: GangKey) -> str:
    """How a reason names a gang. Its viewer's namespace can read it, so others stay unnamed."""
    if request.key.namespace == viewer.namespace:
        return request.key.name
    return f"a job of queue {request.user_account.name}"
