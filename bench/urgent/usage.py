"""The CPU and memory of all of a contender's processes."""

import asyncio
import re
from contextlib import suppress
from pathlib import Path

import psutil


class Usage:
    def __init__(self, pids):
        self._programs = [psutil.Process(pid) for pid in pids]
        self._peak_of_forks = 0

    def cpu_seconds(self):
        """A fork that has ended counts in its parent's times."""
        return self._sum(self._programs + self._forks(), lambda each: sum(each.cpu_times()[:4]))

    def peak_megabytes(self):
        """The programs' peak resident memory, and the most that their forks had to themselves."""
        statuses = (Path(f"/proc/{each.pid}/status").read_text() for each in self._programs)
        peaks = (1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1]) for status in statuses)
        return (sum(peaks) + self._peak_of_forks) / 2**20

    async def follow_forks(self):
        while True:
            private = self._sum(self._forks(), lambda each: each.memory_full_info().uss)
            self._peak_of_forks = max(self._peak_of_forks, private)
            await asyncio.sleep(0.25)

    def _forks(self):
        return [fork for each in self._programs for fork in each.children(recursive=True)]

    @staticmethod
    def _sum(processes, measure):
        total = 0
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                total += measure(process)
        return total
