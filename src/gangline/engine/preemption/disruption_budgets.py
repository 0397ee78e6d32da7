"""Disruption budgets. They are counted here, since suspending a job goes around the API's check."""

from collections import Counter
from collections.abc import Iterable, Mapping

from gangline.engine.changes import Changes
from gangline.engine.gangs.ledger import Ledger
from gangline.model.facts import Budget, Pod, Stage
from gangline.model.selectors import matches


class DisruptionBudgets:
    """The cluster's PodDisruptionBudgets, by namespace."""

    def __init__(self, changes: Changes) -> None:
        self._changes = changes
        self._by_namespace: dict[str, dict[str, Budget]] = {}

    def __bool__(self) -> bool:
        return bool(self._by_namespace)

    def declare(self, namespace: str, name: str, budget: Budget | None) -> bool:
        """Set or remove a budget. Returns whether it selects other pods than before."""
        budgets = self._by_namespace.setdefault(namespace, {})
        old = budgets.pop(name, None)
        if budget:
            budgets[name] = budget
        elif not budgets:
            del self._by_namespace[namespace]
        self._changes.victims = True
        return (old and old.selector) != (budget and budget.selector)

    def selecting(self, pod: Pod) -> list[Budget]:
        budgets = self._by_namespace.get(pod.namespace, {}).values()
        return [budget for budget in budgets if matches(budget.selector, pod.labels)]


class Disruptions:
    """What the budgets allow over one plan."""

    def __init__(self, budgets: DisruptionBudgets, ledger: Ledger) -> None:
        self._budgets, self._ledger = budgets, ledger
        self._left: dict[Budget, int] = {}
        self._by_namespace: dict[str, list[Pod]] = {}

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
            if not self._by_namespace:
                for booking in self._ledger.bookings.values():
                    self._by_namespace.setdefault(booking.pod.namespace, []).append(booking.pod)
            neighbours = self._by_namespace.get(budget.namespace, ())
            pods = [pod for pod in neighbours if matches(budget.selector, pod.labels)]
            ready = sum(p.stage is Stage.READY and not self._ledger.is_leaving(p) for p in pods)
            total = max(budget.expected, len(pods))
            needed = budget.min_available.of(total)
            if budget.max_unavailable:
                needed = total - budget.max_unavailable.of(total)
            self._left[budget] = ready - needed
        return self._left[budget]
