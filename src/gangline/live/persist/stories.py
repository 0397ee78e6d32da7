"""The ConfigMaps `gangline-stories-N`, in which jobs' stories outlast a restart of `serve`."""

import asyncio
from collections.abc import Iterable

from gangline.kube.client import ApiError, Client
from gangline.live.persist.shards import Shards, packed, unpacked
from gangline.live.persist.state import within
from gangline.model.facts import GangKey
from gangline.model.story import Story

SHARDS = Shards("ConfigMap", "gangline-stories", 8)

_KEY = "v1.json.gz"
# This is counted before compression, so the result always fits in a ConfigMap's 1 MiB.
_MOST_BYTES = 1_000_000


class StoryBook:
    """The stories in memory, sorted into the shards that store them."""

    def __init__(self, client: Client, home: str) -> None:
        self.unsaved: dict[int, None] = {}
        """The numbers of the shards that have changed, as an ordered set."""
        self._client, self._home = client, home
        self._shards: list[dict[GangKey, Story]] = [{} for _ in range(SHARDS.size)]
        self._loaded = [b""] * SHARDS.size

    def all(self) -> dict[GangKey, Story]:
        return {key: story for shard in self._shards for key, story in shard.items()}

    def get(self, key: GangKey) -> Story | None:
        return self._shards[_number(key)].get(key)

    def named(self, namespace: str, name: str) -> list[Story]:
        shard = self._shards[SHARDS.number_of(namespace, name)]
        return [story for key, story in shard.items() if key[:2] == (namespace, name)]

    def put(self, story: Story) -> None:
        self._shards[number := _number(story.gang)][story.gang] = story
        self.unsaved[number] = None

    def drop(self, key: GangKey) -> None:
        if self._shards[number := _number(key)].pop(key, None):
            self.unsaved[number] = None

    async def load(self) -> None:
        """Read every shard. Raises transient ApiErrors."""
        await asyncio.gather(*map(self.load_shard, range(SHARDS.size)))

    async def load_shard(self, number: int) -> None:
        try:
            data = (await SHARDS.read(self._client, self._home, number)).get(_KEY, b"")
        except ApiError as error:
            if error.transient:
                raise
            return  # Without the right to read stories, jobs are told by their objects alone.
        if data != self._loaded[number]:
            self._loaded[number] = data
            self._shards[number] = {each.gang: each for each in unpacked(data, list[Story]) or ()}

    async def save_shard(self, number: int) -> tuple[int, list[Story]]:
        """Returns the bytes written, and the stories that did not fit. Raises ApiError."""
        self.unsaved.pop(number, None)
        try:
            data, left_out = await asyncio.to_thread(_packed, [*self._shards[number].values()])
            await SHARDS.write(self._client, self._home, number, {_KEY: data})
        except (ApiError, asyncio.CancelledError):
            self.unsaved[number] = None
            raise
        return len(data), left_out


def _number(key: GangKey) -> int:
    return SHARDS.number_of(key.namespace, key.name)


def _packed(stories: Iterable[Story]) -> tuple[bytes, list[Story]]:
    """A story that is only a start can be read from the job's pods, so it is the first to go."""
    ordered = sorted(stories, key=lambda each: (len(each.events) > 1, each.latest), reverse=True)
    kept = within(tuple(ordered), _MOST_BYTES)
    keys = {each.gang for each in kept}
    return packed(kept), [each for each in ordered if each.gang not in keys]
