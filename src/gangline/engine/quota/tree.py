"""The tree of accounts, and the terms on which each gang stands in it."""

import math
from collections.abc import Container, Iterable, Iterator
from typing import TypeVar

from gangline.engine.clock import Clock
from gangline.engine.cluster.capacity import Capacity
from gangline.engine.cluster.cluster import Cluster
from gangline.engine.quota.account import SHARED, Account, Allowance, Scale
from gangline.engine.quota.allowances import Allowances
from gangline.engine.quota.spending import Spending
from gangline.engine.quota.terms import EffectiveTerms
from gangline.engine.quota.validation import ValidatedTree
from gangline.model import blockers, reasons
from gangline.model.facts import Gang, Namespace
from gangline.model.memory import PastUsage, TimeLimits
from gangline.model.policy import (
    DEFAULT_QUEUE,
    FORFEITS,
    Breakage,
    Ground,
    Policy,
    Queue,
    State,
)
from gangline.model.queue_rules import AllowedProtection
from gangline.model.reasons import Reason
from gangline.model.rule_reasons import PriorityTooHigh
from gangline.model.users import Person, user_in

_Value = TypeVar("_Value")

# Less than a thousandth of a GPU or a core, on average, is not worth remembering.
_FORGOTTEN = 1.0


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
        self.spending = Spending(clock)
        self._allowances = Allowances(self.scale, self.spending)
        self._user_accounts: dict[tuple[str, str, tuple[Allowance, ...]], Account] = {}
        self._limits_priority = False
        self.has_dated_rules = False
        """Whether any queue has, or once had, a budget or a reservation."""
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
        """The terms on which a gang that uses GPUs would start now."""
        terms = self.terms_before_budgets(gang)
        return terms.within_budgets() if terms.user_account.tabs else terms

    def terms_before_budgets(self, gang: Gang) -> EffectiveTerms:
        namespace, terms = gang.key.namespace, gang.terms
        priority = gang.priority if self._limits_priority else 0
        key = namespace, terms.queue, terms.submitter, terms.groups, terms.time_limit, priority
        key_in_full = key, terms.preemptible, terms.grounds, terms.refusal, terms.movable
        if key_in_full not in self._terms:
            if len(self._terms) > 4096:
                self._terms.clear()
            self._terms[key_in_full] = self._resolve(gang)
        return self._terms[key_in_full]

    def namespace_account(self, namespace: str) -> Account:
        """The account for a namespace's pods that name no queue, or one that they may not use."""
        account, refusal = self._find(self.home(namespace), namespace)
        queue, nobody = self.accounts[DEFAULT_QUEUE] if refusal else account, f"{namespace}/"
        return self._user_account(queue, nobody, self._allowances.of(queue, Person(nobody)))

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
        self._allowances.keep_only(
            {a for each in self._user_accounts.values() for a in each.allowances}
        )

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
                if queue.budget:
                    account.tabs += (self.spending.tab(name, "", queue.budget),)
            account.number, self.accounts[name] = len(self.accounts), account
        changed = {n for n in (*old, *self.accounts) if old.get(n) is not self.accounts.get(n)}
        for name in changed & guarantees.keys():
            self.time_limits.pop(name, None)
            if (limits := _time_limits(self.accounts[name])) != TimeLimits(name):
                self.time_limits[name] = limits
        self._retire([old[name] for name in old if name in changed], changed)
        queues = self.declared.values()
        self._limits_priority = any(queue.max_priority is not None for queue in queues)
        self.has_dated_rules |= any(q.budget or q.per_user or q.reservations for q in queues)
        return changed

    def _as_broken(self, name: str) -> Queue:
        """The rules of a queue that cannot be used. Its gangs keep their protection."""
        was = self.declared[name]
        return Queue(
            name,
            namespaces=was.namespaces,
            min_run_time=was.min_run_time,
            preemptible=was.preemptible,
            protection=was.protection,
            budget=was.budget,
            reservations=was.reservations,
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
        if isinstance(terms.refusal, blockers.QueueMissing):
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
            refusal = blockers.QueueClosed(queue.name, queue.state)
        elif terms.refusal:
            refusal = terms.refusal
        elif terms.time_limit and terms.time_limit > most:
            refusal = reasons.LimitTooLong(strictest.name, terms.time_limit, most)
        else:
            refusal = _priority_refusal(lineage, gang.priority)
        keeps_order = order.keeps_order
        grounds = terms.grounds.intersection(*(queue.grounds for queue in lineage))
        preemptible = _nearest([terms.preemptible, *(queue.preemptible for queue in lineage)])
        if grounds - {Ground.RESERVATION}:
            grounds |= FORFEITS
        protection = max((queue.protection for queue in lineage), key=[*AllowedProtection].index)
        if protection is AllowedProtection.NONE:
            preemptible = preemptible or None
        # The users of a queue that keeps order share one account, unless they have limits.
        is_one_user = keeps_order and not any(queue.per_user for queue in lineage)
        user = "*" if is_one_user else terms.submitter or f"{namespace}/"
        person = Person(user_in(terms.submitter, namespace) or f"{namespace}/", terms.groups)
        user_account = self._user_account(account, user, self._allowances.of(account, person))
        user_account.keeps_order = keeps_order and not is_one_user
        menu = account.queue.menu
        return EffectiveTerms(
            user_account,
            refusal,
            limit,
            preemptible,
            _nearest(queue.min_run_time for queue in lineage),
            grounds if self._policy.eviction else frozenset(),
            order,
            None if menu and menu.protected_only and preemptible is not False else menu,
            movable=bool(_nearest([terms.movable, *(queue.movable for queue in lineage)])),
            idle_rule=_nearest(queue.idle for queue in lineage),
            protection=protection,
        )

    def home(self, namespace: str) -> str:
        """The queue of a namespace's gangs that name none."""
        known = self._namespaces.get(namespace)
        return (known and known.queue) or DEFAULT_QUEUE

    def _find(self, name: str, namespace: str) -> tuple[Account, Reason | None]:
        if not (account := self.accounts.get(name)):
            return self.root, blockers.QueueMissing(name)
        labels = self._namespaces[namespace].labels if namespace in self._namespaces else {}
        for each in account.path:
            if each.queue.namespaces and not each.queue.namespaces.includes(namespace, labels):
                return account, reasons.QueueForbidden(name, namespace)
        return account, None

    def _user_account(
        self, queue: Account, user: str, allowances: tuple[Allowance, ...] = ()
    ) -> Account:
        key = queue.name, user, allowances
        if key not in self._user_accounts:
            account = Account(Queue(queue.name), queue, self.scale, {}, user)
            account.number, self._users_seen = self._users_seen, self._users_seen + 1
            account.bind_by(allowances)
            # Past usage is recalled by name, before it is known what limits the user.
            if allowances and (recalled := self._user_accounts.get((queue.name, user, ()))):
                account.remember(recalled.past(), self.scale.clock.now)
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


def _priority_refusal(lineage: list[Queue], priority: int) -> PriorityTooHigh | None:
    limits = [(q.max_priority, q.name) for q in lineage if q.max_priority is not None]
    most, name = min(limits, default=(priority, ""))
    return PriorityTooHigh(name, priority, most) if priority > most else None


def _nearest(values: Iterable[_Value | None]) -> _Value | None:
    return next((value for value in values if value is not None), None)
