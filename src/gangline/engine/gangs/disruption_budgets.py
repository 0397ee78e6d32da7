"""Disruption budgets. They are counted here, since suspending a job goes around the API's check."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

from gangline.engine.changes import Changes
from gangline.engine.cluster.node import Tenant
from gangline.model.facts import Budget, Pod, Stage
from gangline.model.selectors import Operator, matches

_Label: TypeAlias = tuple[str, str, str]
"""A namespace, and a label's key and value. An empty key stands for every pod there."""


@dataclass(slots=True, eq=False)
class BudgetState:
    """A budget, and the booked pods that it selects."""

    spec: Budget
    number: int
    """Stands for the budget in arrays. No other has had it."""
    pods: int = 0
    ready: int = 0

    @property
    def allowance(self) -> int:
        """How many more ready pods may go. It is negative if the budget is not met."""
        total = max(self.spec.expected, self.pods)
        if most := self.spec.max_unavailable:
            return self.ready - total + most.of(total)
        return self.ready - self.spec.min_available.of(total)


class _Index:
    """Budgets by a label that their pods must have, so that a pod is tested against few."""

    def __init__(self) -> None:
        self._by_label: dict[_Label, dict[BudgetState, None]] = {}

    def __bool__(self) -> bool:
        return bool(self._by_label)

    def add(self, budget: BudgetState) -> None:
        for label in _telling_labels(budget.spec):
            self._by_label.setdefault(label, {})[budget] = None

    def remove(self, budget: BudgetState) -> None:
        for label in _telling_labels(budget.spec):
            del self._by_label[label][budget]
            if not self._by_label[label]:
                del self._by_label[label]

    def selecting(self, pod: Pod) -> list[BudgetState]:
        return [
            budget
            for label in (("", ""), *pod.labels.items())
            for budget in self._by_label.get((pod.namespace, *label), ())
            if matches(budget.spec.selector, pod.labels)
        ]


class DisruptionBudgets:
    """The cluster's PodDisruptionBudgets. The booking table keeps their counts up to date."""

    def __init__(self, changes: Changes) -> None:
        self.by_number: dict[int, BudgetState] = {}
        self._changes = changes
        self._by_name: dict[tuple[str, str], BudgetState] = {}
        self._index, self._changed = _Index(), _Index()
        """All the budgets, and those that came or went since `take_concerned`."""
        self._counted: dict[Tenant, list[tuple[BudgetState, bool]]] = {}
        """The budgets of each tenant's pods, and whether the pod counts as ready."""
        self._declared = 0

    def __bool__(self) -> bool:
        return bool(self._by_name)

    def declare(self, namespace: str, name: str, spec: Budget | None) -> None:
        """Set or remove a budget."""
        self._changes.victims = True
        old = self._by_name.get((namespace, name))
        if old and spec and old.spec.selector == spec.selector:
            old.spec = spec
            return
        if old:
            del self._by_name[namespace, name], self.by_number[old.number]
            self._index.remove(old)
            self._changed.add(old)
        if spec:
            new = self._by_name[namespace, name] = BudgetState(spec, self._declared)
            self.by_number[new.number], self._declared = new, self._declared + 1
            self._index.add(new)
            self._changed.add(new)

    def take_concerned(self, pods: Iterable[Pod]) -> list[Pod]:
        """Of these pods, those whose budgets have come or gone since the last call."""
        if not self._changed:
            return []
        changed, self._changed = self._changed, _Index()
        return [pod for pod in pods if changed.selecting(pod)]

    def selecting(self, pod: Pod) -> list[BudgetState]:
        return self._index.selecting(pod)

    def count(self, tenant: Tenant, pod: Pod, *, is_leaving: bool) -> int:
        """Count a booked pod. Returns the number of a budget that its eviction costs, or -1."""
        if not (budgets := self.selecting(pod)):
            return -1
        is_ready = pod.stage is Stage.READY and not is_leaving
        for budget in budgets:
            budget.pods += 1
            budget.ready += is_ready
            self._counted.setdefault(tenant, []).append((budget, is_ready))
        return min(budgets, key=lambda each: each.spec.name).number if is_ready else -1

    def uncount(self, tenant: Tenant) -> None:
        for budget, was_ready in self._counted.pop(tenant, ()):
            budget.pods -= 1
            budget.ready -= was_ready


def _telling_labels(budget: Budget) -> set[_Label]:
    """Labels of which each pod that the budget selects has exactly one."""
    for requirement in budget.selector:
        if requirement.operator is Operator.IN:
            return {(budget.namespace, requirement.key, value) for value in requirement.values}
    return {(budget.namespace, "", "")}
