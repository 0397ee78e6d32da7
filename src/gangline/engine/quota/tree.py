"""The tree of accounts, and the terms on which each gang stands in it."""

import math
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple, TypeVar

from gangline.engine.cluster.capacity import Capacity
from gangline.engine.quota.account import SHARED, Account, Scale
from gangline.engine.quota.validation import ValidatedTree
from gangline.model import reasons
from gangline.model.facts import Gang, Namespace
from gangline.model.flavors import Menu
from gangline.model.memory import PastUsage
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
    """A gang's terms, with its queue's filled in."""

    user_account: Account
    """Its submitter's account in its queue."""
    refusal: Reason | None = None
    """Why it may not start or grow."""
    time_limit: float = math.inf
    preemptible: bool | None = None
    min_run_time: float | None = None
    grounds: frozenset[Ground] = ALL_GROUNDS
    order: Order = Order.BACKFILL
    menu: Menu | None = None

    @property
    def account(self) -> Account:
        return self.user_account.path[1]


class Queues:
    def __init__(self, capacity: Capacity, policy: Policy) -> None:
        self.scale = Scale(policy.half_life)
        self.accounts: dict[str, Account] = {}
        self._capacity, self._policy = capacity, policy
        self.declared = {DEFAULT_QUEUE: Queue(DEFAULT_QUEUE)}
        self._namespaces: dict[str, Namespace] = {}
        self._user_accounts: dict[tuple[str, str], Account] = {}
        self._terms: dict[object, EffectiveTerms] = {}
        self._is_stale = False
        self._validated = ValidatedTree(self.declared, capacity.possible)
        self._build()

    def declare(self, name: str, queue: Queue | None) -> None:
        queue = queue or (Queue(name) if name == DEFAULT_QUEUE else None)
        self._is_stale |= queue != self.declared.pop(name, None)
        if queue:
            self.declared[name] = queue

    def set_namespace(self, namespace: Namespace) -> bool:
        """Returns whether its gangs' terms may have changed."""
        old = self._namespaces.pop(namespace.name, Namespace(namespace.name))
        if namespace.labels or namespace.queue:
            self._namespaces[namespace.name] = namespace
        self._terms.clear()
        selects = any(queue.namespaces for queue in self.declared.values())
        return old.queue != namespace.queue or (selects and old.labels != namespace.labels)

    def refresh(self, *, nodes_changed: bool) -> bool:
        """Returns whether the accounts were made anew, and so are all empty."""
        if not self._is_stale and not nodes_changed:
            return False
        self.scale.wholes = tuple(self._capacity.present(meter) or math.inf for meter in SHARED)
        old, self._validated = (
            self._validated,
            ValidatedTree(self.declared, self._capacity.possible),
        )
        if self._is_stale or old.guarantees != self._validated.guarantees:
            self._build()
            return True
        self.root.limits = {meter: self._capacity.possible(meter) for meter in self.root.limits}
        return False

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
        """Where pods are charged that name no queue, or one that they may not use."""
        account, refusal = self._find(self._home(namespace), namespace)
        return self._user_account(
            self.accounts[DEFAULT_QUEUE] if refusal else account, f"{namespace}/"
        )

    def past_usage(self) -> Iterator[PastUsage]:
        for account in (*self.accounts.values(), *self._user_accounts.values()):
            if max((past := account.past()).values()) >= _FORGOTTEN:
                yield PastUsage(account.name, account.submitter, past)

    def recall(self, usage: Iterable[PastUsage], as_of: float) -> None:
        for each in usage:
            if account := self.accounts.get(each.queue):
                account = self._user_account(account, each.submitter) if each.submitter else account
                account.remember(each.amounts, as_of)

    def forget_idle(self, in_use: Container[Account]) -> None:
        self._terms.clear()
        for key, user_account in list(self._user_accounts.items()):
            if (
                user_account not in in_use
                and max(*user_account.past().values(), *user_account.used.values()) < _FORGOTTEN
            ):
                del self._user_accounts[key]

    def _build(self) -> None:
        usage, guarantees = list(self.past_usage()), self._validated.guarantees
        kept = {meter for name in guarantees for meter in self.declared[name].lending_limit}
        whole = Queue("", cap={meter: self._capacity.possible(meter) for meter in kept})
        self.root = Account(whole, None, self.scale, {})
        self.accounts, self._user_accounts, self._terms, self._is_stale = {}, {}, {}, False
        for name, guarantee in guarantees.items():
            queue = self.declared[name]
            parent = self.accounts.get(queue.parent, self.root)
            self.accounts[name] = Account(queue, parent, self.scale, guarantee)
        for name in self._validated.broken:
            was = self.declared[name]  # What runs in it keeps the protection that it had.
            queue = Queue(
                name,
                namespaces=was.namespaces,
                min_run_time=was.min_run_time,
                preemptible=was.preemptible,
            )
            self.accounts[name] = Account(queue, self.root, self.scale, {})
        for number, account in enumerate(self.accounts.values()):
            account.number = number
        self.recall(usage, self.scale.now)

    def _resolve(self, gang: Gang) -> EffectiveTerms:
        namespace, terms = gang.key.namespace, gang.terms
        name = terms.queue or self._home(namespace)
        account, refusal = self._find(name, namespace)
        if isinstance(terms.refusal, reasons.QueueMissing):
            refusal = terms.refusal
        if refusal:  # A pod that runs anyway is still charged somewhere.
            limit = terms.time_limit or math.inf
            return EffectiveTerms(
                self.namespace_account(namespace), refusal, limit, terms.preemptible
            )
        line = [each.queue for each in account.path]
        order = _nearest(queue.order for queue in line) or self._policy.order
        strictest = min(line, key=lambda queue: queue.max_time_limit)
        most = strictest.max_time_limit
        if name in self._validated.broken:
            refusal = reasons.QueueBroken(name, self.problem(name))
        elif closed := [queue for queue in line if queue.state is not State.OPEN]:
            queue = min(closed, key=lambda queue: queue.state is not State.DRAIN)
            refusal = reasons.QueueClosed(queue.name, queue.state)
        elif terms.refusal:
            refusal = terms.refusal
        elif terms.time_limit and terms.time_limit > most:
            refusal = reasons.LimitTooLong(strictest.name, terms.time_limit, most)
        keeps_order = order in (Order.STRICT, Order.SINGLE_FILE)
        grounds = terms.grounds.intersection(*(queue.grounds for queue in line))
        preemptible = _nearest([terms.preemptible, *(queue.preemptible for queue in line)])
        menu = account.queue.menu
        return EffectiveTerms(
            self._user_account(account, "*" if keeps_order else terms.submitter or f"{namespace}/"),
            refusal,
            min(terms.time_limit or _nearest(q.default_time_limit for q in line) or most, most),
            preemptible,
            _nearest(queue.min_run_time for queue in line),
            grounds if self._policy.eviction else frozenset(),
            order,
            None if menu and menu.protected_only and preemptible is not False else menu,
        )

    def _home(self, namespace: str) -> str:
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

    def _user_account(self, account: Account, submitter: str) -> Account:
        key = account.name, submitter
        if key not in self._user_accounts:
            self._user_accounts[key] = Account(
                Queue(account.name), account, self.scale, {}, submitter
            )
        return self._user_accounts[key]


def _nearest(values: Iterable[_Value | None]) -> _Value | None:
    return next((value for value in values if value is not None), None)
