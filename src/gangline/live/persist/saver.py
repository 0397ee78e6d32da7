"""When the leader's state is saved, and what a replica last read of it."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from gangline.kube.client import ApiError
from gangline.live.persist.state import SavedState, StateStore
from gangline.live.process import faults

SAVE_SECONDS = 5.0


class Saver:
    """Saves the state for as long as this replica decides."""

    def __init__(
        self, store: StateStore, state: Callable[[], SavedState], is_deciding: Callable[[], bool]
    ) -> None:
        self.recalled: SavedState | None = None
        self._store, self._state, self._is_deciding = store, state, is_deciding
        self._saving = asyncio.Lock()

    async def recall(self) -> bool:
        """Load the saved state. Returns False if that should be tried again."""
        with suppress(ApiError):
            self.recalled = await self._store.load()
            return True
        return False

    async def run(self) -> None:
        while True:
            pause = SAVE_SECONDS if self._is_deciding() else 0.1
            await self.save()
            await asyncio.sleep(pause)

    async def save(self) -> None:
        if self._is_deciding():  # Before its first pass, the engine lacks what was saved.
            async with self._saving:  # Or an older state might land after a newer.
                with faults.contained("report", "the saved state"):
                    await self._store.save(self._state())
