"""Loads a cluster into an engine of one's own, for the commands that only read."""

import asyncio
import math
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus

from gangline.dialects.catalog import KINDS
from gangline.dialects.objects import Kind, Malformed, Metadata, Object
from gangline.dialects.reader import Reader
from gangline.engine import Engine
from gangline.errors import first_error
from gangline.kube.client import ApiError, Client
from gangline.kube.discovery import Discovery
from gangline.kube.watch import Consumer, Identity, Watch
from gangline.live.notebook import Notebook, Notes


@dataclass(frozen=True, slots=True)
class Survey:
    reader: Reader
    engine: Engine
    now: float


async def survey(
    client: Client, state_namespace: str, also_serving: Iterable[str] = (), *, decide: bool = True
) -> Survey:
    """The engine makes one pass, whose decisions nobody carries out. `also_serving` counts only
    if no `serve` has said which scheduler names it answers to."""
    notes = await Notebook(client, state_namespace).load()
    settings = (notes or Notes()).settings
    reader = Reader({*settings.scheduler_names, *(() if notes else also_serving)}, state_namespace)
    discovery = Discovery(client)
    await discovery.ask()
    try:
        async with asyncio.TaskGroup() as group:
            lists = {
                kind: group.create_task(list_objects(client, kind, discovery=discovery))
                for kind in KINDS
            }
    except* ApiError as refusals:
        raise first_error(refusals) from None
    for kind, items in lists.items():
        for item in items.result():
            reader.update(kind, item)
    engine, now = Engine(settings.policy), time.time()
    if notes:
        engine.recall(notes.memory)
    for fact in (*settings.growable, *reader.take()):
        engine.learn(fact)
    engine.decide(now, limit=math.inf if decide else 0)
    return Survey(reader, engine, now)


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
