"""A count of the engine's work, which stands in for a stopwatch.

The engine reads no clock, so that its decisions are the same from run to run and on any machine.
"""

from dataclasses import dataclass

MILLISECOND = 100
"""About how many steps take a millisecond. A step is the work of making one booking."""

_STEPS_PER_SCAN = 10
_STEPS_PER_JUDGEMENT = 8
_ELEMENTS_PER_STEP = 200


@dataclass(slots=True)
class Work:
    """The steps taken since the engine began."""

    steps: int = 0
    """The steps that follow from the facts alone, by which searches are bounded."""
    caching: int = 0
    """The steps spent on filling caches. They depend on the past, so they only end slices."""

    @property
    def total(self) -> int:
        return self.steps + self.caching

    def judge(self) -> None:
        """Count the judging of a victim, or of a pod's neighbours."""
        self.steps += _STEPS_PER_JUDGEMENT

    def scan(self, elements: int) -> None:
        """Count a few array operations over this many nodes or bookings."""
        self.steps += _STEPS_PER_SCAN + elements // _ELEMENTS_PER_STEP
