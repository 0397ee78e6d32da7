"""Reads the last lines of pods that are about to be deleted, and has them stored.

A log is followed from just before its pod is stopped until it ends, so what a rank prints on
SIGTERM is kept too, and a stop waits only for the connections to open, and not for long.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from http import HTTPStatus
from weakref import WeakValueDictionary

from gangline.dialects.core.pod_objects import POD
from gangline.dialects.reader.reader import Reader
from gangline.kube.client import ApiError, Client
from gangline.live.persist.kept_logs import MOST_BYTES_OF_A_JOB, SHARDS, save_logs, size_of
from gangline.live.process.faults import contained
from gangline.live.status.rate_limit import WriteLimiter
from gangline.live.status.work_queue import WorkQueue
from gangline.model.facts import GangKey, Pod, Stage
from gangline.model.story import KeptLog, KeptLogs
from gangline.views.ranks import main_container, source_of

log = logging.getLogger(__name__)

_MOST_BYTES_OF_A_POD = 16 * 1024
_LONGEST_LINE = 1000
_MOST_PODS = 1024
# Beyond this many open streams, a log is read once and not followed.
_MOST_FOLLOWED = 256
# A kubelet that does not answer keeps its slots until they time out, so it may have only a few.
_OPENED_AT_ONCE, _OPENED_AT_ONCE_ON_A_NODE = 64, 4
# What one job's pods may make the serving loop read, however much they print while they exit.
_MOST_BYTES_READ = 16 * 2**20
_OPEN_SECONDS = 10.0
_LONGEST_GRACE = 600.0
_SECONDS_PAST_GRACE = 15.0
_RETRY_SECONDS = 5.0


@dataclass(slots=True)
class _Tail:
    """The end of one pod's log, as far as it has been read."""

    pod: Pod
    source: str
    container: str
    lines: deque[str]
    is_open: asyncio.Event = field(default_factory=asyncio.Event)

    def kept(self, most_bytes: int) -> KeptLog:
        lines = [*self.lines]
        size = size_of(lines)
        while size > most_bytes and len(lines) > 1:
            size -= size_of([lines.pop(0)])
        if size > most_bytes:
            lines = [lines[0].encode()[: most_bytes - 1].decode(errors="ignore")]
        return KeptLog(self.pod.name, self.pod.uid, self.source, self.pod.rank, tuple(lines))


class LogKeeper:
    """Follows the logs that it is asked to, and stores those of the pods that do leave."""

    def __init__(
        self,
        client: Client,
        limiter: WriteLimiter,
        reader: Reader,
        pods: Mapping[str, Pod],
        tasks: asyncio.TaskGroup,
        home: str,
        lines: int,
        is_wanted: Callable[[GangKey], bool],
    ) -> None:
        """`is_wanted` is asked just before a job's lines are stored."""
        self._client, self._limiter, self._reader, self._pods = client, limiter, reader, pods
        self._tasks, self._home, self._lines, self._is_wanted = tasks, home, lines, is_wanted
        self._opening = asyncio.Semaphore(_OPENED_AT_ONCE)
        self._opening_on: WeakValueDictionary[str | None, asyncio.Semaphore] = WeakValueDictionary()
        self._taken: dict[str, _Tail] = {}
        self._following = 0
        self._changes: dict[int, list[KeptLogs]] = {}
        self._queue = WorkQueue(self._write)
        self._complaints: set[int] = set()

    async def run(self) -> None:
        await self._queue.run()

    def keep(self, job: GangKey, pods: Iterable[Pod]) -> list[asyncio.Event]:
        """Begin to read these pods' logs. Each event is set once its pod may be stopped."""
        begun = [pod for pod in pods if pod.stage is not Stage.PENDING and self._lines]
        fresh = [pod for pod in begun if pod.uid not in self._taken][:_MOST_PODS]
        if tails := [*filter(None, (self._tail(job, pod) for pod in fresh))]:
            self._taken |= {each.pod.uid: each for each in tails}
            self._tasks.create_task(self._follow_all(job, tails))
        return [self._taken[pod.uid].is_open for pod in begun if pod.uid in self._taken]

    def forget(self, job: GangKey) -> None:
        self._store(KeptLogs(job))

    async def flush(self) -> None:
        await asyncio.gather(*map(self._write, [*self._changes]))

    def _tail(self, job: GangKey, pod: Pod) -> _Tail | None:
        member = self._reader.first_member(job._replace(uid=pod.uid))
        if not (member and member.pod.uid == pod.uid and member.spec.containers):
            return None
        source = source_of(member.meta, self._reader.store, job.name)
        container = main_container(member.meta, member.spec)
        return _Tail(pod, source, container, deque(maxlen=self._lines))

    async def _follow_all(self, job: GangKey, tails: list[_Tail]) -> None:
        limit = max(4 * _MOST_BYTES_OF_A_POD, _MOST_BYTES_READ // len(tails))
        readers = [self._tasks.create_task(self._follow(each, limit)) for each in tails]
        try:
            with contained("report", f"the logs of {job}"):
                await self._store_as_they_leave(job, tails, readers)
        finally:
            for tail, reader in zip(tails, readers, strict=True):
                reader.cancel()
                del self._taken[tail.pod.uid]

    async def _store_as_they_leave(
        self, job: GangKey, tails: list[_Tail], readers: list[asyncio.Task[None]]
    ) -> None:
        """Lines are also stored on the way, or a long grace period would put them all at risk."""
        grace = min(max(each.pod.tenure.grace for each in tails), _LONGEST_GRACE)
        deadline = time.monotonic() + grace + _SECONDS_PAST_GRACE
        share = min(_MOST_BYTES_OF_A_POD, MOST_BYTES_OF_A_JOB // len(tails))
        stored, pause, is_over = (0, 0), 0.5, False
        while not is_over:
            if all(each.done() for each in readers):
                await asyncio.sleep(pause)
            else:
                await asyncio.wait(readers, timeout=pause)
            leaving = [each for each in tails if self._is_leaving(each.pod.uid)]
            progress = len(leaving), sum(each.done() for each in readers)
            is_over = progress == (len(tails), len(tails)) or time.monotonic() > deadline
            logs = tuple(each.kept(share) for each in leaving if each.lines)
            if logs and (is_over or progress != stored) and self._is_wanted(job):
                self._store(KeptLogs(job, logs))
                stored, pause = progress, min(2 * pause, _SECONDS_PAST_GRACE)

    def _is_leaving(self, uid: str) -> bool:
        pod = self._pods.get(uid)
        return not pod or pod.terminating or pod.finished

    async def _follow(self, tail: _Tail, limit: int) -> None:
        pod, follows = tail.pod, self._following < _MOST_FOLLOWED
        params = {"container": tail.container, "timestamps": "true", "follow": str(follows).lower()}
        params |= {"tailLines": str(self._lines), "limitBytes": str(limit)}
        path = f"{POD.path(pod.namespace, pod.name)}/log"
        on_node = self._opening_on.setdefault(
            pod.node, asyncio.Semaphore(_OPENED_AT_ONCE_ON_A_NODE)
        )
        self._following += follows
        try:
            async with aclosing(self._client.lines(path, params, may_be_silent=True)) as stream:
                async with on_node, self._opening, asyncio.timeout(_OPEN_SECONDS):
                    await anext(stream)
                tail.is_open.set()
                async for lines in stream:
                    tail.lines.extend(map(_shortened, lines[-self._lines :]))
        except (ApiError, TimeoutError) as error:
            if isinstance(error, ApiError) and error.status == HTTPStatus.FORBIDDEN:
                self._complain(error)
        finally:
            self._following -= follows
            tail.is_open.set()

    def _store(self, change: KeptLogs) -> None:
        number = SHARDS.number_of(change.gang.namespace, change.gang.name)
        self._changes.setdefault(number, []).append(change)
        self._queue.add(number)

    async def _write(self, number: int) -> None:
        await self._limiter.spend()
        if not (changes := self._changes.pop(number, None)):
            return
        with contained("report", "the kept logs"):
            try:
                await save_logs(self._client, self._home, number, changes, time.time())
            except ApiError as error:
                self._complain(error)
                if error.transient:
                    self._changes[number] = changes + self._changes.get(number, [])
                    self._queue.add_after(number, _RETRY_SECONDS)

    def _complain(self, error: ApiError) -> None:
        if error.status not in self._complaints:
            self._complaints.add(error.status)
            log.warning("the last lines of stopped pods are not kept: %s", error)


def _shortened(raw: bytes) -> str:
    """Of a progress bar, only the last state is kept."""
    stamp, _, text = raw.decode(errors="replace").rstrip("\r").partition(" ")
    last_state = text.rpartition("\r")[2]
    return f"{stamp} {last_state}"[:_LONGEST_LINE]
