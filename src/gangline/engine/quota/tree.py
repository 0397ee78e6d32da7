"""The tree of accounts, and the terms on which each gang stands in it."""

import math
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple, TypeVar

from gangline.engine.clock import Clock
from gangline.engine.cluster.capacity import Capacity
from gangline.engine.cluster.cluster import Cluster
from gangline.engine.quota.account import SHARED, Account, Scale
from gangline.engine.quota.validation import ValidatedTree
from gangline.model import reasons
from gangline.model.facts import Gang, Namespace
from gangline.model.flavors import Menu
from gangline.model.memory import PastUsage, TimeLimits
from gangline.model.policy import (
    ALL_GROUNDS,
    DEFAULT_QUEUE,
    Breakage,
    Ground,
    Order,
    Policy,
    Queue,
    State,
)
from gangline.model.reasons import Reason

_Value = TypeVar("_Value")

# Less than a thousandth of a GPU or a core, on average, is not worth remembering.
_FORGOTTEN = 1.0


class EffectiveTerms(NamedTuple):
    """A gang's terms, with what it leaves open filled in from its queue and those above."""

    user_account: Account
    """The account that the gang is charged to: its user's, in its queue."""
    refusal: Reason | None = None
    """Why the gang may not start or grow, however much room there is."""
    time_limit: float = math.inf
    preemptible: bool | None = None
    min_run_time: float | None = None
    grounds: frozenset[Ground] = ALL_GROUNDS
    order: Order = Order.BACKFILL
    menu: Menu | None = None
    is_in_cycle: bool = False
    """Whether the gang has evicted and been evicted so often that it may only reclaim in full."""

    @property
    def account(self) -> Account:
        """The account of the gang's queue."""
        return self.user_account.path[1]


class Queues:
    """The declared queues, and the tree of accounts that is built from them."""

    def __init__(self, cluster: Cluster, capacity: Capacity, policy: Policy, clock: Clock) -> None:
        self.scale = Scale(clock, policy.half_life)
        self.accounts: dict[str, Account] = {}
        """Each queue's account by name, parents first."""
        self._cluster, self._capacity, self._policy = cluster, capacity, policy
        self.declared = {DEFAULT_QUEUE: Queue(DEFAULT_QUEUE)}
        self.time_limits: dict[str, TimeLimits] = {}
        """The limits that each queue had when it was last sound. They outlive the queue."""
        self._namespaces: dict[str, Namespace] = {}
        self._user_accounts: dict[tuple[str, str], Account] = {}
        self._terms: dict[object, EffectiveTerms] = {}
        self._users_seen = 0
        self._is_stale = False
        self._validated = ValidatedTree(self.declared, capacity.possible)
        self.root = Account(Queue(""), None, self.scale, {})
        self._build()

    def declare(self, name: str, queue: Queue | None) -> None:
        queue = queue or (Queue(name) if name == DEFAULT_QUEUE else None)
        self._is_stale |= queue != self.declared.pop(name, None)
        if queue:
            self.declared[name] = queue

    def set_namespace(self, namespace: Namespace) -> bool:
        """Learn a namespace's labels and queue. Returns whether its gangs' terms may change."""
        old = self._namespaces.pop(namespace.name, Namespace(namespace.name))
        if namespace.labels or namespace.queue:
            self._namespaces[namespace.name] = namespace
        self._terms.clear()
        selects = any(queue.namespaces for queue in self.declared.values())
        return old.queue != namespace.queue or (selects and old.labels != namespace.labels)

    def refresh(self, *, nodes_changed: bool) -> set[str] | None:
        """Bring the tree up to date. If it has changed, returns the queues with new accounts.

        A new account is empty, and a deleted queue is among those returned.
        """
        if not self._is_stale and not nodes_changed:
            return None
        meters = self.scale.meters = (*SHARED, *self._cluster.table.other_accelerators)
        self.scale.wholes = tuple(self._capacity.present(meter) or math.inf for meter in meters)
        old, self._validated = (
            self._validated,
            ValidatedTree(self.declared, self._capacity.possible),
        )
        self.root.limits = {meter: self._capacity.possible(meter) for meter in self.root.limits}
        if self._is_stale or old.guarantees != self._validated.guarantees:
            return self._build()
        return None

    def problem(self, name: str) -> str:
        problem = self._validated.broken.get(name)
        return problem.message if problem else self._validated.warnings.get(name, "")

    def breakage(self, name: str) -> Breakage | None:
        problem = self._validated.broken.get(name)
        return problem.breakage if problem else None

    def terms_of(self, gang: Gang) -> EffectiveTerms:
        namespace, terms = gang.key.namespace, gang.terms
        key = namespace, terms.queue, terms.submitter, terms.time_limit
        key_in_full = key, terms.preemptible, terms.grounds, terms.refusal
        if key_in_full not in self._terms:
            if len(self._terms) > 4096:
                self._terms.clear()
            self._terms[key_in_full] = self._resolve(gang)
        return self._terms[key_in_full]

    def namespace_account(self, namespace: str) -> Account:
        """The account for a namespace's pods that name no queue, or one that they may not use."""
        account, refusal = self._find(self.home(namespace), namespace)
        return self._user_account(
            self.accounts[DEFAULT_QUEUE] if refusal else account, f"{namespace}/"
        )

    def past_usage(self) -> Iterator[PastUsage]:
        return _past_usage([*self.accounts.values(), *self._user_accounts.values()])

    def recall(self, usage: Iterable[PastUsage], as_of: float) -> None:
        for each in usage:
            if account := self.accounts.get(each.queue):
                account = self._user_account(account, each.submitter) if each.submitter else account
                account.remember(each.amounts, as_of)

    def recall_time_limits(self, earlier: Iterable[TimeLimits]) -> None:
        """Take the limits of queues that are no longer sound from an earlier engine."""
        unknown = (each for each in earlier if each.queue not in self._validated.guarantees)
        self.time_limits |= {each.queue: each for each in unknown}
        self._terms.clear()

    def forget_time_limits(self, named: Container[str]) -> None:
        """Drop the limits of the deleted queues that no gang names."""
        for name in self.time_limits.keys() - self.declared.keys():
            if name not in named:
                del self.time_limits[name]

    def forget_idle(self, in_use: Container[Account]) -> None:
        """Drop the accounts of the users who have no gang and no past usage worth keeping."""
        self._terms.clear()
        for key, user_account in list(self._user_accounts.items()):
            if (
                user_account not in in_use
                and max(*user_account.past().values(), *user_account.used.values()) < _FORGOTTEN
            ):
                del self._user_accounts[key]

    def _build(self) -> set[str]:
        """Make the accounts that differ from what they should be. Returns `refresh`'s answer."""
        guarantees, old, root = self._validated.guarantees, self.accounts, self.root
        kept = {meter for name in guarantees for meter in self.declared[name].lending_limit}
        if kept != root.limits.keys():
            whole = Queue("", cap={meter: self._capacity.possible(meter) for meter in kept})
            self.root = Account(whole, None, self.scale, {})
        self.accounts, self._terms, self._is_stale = {}, {}, False
        for name in (*guarantees, *self._validated.broken):
            queue = self.declared[name] if name in guarantees else self._as_broken(name)
            rules = queue, self.accounts.get(queue.parent, self.root), guarantees.get(name, {})
            account = old.get(name)
            if not account or (account.queue, account.parent, account.guarantee) != rules:
                account = Account(rules[0], rules[1], self.scale, rules[2])
            account.number, self.accounts[name] = len(self.accounts), account
        changed = {n for n in (*old, *self.accounts) if old.get(n) is not self.accounts.get(n)}
        for name in changed & guarantees.keys():
            self.time_limits.pop(name, None)
            if (limits := _time_limits(self.accounts[name])) != TimeLimits(name):
                self.time_limits[name] = limits
        self._retire([old[name] for name in old if name in changed], changed)
        return changed

    def _as_broken(self, name: str) -> Queue:
        """The rules of a queue that cannot be used. Its gangs keep their protection."""
        was = self.declared[name]
        return Queue(
            name,
            namespaces=was.namespaces,
            min_run_time=was.min_run_time,
            preemptible=was.preemptible,
            problem=self.problem(name),
        )

    def _retire(self, queues: list[Account], names: Container[str]) -> None:
        """Hand the past usage of these accounts, and of their users', to the new ones."""
        keys = [key for key in self._user_accounts if key[0] in names]
        retired = [*queues, *map(self._user_accounts.pop, keys)]
        self.recall(_past_usage(retired), self.scale.clock.now)
        for account in queues:
            account.retire()

    def _resolve(self, gang: Gang) -> EffectiveTerms:
        namespace, terms = gang.key.namespace, gang.terms
        name = terms.queue or self.home(namespace)
        account, refusal = self._find(name, namespace)
        if isinstance(terms.refusal, reasons.QueueMissing):
            refusal = terms.refusal
        limit = self.time_limits.get(name, TimeLimits(name)).applied_to(terms.time_limit)
        if refusal:  # A pod that runs anyway is still charged somewhere.
            return EffectiveTerms(
                self.namespace_account(namespace), refusal, limit, terms.preemptible
            )
        lineage = [each.queue for each in account.path]
        order = _nearest(queue.order for queue in lineage) or self._policy.order
        strictest = min(lineage, key=lambda queue: queue.max_time_limit)
        most = strictest.max_time_limit
        if name in self._validated.broken:
            refusal = reasons.QueueBroken(name, self.problem(name))
        elif closed := [queue for queue in lineage if queue.state is not State.OPEN]:
            queue = min(closed, key=lambda queue: queue.state is not State.DRAIN)
            refusal = reasons.QueueClosed(queue.name, queue.state)
        elif terms.refusal:
            refusal = terms.refusal
        elif terms.time_limit and terms.time_limit > most:
            refusal = reasons.LimitTooLong(strictest.name, terms.time_limit, most)
        keeps_order = order in (Order.STRICT, Order.SINGLE_FILE)
        grounds = terms.grounds.intersection(*(queue.grounds for queue in lineage))
        preemptible = _nearest([terms.preemptible, *(queue.preemptible for queue in lineage)])
        menu = account.queue.menu
        return EffectiveTerms(
            self._user_account(account, "*" if keeps_order else terms.submitter or f"{namespace}/"),
            refusal,
            limit,
            preemptible,
            _nearest(queue.min_run_time for queue in lineage),
            grounds if self._policy.eviction else frozenset(),
            order,
            None if menu and menu.protected_only and preemptible is not False else menu,
        )

    def home(self, namespace: str) -> str:
        """The queue of a namespace's gangs that name none."""
        known = self._namespaces.get(namespace)
        return (known and known.queue) or DEFAULT_QUEUE

    def _find(self, name: str, namespace: str) -> tuple[Account, Reason | None]:
        if not (account := self.accounts.get(name)):
            return self.root, reasons.QueueMissing(name)
        labels = self._namespaces[namespace].labels if namespace in self._namespaces else {}
        for each in account.path:
            if each.queue.namespaces and not each.queue.namespaces.includes(namespace, labels):
                return account, reasons.QueueForbidden(name, namespace)
        return account, None

    def _user_account(self, queue: Account, user: str) -> Account:
        key = queue.name, user
        if key not in self._user_accounts:
            account = Account(_rules_for_user(queue.queue), queue, self.scale, {}, user)
            account.number, self._users_seen = self._users_seen, self._users_seen + 1
            self._user_accounts[key] = account
        return self._user_accounts[key]


def _past_usage(accounts: list[Account]) -> Iterator[PastUsage]:
    for account in accounts:
        if max((past := account.past()).values()) >= _FORGOTTEN:
            yield PastUsage(account.name, account.user, past)


def _time_limits(account: Account) -> TimeLimits:
    lineage = [each.queue for each in account.path]
    most = min(queue.max_time_limit for queue in lineage)
    default = _nearest(queue.default_time_limit for queue in lineage)
    return TimeLimits(account.name, default, most if most < math.inf else None)


def _rules_for_user(queue: Queue) -> Queue:
    """The rules of each user's account in a queue. A cap here would bind like any queue's."""
    return Queue(queue.name)


def _nearest(values: Iterable[_Value | None]) -> _Value | None:
    return next((value for value in values if value is not None), None)
