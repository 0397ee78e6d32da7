"""Writes each job's story, from the records of its pods and its object, and from its stops.

`see` runs in every pass, and only notes what has changed. `review` does the work, later.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager

from gangline.dialects.core import keys
from gangline.dialects.core.objects import timestamp
from gangline.dialects.core.pod_objects import PodObject
from gangline.dialects.framework.job import JobDialect
from gangline.dialects.reader.reader import Reader
from gangline.dialects.registry import DIALECTS
from gangline.dialects.status.conditions import stop_event
from gangline.engine import Engine
from gangline.live.persist.stories import StoryBook
from gangline.live.process.faults import contained
from gangline.live.stories.deletions import Deletion, Deletions, sentences
from gangline.model import replace
from gangline.model.accelerators import all_milli
from gangline.model.decisions import Stop
from gangline.model.explanation import listed
from gangline.model.facts import (
    Gang,
    GangGone,
    GangKey,
    Namespace,
    NamespaceGone,
    Node,
    Pod,
    PodGone,
    Stage,
)
from gangline.model.quantity import counted
from gangline.model.quota import MILLI
from gangline.model.sizes import gpus_of
from gangline.model.story import WARNINGS, FailedPod, JobEvent, Story
from gangline.model.submission import OUT_OF_TIME, JobState, Submission, SubmissionGone
from gangline.model.users import user_in
from gangline.records.state import Record, State
from gangline.views.endings import causes, first_failure
from gangline.views.story import stop_clause

Tell = Callable[[str, Story, JobEvent], None]
"""Is told that a job has `started`, been `evicted` or `ended`, with the event that says so."""


class Narrator:
    """Keeps the book in step with the cluster."""

    def __init__(
        self,
        book: StoryBook,
        reader: Reader,
        state: State,
        engine: Engine,
        tell: Tell,
        dropped: Callable[[Story], None],
    ) -> None:
        self.due: dict[GangKey, dict[str, Pod]] = {}
        """The jobs to review, each with its pods that have changed since its last review."""
        self._book, self._reader, self._engine = book, reader, engine
        self._tell, self._dropped = tell, dropped
        self._gangs, self._submissions = state.of_kind(Gang), state.of_kind(Submission)
        self._state = state
        self._stopping: Counter[GangKey] = Counter()
        self._leaving: dict[str, GangKey] = {}
        """The job of each pod that is finished or terminating, by its UID."""
        self._deletions = Deletions(state.of_kind(Pod))
        self._deleted: dict[GangKey, list[Deletion]] = {}
        """The pods of each job that have been deleted since its last review."""
        self._began = ""

    def begin(self, now: float) -> None:
        """Compare every story with the cluster, which may have changed while nobody led."""
        self._began = timestamp(now)
        self.due = {key: {} for key in self._book.all()}
        self.see(self._state)

    def see(self, records: Iterable[Record]) -> None:
        for record in records:
            if isinstance(record, Pod):
                self._see_pod(record)
            elif isinstance(record, PodGone):
                self._deletions.forget(record.uid)
                if key := self._leaving.pop(record.uid, None):
                    self.touch(key)
            elif isinstance(record, Submission | SubmissionGone | GangGone):
                has_ended = isinstance(record, Submission) and record.state.is_final
                if has_ended or self._book.get(record.key):
                    self.touch(record.key)
            elif isinstance(record, NamespaceGone):
                for key in self._book.all():
                    if key.namespace == record.name:
                        self.touch(key)

    def _see_pod(self, pod: Pod) -> None:
        if pod.gang:
            key = self.job_of(pod.gang, pod)
            if pod.node or pod.finished or self._book.get(key):
                seen = self.due.setdefault(key, {})
                # The clean-up of a pod must not hide how it ended.
                if not (pod.terminating and pod.uid in seen and seen[pod.uid].finished):
                    seen[pod.uid] = pod
                if pod.finished or pod.terminating:
                    self._leaving[pod.uid] = key

    def see_pod_event(self, event: PodObject | str, now: float) -> None:
        """Take in a pod as the watch has just given it, or the UID of one that is gone."""
        if isinstance(event, str):
            deletion = self._deletions.deleted(event, now)
        else:
            deletion = self._deletions.see(event, now)
        if deletion and deletion.pod.gang:
            key = self.job_of(deletion.pod.gang, deletion.pod)
            self._deleted.setdefault(key, []).append(deletion)
            self.touch(key)

    def touch(self, key: GangKey) -> None:
        self.due.setdefault(key, {})

    def job_of(self, gang: GangKey, pod: Pod | None = None) -> GangKey:
        """The key of the story that tells of this gang, or of this pod of it."""
        if (declared := self._gangs.get(gang)) and declared.sweep:
            gang = declared.sweep
        if gang.uid:  # Only a pod group has no UID, and only its pods may have a job elsewhere.
            return gang
        member = None if pod else self._reader.first_member(gang)
        pod = pod or (member.pod if member else None)
        top = self._reader.top_job(pod) if pod else None
        return top.key if top and top.key in self._submissions else gang

    @contextmanager
    def stopping(
        self, stops: Collection[Stop], now: float
    ) -> Iterator[Callable[[Stop, float], None]]:
        """Put off the victims' reviews, since their pods may be gone before the stop is reported.

        Yields the function that reports a stop, with its time.
        """
        jobs = {each.gang: each.gang for each in stops}
        tasks = {key for key in jobs if key in self._gangs and self._gangs[key].sweep}
        for each in stops:
            with contained("report", f"the story of {each.gang}"):
                jobs[each.gang] = self.job_of(each.gang, next(iter(each.pods), None))
                self.review(jobs[each.gang], now)
        self._stopping.update(jobs.values())
        try:
            yield lambda stop, at: self._stopped(jobs[stop.gang], stop, stop.gang in tasks, at)
        finally:
            self._stopping -= Counter(jobs.values())
            for key in jobs.values():
                self.touch(key)

    def _stopped(self, key: GangKey, stop: Stop, is_task: bool, now: float) -> None:
        uids = {pod.uid for pod in stop.pods}
        self._deletions.explain(uids)
        if key in self._deleted:
            self._deleted[key] = [each for each in self._deleted[key] if each.pod.uid not in uids]
        story, (event, _) = self._book.get(key), stop_event(stop)
        if not story and key in self._submissions:  # It was admitted, and has no pods yet.
            story = self._new_story(key, [])
        if not story:
            return
        if is_task or not stop.whole:
            names = listed([pod.name for pod in stop.pods])
            story = story.followed_by(timestamp(now), event, f"it loses {names}: {stop.reason}")
        elif story.stop and (story.stop.event, story.stop.message) == (event, str(stop.reason)):
            return  # A stop that was refused in part is being finished.
        else:
            story = story.stopped_by(timestamp(now), event, str(stop.reason))
        self._leaving |= {pod.uid: key for pod in stop.pods if pod.uid in self._state.of_kind(Pod)}
        self._book.put(story)
        if event != "TimeUp":
            self._tell("evicted", story, story.events[-1])

    def review(self, key: GangKey, now: float) -> None:
        if key in self._stopping:
            return
        seen, deleted = [*self.due.pop(key, {}).values()], self._deleted.pop(key, [])
        old, own, dialect = self._book.get(key), self._submissions.get(key), DIALECTS.get(key.kind)
        if dialect and dialect.kind in self._reader.store.unlisted:
            return
        if not dialect or (isinstance(dialect, JobDialect) and not own):
            self._delete(old, now)
            return
        is_back = any(not (pod.finished or pod.terminating) for pod in seen)
        if old and old.outcome and is_back and not own:  # A gang's label is used again.
            self.drop(old)
            old = None
        if not (old or own or seen):
            return
        story = _with_retry(_with_failure(old or self._new_story(key, seen), seen), seen)
        if own:
            story = self._with_suspension(story, own, now)
        if deleted:
            story = self._with_deletions(story, own, deleted)
        story = self._with_warning(self._with_start(story, seen, is_known=bool(old)), now)
        before = story
        story = _with_end_of(own, story, now) if own else self._with_end_of_pods(story, seen, now)
        if story.outcome and not before.outcome:
            self._announce("ended", story, is_known=bool(old))
        if story.is_gone and not self._is_worth_keeping(story):
            self._delete(story, now)
        elif story != old and story.events:
            self._book.put(story)

    def drop(self, story: Story) -> None:
        self._book.drop(story.gang)
        self._dropped(story)

    def _delete(self, story: Story | None, now: float) -> None:
        if story:
            self.drop(story)
            if story.events and not story.outcome:
                self._tell("ended", story, JobEvent(timestamp(now), "Deleted", "it was deleted"))

    def _is_worth_keeping(self, story: Story) -> bool:
        """Of a job that is gone. One that its user deleted while it ran is simply forgotten."""
        namespaces = self._state.of_kind(Namespace)
        has_namespace = not namespaces or story.gang.namespace in namespaces
        return has_namespace and bool(story.outcome or story.stop)

    def _announce(self, what: str, story: Story, *, is_known: bool) -> None:
        """The past of the jobs that a first leader finds is no news."""
        if is_known or story.latest >= self._began:
            self._tell(what, story, story.events[-1])

    def _new_story(self, key: GangKey, pods: list[Pod]) -> Story:
        own = self._submissions.get(key)
        group = next((pod.gang for pod in pods if pod.gang != key), None) if own else None
        gang = self._gangs.get(pods[0].gang if pods else key)
        created = own.created if own else min(pod.created for pod in pods)
        member = self._reader.first_member(key)
        return Story(
            key,
            timestamp(created),
            group=group if own and own.grouped and gang and not gang.sweep else None,
            queue=(gang and gang.terms.queue) or (own.queue if own else ""),
            user=(gang and user_in(gang.terms.submitter, key.namespace))
            or (own.submitter if own else ""),
            is_remade=bool(member and member.meta.controller),
        )

    def _with_start(self, story: Story, seen: list[Pod], *, is_known: bool) -> Story:
        """Each pod carries the time of its gang's start, so a later time is a new run."""
        last = story.started or -math.inf
        fresh = [pod for pod in seen if pod.node and (pod.tenure.started or last) > last]
        if not fresh or story.outcome:
            return story
        first = max(fresh, key=lambda pod: pod.tenure.started or 0)
        assert first.gang and first.tenure.started
        is_task = first.gang != (story.group or story.gang)
        if is_task and story.started and not story.stop:
            return story  # A sweep starts once, with the first of its tasks.
        pods = [pod for pod in fresh if is_task or pod.tenure.started == first.tenure.started]
        nodes, size = {pod.node for pod in pods if pod.node}, len(pods)
        specs = self._state.of_kind(Node)  # Only its node tells how large a slice is.
        gpus = round(MILLI * sum(gpus_of(pod.shape, specs.get(pod.node)) for pod in pods))
        if not is_task and (given := self._engine.assignment(first.gang)):
            nodes |= {seat.node.name for seat in given.seats if seat.node}
            size = max(size, len(given.seats))
            gpus = max(gpus, sum(all_milli(seat.charge) for seat in given.seats))
        again = " again" if story.started else ""
        message = f"it started{again} with {counted(size, 'pod')} on {listed(sorted(nodes))}"
        story = replace(
            story.followed_by(timestamp(first.tenure.started), "Started", message),
            queue=first.tenure.queue or story.queue,
            pods=size,
            gpus=gpus / MILLI,
            started=first.tenure.started,
            stop=None,
            is_gone=False,
        )
        self._announce("started", story, is_known=is_known)
        return story

    def _with_warning(self, story: Story, now: float) -> Story:
        risk = None if story.stop else self._engine.risk(story.group or story.gang)
        if not risk or risk.code not in WARNINGS:
            return story
        is_told = any(each.message == str(risk) for each in story.events)
        return story if is_told else story.followed_by(timestamp(now), risk.code, str(risk))

    def _with_suspension(self, story: Story, own: Submission, now: float) -> Story:
        """A suspension by the job's user, or the end of one, or of the one for a time limit."""
        job = self._reader.owner(story.gang)
        is_ours = bool(job and keys.SUSPENDED in job.metadata.annotations)
        is_held = story.stop is not None and story.stop.event == "Suspended"
        if own.state is JobState.SUSPENDED and story.started and not (is_ours or is_held):
            return story.stopped_by(
                timestamp(now), "Suspended", "its user or its controller asked for that"
            )
        if own.state is JobState.WAITING and (
            story.outcome or (is_held and story.events[-1] == story.stop)
        ):
            resumed = story.followed_by(timestamp(now), "Resumed", "it is back in line")
            return replace(resumed, outcome=None, failure=None)
        return story

    def _with_deletions(
        self, story: Story, own: Submission | None, deleted: list[Deletion]
    ) -> Story:
        """A controller that clears away the pods of a stopped or ended job is not worth a word."""
        job = self._reader.owner(story.gang)
        is_over = (own and own.state.is_final) or (job and job.metadata.deletion_timestamp)
        if story.stop or story.outcome or is_over or not story.started:
            return story
        if story.failure and deleted[0].pod.gang == (story.group or story.gang):
            deleted = [each for each in deleted if each.reason]  # The gang is being restarted.
        pods = self._reader.pods_of(story.gang)
        is_last = not (own or story.is_remade) and all(p.finished or p.terminating for p in pods)
        # Nothing makes a bare pod again, so a disruption ends its job as an eviction of ours would.
        is_evicted = is_last and any(each.reason for each in deleted)
        for at, message in sentences(deleted):
            if is_evicted:
                story = story.stopped_by(timestamp(at), "Evicted", message)
                self._tell("evicted", story, story.events[-1])
            else:
                story = story.followed_by(timestamp(at), "PodDeleted", message)
        return story

    def _with_end_of_pods(self, story: Story, seen: list[Pod], now: float) -> Story:
        """A job with no object of its own ends with its pods, unless a controller remakes them."""
        runs_on = any(not (pod.finished or pod.terminating) for pod in seen)
        if runs_on and self._reader.first_member(story.gang):
            return replace(story, is_gone=False)
        pods = self._reader.pods_of(story.gang)
        story = replace(story, is_gone=not pods)
        if story.outcome or not all(pod.finished for pod in pods):
            return story
        comes_back = story.is_remade and not story.gang.uid
        if story.stop and story.stop.event != "Retried":
            if comes_back:
                return story
            cause = story.failure or f"it {stop_clause(story.stop)}"
            return _ended(story, JobState.FAILED, now, str(cause))
        ended = [pod for pod in pods or seen if pod.finished and not pod.terminating]
        story = _with_failure(story, ended)
        if not ended or len(ended) < len(pods or seen) or (story.failure and comes_back):
            return story
        at = max(pod.ending.at if pod.ending else now for pod in ended)
        if story.failure:
            return _ended(story, JobState.FAILED, at, str(story.failure))
        return _ended(story, JobState.SUCCEEDED, at, "")


def _with_failure(story: Story, seen: list[Pod]) -> Story:
    """The failed pods of earlier tries stay in the cluster, and are seen again after a restart."""
    failed = (
        pod
        for pod in seen
        if pod.stage is Stage.FAILED
        if pod.created >= story.retried or (pod.ending and pod.ending.at > story.retried)
    )
    first = None if story.failure else first_failure(failed)
    return replace(story, failure=FailedPod.of(first)) if first else story


def _with_retry(story: Story, seen: list[Pod]) -> Story:
    """A job is retried when a failed pod gets a replacement, whoever makes that."""
    if not (failure := story.failure) or story.outcome:
        return story
    heirs = [
        pod
        for pod in seen
        if (pod.role, pod.rank) == (failure.role, failure.rank) and not pod.terminating
        if pod.created > failure.created and pod.created >= failure.ending.at
    ]
    if not heirs:
        return story
    at = min(pod.created for pod in heirs)
    is_same_run = any(pod.tenure.started == story.started for pod in heirs)
    is_task = heirs[0].gang != (story.group or story.gang)
    add = story.followed_by if is_same_run or is_task else story.stopped_by
    story = replace(add(timestamp(at), "Retried", str(failure)), failure=None, retried=at)
    return _with_failure(story, seen)


def _with_end_of(own: Submission, story: Story, now: float) -> Story:
    if story.outcome or not own.state.is_final:
        return story
    if own.cause == OUT_OF_TIME and not (story.stop and story.stop.event == "TimeUp"):
        story = story.stopped_by(timestamp(own.ended or now), "TimeUp", OUT_OF_TIME)
    return _ended(story, own.state, own.ended or now, causes(own.cause, story.failure))


def _ended(story: Story, outcome: JobState, at: float, message: str) -> Story:
    """The event of a time limit tells of the end as well."""
    if not (story.stop and story.stop.event == "TimeUp" and story.events[-1] == story.stop):
        said = message if outcome is JobState.FAILED else ""
        story = story.followed_by(timestamp(at), outcome.title(), said or f"it {outcome}")
    return replace(story, outcome=outcome)
