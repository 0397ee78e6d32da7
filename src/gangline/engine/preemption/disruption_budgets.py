"""Disruption budgets. They are counted here, since suspending a job goes around the API's check."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from gangline.engine.changes import Changes
from gangline.engine.gangs.ledger import Ledger
from gangline.model.facts import Budget, Pod, Stage
from gangline.model.selectors import Operator, matches

_Label: TypeAlias = tuple[str, str, str]
"""A namespace, and a label's key and value. An empty key stands for every pod there."""


class DisruptionBudgets:
    """The cluster's PodDisruptionBudgets."""

    def __init__(self, changes: Changes) -> None:
        self._changes = changes
        self._by_name: dict[tuple[str, str], Budget] = {}
        self._by_label: dict[_Label, dict[str, Budget]] = {}
        """The budgets by a label that their pods must have, so that a pod is tested against few."""

    def __bool__(self) -> bool:
        return bool(self._by_name)

    def declare(self, namespace: str, name: str, budget: Budget | None) -> bool:
        """Set or remove a budget. Returns whether it selects other pods than before."""
        if old := self._by_name.pop((namespace, name), None):
            for label in _telling_labels(old):
                del self._by_label[label][name]
                if not self._by_label[label]:
                    del self._by_label[label]
        if budget:
            self._by_name[namespace, name] = budget
            for label in _telling_labels(budget):
                self._by_label.setdefault(label, {})[name] = budget
        self._changes.victims = True
        return (old and old.selector) != (budget and budget.selector)

    def selecting(self, pod: Pod) -> list[Budget]:
        filed = (self._by_label.get(label, {}) for label in _labels_of(pod))
        budgets = (budget for by_name in filed for budget in by_name.values())
        return [budget for budget in budgets if matches(budget.selector, pod.labels)]


class Disruptions:
    """What the budgets allow over one plan."""

    def __init__(self, budgets: DisruptionBudgets, ledger: Ledger) -> None:
        self._budgets, self._ledger = budgets, ledger
        self._left: dict[Budget, int] = {}
        self._pods_by_label: dict[_Label, list[Pod]] = {}

    def allow(self, pods: Iterable[Pod]) -> bool:
        return all(ready <= self._allowance(budget) for budget, ready in self._cost(pods).items())

    def spend(self, pods: Iterable[Pod], sign: int = 1) -> None:
        for budget, ready in self._cost(pods).items():
            self._left[budget] = self._allowance(budget) - sign * ready

    def _cost(self, pods: Iterable[Pod]) -> Mapping[Budget, int]:
        """The ready pods that each budget would lose.

        As in Kubernetes, a running pod that is not ready costs nothing, but needs its budget to be
        met.
        """
        cost: Counter[Budget] = Counter()
        if not self._budgets:
            return cost
        for pod in pods:
            if pod.stage is not Stage.PENDING:
                for budget in self._budgets.selecting(pod):
                    cost[budget] += int(pod.stage is Stage.READY)
        return cost

    def _allowance(self, budget: Budget) -> int:
        if budget not in self._left:
            if not self._pods_by_label:
                for booking in self._ledger.bookings.values():
                    for label in _labels_of(booking.pod):
                        self._pods_by_label.setdefault(label, []).append(booking.pod)
            labels = _telling_labels(budget)
            neighbours = (pod for label in labels for pod in self._pods_by_label.get(label, ()))
            pods = [pod for pod in neighbours if matches(budget.selector, pod.labels)]
            ready = sum(p.stage is Stage.READY and not self._ledger.is_leaving(p) for p in pods)
            total = max(budget.expected, len(pods))
            needed = budget.min_available.of(total)
            if budget.max_unavailable:
                needed = total - budget.max_unavailable.of(total)
            self._left[budget] = ready - needed
        return self._left[budget]


def _labels_of(pod: Pod) -> list[_Label]:
    return [(pod.namespace, key, value) for key, value in (("", ""), *pod.labels.items())]


def _telling_labels(budget: Budget) -> set[_Label]:
    """Labels of which each pod that the budget selects has exactly one."""
    for requirement in budget.selector:
        if requirement.operator is Operator.IN:
            return {(budget.namespace, requirement.key, value) for value in requirement.values}
    return {(budget.namespace, "", "")}
