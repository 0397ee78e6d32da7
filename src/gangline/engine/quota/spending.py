"""The GPU-hours that queues and users have used of their budgets."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gangline.engine.clock import Clock
from gangline.model.decisions import BudgetStatus
from gangline.model.memory import Spent
from gangline.model.queue_rules import GpuBudget, Period
from gangline.model.quota import MILLI

_GPU_HOUR = MILLI * 3600


@dataclass(slots=True, eq=False)
class Tab:
    """What one queue, or one user in it, has used in the present period of its budget."""

    queue: str
    user: str
    budget: GpuBudget
    epoch: float
    as_of: float = -math.inf
    used: float = 0.0
    """Thousandths of a GPU times seconds."""
    rate: int = 0
    """The thousandths of a GPU that are in use."""
    began: float = -math.inf
    renews: float = -math.inf
    ran_out: float | None = None
    spent_at: float | None = None
    """`ran_out` as gangs' terms have it. It changes only between turns."""
    uncounted_since: float | None = -math.inf
    """From when the gangs that run already are yet to be charged. None once they have been."""
    is_awaited: bool = False
    """Whether a gang's terms will change when the budget runs out or is renewed."""

    @property
    def next_change(self) -> float:
        left = self.budget.gpu_hours * _GPU_HOUR - self.used
        if self.ran_out is None and self.rate:
            return min(self.renews, self.as_of + left / self.rate)
        return self.renews

    @property
    def next_timer(self) -> float:
        """When the budget runs out or, if it has, when there is some again."""
        is_spent = self.ran_out is not None
        will_change = self.budget.gpu_hours if is_spent else self.next_change < self.renews
        return self.next_change if self.is_awaited and will_change else math.inf

    @property
    def renewal_date(self) -> float:
        return self.renews + self.epoch

    def enter_period(self, now: float) -> None:
        began, renews = self.budget.period.around(now + self.epoch)
        self.began, self.renews = began - self.epoch, renews - self.epoch

    def was_spent_by(self, started: float) -> bool:
        """Whether a gang began with no budget left. Its pods have that time in whole seconds."""
        if self.spent_at is None:
            return False
        return started >= self.spent_at // 1 or not self.budget.gpu_hours

    def advance(self, now: float) -> None:
        if now >= self.renews:
            self.enter_period(now)
            self.used, self.as_of, self.ran_out = 0.0, self.began, None
        most = self.budget.gpu_hours * _GPU_HOUR
        if self.used < most < math.inf:  # A tab that was only recalled has no budget yet.
            self.ran_out = None
        runs_out = self.as_of if self.used >= most else self.next_change
        self.used, self.as_of = self.used + self.rate * (now - self.as_of), now
        if self.ran_out is None and runs_out <= now:
            self.ran_out, self.used = runs_out, max(self.used, most)  # Rounding may fall short.

    def status(self, now: float) -> BudgetStatus:
        self.advance(now)
        return BudgetStatus(self.user, self.budget, self.used / _GPU_HOUR, self.renewal_date)


class Spending:
    """Every tab. A tab outlives its queue's accounts, so that no edit renews a budget."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._tabs: dict[tuple[str, str, Period], Tab] = {}
        self._next_change = math.inf
        """No tab runs out or is renewed before this."""
        self.behind: dict[Tab, float] = {}
        """The new tabs that have yet to charge running gangs for the past, and until when."""

    @property
    def next_timer(self) -> float:
        if not self._tabs:
            return math.inf
        return min(tab.next_timer for tab in self._tabs.values())

    def tab(self, queue: str, user: str, budget: GpuBudget) -> Tab:
        tab = self._tab(queue, user, budget)
        tab.budget, self._next_change = budget, -math.inf
        return tab

    def post(self, tabs: Iterable[Tab], milli: int) -> None:
        """Note that this many more thousandths of a GPU are in use."""
        for tab in tabs:
            tab.advance(self._clock.now)
            tab.rate += milli
            has_changed = tab.ran_out != tab.spent_at
            self._next_change = min(
                self._next_change, tab.as_of if has_changed else tab.next_change
            )
            if tab.uncounted_since is not None:
                self.behind.setdefault(tab, self._clock.now)

    def catch_up(self, runs: Iterable[tuple[Iterable[Tab], int, float]]) -> None:
        """Charge the tabs that are behind for these runs: each has tabs, GPUs and a start."""
        for tabs, milli, started in runs:
            for tab in filter(self.behind.__contains__, tabs):
                assert tab.uncounted_since is not None
                tab.advance(self._clock.now)
                since = max(started, tab.uncounted_since, tab.began)
                tab.used += milli * max(0.0, self.behind[tab] - since)
        for tab in self.behind:
            tab.uncounted_since = None
        self.behind, self._next_change = {}, -math.inf

    def advance(self) -> set[Tab]:
        """Returns the tabs that have run out, or have room again, since the last call."""
        changed: set[Tab] = set()
        if (now := self._clock.now) < self._next_change:
            return changed
        for tab in self._tabs.values():
            tab.advance(now)
            if tab.spent_at != tab.ran_out:
                tab.spent_at, tab.is_awaited = tab.ran_out, False
                changed.add(tab)
        self._next_change = min((tab.next_change for tab in self._tabs.values()), default=math.inf)
        return changed

    def of_queue(self, queue: str) -> list[Tab]:
        return [self._tabs[key] for key in sorted(key for key in self._tabs if key[0] == queue)]

    def remembered(self) -> Iterator[Spent]:
        for key in sorted(self._tabs):
            tab = self._tabs[key]
            if used := tab.status(self._clock.now).used:
                yield Spent(tab.queue, tab.user, tab.budget.period, used, tab.ran_out)

    def recall(self, earlier: Iterable[Spent], as_of: float) -> None:
        for each in earlier:
            tab = self._tab(each.queue, each.submitter, GpuBudget(math.inf, each.period))
            tab.enter_period(as_of)
            tab.used, tab.ran_out = each.gpu_hours * _GPU_HOUR, each.spent_at
            tab.as_of = tab.uncounted_since = as_of
            self._next_change = -math.inf

    def _tab(self, queue: str, user: str, budget: GpuBudget) -> Tab:
        """The tab for a budget of this period. Only a new one is given the budget."""
        new = Tab(queue, user, budget, self._clock.epoch)
        return self._tabs.setdefault((queue, user, budget.period), new)
