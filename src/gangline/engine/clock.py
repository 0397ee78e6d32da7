"""The time, as the driver last gave it."""

import math
from dataclasses import dataclass


@dataclass(slots=True)
class Clock:
    """The engine's idea of the present, which all of its parts share."""

    now: float = -math.inf
    epoch: float = 0.0
    """The date of time 0, for rules that go by the calendar. Only a simulation has its own."""

    def advance(self, now: float) -> None:
        """Move forward only, even if the driver's clock was set back."""
        self.now = max(now, self.now)
