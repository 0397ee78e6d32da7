"""The output of all of a job's pods, as one stream."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from typing import NamedTuple

from gangline.client.finding import Found, find
from gangline.dialects.core.objects import POD, PodObject
from gangline.dialects.framework.suspend import is_out_of_time
from gangline.dialects.framework.topology import rank_of
from gangline.dialects.pods.pod import read_pod
from gangline.dialects.reader.owners import ancestors
from gangline.errors import NotFoundError
from gangline.kube.client import ApiError, Client
from gangline.model import replace
from gangline.model.facts import Pod, Stage
from gangline.views.jobs import first_failure

_PAUSE = 0.5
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
        client: Client,
        namespace: str,
        name: str,
        show: Callable[[Line], None],
        say: Callable[[str], None],
    ) -> None:
        """`say` is for news of the job, and `show` for its output."""
        self._client, self._namespace, self._name = client, namespace, name
        self._show, self._say = show, say
        self._unshown: list[Line] = []
        self._last_words: dict[str, deque[str]] = {}
        self._sources: dict[str, str] = {}
        self._failed: dict[str, Pod] = {}
        self._said = ""

    async def run(self, *, follow: bool, tail: int | None, rank: int | None) -> Failure | None:
        """Show the logs, with `follow` until the job ends. Returns the first pod that failed."""
        job = await find(self._client, self._namespace, self._name)
        params = {"timestamps": "true", "follow": str(follow).lower()}
        if tail is not None:
            params["tailLines"] = str(tail)
        async with asyncio.TaskGroup() as tasks:
            flushing = tasks.create_task(self._keep_flushing()) if follow else None
            readers: list[asyncio.Task[None]] = []
            while True:
                fresh = [pod for pod in self._see(job) if rank in (None, _rank(pod))]
                readers += (tasks.create_task(self._read(pod, params)) for pod in fresh)
                if not follow or _is_over(job):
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
        if not readers and not follow and rank is not None:
            self._say(f"{job.name} has no pod of rank {rank} that has started.")
        if not (first := first_failure(self._failed.values())):
            return None
        return Failure(self._sources[first.uid], first, [*self._last_words.get(first.uid, ())])

    def _see(self, job: Found) -> list[PodObject]:
        """Note which pods have failed, and return those that have begun since the last look."""
        begun = [pod for pod in job.named if pod.status.phase != "Pending"]
        if not begun and not _is_over(job):
            self._tell(f"{job.name} {_holdup(job)}")
        fresh = [pod for pod in begun if pod.metadata.uid not in self._sources]
        for pod in begun:
            self._sources[pod.metadata.uid] = _source(pod, job)
            if (fact := read_pod(pod)).stage is Stage.FAILED and not fact.terminating:
                self._failed[fact.uid] = replace(fact, rank=_rank(pod))
        return fresh

    async def _read(self, pod: PodObject, params: dict[str, str]) -> None:
        meta, source = pod.metadata, self._sources[pod.metadata.uid]
        words = self._last_words[meta.uid] = deque(maxlen=_LAST_WORDS)
        main = meta.annotations.get("kubectl.kubernetes.io/default-container")
        params = params | {"container": main or pod.spec.containers[0].name}
        path = f"{POD.path(meta.namespace, meta.name)}/log"
        latest = ""
        while True:
            seen = latest  # A new connection repeats the lines up to this time.
            try:
                async for lines in self._client.lines(path, params, may_be_silent=True):
                    for raw in lines:
                        time, _, text = raw.decode(errors="replace").rstrip("\r").partition(" ")
                        if time > seen:
                            latest = time
                            words.append(text)
                            self._unshown.append(Line(time, source, text))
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


def _is_over(job: Found) -> bool:
    if job.dialect:
        return job.dialect.is_over(job.objects[0]) or is_out_of_time(job.objects[0])
    return bool(job.named) and all(p.status.phase in ("Succeeded", "Failed") for p in job.named)


def _holdup(job: Found) -> str:
    """Why no pod has begun, as the rest of a sentence that starts with the job's name."""
    states = (status.state for pod in job.named for status in pod.status.container_statuses)
    if reasons := sorted({each.waiting.reason for each in states if each and each.waiting}):
        return f"has its nodes, and its containers have yet to start ({', '.join(reasons)})."
    return f"has not started; `gangline why {job.name}` says why."


def _rank(pod: PodObject) -> int:
    return rank_of(pod.metadata.labels)


def _source(pod: PodObject, job: Found) -> str:
    """The label on a pod's lines: its rank, after its role if the job has several, or its name."""
    above, rank = ancestors(pod.metadata, job.store), _rank(pod)
    if not above or rank < 0:
        return pod.metadata.name.removeprefix(f"{job.name}-")
    return "-".join(filter(None, (above[-1].dialect.role(pod.metadata), str(rank))))
