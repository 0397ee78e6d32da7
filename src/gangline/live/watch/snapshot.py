"""Lists a cluster once, for the commands that only read."""

import time
from collections.abc import Container, Iterable, Mapping
from typing import NamedTuple

from gangline.dialects.core.objects import Kind
from gangline.dialects.core.pod_objects import POD, PodObject
from gangline.dialects.core.store import keep_quiet
from gangline.dialects.framework.job import JobDialect
from gangline.dialects.reader.job_list import stray_submission, submission_of
from gangline.dialects.reader.reader import Reader
from gangline.dialects.reader.shadow import BatchSchedulers, adopted
from gangline.dialects.registry import KINDS, OWNER_KINDS
from gangline.kube.client import Client
from gangline.live.persist.state import SavedState, StateStore
from gangline.live.persist.stories import StoryBook
from gangline.live.watch.lists import Listing, list_kinds
from gangline.model.facts import GangKey
from gangline.model.quantity import name_accelerators
from gangline.model.story import Story
from gangline.records.snapshot import Snapshot
from gangline.records.state import State, as_records
from gangline.views.view import View


class Survey(NamedTuple):
    """A cluster as one listing showed it: a snapshot, and the reader that has its objects."""

    snapshot: Snapshot
    reader: Reader
    stories: Mapping[GangKey, Story] = {}

    def view(self, *, decide: bool = True) -> View:
        return View.of(self.snapshot, self.reader, decide=decide, stories=self.stories)


async def survey(client: Client, state_namespace: str) -> Survey:
    """List the cluster. If no `serve` has saved state, all batch schedulers' jobs count as ours."""
    saved = await StateStore(client, state_namespace).load()
    book = StoryBook(client, state_namespace)
    if saved:
        await book.load()
    listing = await list_kinds(client, KINDS)
    found = surveyed(listing, saved, state_namespace, [k for k in KINDS if k not in listing])
    return found._replace(stories=book.all())


def surveyed(
    listing: Listing, saved: SavedState | None, home: str = "", unlisted: Iterable[Kind] = ()
) -> Survey:
    """Build a survey from listed objects. `home` is the namespace of Gangline's own objects."""
    settings = (saved or SavedState()).settings
    name_accelerators(settings.accelerators)
    names: Container[str] = settings.scheduler_names if saved else BatchSchedulers()
    reader = Reader(names, home, keep_quiet)
    reader.store.sharing = settings.sharing
    if saved:
        reader.store.amendments.recall(saved.amendments)
        reader.dependencies.outcomes.recall(saved.outcomes)
        reader.stand_aside_for(frozenset(saved.other_schedulers))
    reader.do_without(dict.fromkeys(unlisted, False))
    adapt = settings.confinement.seen if saved else adopted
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
    pods = (each for each in listing.get(POD, ()) if isinstance(each, PodObject))
    state.apply(filter(None, (stray_submission(pod, reader) for pod in pods)))
    if saved and time.time() < saved.idle_valid_until:
        state.apply(saved.idle)
    memory = saved.memory if saved else None
    return Survey(Snapshot(time.time(), list(state), settings, memory, foreign=not saved), reader)
