"""The Secrets `gangline-logs-N`, which hold the last lines of pods that are gone.

They are Secrets because many may read ConfigMaps who may not read logs. An entry's key is its
job's namespace, a hash of its name, and the time of the write.
"""

import asyncio
from collections import Counter
from collections.abc import Iterable, Mapping
from hashlib import sha256

from gangline.kube.client import Client
from gangline.live.persist.shards import Shards, packed, unpacked
from gangline.model.facts import GangKey
from gangline.model.story import KeptLog, KeptLogs

SHARDS = Shards("Secret", "gangline-logs", 16)
MOST_BYTES_OF_A_JOB = 256 * 1024

_MOST_BYTES = 900_000


async def load_logs(client: Client, home: str, namespace: str, name: str) -> KeptLogs | None:
    """The lines of the latest job of this name that has any. Raises ApiError."""
    entries = await SHARDS.read(client, home, SHARDS.number_of(namespace, name))
    prefix = _prefix(namespace, name)
    return unpacked(next((v for k, v in entries.items() if k.startswith(prefix)), b""), KeptLogs)


async def save_logs(
    client: Client, home: str, number: int, changes: Iterable[KeptLogs], now: float
) -> None:
    """Add the lines to their jobs' in one shard. A change with no pods deletes. Raises ApiError."""
    entries = await SHARDS.read(client, home, number)
    changed = await asyncio.to_thread(with_changes, entries, changes, now)
    if changed != entries:
        await SHARDS.write(client, home, number, changed)


def with_changes(
    entries: Mapping[str, bytes], changes: Iterable[KeptLogs], now: float
) -> dict[str, bytes]:
    result = dict(entries)
    for change in changes:
        prefix = _prefix(change.gang.namespace, change.gang.name)
        key = next((each for each in result if each.startswith(prefix)), "")
        old = unpacked(result.get(key, b""), KeptLogs)
        earlier = old.pods if old and old.gang == change.gang else ()
        if change.pods or earlier:  # A deletion leaves the lines of a newer job of that name.
            result.pop(key, None)
        if change.pods:
            result[f"{prefix}{now:.0f}"] = packed(_merged(change.gang, change.pods, earlier))
    return _within_limit(result)


def size_of(lines: Iterable[str]) -> int:
    return sum(len(line.encode()) + 1 for line in lines)


def _merged(gang: GangKey, new: tuple[KeptLog, ...], earlier: tuple[KeptLog, ...]) -> KeptLogs:
    uids, room = {each.uid for each in new}, MOST_BYTES_OF_A_JOB
    pods = (*new, *(each for each in earlier if each.uid not in uids))
    return KeptLogs(gang, tuple(each for each in pods if (room := room - size_of(each.lines)) >= 0))


def _within_limit(entries: dict[str, bytes]) -> dict[str, bytes]:
    """The namespace that has most loses its oldest entry, so that none can crowd out another."""
    sizes: Counter[str] = Counter()
    for key, data in entries.items():
        sizes[key.partition(".")[0]] += len(key) + len(data)
    while sizes.total() > _MOST_BYTES:
        ((namespace, _),) = sizes.most_common(1)
        own = (key for key in entries if key.startswith(f"{namespace}."))
        oldest = min(own, key=lambda key: key.rpartition(".")[2])
        sizes[namespace] -= len(oldest) + len(entries.pop(oldest))
    return entries


def _prefix(namespace: str, name: str) -> str:
    return f"{namespace}.{sha256(name.encode(errors='replace')).hexdigest()[:16]}."
