"""Lists a cluster once, for the commands that only read."""

import time
from collections.abc import Container
from typing import NamedTuple

from gangline.dialects.framework.job import JobDialect
from gangline.dialects.reader.job_list import submission_of
from gangline.dialects.reader.reader import Reader
from gangline.dialects.reader.shadow import BatchSchedulers, adopted
from gangline.dialects.registry import KINDS, OWNER_KINDS
from gangline.kube.client import Client
from gangline.live.persist.state import SavedState, StateStore
from gangline.live.watch.lists import Listing, list_kinds
from gangline.records.snapshot import Snapshot
from gangline.records.state import State, as_records
from gangline.views.view import View


class Survey(NamedTuple):
    snapshot: Snapshot
    reader: Reader

    def view(self, *, decide: bool = True) -> View:
        return View.of(self.snapshot, self.reader, decide=decide)


async def survey(client: Client, state_namespace: str) -> Survey:
    """Where no `serve` has left its notes, every batch scheduler's jobs are read as ours."""
    notes = await StateStore(client, state_namespace).load()
    return surveyed(await list_kinds(client, KINDS), notes, state_namespace)


def surveyed(listing: Listing, notes: SavedState | None, home: str = "") -> Survey:
    settings = (notes or SavedState()).settings
    names: Container[str] = settings.scheduler_names if notes else BatchSchedulers()
    reader = Reader(names, home)
    adapt = settings.confinement.seen if notes else adopted
    listing = {
        kind: [*filter(None, (adapt(kind, each) for each in items))]
        for kind, items in listing.items()
    }
    for kind, items in listing.items():
        for item in items:
            reader.update(kind, item)
    state = State(as_records(reader.take()))
    for kind, dialect in OWNER_KINDS.items():
        for job in listing.get(kind, ()):
            if isinstance(dialect, JobDialect) and (own := submission_of(dialect, job, reader)):
                state.apply([own])
    memory = notes.memory if notes else None
    return Survey(Snapshot(time.time(), list(state), settings, memory, foreign=not notes), reader)
