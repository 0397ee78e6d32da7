"""Lets gangs that arrive during a long pass start without waiting for its end.

Thousands of turns, or one search for victims after another, would otherwise hold up every gang
behind them. A newcomer may thus get free room that a gang ahead of it would have got.
"""

from collections import deque
from collections.abc import Iterable

from gangline.engine.quota.fair_share import QueuePosition, place_in_line
from gangline.engine.work import MILLISECOND
from gangline.model.facts import GangKey

_PATIENCE = 100 * MILLISECOND


class Newcomers:
    """The gangs that facts have changed since the present pass first paused."""

    def __init__(self) -> None:
        self.is_paused = False
        """Whether the last slice left its pass unfinished."""
        self._waiting: deque[tuple[int, GangKey]] = deque()
        """Each gang, after the value of `_work` from which it may be tried out of turn."""
        self._work = 0
        """The steps that the pass has spent on turns in line."""

    def add(self, positions: Iterable[QueuePosition]) -> None:
        due = self._work + _PATIENCE
        self._waiting += ((due, each.gang) for each in sorted(positions, key=place_in_line))

    def count_turn(self, steps: int) -> None:
        """Count a turn in line."""
        self._work += steps

    def pop(self) -> GangKey | None:
        """The next gang that has waited long enough to be tried out of turn."""
        is_due = self._waiting and self._waiting[0][0] <= self._work
        return self._waiting.popleft()[1] if is_due else None

    def end_slice(self, *, is_paused: bool) -> None:
        self.is_paused = is_paused
        if not is_paused:
            self._waiting.clear()
