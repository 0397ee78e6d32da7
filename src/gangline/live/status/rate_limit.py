"""Rations the writes that are not binds. Each costs the API server about as much as a bind."""

import asyncio
from contextlib import suppress

_WRITES_PER_SECOND = 250
_WRITES_PER_SECOND_WHILE_BINDING = 10


class WriteLimiter:
    """A rate limit for status writes, which is far lower while binds are under way."""

    def __init__(self, binds_done: asyncio.Event) -> None:
        self._binds_done = binds_done
        self._turn = asyncio.Lock()
        self._next = 0.0

    async def spend(self) -> None:
        """Wait for the right to make one write."""
        loop = asyncio.get_running_loop()
        async with self._turn:
            if not self._binds_done.is_set():
                with suppress(TimeoutError):
                    async with asyncio.timeout(1 / _WRITES_PER_SECOND_WHILE_BINDING):
                        await self._binds_done.wait()
            await asyncio.sleep(self._next - loop.time())
            self._next = max(self._next, loop.time() - 0.1) + 1 / _WRITES_PER_SECOND
