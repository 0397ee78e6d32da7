"""Asks the API server what it would make of templates' pods, away from the scheduling loop."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from gangline.dialects.core.amendments import Amendment, Question, SavedAmendments
from gangline.dialects.core.pod_objects import POD, PodObject
from gangline.dialects.pods.templates import amendment_between
from gangline.dialects.reader.reader import Reader
from gangline.dialects.registry import DIALECTS
from gangline.dialects.webhook.dry_run import trial_pod
from gangline.errors import GanglineError
from gangline.kube.client import ApiError, Client
from gangline.kube.nesting import at_any_depth
from gangline.live.jobs.whole import whole_object
from gangline.live.process import faults

log = logging.getLogger(__name__)

_AT_ONCE, _AT_ONCE_IN_A_NAMESPACE = 32, 4
_PATIENCE_SECONDS = 3.0
"""How long a job waits for its answer. One that comes later still counts."""
_TOGETHER_SECONDS = 0.5
"""How long a slow answer holds up the jobs that came with or after it, to keep their order."""
_RELOAD_SECONDS = 1.0
"""How long the API server may take to follow a change to what admission does."""
_SWEEP_SECONDS = 60.0
_RENEWED_PER_SWEEP = 20


class DryRuns:
    """Makes a dry run of one pod for each template, and gives the reader the answers."""

    def __init__(
        self, client: Client, reader: Reader, tasks: asyncio.TaskGroup, wake: Callable[[], None]
    ) -> None:
        self._client, self._reader, self._tasks, self._wake = client, reader, tasks, wake
        self._amendments = reader.store.amendments
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._slots_in = defaultdict[str, asyncio.Semaphore](
            lambda: asyncio.Semaphore(_AT_ONCE_IN_A_NAMESPACE)
        )
        self._under_way: set[str] = set()
        self._asked_at: dict[str, float] = {}
        self._doubted: set[str] = set()
        self._refused_in: set[str] = set()

    async def start(self, saved: SavedAmendments) -> None:
        """Begin to ask, and give the jobs that are there already a moment for their answers."""
        self._amendments.is_asking = True
        self._reader.amended(self._amendments.recall(saved))
        self._tasks.create_task(self._keep_fresh())
        if first := self.review():
            await asyncio.wait([first], timeout=_TOGETHER_SECONDS)

    def review(self) -> asyncio.Task[None] | None:
        """Ask about the templates that the reader has met. Call this after taking its facts."""
        unasked, number = self._amendments.unasked, self._amendments.begin_round()
        due = [digest for digest in unasked if digest not in self._under_way]
        if not due:
            self._end_round(number)
            return None
        self._under_way.update(due)
        return self._tasks.create_task(self._ask_all([*map(unasked.pop, due)], number))

    def doubt(self, namespace: str = "") -> None:
        """Ask again soon, since admission has changed in this namespace or, with none, in all."""
        if self._amendments.is_asking:
            if not self._doubted:
                asyncio.get_running_loop().call_later(_RELOAD_SECONDS, self._ask_again)
            self._doubted.add(namespace)

    def _ask_again(self) -> None:
        doubted, self._doubted = self._doubted, set()
        self._amendments.keep_only(self._reader.declares)
        self._reader.amended(self._amendments.doubt(lambda name: "" in doubted or name in doubted))
        self._wake()

    async def _keep_fresh(self) -> None:
        """Drop unused answers and renew the oldest, since a webhook may change its mind unseen."""
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            self._amendments.keep_only(self._reader.declares)
            questions = {each.digest: each for each in self._amendments.questions()}
            self._asked_at = {digest: self._asked_at.get(digest, 0.0) for digest in questions}
            for digest in sorted(questions, key=self._asked_at.__getitem__)[:_RENEWED_PER_SWEEP]:
                self._amendments.unasked[digest] = questions[digest]
            self._wake()

    async def _ask_all(self, questions: list[Question], number: int | None) -> None:
        asking = {self._tasks.create_task(self._ask(each)): each.digest for each in questions}
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while asking:
            done, _ = await asyncio.wait(asking, timeout=_TOGETHER_SECONDS)
            answers = {asking.pop(task): task.result() for task in done}
            self._under_way -= answers.keys()
            if time.monotonic() >= deadline:
                answers |= dict.fromkeys(asking.values())
            for digest, answer in answers.items():
                self._reader.amended(self._amendments.settle(digest, answer))
            self._end_round(number)
            self._wake()

    def _end_round(self, number: int | None) -> None:
        if number is not None and (behind := self._amendments.end_round(number)):
            self._reader.amended(behind)
            self._wake()

    async def _ask(self, question: Question) -> Amendment | None:
        """None if there is no answer, so that the stored objects must tell."""
        namespace = question.gang.namespace
        async with self._slots_in[namespace], self._slots:
            self._asked_at[question.digest] = time.monotonic()
            try:
                return await self._dry_run(question)
            except (GanglineError, msgspec.DecodeError) as error:
                is_ending = isinstance(error, ApiError) and error.is_namespace_ending
                if not (is_ending or namespace in self._refused_in):
                    self._refused_in.add(namespace)
                    log.info("a dry run in %s failed, so the template counts: %s", namespace, error)
            except Exception as error:
                faults.report("read", question.gang, error)
        return None

    async def _dry_run(self, question: Question) -> Amendment | None:
        namespace, dialect = question.gang.namespace, DIALECTS[question.gang.kind]
        if not (dialect.kind and (owner := self._reader.owner(question.gang))):
            return None
        whole = await whole_object(self._client, dialect.kind, owner)
        pod = trial_pod(question, dialect.kind, whole)
        made = await self._client.request(
            "POST", POD.path(namespace), pod, params={"dryRun": "All"}
        )
        sent = msgspec.convert(pod, PodObject)
        expected = replace(sent, spec=self._reader.store.defaulted(sent.spec, namespace))
        return amendment_between(
            expected, at_any_depth(msgspec.json.Decoder(PodObject).decode, made)
        )
