"""Lets gangs that arrive during a long pass start without waiting for its end.

Thousands of turns that start nothing, or one search for victims after another, would otherwise hold
up every gang behind them. Such turns also show that the free room is of no use to those ahead.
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
        self._gangs: deque[GangKey] = deque()
        self._idle_steps = 0
        """The work that the pass has done since it last started a gang that waited in line."""

    def add(self, positions: Iterable[QueuePosition]) -> None:
        self._gangs += (position.gang for position in sorted(positions, key=place_in_line))

    def count_turn(self, steps: int, *, has_started: bool) -> None:
        self._idle_steps = 0 if has_started else self._idle_steps + steps

    def pop(self) -> GangKey | None:
        """The next gang that may try to start out of turn, if the pass has been idle for long."""
        return self._gangs.popleft() if self._gangs and self._idle_steps > _PATIENCE else None

    def end_slice(self, *, is_paused: bool) -> None:
        self.is_paused = is_paused
        if not is_paused:
            self._gangs.clear()
            self._idle_steps = 0
