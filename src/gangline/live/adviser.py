"""Works out estimates and suggestions in a child process, so that they never delay a bind.

Forking hands the child the engine as it is, for no more than the cost of copying page tables.
"""

import asyncio
import logging
import os
import pickle
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from gangline.engine import Engine
from gangline.model.explanation import Explanation
from gangline.model.facts import GangKey

log = logging.getLogger(__name__)

_LEAST_PAUSE = 2.0
_PAUSE_PER_SECOND_OF_WORK = 10
_MOST_SECONDS = 300


async def advise(
    engine: Engine,
    is_quiet: Callable[[], bool],
    wanted: Callable[[], list[GangKey]],
    deliver: Callable[[Explanation], None],
) -> None:
    pause = _LEAST_PAUSE
    while True:
        await asyncio.sleep(pause)
        pause, began = _LEAST_PAUSE, time.monotonic()
        if is_quiet() and (keys := wanted()):
            try:
                for explanation in await _in_child(engine, keys):
                    deliver(explanation)
            except (OSError, EOFError, pickle.UnpicklingError) as error:
                log.warning("no estimates this time: %r", error)
            pause = max(pause, _PAUSE_PER_SECOND_OF_WORK * (time.monotonic() - began))


async def _in_child(engine: Engine, keys: list[GangKey]) -> list[Explanation]:
    source, sink = os.pipe()
    with os.fdopen(source, "rb") as pipe:
        try:
            if not (child := os.fork()):
                _be_child(engine, keys, sink)
        finally:
            os.close(sink)
        try:
            explanations: list[Explanation] = pickle.loads(await asyncio.to_thread(pipe.read))
            return explanations
        finally:
            with suppress(ProcessLookupError, ChildProcessError):
                os.kill(child, signal.SIGKILL)
                await asyncio.to_thread(os.waitpid, child, 0)


def _be_child(engine: Engine, keys: list[GangKey], sink: int) -> NoReturn:
    try:
        # It must neither keep the parent's sockets open nor pass its own signals to the parent.
        signal.set_wakeup_fd(-1)
        os.closerange(3, sink)
        os.closerange(sink + 1, os.sysconf("SC_OPEN_MAX"))
        signal.alarm(_MOST_SECONDS)
        os.nice(19)
        with os.fdopen(sink, "wb") as pipe:
            pickle.dump(list(engine.explain(keys)), pipe)
    except BrokenPipeError:
        pass
    except Exception:
        log.exception("cannot explain the waits")
    finally:
        os._exit(0)
