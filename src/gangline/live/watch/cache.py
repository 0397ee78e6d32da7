"""The cluster as its watches show it: objects in a reader, and the latest record of each thing."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Protocol

import msgspec

from gangline.dialects.core.objects import Json, Kind, Metadata, Object, named
from gangline.dialects.core.pod_objects import POD, PodObject
from gangline.dialects.framework.job import JobDialect
from gangline.dialects.reader.job_list import stray_submission, submission_of
from gangline.dialects.reader.reader import Reader
from gangline.dialects.registry import KINDS, OWNER_KINDS
from gangline.kube.client import Client
from gangline.kube.discovery import Discovery
from gangline.kube.watch import Identity
from gangline.live.process import faults, metrics
from gangline.live.watch.lists import VITAL, undecoded, watch_of
from gangline.model.blockers import InternalError
from gangline.model.facts import Fact, GangKey
from gangline.model.submission import Submission, SubmissionGone
from gangline.records.state import Record, State, as_records

log = logging.getLogger(__name__)

STALLED_SECONDS = 60.0
_LOOK_SECONDS = 0.25
_READ = frozenset(KINDS)


class Listener(Protocol):
    """Is told of each object that the cache has taken in or dropped."""

    def update(self, kind: Kind, item: Object) -> None: ...

    def delete(self, kind: Kind, identity: Identity) -> None: ...


class ClusterCache:
    """Runs one watch for each kind, and turns their events into facts."""

    def __init__(
        self,
        client: Client,
        reader: Reader,
        kinds: Iterable[Kind],
        listener: Listener | None = None,
        adapt: Callable[[Kind, Object], Object | None] = lambda kind, item: item,
    ) -> None:
        """`adapt` may change each object, or hide it with None, before anything else sees it."""
        self.reader = reader
        self.state = State()
        self.is_loaded = False
        """Whether `state` has had the whole cluster, and not just the first pages of a list."""
        self.changed = asyncio.Event()
        self._listener, self._adapt = listener, adapt
        self.discovery = Discovery(client)
        self.watches = {k: watch_of(client, k, _Feed(k, self), self.discovery) for k in kinds}
        self._jobs_seen: dict[GangKey, JobDialect[Object]] = {}
        self._strays: dict[str, Submission] = {}
        """The pods that wait for a misspelt scheduler, by UID. The reader keeps none of them."""
        self._stray_news: list[Record] = []
        self._unlisted: dict[Kind, bool] = {}
        self._told: list[Fact] = []

    @property
    def is_current(self) -> bool:
        """Whether each kind is up to date, or is being done without."""
        return self.watches[POD].current and self.lacks_only_pods

    @property
    def lacks_only_pods(self) -> bool:
        return all(
            watch.current or kind is POD or kind in self._unlisted
            for kind, watch in self.watches.items()
        )

    def stalled(self) -> list[str]:
        """The vital watches that have had no answer for too long. A restart cures no other."""
        since = time.monotonic() - STALLED_SECONDS
        return [f"the watch of {kind.plural}" for kind in VITAL if self.watches[kind].heard < since]

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.discovery.run())
            tasks.create_task(self._look_for_broken_kinds())
            for watch in self.watches.values():
                tasks.create_task(watch.run())

    async def _look_for_broken_kinds(self) -> None:
        """Do without each kind that keeps failing while the server gives us nodes and pods."""
        server_back_at = time.monotonic()
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            if not all(self.watches[kind].current for kind in VITAL):
                server_back_at = time.monotonic()
                continue
            unlisted = {
                kind: watch.has_listed
                for kind, watch in self.watches.items()
                if not watch.current
                and (kind in self._unlisted or watch.is_out_of_order(server_back_at))
            }
            if unlisted != self._unlisted:
                self._do_without(unlisted)

    def _do_without(self, unlisted: dict[Kind, bool]) -> None:
        for kind in unlisted.keys() - self._unlisted.keys():
            log.warning("%s cannot be listed, so the jobs that depend on them wait", kind.resource)
        for kind in self._unlisted.keys() - unlisted.keys():
            log.info("%s can be listed again", kind.resource)
        metrics.UNLISTED.clear()
        for kind in unlisted:
            metrics.UNLISTED.labels(kind.resource).set(1)
        self._unlisted = unlisted
        self.reader.do_without(unlisted)
        self.changed.set()

    def set_aside(self, stage: str, key: GangKey, error: Exception) -> InternalError:
        """Report an unexpected error, and have the gang wait with it until it changes."""
        faults.report(stage, key, error)
        reason = InternalError(type(error).__name__)
        self.reader.set_aside(key, reason)
        self.changed.set()
        return reason

    def tell(self, facts: Iterable[Fact]) -> None:
        """Add facts that no watch gives to those of the next `take`."""
        self._told += facts
        if self._told:
            self.changed.set()

    def take(self) -> tuple[list[Fact], list[Record]]:
        """The facts since the last call, and the records that changed `state`, jobs included."""
        facts, self._told = self.reader.take() + self._told, []
        self.is_loaded = self.is_loaded or self.is_current
        records = as_records(facts)
        for key, dialect in self._jobs_seen.items():
            job = self.reader.owner(key)
            records.append(
                (job and submission_of(dialect, job, self.reader)) or SubmissionGone(key)
            )
        self._jobs_seen.clear()
        records, self._stray_news = records + self._stray_news, []
        return facts, self.state.apply(records)

    def update(self, kind: Kind, item: Object) -> None:
        if not (seen := self._adapt(kind, item)):
            meta = item.metadata
            self.delete(kind, Identity(meta.name, meta.namespace, meta.uid))
            return
        item = seen
        if kind in _READ:
            self.reader.update(kind, item)
        self._note(kind, item)
        try:
            if self._listener:
                self._listener.update(kind, item)
        except Exception as error:
            faults.report("read", named(kind, item.metadata), error)

    def delete(self, kind: Kind, identity: Identity) -> None:
        name, namespace, uid = identity.name, identity.namespace, identity.uid
        self.reader.delete(kind, (namespace, name), uid, just_now=bool(identity.resource_version))
        meta = Metadata(name=name, namespace=namespace, uid=uid)
        self._note(kind, Object(metadata=meta))
        try:
            if self._listener:
                self._listener.delete(kind, identity)
        except Exception as error:
            faults.report("read", named(kind, meta), error)

    def _note(self, kind: Kind, item: Object) -> None:
        """Remember that a job has changed, so that `take` reads its submission again."""
        if (dialect := OWNER_KINDS.get(kind)) and isinstance(dialect, JobDialect):
            self._jobs_seen[dialect.key(item)] = dialect
        elif isinstance(item, PodObject) and (own := stray_submission(item, self.reader)):
            self._strays[item.metadata.uid] = own
            self._stray_news.append(own)
        elif kind is POD and (own := self._strays.pop(item.metadata.uid, None)):
            self._stray_news.append(SubmissionGone(own.key))


@dataclass(frozen=True, slots=True)
class _Feed:
    """Passes one watch's changes on to the cache."""

    kind: Kind
    cache: ClusterCache

    def update(self, item: Object) -> None:
        self.cache.update(self.kind, item)

    def malformed(self, identity: Identity, error: Exception, data: Json) -> None:
        item = undecoded(self.kind, error, data)
        if not isinstance(error, msgspec.ValidationError):
            faults.report("read", named(self.kind, item.metadata), error)
        self.update(item)

    def delete(self, identity: Identity) -> None:
        self.cache.delete(self.kind, identity)

    def flush(self) -> None:
        self.cache.changed.set()
