"""Who must let another gang of its queue go first, though there is quota for it."""

from typing import NamedTuple

from gangline.engine.backfill.book import Reservations
from gangline.engine.placement.pools import Pool, Pools
from gangline.engine.quota.account import Account
from gangline.engine.quota.fair_share import QueuePosition
from gangline.engine.quota.request import BackfillProfile, Request
from gangline.model.facts import GangKey
from gangline.model.policy import Order
from gangline.model.quota import model_meter
from gangline.model.reasons import Behind, QuotaReserved


class IsNext(NamedTuple):
    """Open to a gang that need not wait for another."""

    account: Account
    pool: Pool
    charge: tuple[tuple[str, int], ...]
    profile: BackfillProfile

    @classmethod
    def of(cls, request: Request) -> "IsNext":
        account, charge = request.terms.account, dict(request.charge)
        if account.limited and len(request.by_model) == 1:
            charge |= {model_meter(model): gpus for model, gpus in request.by_model.items()}
        limited = tuple(sorted(item for item in charge.items() if item[0] in account.limited))
        return cls(
            account, request.pool, limited, request.profile if limited else BackfillProfile()
        )


class HeadOfLine:
    def __init__(self, pools: Pools, reservations: Reservations) -> None:
        self._pools, self._reservations = pools, reservations
        self._heads: dict[Account, dict[GangKey, Request]] = {}
        """In the queues that keep order: the gangs that were tried and found no room or quota."""
        self._accounts: dict[GangKey, Account] = {}

    def add_head(self, request: Request) -> None:
        account = self._accounts[request.key] = request.terms.account
        self._heads.setdefault(account, {})[request.key] = request

    def remove_head(self, gang: GangKey) -> None:
        if account := self._accounts.pop(gang, None):
            del self._heads[account][gang]
            if not self._heads[account]:
                del self._heads[account]
            self._reservations.lifted.add(account)

    def may_apply(self, account: Account) -> bool:
        return account in self._heads or bool(account.limited and self._reservations.of_limits)

    def obstacle(
        self, condition: IsNext, position: QueuePosition, now: float
    ) -> Behind | QuotaReserved | None:
        heads = self._heads.get(condition.account, {}).values()
        ahead = [head for head in heads if self._blocks(head, condition.pool, position)]
        if ahead:
            first = min(ahead, key=lambda head: head.position)
            return Behind(condition.account.name, rival(first, position.gang))
        for account in condition.account.path:
            reserved = self._reservations.of_limits.get(account, {})
            for meter, amount in condition.charge:
                if not (held := reserved.get(meter)) or not held.bars(condition.profile, now):
                    continue
                holder = held.request
                if holder.key == position.gang or (
                    holder.user_account is position.user_account and position < holder.position
                ):
                    continue
                spare = account.headroom(meter)[0] - held.amount
                if amount > spare and self._pools.overlap(holder.pool, condition.pool):
                    return QuotaReserved(rival(holder, position.gang), meter, held.amount)
        return None

    def _blocks(self, head: Request, pool: Pool, position: QueuePosition) -> bool:
        blocks_all = head.terms.order is Order.SINGLE_FILE
        return head.position < position and (blocks_all or self._pools.overlap(head.pool, pool))


def rival(request: Request, viewer: GangKey) -> str:
    """A reason is written where its namespace can read it, so it names no other's job."""
    if request.key.namespace == viewer.namespace:
        return request.key.name
    return f"a job of queue {request.user_account.name}"
