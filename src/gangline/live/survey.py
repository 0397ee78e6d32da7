"""Lists a cluster once, for the commands that only read."""

import asyncio
import time
from collections.abc import Container, Iterable, Mapping
from functools import partial
from http import HTTPStatus
from typing import NamedTuple

from gangline.dialects.catalog import KINDS, OWNER_KINDS
from gangline.dialects.objects import Kind, Malformed, Metadata, Object
from gangline.dialects.onlooker import BatchSchedulers, adopted
from gangline.dialects.outline import JobDialect
from gangline.dialects.reader import Reader
from gangline.dialects.submissions import submission_of
from gangline.errors import first_error
from gangline.kube.client import ApiError, Client
from gangline.kube.discovery import Discovery
from gangline.kube.watch import Consumer, Identity, Watch
from gangline.live.notebook import Notebook, Notes
from gangline.records.snapshot import Snapshot
from gangline.records.state import State, as_records
from gangline.views.view import View

Listing = dict[Kind, list[Object]]


class Survey(NamedTuple):
    snapshot: Snapshot
    reader: Reader

    def view(self, *, decide: bool = True) -> View:
        return View.of(self.snapshot, self.reader, decide=decide)


async def survey(client: Client, state_namespace: str) -> Survey:
    """Where no `serve` has left its notes, every batch scheduler's jobs are read as ours."""
    notes = await Notebook(client, state_namespace).load()
    return surveyed(await list_kinds(client, KINDS), notes, state_namespace)


def surveyed(listing: Listing, notes: Notes | None, home: str = "") -> Survey:
    settings = (notes or Notes()).settings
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


async def list_kinds(
    client: Client, kinds: Iterable[Kind], namespace: str = "", *, needed: Kind | None = None
) -> Listing:
    """If one kind is `needed`, the others count as empty where they may not be listed."""
    discovery = Discovery(client)
    await discovery.ask()

    async def listed(kind: Kind) -> list[Object]:
        try:
            return await list_objects(client, kind, namespace, discovery=discovery)
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN or needed in (None, kind):
                raise
            return []

    try:
        async with asyncio.TaskGroup() as group:
            lists = {kind: group.create_task(listed(kind)) for kind in kinds}
    except* ApiError as refusals:
        raise first_error(refusals) from None
    return {kind: items.result() for kind, items in lists.items()}


async def list_objects(
    client: Client,
    kind: Kind,
    namespace: str = "",
    *,
    params: Mapping[str, str] | None = None,
    discovery: Discovery | None = None,
) -> list[Object]:
    if discovery and not await discovery.may_serve(kind.versions):
        return []
    found, (path, *others) = _Collector(), _paths(kind, namespace)
    try:
        await Watch(
            client, path, kind.fields, found, params=params or kind.params, fallbacks=others
        ).list()
    except ApiError as error:
        is_absent = error.status == HTTPStatus.NOT_FOUND
        is_private = error.status == HTTPStatus.FORBIDDEN and kind.only
        if not (kind.optional and (is_absent or is_private)):
            raise
    return found.items


def watch_of(
    client: Client, kind: Kind, consumer: Consumer[Object], discovery: Discovery
) -> Watch[Object]:
    path, *others = _paths(kind, "")
    return Watch(
        *(client, path, kind.fields, consumer),
        params=kind.params,
        optional=kind.optional,
        fallbacks=others,
        may_be_served=partial(discovery.may_serve, kind.versions) if kind.optional else None,
    )


def _paths(kind: Kind, namespace: str) -> list[str]:
    return [kind.path(namespace, "", version) for version in kind.versions]


class _Collector:
    def __init__(self) -> None:
        self.items: list[Object] = []

    def update(self, item: Object) -> None:
        self.items.append(item)

    def malformed(self, identity: Identity, problem: str) -> None:
        self.update(stand_in(identity, problem))

    def delete(self, identity: Identity) -> None:
        """One list has no deletions."""

    def flush(self) -> None:
        """Nor any bursts."""


def stand_in(identity: Identity, problem: str) -> Malformed:
    meta = Metadata(name=identity.name, namespace=identity.namespace, uid=identity.uid)
    return Malformed(metadata=meta, problem=problem)
