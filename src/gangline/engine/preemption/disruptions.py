"""What the disruption budgets allow over one plan."""

from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

from gangline.engine.cluster.table import Ints, Mask
from gangline.engine.gangs.booking_table import BookingTable, Columns
from gangline.engine.gangs.disruption_budgets import BudgetState, DisruptionBudgets
from gangline.model.facts import Pod, Stage


class Disruptions:
    """The budgets' allowances, less what the plan has spent of them."""

    def __init__(self, budgets: DisruptionBudgets, table: BookingTable) -> None:
        self._budgets = budgets
        self._spent: Counter[BudgetState] = Counter()
        if budgets:
            table.catch_up()

    def allow(self, pods: Iterable[Pod]) -> bool:
        costs = self._cost(pods).items()
        return all(self._spent[budget] + ready <= budget.allowance for budget, ready in costs)

    def spend(self, pods: Iterable[Pod], sign: int = 1) -> None:
        for budget, ready in self._cost(pods).items():
            self._spent[budget] += sign * ready

    def forbidden(self, columns: Columns) -> Mask:
        """The entries whose pod has a budget that allows no eviction at all."""
        spent = [n for n, budget in self._budgets.by_number.items() if budget.allowance <= 0]
        return np.isin(columns["budget"], spent)

    def most_freed(self, columns: Columns, chosen: Mask, amounts: Ints) -> float:
        """An upper bound on the sum of the chosen entries' amounts that the budgets let go."""
        if not self._budgets:
            return float(amounts[chosen].sum())
        numbers, amounts = columns["budget"][chosen], amounts[chosen]
        is_budgeted = numbers >= 0
        numbers, groups = np.unique(numbers[is_budgeted], return_inverse=True)
        allowances = np.array([self._budgets.by_number[n].allowance for n in numbers.tolist()])
        largest = np.zeros(numbers.size, np.int64)
        np.maximum.at(largest, groups, amounts[is_budgeted])
        totals = np.bincount(groups, amounts[is_budgeted], numbers.size)
        allowed = np.minimum(totals, largest * allowances.clip(0).astype(np.float64))
        return float(amounts[~is_budgeted].sum() + allowed.sum())

    def _cost(self, pods: Iterable[Pod]) -> Mapping[BudgetState, int]:
        """The ready pods that each budget would lose.

        As in Kubernetes, a running pod that is not ready costs nothing, but needs its budget to be
        met.
        """
        if not self._budgets:
            return {}
        cost: Counter[BudgetState] = Counter()
        for pod in pods:
            if pod.stage is not Stage.PENDING:
                for budget in self._budgets.selecting(pod):
                    cost[budget] += int(pod.stage is Stage.READY)
        return cost
