"""Rations the writes of status and events. Each costs the API server about as much as a bind."""

import asyncio
from contextlib import suppress

_WRITES_PER_SECOND = 250
_WRITES_PER_SECOND_WHILE_BUSY = 10
_LULL_SECONDS = 0.2
_LONGEST_WAIT_FOR_LULL = 1.0


class WriteLimiter:
    """A rate limit for status writes, which is far lower while binds or stops are under way."""

    def __init__(self, *urgent_done: asyncio.Event) -> None:
        self._urgent_done = urgent_done
        self._turn = asyncio.Lock()
        self._next = self._urgent_at = 0.0

    @property
    def _is_calm(self) -> bool:
        return all(done.is_set() for done in self._urgent_done)

    async def lull(self) -> None:
        """Wait until nothing urgent has been under way for a moment, but not for long.

        The pods of admitted jobs come in a trickle, and making them is as urgent as binding them.
        """
        loop = asyncio.get_running_loop()
        deadline = loop.time() + _LONGEST_WAIT_FOR_LULL
        while (now := loop.time()) < deadline and now < self._urgent_at + _LULL_SECONDS:
            await asyncio.sleep(min(deadline, self._urgent_at + _LULL_SECONDS) - now + 0.001)

    def note_urgent(self) -> None:
        self._urgent_at = asyncio.get_running_loop().time()

    async def spend(self) -> None:
        """Wait for the right to make one write."""
        loop = asyncio.get_running_loop()
        async with self._turn:
            if not self._is_calm:
                with suppress(TimeoutError):
                    async with asyncio.timeout(1 / _WRITES_PER_SECOND_WHILE_BUSY):
                        while not self._is_calm:
                            for done in self._urgent_done:
                                await done.wait()
            await asyncio.sleep(self._next - loop.time())
            self._next = max(self._next, loop.time() - 0.1) + 1 / _WRITES_PER_SECOND
