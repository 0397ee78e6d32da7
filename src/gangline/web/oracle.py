"""Works out answers in forked processes, so that no question delays a bind."""

import asyncio
import dataclasses
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import TypeVar

from gangline.errors import GanglineError
from gangline.live.process.fork import in_child
from gangline.live.serve import Service
from gangline.model.facts import GangKey
from gangline.model.predictions import Forecast
from gangline.views.view import View, waiting_in

_Result = TypeVar("_Result")
_CHILDREN = 2
_NICENESS = 5
# A cached answer is kept for this many times the seconds that it took to work out.
_KEPT_PER_SECOND_OF_WORK = 4
_MOST_KEPT = 32
# A question gets forecasts of its own if all of them take no longer than this.
_QUICK_SECONDS = 0.5
_LEAST_PAUSE = 10.0


class Oracle:
    """Puts questions to a copy of the engine in a forked process, a few at a time."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._turns = asyncio.Semaphore(_CHILDREN)
        self._kept: dict[Hashable, tuple[float, object]] = {}
        self._standby_forecasts = _StandbyForecasts(service)

    async def ask(self, question: Callable[[View], _Result], keep_as: Hashable = None) -> _Result:
        """Answer a question. With `keep_as`, the answer is cached for a while under that key."""
        async with self._turns:
            began = time.monotonic()
            until, kept = self._kept.get(keep_as, (0.0, None))
            if began < until:
                return kept  # type: ignore[return-value]
            if not self._service.ready:
                raise GanglineError("the scheduler is waiting for the API server")
            known = self._standby_forecasts.latest() if self._service.stands_by else None

            def work() -> _Result:
                view = self._service.view()
                return question(view if known is None else dataclasses.replace(view, known=known))

            answer = await in_child(work, niceness=_NICENESS, stage="api")
            if keep_as:
                now = time.monotonic()
                if len(self._kept) >= _MOST_KEPT:
                    self._kept.clear()
                self._kept[keep_as] = now + _KEPT_PER_SECOND_OF_WORK * (now - began), answer
            return answer


class _StandbyForecasts:
    """Forecasts for a whole line, which a standby makes only while it is being asked.

    The leader keeps its own. Without these, the end of a long line would have estimates in the
    leader's answers and none in the standby's, and one Service stands for both.
    """

    def __init__(self, service: Service) -> None:
        self._service = service
        self._forecasts: dict[GangKey, Forecast] | None = None
        self._task: asyncio.Task[None] | None = None
        self._due = self._expires = 0.0

    def latest(self) -> dict[GangKey, Forecast] | None:
        """None if a question should make its own. Starts on new ones if they are due."""
        now = time.monotonic()
        if now >= self._due and (not self._task or self._task.done()):
            self._task = asyncio.create_task(self._renew())
        return self._forecasts if now < self._expires else None

    async def _renew(self) -> None:
        began = time.monotonic()
        self._due = began + _LEAST_PAUSE
        with suppress(GanglineError):
            self._forecasts, seconds = await in_child(self._forecast)
            now = time.monotonic()
            pause = max(_LEAST_PAUSE, _KEPT_PER_SECOND_OF_WORK * (now - began))
            self._due = now + pause
            self._expires = now + 3 * pause if seconds > _QUICK_SECONDS else 0.0

    def _forecast(self) -> tuple[dict[GangKey, Forecast], float]:
        view, began = self._service.view(), time.process_time()
        return view.engine.forecasts(waiting_in(view.standings)), time.process_time() - began
