"""Runs `gangline serve`, and logs the longest stretches of CPU time for which its loop is held.

Wall time would tell more of the machine's load than of Gangline.
"""

import asyncio
import signal
import sys
import time
import traceback

from gangline.cli.main import main
from gangline.live import serve

RECORD = "the loop was held for"
_run = serve._run_until_signalled


async def _keep_time():
    longest, where = 0.0, []

    def note_place(_, frame):
        stack = traceback.StackSummary.extract(traceback.walk_stack(frame), lookup_lines=False)
        where[:] = (f"{each.filename.rpartition('/')[2]}:{each.lineno}" for each in stack[:16])

    signal.signal(signal.SIGVTALRM, note_place)
    while True:
        where.clear()
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.4)
        began = time.thread_time()
        await asyncio.sleep(0.01)
        if (held := time.thread_time() - began) > min(longest, 0.5):
            longest = max(longest, held)
            print(f"{RECORD} {held:.3f} s", *where, file=sys.stderr, flush=True)


async def _run_timed(service):
    timer = asyncio.create_task(_keep_time())
    try:
        await _run(service)
    finally:
        timer.cancel()


if __name__ == "__main__":
    serve._run_until_signalled = _run_timed
    main()
