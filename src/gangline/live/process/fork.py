"""Slow questions are answered in a child process, so that they never delay a bind.

Forking hands the child the engine as it is, for no more than the cost of copying page tables.
"""

import asyncio
import gc
import logging
import os
import pickle
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn, TypeVar

from gangline.errors import GanglineError

log = logging.getLogger(__name__)

_Result = TypeVar("_Result")
_MOST_SECONDS = 300


async def in_child(work: Callable[[], _Result], *, niceness: int = 19) -> _Result:
    """Run `work` in a forked child, and return its result.

    Raises GanglineError: the work's own, or one that says that the child failed.
    """
    try:
        source, sink = os.pipe()
        with os.fdopen(source, "rb") as pipe:
            try:
                if not (child := os.fork()):
                    _be_child(work, sink, niceness)
            finally:
                os.close(sink)
            try:
                outcome: _Result | GanglineError = pickle.loads(await asyncio.to_thread(pipe.read))
            finally:
                with suppress(ProcessLookupError, ChildProcessError):
                    os.kill(child, signal.SIGKILL)
                    asyncio.get_running_loop().run_in_executor(None, os.waitpid, child, 0)
    except (OSError, EOFError, pickle.UnpicklingError) as error:
        raise GanglineError(f"the child process gave no answer: {error!r}") from error
    if isinstance(outcome, GanglineError):
        raise outcome
    return outcome


def _be_child(work: Callable[[], object], sink: int, niceness: int) -> NoReturn:
    try:
        gc.freeze()  # A collection would touch every page, and so have it copied.
        # The child must neither keep the parent's sockets open nor pass signals to the parent.
        signal.set_wakeup_fd(-1)
        os.closerange(3, sink)
        os.closerange(sink + 1, os.sysconf("SC_OPEN_MAX"))
        signal.alarm(_MOST_SECONDS)
        os.nice(niceness)
        try:
            outcome = work()
        except GanglineError as error:
            outcome = error
        with os.fdopen(sink, "wb") as pipe:
            pickle.dump(outcome, pipe)
    except BrokenPipeError:
        pass
    except Exception:
        log.exception("the child process failed")
    finally:
        os._exit(0)
