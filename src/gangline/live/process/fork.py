"""Slow questions are answered in a child process, so that they never delay a bind.

Forking hands the child the engine as it is, for no more than the cost of copying page tables.
"""

import asyncio
import gc
import os
import pickle
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn, TypeVar, cast

from gangline.errors import GanglineError
from gangline.live.process import faults

_Result = TypeVar("_Result")
_MOST_SECONDS = 300


class ChildFailedError(GanglineError):
    """The work raised an unexpected error, which has been logged and counted."""


async def in_child(
    work: Callable[[], _Result], *, niceness: int = 19, stage: str = "explain"
) -> _Result:
    """Run `work` in a forked child, and return its result.

    Raises GanglineError: the work's own, or one that says that the child failed.
    """
    try:
        source, sink = os.pipe()
        with os.fdopen(source, "rb") as pipe:
            try:
                if not (child := os.fork()):
                    _be_child(work, sink, niceness, stage)
            finally:
                os.close(sink)
            try:
                outcome, met = pickle.loads(await asyncio.to_thread(pipe.read))
            finally:
                with suppress(ProcessLookupError, ChildProcessError):
                    os.kill(child, signal.SIGKILL)
                    asyncio.get_running_loop().run_in_executor(None, os.waitpid, child, 0)
    except (OSError, EOFError, pickle.UnpicklingError) as error:
        raise GanglineError(f"the child process gave no answer: {error!r}") from error
    for fault in met:
        faults.publish(fault)
    if isinstance(outcome, GanglineError):
        raise outcome
    return cast(_Result, outcome)


def _be_child(work: Callable[[], object], sink: int, niceness: int, stage: str) -> NoReturn:
    try:
        gc.freeze()  # A collection would touch every page, and so have it copied.
        # The child must neither keep the parent's sockets open nor pass signals to the parent.
        signal.set_wakeup_fd(-1)
        os.closerange(3, sink)
        os.closerange(sink + 1, os.sysconf("SC_OPEN_MAX"))
        signal.alarm(_MOST_SECONDS)
        os.nice(niceness)
        met = faults.hold_back()
        try:
            answer = pickle.dumps((work(), met))
        except GanglineError as error:
            answer = pickle.dumps((error, met))
        except Exception as error:
            faults.report(stage, "one question", error)
            failure = f"an internal error ({type(error).__name__}), which the scheduler has logged"
            answer = pickle.dumps((ChildFailedError(failure), met))
        with os.fdopen(sink, "wb") as pipe:
            pipe.write(answer)
    finally:
        os._exit(0)
