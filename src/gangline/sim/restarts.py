"""What a stop costs a job: the work since its last checkpoint, and the time to start again."""

import math
from collections.abc import Hashable
from typing import NamedTuple, Self

from gangline.errors import InputError
from gangline.model.quantity import parse_duration


class Restarts(NamedTuple):
    """How jobs come back from a stop. Times are in seconds."""

    checkpoint: float = math.inf
    """A pod saves its work each time that it has done this much more. 0 means all the time."""
    restart_time: float = 0.0
    """How long a pod that was stopped holds its new room before it works again."""

    @classmethod
    def parse(cls, checkpoint: str | None, restart_time: str | None) -> Self:
        return cls(
            _seconds("the time between checkpoints", checkpoint, math.inf),
            _seconds("the restart time", restart_time, 0.0),
        )


FROM_NOTHING = Restarts()


class Attempt(NamedTuple):
    """How one run of a pod begins."""

    saved: float = 0.0
    """The seconds of work that earlier runs have saved."""
    delay: float = 0.0
    checkpoint: float = math.inf

    def saves(self, seconds: float) -> float:
        """The work that the run has saved, if it is stopped after this long."""
        worked = max(0.0, seconds - self.delay)
        return worked - worked % self.checkpoint if self.checkpoint else worked


class SavedWork:
    """The checkpoints of stopped pods, until their replacements take them up."""

    def __init__(self, restarts: Restarts) -> None:
        self._restarts = restarts
        self._saved: dict[Hashable, list[float]] = {}

    def keep(self, task: Hashable, seconds: float) -> None:
        self._saved.setdefault(task, []).append(seconds)

    def resume(self, task: Hashable, checkpoint: float | None) -> Attempt:
        """Begin a run of the task. Without a `checkpoint` of its own, it has the usual one."""
        every = self._restarts.checkpoint if checkpoint is None else checkpoint
        if task not in self._saved:
            return Attempt(checkpoint=every)
        saved = self._saved[task].pop(0)
        if not self._saved[task]:
            del self._saved[task]
        return Attempt(saved, self._restarts.restart_time, every)


def _seconds(what: str, text: str | None, default: float) -> float:
    try:
        return default if text is None else parse_duration(text)
    except InputError as error:
        raise InputError(f"{what}: {error}") from error
