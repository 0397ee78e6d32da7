"""The one ConfigMap in which `serve` keeps what the cluster's other objects cannot tell."""

import logging
from collections import Counter
from http import HTTPStatus
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from gangline.dialects.core.amendments import SavedAmendments
from gangline.dialects.core.limits import LONGEST_NAME
from gangline.dialects.reader.outcomes import SavedOutcome
from gangline.kube.client import ApiError, Client
from gangline.model import replace
from gangline.model.facts import GangKey, GpusIdle
from gangline.model.memory import Memory
from gangline.model.quantity import GPU
from gangline.records.settings import Settings

log = logging.getLogger(__name__)

NAME = "gangline-state"

# A format that an older release could not read gets a key of its own.
_KEY = "v1.json"

# A ConfigMap holds 1 MiB.
_MOST_BYTES = 900_000
MOST_BYTES_OF_AMENDMENTS = 60_000
_MOST_BYTES_OF_IDLE_GANGS = 60_000
_MOST_BYTES_OF_OUTCOMES = 120_000
_MOST_ACCOUNTS = 4000


class SavedState(Struct, frozen=True):
    """What the ConfigMap holds: the leader's settings, and what it and its engine have learnt."""

    settings: Settings = Settings()
    memory: Memory = Memory()
    amendments: SavedAmendments = ()
    other_schedulers: tuple[str, ...] = ()
    idle: tuple[GpusIdle, ...] = ()
    """The idle gangs, for commands that run the engine. `serve` itself asks Prometheus again."""
    idle_valid_until: float = 0.0
    outcomes: tuple[SavedOutcome, ...] = ()
    """How jobs ended, for the jobs that depend on them once their objects are deleted."""


class _ConfigMap(Struct):
    """The one field of a ConfigMap that is read."""

    data: dict[str, str] = {}


def cut_to_fit(memory: Memory, room: int = _MOST_BYTES) -> Memory:
    """The memory without its least important parts, if a ConfigMap could not hold it all."""
    usage = (each for each in memory.usage if len(each.submitter) <= LONGEST_NAME)
    largest = sorted(usage, key=lambda each: (bool(each.submitter), -each.amounts.get(GPU, 0)))
    memory = replace(memory, usage=tuple(largest[:_MOST_ACCOUNTS]))
    if len(msgspec.json.encode(memory)) <= room:
        return memory
    lists = {name: value for name, value in asdict(memory).items() if isinstance(value, tuple)}
    sizes = {name: len(msgspec.json.encode(value)) for name, value in lists.items()}
    for number, name in enumerate(sorted(lists, key=sizes.__getitem__)):
        lists[name] = within(lists[name], room // (len(lists) - number))
        room -= len(msgspec.json.encode(lists[name]))
    return replace(memory, **lists)


def within(entries: tuple[Any, ...], room: int) -> tuple[Any, ...]:
    """The first entries that fit. Namespaces take turns, so that none can crowd out another."""
    spent: Counter[str] = Counter()
    in_turn = []
    for place, entry in enumerate(entries):
        gang, size = getattr(entry, "gang", entry), len(msgspec.json.encode(entry)) + 1
        home = gang.namespace if isinstance(gang, GangKey) else ""
        spent[home] += size
        in_turn.append((spent[home], place, size))
    kept = [place for _, place, size in sorted(in_turn) if (room := room - size) >= 0]
    return tuple(entries[place] for place in sorted(kept))


class StateStore:
    """Loads and saves the ConfigMap `gangline-state`."""

    def __init__(self, client: Client, namespace: str) -> None:
        self._client, self.namespace = client, namespace
        self._collection = f"/api/v1/namespaces/{namespace}/configmaps"
        self._saved: SavedState | None = None
        self._complaint = ""

    async def load(self) -> SavedState | None:
        """The saved state, or None if it is missing or unreadable. Raises transient ApiErrors."""
        try:
            body = await self._client.get(f"{self._collection}/{NAME}")
            return msgspec.json.decode(
                msgspec.json.decode(body, type=_ConfigMap).data[_KEY], type=SavedState
            )
        except ApiError as error:
            if error.transient:
                raise
        except (KeyError, msgspec.DecodeError) as error:
            log.warning("cannot read the ConfigMap %s, so past usage starts at 0: %s", NAME, error)
        return None

    async def save(self, state: SavedState) -> None:
        """Write the state unless only its time has changed. A failure is logged, not raised."""
        state = replace(state, outcomes=within(state.outcomes, _MOST_BYTES_OF_OUTCOMES))
        memory = cut_to_fit(state.memory, _MOST_BYTES - len(msgspec.json.encode(state.outcomes)))
        longest_idle = tuple(sorted(state.idle, key=lambda each: each.since or 0))
        state = replace(state, memory=memory, idle=within(longest_idle, _MOST_BYTES_OF_IDLE_GANGS))
        if self._saved and state == replace(
            self._saved, memory=replace(self._saved.memory, at=memory.at)
        ):
            return
        body = {"metadata": {"name": NAME}, "data": {_KEY: msgspec.json.encode(state).decode()}}
        try:
            try:
                await self._client.patch(f"{self._collection}/{NAME}", body)
            except ApiError as error:
                if error.status != HTTPStatus.NOT_FOUND:
                    raise
                await self._client.post(self._collection, body)
            self._saved = state
        except ApiError as error:
            if str(error) != self._complaint:
                log.warning("past usage will not survive a restart: %s", error)
            self._complaint = str(error)
