"""What a gang asks for in one try, and what its queue's limits say to that."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node import Booking
from gangline.engine.placement.batch import Batch, batches_of
from gangline.engine.placement.pools import Pool, pool_of
from gangline.engine.quota.account import Account, Allowance
from gangline.engine.quota.entitlement import NOTHING, Entitlement, of_waiting
from gangline.engine.quota.fair_share import QueuePosition
from gangline.engine.quota.terms import EffectiveTerms
from gangline.engine.quota.usage import (
    ChargeKey,
    at_least,
    charge_for,
    charge_of,
    cheapest,
    less,
    pod_charge,
    room_of,
)
from gangline.model.facts import GangKey, Pod
from gangline.model.quantity import GPU
from gangline.model.quota import JOBS, NO_CHARGE, REQUESTED_GPUS, Charge, model_meter, model_of
from gangline.model.reasons import NeverInQuota, NotLent, OverQuota
from gangline.model.rule_reasons import NeverInUserLimit, OverUserLimit


class BackfillProfile(NamedTuple):
    """All that decides whether a gang may use what is reserved for another.

    The tests use operators alone, so that a profile whose fields are arrays stands for many gangs.
    """

    within_guarantee: bool = False
    """Whether the guarantee of the gang's queue has room for it."""
    priority: float = -math.inf
    seconds: float = math.inf
    """The longest that the gang would run."""
    deadline: float = math.inf
    grace: float = 0.0
    guest: bool = False
    """Whether the gang may be evicted at any time."""
    likely_seconds: float = math.inf
    """How long the gang is predicted to run."""

    @property
    def precedence(self) -> tuple[bool, float]:
        """The key by which the greater gang gets a reservation first."""
        return self.within_guarantee, self.priority

    def outranks(self, other: "BackfillProfile") -> bool:
        is_level = self.within_guarantee == other.within_guarantee
        return (self.within_guarantee > other.within_guarantee) | (
            is_level & (self.priority > other.priority)
        )

    def is_gone_by(self, time: float, now: float) -> bool:
        return (now + self.seconds + self.grace <= time) | (self.deadline + self.grace <= time)


class Shortfall(NamedTuple):
    """A limit that has no room for a charge."""

    account: Account
    """The account whose limit is in the way."""
    meter: str
    amount: int

    def reason(self, user_account: Account) -> OverQuota | NeverInQuota | NotLent:
        account, meter, amount = self
        most, tightest = user_account.headroom(meter, at_rest=True)
        if amount > most and isinstance(tightest, Allowance):
            return NeverInUserLimit(tightest.name, meter, amount, int(most), tightest.user)
        if amount > most:
            return NeverInQuota(tightest.name or user_account.name, meter, amount, int(most))
        if isinstance(account, Allowance):
            used, limit = account.used[meter], account.limits[meter]
            return OverUserLimit(account.name, meter, amount, used, limit, account.user)
        if not account.parent:
            return NotLent(meter, amount, int(user_account.headroom(meter)[0]))
        return OverQuota(account.name, meter, amount, account.load(meter), account.limits[meter])


class Verdict(NamedTuple):
    """What the quota says to a request. One that passes may still be short on some models."""

    refused: bool = False
    shortfalls: tuple[Shortfall, ...] = ()

    @property
    def barred(self) -> tuple[str, ...]:
        """The GPU models whose quota has no room for the gang."""
        if not self.shortfalls:
            return ()
        return tuple(filter(None, (model_of(each.meter) for each in self.shortfalls)))


_PASSES = Verdict()


@dataclass(eq=False)
class Request:
    """The pods that a gang asks for in one try, and what they would be charged."""

    cluster: Cluster
    position: QueuePosition
    terms: EffectiveTerms
    batches: list[Batch]
    starts: bool
    """Whether these pods would start the gang, which then counts as one more running job."""
    profile: BackfillProfile = field(default_factory=BackfillProfile)
    floor: Charge = field(default_factory=dict)
    """The least that the gang is charged."""
    prepaid: Charge = field(default_factory=dict)
    """What the gang is charged already, and does not use."""
    passed_since: float = math.inf
    """For elastic pods: since when other gangs' minimums have been let go ahead of them."""
    _last_standing: tuple[int, tuple[bool, bool]] = -1, (False, False)
    """`is_entitled` and `is_within_guarantee`, after the `edits` of the top queue when judged."""

    key: GangKey = field(init=False)
    user_account: Account = field(init=False)
    shuns_any: bool = field(init=False)
    """Whether any of the pods has required anti-affinity."""

    def __post_init__(self) -> None:
        self.key, self.user_account = self.position.gang, self.position.user_account
        self.shuns_any = any(batch.required(anti=True) for batch in self.batches)

    @classmethod
    def of(
        cls,
        cluster: Cluster,
        position: QueuePosition,
        terms: EffectiveTerms,
        pods: Iterable[Pod],
        starts: bool,
    ) -> "Request":
        return cls(cluster, position, terms, batches_of(cluster, pods), starts)

    @cached_property
    def pool(self) -> Pool:
        return pool_of(self.batches)

    @cached_property
    def scarce_amount(self) -> int:
        """How much of the pool's scarce resource the pods would take on their nodes."""
        mib, scarce = self.cluster.table.largest_card_mib, self.pool.scarce
        return sum(room_of(b.shape, mib).get(scarce, 0) * len(b.pods) for b in self.batches)

    @cached_property
    def charge(self) -> Charge:
        """The least that the pods could be charged, before nodes are chosen."""
        keys: dict[ChargeKey, int] = {}
        for batch in self.batches:
            key = cheapest(self.cluster.table, batch.shape)
            keys[key] = keys.get(key, 0) + len(batch.pods)
        charge = charge_for(keys) | ({JOBS: 1} if self.starts else {})
        if self.floor or self.prepaid:
            return less(at_least(charge, self.floor), self.prepaid)
        return charge

    @cached_property
    def by_model(self) -> dict[str, int]:
        """The most that the pods could be charged for each GPU model that they may use."""
        most: dict[str, int] = {}
        for batch in self.batches:
            charge = pod_charge(cheapest(self.cluster.table, batch.shape))
            for model in (
                self.cluster.node_filters.models(batch.shape.nodes) if GPU in charge else ()
            ):
                most[model] = most.get(model, 0) + charge[GPU] * len(batch.pods)
        return most

    def charge_with(self, bookings: Iterable[Booking]) -> Charge:
        """What the pods would add to the gang's charge, with these nodes chosen for them."""
        charge = charge_of(bookings)
        return less(charge, self.prepaid) if self.prepaid else charge

    def is_overdrawn_by(self, bookings: Iterable[Booking]) -> bool:
        """Judge the quota again: the cost of a slice, or a share in MiB, depends on its card."""
        account = self.user_account
        return bool(account.limited and shortfalls(account, self.charge_with(bookings)))

    def models(self, batch: Batch) -> tuple[str, ...]:
        takes_gpus = GPU in pod_charge(cheapest(self.cluster.table, batch.shape))
        return self.cluster.node_filters.models(batch.shape.nodes) if takes_gpus else ()

    def can_avoid(self, models: Iterable[str]) -> bool:
        """Whether every pod could do without these GPU models."""
        if not (barred := set(models)):
            return True
        return not any(own and barred.issuperset(own) for own in map(self.models, self.batches))

    @cached_property
    def charge_on_each_model(self) -> list[tuple[str, Charge]]:
        """The charge if all of the pods went to one GPU model, for each that they may use."""
        return [
            (model, {**self.charge, model_meter(model): amount} if model else self.charge)
            for model, amount in self.by_model.items()
        ] or [("", self.charge)]

    def entitlements(self, accounts: Sequence[Account]) -> dict[str, Entitlement]:
        """What these accounts' guarantees give to the pods on each GPU model."""
        if not any(account.guarantees_models for account in accounts):
            return dict.fromkeys(self.by_model or [""], of_waiting(accounts, self.charge))
        return {model: of_waiting(accounts, each) for model, each in self.charge_on_each_model}

    @property
    def is_entitled(self) -> bool:
        """Whether a guarantee gives the pods any resource."""
        return self.user_account.has_guarantee and self._standing()[0]

    @property
    def is_within_guarantee(self) -> bool:
        return self.user_account.has_guarantee and not self.terms.forfeit and self._standing()[1]

    def _standing(self) -> tuple[bool, bool]:
        path = self.user_account.path
        if self._last_standing[0] != path[-2].edits:
            has_room = any(account.has_room_in_guarantee() for account in path)
            found = self.entitlements(path).values() if has_room else [NOTHING]
            standing = any(found), any(each.is_within for each in found)
            self._last_standing = path[-2].edits, standing
        return self._last_standing[1]

    def models_to_avoid(self) -> Iterator[tuple[str, ...]]:
        """The sets of GPU models that the pods could keep off, so as to be within a guarantee."""
        if len(self.by_model) < 2:
            return
        for account in self.user_account.path:
            by_model = self.entitlements([account]) if account.guarantee else {}
            if any(by_model.values()):
                yield tuple(model for model in by_model if not by_model[model])
            for model, entitlement in by_model.items():
                if model_meter(model) in entitlement.kinds:
                    yield tuple(other for other in by_model if other != model)

    def verdict(self, credit: Charge = NO_CHARGE) -> Verdict:
        """Judge the request by the quota. `credit` is what the same pods are charged already."""
        if not self.user_account.limited:
            return _PASSES
        if over := shortfalls(self.user_account, self.charge, credit):
            return Verdict(True, over)
        if not any(map(model_of, self.user_account.limited)):
            return _PASSES
        by_meter = {model_meter(model): amount for model, amount in self.by_model.items()}
        verdict = Verdict(False, shortfalls(self.user_account, by_meter, credit))
        return verdict._replace(refused=not self.can_avoid(verdict.barred))


def shortfalls(
    user_account: Account, charge: Charge, credit: Charge = NO_CHARGE
) -> tuple[Shortfall, ...]:
    """The limits that have no room for the charge. The user's own come first, and then GPUs."""
    own, found = [], []
    for meter in sorted(
        user_account.limited.intersection(charge),
        key=lambda meter: (meter not in (GPU, REQUESTED_GPUS), meter),
    ):
        room, tightest = user_account.headroom(meter)
        if (needed := charge[meter] - credit.get(meter, 0)) <= room:
            continue
        short = [each for each in user_account.allowances if each.headroom(meter)[0] < needed]
        own += [Shortfall(each, meter, charge[meter]) for each in short]
        if not isinstance(tightest, Allowance):
            found.append(Shortfall(tightest, meter, charge[meter]))
    return (*own, *found)
