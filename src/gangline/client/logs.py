"""The output of all of a job's pods, as one stream."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from typing import NamedTuple

from gangline.client import hints
from gangline.client.finding import Found, find
from gangline.client.session import Session
from gangline.client.stories import Subject, kept_logs, story_of, story_of_gone
from gangline.dialects.core.pod_objects import POD, PodObject
from gangline.dialects.framework.topology import rank_of
from gangline.dialects.pods.pod import read_pod
from gangline.errors import GanglineError, NotFoundError
from gangline.kube.client import ApiError
from gangline.model import replace
from gangline.model.facts import Pod, Stage
from gangline.model.quantity import counted
from gangline.model.story import JobEvent
from gangline.views.endings import first_failure
from gangline.views.jobs import row_of_gone
from gangline.views.ranks import main_container, source_of
from gangline.views.story import last_stop, told_at
from gangline.views.why import summary

_PAUSE = 0.5
_STORY_SECONDS = 10.0
_LAST_WORDS = 10
_SETTLE_SECONDS = 0.1


class Line(NamedTuple):
    """One line of a pod's output."""

    time: str
    """The kubelet's timestamp, which sorts as text."""
    source: str
    text: str


class Failure(NamedTuple):
    """The pod that failed first, with the last lines of its output."""

    source: str
    pod: Pod
    last_words: list[str]


class Logs:
    """Reads the logs of a job's pods, and shows their lines in order of time."""

    def __init__(
        self,
        session: Session,
        name: str,
        show: Callable[[Line], None],
        say: Callable[[str], None],
    ) -> None:
        """`say` is for news of the job, and `show` for its output."""
        self._session, self._name = session, name
        self._client, self._namespace = session.client, session.namespace
        self._show, self._say = show, say
        self._unshown: list[Line] = []
        self._last_words: dict[str, deque[str]] = {}
        self._sources: dict[str, str] = {}
        self._failed: dict[str, Pod] = {}
        self._said = ""
        self._is_running, self._ask_at = False, 0.0
        self._stop_told: JobEvent | None = None

    async def run(self, *, follow: bool, tail: int | None, rank: int | None) -> Failure | None:
        """Show the logs, with `follow` until the job ends. Returns the first pod that failed."""
        try:
            job = await find(self._client, self._namespace, self._name)
        except NotFoundError:
            await self._show_gone(tail, rank)
            return None
        subject = Subject.of(job, self._namespace)
        has_kept = await self._show_kept(subject, job.named, tail, rank)
        params = {"timestamps": "true", "follow": str(follow).lower()}
        if tail is not None:
            params["tailLines"] = str(tail)
        async with asyncio.TaskGroup() as tasks:
            flushing = tasks.create_task(self._keep_flushing()) if follow else None
            readers: list[asyncio.Task[None]] = []
            while True:
                await self._tell_state(job, subject)
                fresh = [pod for pod in self._see(job) if rank in (None, _rank(pod))]
                readers += (tasks.create_task(self._read(pod, params)) for pod in fresh)
                if not follow or job.is_over:
                    break
                await asyncio.sleep(_PAUSE)
                try:
                    job = await find(self._client, self._namespace, self._name)
                except NotFoundError:
                    self._say(f"{job.name} is gone.")
                    break
            await asyncio.gather(*readers)
            if flushing:
                flushing.cancel()
        self._flush()
        if not (readers or has_kept) and rank is not None and not follow:
            self._say(f"{job.name} has no pod of rank {rank} that has started.")
        elif not (readers or has_kept) and job.is_over:
            self._say(f"{job.name} has no pods left, and none of their lines were kept.")
        if not (first := first_failure(self._failed.values())):
            return None
        return Failure(self._sources[first.uid], first, [*self._last_words.get(first.uid, ())])

    async def _show_gone(self, tail: int | None, rank: int | None) -> None:
        """Raises NotFoundError unless the job has ended, and left nothing but its story."""
        if not (story := await story_of_gone(self._session, self._namespace, self._name)):
            where = f"in namespace {self._namespace}"
            raise NotFoundError(f"there is no job {self._name} {where}; check -n")
        self._say(summary(row_of_gone(story)))
        key = story.gang
        if not await self._show_kept(Subject(key.namespace, key.name, {key.uid}), [], tail, rank):
            self._say("Its pods are gone, and none of their lines were kept.")
        self._flush()

    async def _show_kept(
        self, subject: Subject, present: list[PodObject], tail: int | None, rank: int | None
    ) -> bool:
        """Queue the kept lines of the pods that are gone. Returns whether there are such pods."""
        try:
            kept = await kept_logs(self._session, subject)
        except GanglineError as error:
            if not present:
                self._say(f"The lines kept of its earlier pods, if any, are out of reach: {error}")
            return False
        uids = {pod.metadata.uid for pod in present}
        name = self._name.rpartition("/")[2]
        is_one_pod = name != subject.name and any(pod.metadata.name == name for pod in present)
        gone = [
            each
            for each in (kept.pods if kept else ())
            if each.uid not in uids and rank in (None, each.rank)
            if each.pod == name or not is_one_pod
        ]
        if gone:
            self._say(f"Only the last lines were kept of {counted(len(gone), 'deleted pod')}.")
        for each in gone:
            for raw in each.lines[0 if tail is None else max(0, len(each.lines) - tail) :]:
                stamp, _, text = raw.partition(" ")
                self._unshown.append(Line(stamp, each.source, text))
        return bool(gone)

    async def _tell_state(self, job: Found, subject: Subject) -> None:
        """Say why a job has no pod that runs: what has stopped it, and whether it waits."""
        staying = (pod for pod in job.named if not pod.metadata.deletion_timestamp)
        was_running = self._is_running
        self._is_running = any(pod.status.phase == "Running" for pod in staying)
        if self._is_running:
            self._said = ""
            return
        if was_running or time.monotonic() > self._ask_at or job.is_over:
            self._ask_at = time.monotonic() + (0 if was_running else _STORY_SECONDS)
            story = await story_of(self._session, subject)
            stop = last_stop(story.events) if story else None
            if stop and stop != self._stop_told:
                self._stop_told = stop
                self._say(f"{job.name} {told_at(stop, time.time(), None)}.")
        if not job.is_over and all(pod.status.phase == "Pending" for pod in job.named):
            why = hints.gangline(self._session.access, "why", self._name)
            has_run = bool(self._stop_told or self._sources)
            self._tell(f"{job.name} {_holdup(job, why, has_run=has_run)}")

    def _see(self, job: Found) -> list[PodObject]:
        """Note which pods have failed, and return those that have begun since the last look."""
        begun = [pod for pod in job.named if pod.status.phase != "Pending"]
        fresh = [pod for pod in begun if pod.metadata.uid not in self._sources]
        for pod in begun:
            self._sources[pod.metadata.uid] = source_of(pod.metadata, job.store, job.name)
            if (fact := read_pod(pod)).stage is Stage.FAILED and not fact.terminating:
                self._failed[fact.uid] = replace(fact, rank=_rank(pod))
        return fresh

    async def _read(self, pod: PodObject, params: dict[str, str]) -> None:
        meta, source = pod.metadata, self._sources[pod.metadata.uid]
        words = self._last_words[meta.uid] = deque(maxlen=_LAST_WORDS)
        params = params | {"container": main_container(meta, pod.spec)}
        path = f"{POD.path(meta.namespace, meta.name)}/log"
        latest = ""
        while True:
            seen = latest  # A new connection repeats the lines up to this time.
            try:
                async for lines in self._client.lines(path, params, may_be_silent=True):
                    for raw in lines:
                        stamp, _, text = raw.decode(errors="replace").rstrip("\r").partition(" ")
                        if stamp > seen:
                            latest = stamp
                            words.append(text)
                            self._unshown.append(Line(stamp, source, text))
                return
            except ApiError as error:
                if error.status or params["follow"] != "true":
                    if error.status != HTTPStatus.NOT_FOUND:
                        self._say(f"There is no log of {meta.name}: {error}")
                    return
            await asyncio.sleep(_PAUSE)  # The connection broke, and the pod may run on.

    async def _keep_flushing(self) -> None:
        with suppress(asyncio.CancelledError):
            while True:
                await asyncio.sleep(_SETTLE_SECONDS)
                self._flush()

    def _flush(self) -> None:
        lines, self._unshown = self._unshown, []
        for line in sorted(lines, key=lambda line: (line.time, len(line.source), line.source)):
            self._show(line)

    def _tell(self, news: str) -> None:
        if news != self._said:
            self._say(news)
        self._said = news


def _holdup(job: Found, why: str, *, has_run: bool) -> str:
    """Why no pod has begun, as the rest of a sentence that starts with the job's name."""
    states = (status.state for pod in job.named for status in pod.status.container_statuses)
    if reasons := sorted({each.waiting.reason for each in states if each and each.waiting}):
        return f"has its nodes, and its containers have yet to start ({', '.join(reasons)})."
    state = "waits to start again" if has_run else "has not started"
    return f"{state}; `{why}` says why."


def _rank(pod: PodObject) -> int:
    return rank_of(pod.metadata.labels)
