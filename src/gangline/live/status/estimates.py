"""Works out estimates and suggestions in a child process, so that they never delay a bind."""

import asyncio
import logging
import time
from collections.abc import Callable

from gangline.engine import Engine
from gangline.errors import GanglineError
from gangline.live.process.faults import SetAside
from gangline.live.process.fork import in_child
from gangline.model.explanation import Explanation
from gangline.model.facts import GangKey

log = logging.getLogger(__name__)

_LEAST_PAUSE = 2.0
_PAUSE_PER_SECOND_OF_WORK = 10


async def advise(
    engine: Engine,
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
                for explanation in await in_child(lambda: list(engine.explain(keys))):
                    try:
                        deliver(explanation)
                    except Exception as error:
                        set_aside("explain", explanation.gang, error)
            except GanglineError as error:
                log.warning("no estimates this time: %s", error)
            pause = max(pause, _PAUSE_PER_SECOND_OF_WORK * (time.monotonic() - began))
