"""What one queue, or one user in a queue, uses and may use."""

import math
from collections import defaultdict
from dataclasses import dataclass
from operator import truediv
from typing import NamedTuple

from gangline.engine.clock import Clock
from gangline.engine.quota.spending import Tab
from gangline.model.policy import Queue
from gangline.model.quantity import CPU, GPU, MEMORY, is_accelerator
from gangline.model.quota import REQUESTED_GPUS, Charge, counts_gpus, model_of

SHARED = (GPU, CPU, MEMORY)
"""The meters by which shares are compared on any cluster. Other vendors' accelerators join them."""

# Shares are compared as whole numbers, so that rounding cannot break a tie.
_SHARE_STEPS = 10**9


@dataclass(slots=True)
class Scale:
    """What all accounts share: the cluster's size, and the half-life of past usage."""

    clock: Clock
    half_life: float
    meters: tuple[str, ...] = SHARED
    wholes: tuple[float, ...] = (math.inf,) * len(SHARED)
    """The cluster's capacity of each of the `meters`, or infinity if it has none."""


class ShareKey(NamedTuple):
    """An account's place among its siblings. The least key goes first."""

    has_guarantee: bool
    negative_priority: int
    share: int


class Account:
    """One level of the quota tree: its limits, its usage with all below it, and its past usage."""

    def __init__(
        self,
        queue: Queue,
        parent: "Account | None",
        scale: Scale,
        guarantee: Charge,
        user: str = "",
    ) -> None:
        self.queue, self.parent, self.user = queue, parent, user
        self.path: tuple[Account, ...] = (self, *parent.path) if parent else (self,)
        """This account and those above it, up to the root."""
        self.number = 0
        """A number that stands for the account in arrays. Queues and users count apart."""
        self.guarantee = guarantee
        """The declared guarantee as far as it can be honoured, or else the children's sum."""
        self.has_guarantee: bool = bool(guarantee or (parent and parent.has_guarantee))
        """Whether this account or one above it has a guarantee."""
        self.guarantees_models = any(map(model_of, guarantee))
        self._guaranteed_gpus = [m for m in guarantee if counts_gpus(m) or is_accelerator(m)]
        self.limits = self.limits_with(guarantee)
        self.kept = {m: n for m, n in _less(guarantee, queue.lending_limit).items() if n > 0}
        """The part of the guarantee that others may not borrow even while it is idle."""
        self.limited: frozenset[str] = frozenset(self.limits).union(
            parent.limited if parent else ()
        )
        """The meters that have a limit here, above, or in one of the `allowances`."""
        self.allowances: tuple[Allowance, ...] = ()
        """A user's own limits, in this queue and in those above."""
        self.bounds = self.path
        """Every account whose limits bind this one: the `allowances`, and then the `path`."""
        self.tabs: tuple[Tab, ...] = parent.tabs if parent else ()
        """The budgets that the account's GPUs are charged to."""
        self.keeps_order = False
        """Whether the account is a user's in a queue where users' shares do not count."""
        self.used: defaultdict[str, int] = defaultdict(int)
        self.leaving: defaultdict[str, int] = defaultdict(int)
        """The part of `used` that is charged for pods on their way out."""
        self._idle: defaultdict[str, int] = defaultdict(int)
        """What the queues below keep and do not use."""
        self.edits = 0
        """How often the usage has changed."""
        self._scale, self._clock = scale, scale.clock
        self._past: Charge | dict[str, float] = {}
        self._past_as_of = scale.clock.now
        self._share_key: tuple[object, ShareKey] | None = None
        self._excess: tuple[int, float] = -1, 0
        self._idle_at_rest: defaultdict[str, int] = defaultdict(int)
        for meter, amount in self.kept.items():
            self._keep(meter, amount, amount)

    def __lt__(self, other: "Account") -> bool:
        return (self.name, self.user) < (other.name, other.user)

    @property
    def name(self) -> str:
        return self.queue.name

    @property
    def lowest_limited(self) -> "Account":
        """The account at which to watch this one's limits. Users with none share their queue's."""
        return self.path[1] if self.user and not self.allowances else self

    def bind_by(self, allowances: "tuple[Allowance, ...]") -> None:
        """Put a user's new account under these limits too."""
        self.allowances, self.bounds = allowances, (*allowances, *self.path)
        for each in allowances:
            self.limited |= each.limited
            self.tabs += each.tabs
            each.users.add(self.number)

    def limits_with(self, guarantee: Charge) -> dict[str, int]:
        """The caps, and the limits on borrowing as they would be with this guarantee."""
        limits = dict(self.queue.cap)
        for meter, amount in self.queue.borrowing_limit.items():
            most = guarantee.get(meter, 0) + amount
            limits[meter] = min(most, limits.get(meter, most))
        return limits

    def add(self, charge: Charge, sign: int = 1, *, leaving: bool = False) -> None:
        """Count the charge, here and in every account above."""
        now, kept = self._clock.now, self.path[-1].limits
        changes = [(meter, sign * amount) for meter, amount in charge.items()]
        plain = [each for each in changes if each[0] not in kept] if kept else changes
        for account in self.path:
            if account._past_as_of != now:
                account._past, account._past_as_of = account.past(), now
            account._share_key, used = None, account.used
            account.edits += 1
            for meter, amount in plain:
                used[meter] += amount
            for meter, amount in changes if leaving else ():
                account.leaving[meter] += amount
        for meter, amount in changes if kept else ():
            if meter in kept:
                self._pass_up(meter, amount, 0)
        for allowance in self.allowances:
            allowance.add(charge, sign)

    def retire(self) -> None:
        """Leave the tree. The usage leaves the accounts above as each gang is billed again."""
        for meter, amount in self.kept.items():
            unused = max(0, amount - self.load(meter))
            self._keep(meter, -unused, -max(0, amount - self._idle_at_rest[meter]))
        self.kept, self.number = {}, -1

    def staying(self, meter: str) -> int:
        return self.used[meter] - self.leaving[meter]

    def has_room_in_guarantee(self) -> bool:
        """False if the usage is past every part of the guarantee, or there is none."""
        for meter, amount in self.guarantee.items():
            if self.used[meter] - self.leaving[meter] <= amount:
                return True
        return False

    def load(self, meter: str) -> int:
        """The usage that counts against the limit, with what the queues below keep idle."""
        return self.used[meter] + self._idle[meter]

    def headroom(self, meter: str, *, at_rest: bool = False) -> tuple[float, "Account"]:
        """How much more the account may use, and whose limit says so. `at_rest`: if nothing ran."""
        room, tightest = math.inf, self
        for account in reversed(self.path):
            load = account._idle_at_rest.get(meter, 0) if at_rest else account.load(meter)
            if not account.parent and load == (0 if at_rest else account.used[meter]):
                continue  # With nothing kept idle, only the nodes limit the cluster as a whole.
            room += max(0, account.kept.get(meter, 0) - load)
            if (own := max(0, account.limits.get(meter, math.inf) - load)) <= room:
                room, tightest = own, account
        for allowance in self.allowances:
            if (own := allowance.headroom(meter, at_rest=at_rest)[0]) <= room and own < math.inf:
                room, tightest = own, allowance
        return room, tightest

    def borrowed(self) -> Charge:
        """The usage beyond the guarantee. If that names only GPU models, they add up to one."""
        borrowed = {meter: used - self.guarantee.get(meter, 0) for meter, used in self.used.items()}
        if GPU in borrowed and GPU not in self.guarantee:
            models = filter(counts_gpus, self.guarantee)
            borrowed[GPU] -= sum(min(self.used[meter], self.guarantee[meter]) for meter in models)
        return {m: n for m, n in borrowed.items() if m == GPU or m in self.guarantee}

    def excess_gpus(self) -> float:
        """An upper bound on the GPUs that the account could lose and still have its guarantee."""
        if self._excess[0] != self.edits:
            named = [meter for meter in (GPU, REQUESTED_GPUS) if meter in self.guarantee]
            least = min([self.staying(m) - self.guarantee[m] for m in named], default=math.inf)
            self._excess = self.edits, max(0, least)
        return self._excess[1]

    def gpus_above(self, share: int) -> float:
        """An upper bound on the GPUs that the account could lose and still have this share."""
        if not self.staying(GPU) or self.share({GPU: self.staying(GPU)}, -1) >= share:
            return math.inf
        kept = max(0, share - 1) * self.queue.weight * self._scale.wholes[0] / _SHARE_STEPS
        return self.staying(GPU) - kept

    def share(self, charge: Charge, sign: int = 1) -> int:
        """The weighted dominant share, with the charge added and without the pods that leave."""
        used, leaving, meters = self.used, self.leaving, self._scale.meters
        return self._weigh([used[m] - leaving[m] + sign * charge.get(m, 0) for m in meters])

    def share_key(self) -> ShareKey:
        """The account's place among its siblings. Present and past usage count alike."""
        if self.keeps_order:
            return self.path[1].share_key()
        moment = self._clock.now, self._scale.wholes
        if not self._share_key or self._share_key[0] != moment:
            past = self.past()
            share = self._weigh([self.staying(meter) + used for meter, used in past.items()])
            share_key = ShareKey(not self._lacks_guarantee(), -self.queue.priority, share)
            self._share_key = moment, share_key
        return self._share_key[1]

    def past(self) -> dict[str, float]:
        """The average use until now, with each half-life counting half as much as the next."""
        elapsed = self._clock.now - self._past_as_of
        weight = 0.5 ** (elapsed / self._scale.half_life) if elapsed > 0 else 1.0
        past, used = self._past, self.used
        return {m: weight * past.get(m, 0) + (1 - weight) * used[m] for m in self._scale.meters}

    def remember(self, past: dict[str, float], as_of: float) -> None:
        self._past, self._past_as_of, self._share_key = past, as_of, None

    def _keep(self, meter: str, idle: int, at_rest: int) -> None:
        """Tell the accounts above that more is kept idle here: now, and if nothing ran."""
        self.path[1]._pass_up(meter, 0, idle)
        for account in self.path[1:]:
            kept, before = account.kept.get(meter, 0), account._idle_at_rest[meter]
            account._idle_at_rest[meter] += at_rest
            at_rest = max(kept, before + at_rest) - max(kept, before)

    def _pass_up(self, meter: str, used: int, idle: int) -> None:
        """Add usage up the tree. Using what a queue keeps adds nothing to the load above it."""
        for account in self.path:
            kept = account.kept.get(meter, 0)
            unused = max(0, kept - account.load(meter))
            account.used[meter] += used
            account._idle[meter] += idle
            idle += max(0, kept - account.load(meter)) - unused

    def _lacks_guarantee(self) -> bool:
        meters = self._guaranteed_gpus or self.guarantee
        return sum(map(self.staying, meters)) < sum(self.guarantee[meter] for meter in meters)

    def _weigh(self, amounts: list[float]) -> int:
        share: float = max(map(truediv, amounts, self._scale.wholes))
        return round(_SHARE_STEPS * share / self.queue.weight)


class Allowance(Account):
    """What one user or group has in a queue and those below it, and may have.

    It stands beside the tree, since a user has an account in each of those queues.
    """

    def __init__(self, queue: str, user: str, cap: Charge, scale: Scale) -> None:
        super().__init__(Queue(queue, cap=cap), None, scale, {}, user)
        self.users: set[int] = set()
        """The numbers of the users' accounts that are charged here."""

    def add(self, charge: Charge, sign: int = 1, *, leaving: bool = False) -> None:
        for meter, amount in charge.items():
            self.used[meter] += sign * amount

    def headroom(self, meter: str, *, at_rest: bool = False) -> tuple[float, Account]:
        used = 0 if at_rest else self.used[meter]
        return max(0, self.limits.get(meter, math.inf) - used), self


def fork(ours: Account, theirs: Account) -> tuple[Account, tuple[Account, ...]]:
    """Where two accounts' paths part: our ancestor there, and their path up to that level."""
    depth = 1
    while ours.path[-depth] is theirs.path[-depth]:
        depth += 1
    return ours.path[-depth], theirs.path[: len(theirs.path) - depth + 1]


def _less(amounts: Charge, others: Charge) -> Charge:
    return {meter: amounts.get(meter, 0) - amount for meter, amount in others.items()}
