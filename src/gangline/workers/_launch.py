"""Start the workers, pass signals on to them, and leave none behind."""

import math
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import psutil

from gangline.errors import ArgumentError
from gangline.workers._split import environments, log

_STOP_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_POLL_SECONDS = 0.02


def run(
    command: Sequence[str],
    *,
    gpus_per_worker: int | None = None,
    workers_per_gpu: float | None = None,
    grace: float = 10.0,
) -> int:
    """Run the command once for each of the `environments`, and wait for all of them.

    Returns 0, or the status of the first to fail, as a shell gives it. The others then get SIGTERM,
    and SIGKILL `grace` seconds later. In the main thread, it forwards the signals that it gets.
    """
    if isinstance(command, str) or not command:
        raise ArgumentError("give the command as a list of words")
    plan = environments(gpus_per_worker=gpus_per_worker, workers_per_gpu=workers_per_gpu)
    crew = _Crew()
    with _forwarding(crew.hear):
        try:
            for variables in plan:
                crew.start(command, variables)
            return crew.wait()
        finally:
            crew.stop(grace)


class _Crew:
    """The workers' processes.

    Each leads a process group, so that signals reach what it starts, and only once.
    """

    def __init__(self) -> None:
        self._workers: list[subprocess.Popen[bytes]] = []
        self._told_to_stop: int | None = None

    def start(self, command: Sequence[str], variables: dict[str, str]) -> None:
        try:
            worker = subprocess.Popen(
                command, env=os.environ | variables, stdin=subprocess.DEVNULL, process_group=0
            )
        except OSError as error:
            raise ArgumentError(f"cannot run {command[0]}: {error.strerror}") from error
        self._workers.append(worker)
        if self._told_to_stop:
            _signal(worker, self._told_to_stop)

    def hear(self, number: int) -> None:
        """Pass a signal on to every worker."""
        if number in _STOP_SIGNALS:
            self._told_to_stop = number
        for worker in self._workers:
            _signal(worker, number)

    def wait(self) -> int:
        """Wait until all workers end or one fails, and return the first failure's status, or 0.

        Workers that were told to stop may be saving their work, so then all are waited for.
        """
        running = dict(enumerate(self._workers))
        status = 0
        while running and (not status or self._told_to_stop):
            time.sleep(_POLL_SECONDS)
            for index in [index for index, worker in running.items() if worker.poll() is not None]:
                if (code := running.pop(index).returncode) and not status:
                    status = code if code > 0 else 128 - code
                    log.error("worker %d failed with status %d", index, status)
        if self._told_to_stop:
            self._outwait(math.inf)
        return status

    def stop(self, grace: float) -> None:
        self.hear(signal.SIGTERM)
        self._outwait(grace)
        for worker in self._workers:
            _signal(worker, signal.SIGKILL)
            worker.wait()

    def _outwait(self, seconds: float) -> None:
        """Wait up to `seconds` for the workers' whole process groups to end.

        A wrapper script may exit at once, and leave its child to save the work.
        """
        groups = {worker.pid for worker in self._workers}
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not groups.isdisjoint(_living_groups()):
            time.sleep(5 * _POLL_SECONDS)


def _living_groups() -> Iterator[int]:
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.status() != psutil.STATUS_ZOMBIE:
                yield os.getpgid(process.pid)


def _signal(worker: subprocess.Popen[bytes], number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(worker.pid, number)


@contextmanager
def _forwarding(hear: Callable[[int], None]) -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (*_STOP_SIGNALS, signal.SIGUSR1, signal.SIGUSR2) if is_main else ()
    before = {
        number: signal.signal(number, lambda number, _: hear(number))
        for number in numbers
        if signal.getsignal(number) is not signal.SIG_IGN  # As under nohup.
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
