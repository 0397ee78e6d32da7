"""The cluster as its watches show it: objects in a reader, and the latest record of each thing."""

import asyncio
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Protocol

from gangline.dialects.core.objects import POD, Kind, Metadata, Object
from gangline.dialects.framework.job import JobDialect
from gangline.dialects.reader.job_list import submission_of
from gangline.dialects.reader.reader import Reader
from gangline.dialects.registry import KINDS, OWNER_KINDS
from gangline.kube.client import Client
from gangline.kube.discovery import Discovery
from gangline.kube.watch import Identity
from gangline.live.watch.lists import stand_in, watch_of
from gangline.model.facts import Fact, GangKey
from gangline.model.submission import SubmissionGone
from gangline.records.state import Record, State, as_records

STALLED_SECONDS = 60.0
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
        self.changed = asyncio.Event()
        self._listener, self._adapt = listener, adapt
        self._discovery = Discovery(client)
        self.watches = {k: watch_of(client, k, _Feed(k, self), self._discovery) for k in kinds}
        self._jobs_seen: dict[GangKey, JobDialect[Object]] = {}

    @property
    def is_current(self) -> bool:
        return all(watch.current for watch in self.watches.values())

    @property
    def lacks_only_pods(self) -> bool:
        return all(watch.current for kind, watch in self.watches.items() if kind is not POD)

    def stalled(self) -> list[str]:
        """The watches that have had no answer for too long."""
        since = time.monotonic() - STALLED_SECONDS
        return [
            f"the watch of {k.plural}" for k, watch in self.watches.items() if watch.heard < since
        ]

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._discovery.run())
            for watch in self.watches.values():
                tasks.create_task(watch.run())

    def take(self) -> tuple[list[Fact], list[Record]]:
        """The facts since the last call, and the records that changed `state`, jobs included."""
        facts = self.reader.take()
        records = as_records(facts)
        for key, dialect in self._jobs_seen.items():
            job = self.reader.owner(key)
            records.append(
                (job and submission_of(dialect, job, self.reader)) or SubmissionGone(key)
            )
        self._jobs_seen.clear()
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
        if self._listener:
            self._listener.update(kind, item)

    def delete(self, kind: Kind, identity: Identity) -> None:
        name, namespace, uid = identity.name, identity.namespace, identity.uid
        self.reader.delete(kind, (namespace, name), uid, just_now=bool(identity.resource_version))
        self._note(kind, Object(metadata=Metadata(name=name, namespace=namespace, uid=uid)))
        if self._listener:
            self._listener.delete(kind, identity)

    def _note(self, kind: Kind, item: Object) -> None:
        """Remember that a job has changed, so that `take` reads its submission again."""
        if (dialect := OWNER_KINDS.get(kind)) and isinstance(dialect, JobDialect):
            self._jobs_seen[dialect.key(item)] = dialect


@dataclass(frozen=True, slots=True)
class _Feed:
    """Passes one watch's changes on to the cache."""

    kind: Kind
    cache: ClusterCache

    def update(self, item: Object) -> None:
        self.cache.update(self.kind, item)

    def malformed(self, identity: Identity, problem: str) -> None:
        self.update(stand_in(identity, problem))

    def delete(self, identity: Identity) -> None:
        self.cache.delete(self.kind, identity)

    def flush(self) -> None:
        self.cache.changed.set()
