"""A queue of things whose objects may be stale, and the workers that bring them up to date."""

import asyncio
import math
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

_Key = TypeVar("_Key", bound=Hashable)

_WORKERS = 4
_SETTLE_SECONDS = 0.1


class WorkQueue(Generic[_Key]):
    """Calls `work` for each key that is added, and never twice at once for one key."""

    def __init__(self, work: Callable[[_Key], Awaitable[None]]) -> None:
        self._work = work
        self._due: OrderedDict[_Key, float] = OrderedDict()
        self._busy: set[_Key] = set()
        self._timers: dict[_Key, asyncio.TimerHandle] = {}
        self._more = asyncio.Event()

    def __len__(self) -> int:
        return len(self._due) + len(self._busy)

    def add(self, key: _Key) -> None:
        """Queue the key, after a short delay in which further changes cost nothing more."""
        if key not in self._due:
            self._due[key] = time.monotonic() + _SETTLE_SECONDS
            self._more.set()

    def add_after(self, key: _Key, seconds: float) -> None:
        """Queue the key later, in place of any earlier such wish."""
        if timer := self._timers.pop(key, None):
            timer.cancel()
        if seconds < math.inf:
            self._timers[key] = asyncio.get_running_loop().call_later(seconds, self._ring, key)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for _ in range(_WORKERS):
                group.create_task(self._keep_working())

    def _ring(self, key: _Key) -> None:
        del self._timers[key]
        self.add(key)

    async def _keep_working(self) -> None:
        while True:
            if not self._due:
                self._more.clear()
                await self._more.wait()
                continue
            key, due = next(iter(self._due.items()))
            if (early := due - time.monotonic()) > 0:
                await asyncio.sleep(max(early, 0.001))
                continue
            del self._due[key]
            if key in self._busy:
                self.add(key)
                continue
            self._busy.add(key)
            await self._work(key)
            self._busy.remove(key)
