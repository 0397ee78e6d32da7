"""Works out estimates and suggestions in a child process, so that they never delay a bind."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping

from gangline.engine import Engine
from gangline.errors import GanglineError
from gangline.live.process import metrics
from gangline.live.process.faults import SetAside
from gangline.live.process.fork import in_child
from gangline.model.decisions import Phase
from gangline.model.explanation import Explanation
from gangline.model.facts import GangKey
from gangline.model.predictions import Forecast
from gangline.views.view import waiting_in

log = logging.getLogger(__name__)

_LEAST_PAUSE = 2.0
_PAUSE_PER_SECOND_OF_WORK = 10
# While a job has no estimate, the pause is shorter.
_SHORT_PAUSE_PER_SECOND_OF_WORK = 0.5
# A question gets forecasts of its own if all of them take no longer than this.
_QUICK_SECONDS = 0.5


class Forecaster:
    """Keeps a forecast for every waiting gang, and has the engine keep score of them."""

    def __init__(self, engine: Engine, is_ready: Callable[[], bool]) -> None:
        self.latest: dict[GangKey, Forecast] = {}
        self._engine, self._is_ready = engine, is_ready
        self._unknown: set[GangKey] = set()
        self._seconds = 0.0
        """How long the last forecasts took."""

    @property
    def for_questions(self) -> Mapping[GangKey, Forecast] | None:
        return self.latest if self._seconds > _QUICK_SECONDS else None

    def note_wait(self, key: GangKey) -> None:
        if key not in self.latest:
            self._unknown.add(key)

    async def run(self) -> None:
        ended = time.monotonic()
        while True:
            await asyncio.sleep(_LEAST_PAUSE)
            metrics.show_accuracy(self._engine.accuracy)
            if all(map(self._has_started, self._unknown)):  # A brief wait is worth no fork.
                self._unknown.clear()
            rate = _SHORT_PAUSE_PER_SECOND_OF_WORK if self._unknown else _PAUSE_PER_SECOND_OF_WORK
            is_due = (began := time.monotonic()) >= ended + rate * self._seconds
            if is_due and (self._unknown or self.latest) and self._is_ready():
                self._unknown.clear()
                try:
                    self.latest = await in_child(self._forecast)
                    self._engine.keep_score(self.latest.values())
                    metrics.FORECASTS.set(sum(bool(f.estimate) for f in self.latest.values()))
                except GanglineError as error:
                    log.warning("no estimates this time: %s", error)
                    self._unknown.update(self.latest)
                    self.latest = {}
                self._unknown.difference_update(self.latest)
                ended = time.monotonic()
                self._seconds = ended - began

    def _has_started(self, key: GangKey) -> bool:
        progress = self._engine.progress(key)
        return bool(progress and progress.phase is not Phase.WAITING)

    def _forecast(self) -> dict[GangKey, Forecast]:
        self._engine.decide(time.time())
        return self._engine.forecasts(waiting_in(self._engine.standings()))


async def advise(
    engine: Engine,
    forecaster: Forecaster,
    is_quiet: Callable[[], bool],
    wanted: Callable[[], list[GangKey]],
    deliver: Callable[[Explanation], None],
    set_aside: SetAside,
) -> None:
    """Whenever the loop `is_quiet`, explain the `wanted` gangs and `deliver` each explanation."""
    pause = _LEAST_PAUSE
    while True:
        await asyncio.sleep(pause)
        pause = _LEAST_PAUSE
        began = time.monotonic()
        if is_quiet() and (keys := wanted()):
            try:
                explained = await in_child(
                    lambda: list(engine.explain(keys, forecaster.for_questions))
                )
                for explanation in explained:
                    try:
                        deliver(explanation)
                    except Exception as error:
                        set_aside("explain", explanation.gang, error)
            except GanglineError as error:
                log.warning("no suggestions this time: %s", error)
            pause = max(pause, _PAUSE_PER_SECOND_OF_WORK * (time.monotonic() - began))
