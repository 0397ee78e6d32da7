"""The scheduler's one handle on stories, kept logs and notices."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress

from gangline.dialects.core.objects import timestamp
from gangline.dialects.core.pod_objects import PodObject
from gangline.engine import Engine
from gangline.kube.client import ApiError, Client
from gangline.live.options import ServeOptions
from gangline.live.persist.kept_logs import load_logs
from gangline.live.persist.stories import StoryBook
from gangline.live.process.faults import contained
from gangline.live.status.rate_limit import WriteLimiter
from gangline.live.stories.log_keeper import LogKeeper
from gangline.live.stories.narrator import Narrator
from gangline.live.stories.notifier import Notifier
from gangline.live.watch.cache import ClusterCache
from gangline.model import replace
from gangline.model.decisions import Stop
from gangline.model.facts import Gang, GangKey, Pod, Stage
from gangline.model.story import JobEvent, KeptLogs, Story
from gangline.model.submission import JobState, Submission
from gangline.records.state import Record

log = logging.getLogger(__name__)

_REVIEW_SECONDS = 0.1
_REVIEWS_AT_ONCE = 100
_SAVE_SECONDS = 0.2
# Each save is a revision that etcd keeps for minutes, so a busy cluster's are spaced out.
_SAVED_BYTES_PER_SECOND = 50_000
_RETRY_SECONDS = 5.0
_EXPIRY_SECONDS = 600.0
_GONE_KEPT_SECONDS = 7 * 86400.0
# The longest that one decision's stops wait for all their pods' logs to open, whatever the kubelets
# do: if a preemptor waits too, and if none does. Logs have their own connections, so no bind waits.
_URGENT_SECONDS, _UNHURRIED_SECONDS = 0.5, 2.0


class Chronicle:
    """Tells the narrator and the log keeper what happens, and saves what they make of it."""

    def __init__(
        self,
        client: Client,
        cache: ClusterCache,
        engine: Engine,
        tasks: asyncio.TaskGroup,
        options: ServeOptions,
        is_deciding: Callable[[], bool],
    ) -> None:
        self.book = StoryBook(client, options.state_namespace)
        self._client, self._cache, self._tasks, self._options = client, cache, tasks, options
        self._is_deciding = is_deciding
        url = options.notify_url
        self._notifier = Notifier(url, options.notify_token) if url else None
        self._narrator = Narrator(
            self.book, cache.reader, cache.state, engine, self._tell, self._dropped
        )
        self._logs: LogKeeper | None = None
        self._saving = asyncio.Lock()
        self._complaint = ""

    async def recall(self) -> bool:
        """Load the saved stories. Returns False if that should be tried again."""
        with suppress(ApiError):
            await self.book.load()
            return True
        return False

    async def kept_logs(self, namespace: str, name: str) -> KeptLogs | None:
        """Raises ApiError."""
        if not self._options.kept_log_lines:
            return None
        return await load_logs(self._client, self._options.state_namespace, namespace, name)

    def start(self, limiter: WriteLimiter) -> None:
        """Call this once the replica leads, and the cache has the whole cluster."""
        cache, options = self._cache, self._options
        self._logs = LogKeeper(
            self._client,
            limiter,
            cache.reader,
            cache.state.of_kind(Pod),
            self._tasks,
            options.state_namespace,
            options.kept_log_lines,
            self._claim_logs,
        )
        with contained("report", "the jobs' stories"):
            self._narrator.begin(time.time())
        for work in (self._review(), self._keep_saving(limiter), self._expire(), self._logs.run()):
            self._tasks.create_task(work)
        if self._notifier:
            self._tasks.create_task(self._notifier.run())

    def see(self, records: Sequence[Record]) -> None:
        with contained("report", "the jobs' stories"):
            self._narrator.see(records)
            pods = (each for each in records if isinstance(each, Pod))
            self._keep_logs_of([p for p in pods if p.terminating or p.stage is Stage.FAILED])

    def see_pod_event(self, event: PodObject | str) -> None:
        """Take in a pod as the watch has just given it, or the UID of one that is gone."""
        if self._logs:  # A standby writes no story.
            self._narrator.see_pod_event(event, time.time())

    def warned(self, gang: GangKey) -> None:
        with contained("report", f"the story of {gang}"):
            self._narrator.touch(self._narrator.job_of(gang))

    @asynccontextmanager
    async def stopping(
        self, stops: Sequence[Stop], is_urgent: bool
    ) -> AsyncIterator[Callable[[Stop], None]]:
        """Open the victims' logs before the block stops them. Yields a function to report each."""
        with self._narrator.stopping(stops, time.time()) as stopped:
            with contained("report", "the logs of stopped pods"), suppress(TimeoutError):
                async with asyncio.timeout(_URGENT_SECONDS if is_urgent else _UNHURRIED_SECONDS):
                    for is_open in [each for stop in stops for each in self._open_logs(stop)]:
                        await is_open.wait()

            def report(stop: Stop) -> None:
                with contained("report", f"the story of {stop.gang}"):
                    stopped(stop, time.time())

            yield report

    async def flush(self) -> None:
        """Save and send what is left, before the process ends."""
        if self._is_deciding() and self._logs:
            self._review_some([*self._narrator.due])
            await self._logs.flush()
            for number in [*self.book.unsaved]:
                await self._save(number)
            if self._notifier:
                await self._notifier.idle.wait()

    def _open_logs(self, stop: Stop) -> list[asyncio.Event]:
        assert self._logs
        job = self._narrator.job_of(stop.gang, next(iter(stop.pods), None))
        return self._logs.keep(job, stop.pods)

    def _keep_logs_of(self, pods: Iterable[Pod]) -> None:
        """Keep the logs of jobs whose pods others stop, or soon will because one has failed."""
        assert self._logs
        state, reader = self._cache.state, self._cache.reader
        doomed: dict[GangKey, dict[str, Pod]] = {}
        broken: set[GangKey] = set()
        for pod in pods:
            if not (pod.gang and pod.node) or (pod.finished and pod.terminating):
                continue
            job = self._narrator.job_of(pod.gang, pod)
            own, gang = state.of_kind(Submission).get(job), state.of_kind(Gang).get(pod.gang)
            if not (own and gang) or own.state is JobState.SUCCEEDED:
                continue
            if pod.terminating:
                doomed.setdefault(job, {})[pod.uid] = pod
            elif not gang.sweep and pod.gang not in broken:
                broken.add(pod.gang)
                others = (each for each in reader.pods_of(pod.gang) if not each.finished)
                doomed.setdefault(job, {}).update({each.uid: each for each in (pod, *others)})
        for job, own_pods in doomed.items():
            self._logs.keep(job, own_pods.values())

    def _claim_logs(self, job: GangKey) -> bool:
        """Logs are kept as long as their story, which has to know of them for that."""
        story = self.book.get(job)
        if story and not story.has_logs:
            self.book.put(replace(story, has_logs=True))
        return story is not None

    def _dropped(self, story: Story) -> None:
        if story.has_logs and self._logs and self._options.kept_log_lines:
            self._logs.forget(story.gang)

    def _tell(self, what: str, story: Story, event: JobEvent) -> None:
        if self._notifier:
            self._notifier.tell(what, story, event)

    async def _review(self) -> None:
        while True:
            await asyncio.sleep(_REVIEW_SECONDS)
            due = [*self._narrator.due]
            for first in range(0, len(due), _REVIEWS_AT_ONCE):
                if self._is_deciding():
                    self._review_some(due[first : first + _REVIEWS_AT_ONCE])
                    await asyncio.sleep(0)

    def _review_some(self, jobs: Iterable[GangKey]) -> None:
        now = time.time()
        for key in jobs:
            with contained("report", f"the story of {key}"):
                self._narrator.review(key, now)

    async def _keep_saving(self, limiter: WriteLimiter) -> None:
        while True:
            pause = _SAVE_SECONDS
            for number in [*self.book.unsaved] if self._is_deciding() else ():
                await limiter.spend()
                with contained("report", "the jobs' stories"):
                    pause += await self._save(number)
            await asyncio.sleep(pause)

    async def _save(self, number: int) -> float:
        """Returns how long to put off the next save."""
        try:
            async with self._saving:  # Or older stories might land after newer.
                size, left_out = await self.book.save_shard(number)
        except ApiError as error:
            if str(error.status) != self._complaint:
                log.warning("jobs' stories will not survive a restart: %s", error)
            self._complaint = str(error.status)
            return _RETRY_SECONDS
        self._complaint = ""
        self._drop_gone(left_out)
        return size / _SAVED_BYTES_PER_SECOND

    async def _expire(self) -> None:
        while True:
            oldest = timestamp(time.time() - _GONE_KEPT_SECONDS)
            self._drop_gone(each for each in self.book.all().values() if each.latest < oldest)
            await asyncio.sleep(_EXPIRY_SECONDS)

    def _drop_gone(self, stories: Iterable[Story]) -> None:
        for story in stories:
            if story.is_gone and self.book.get(story.gang) is story:
                self._narrator.drop(story)
