"""Which API versions the server has, so that watches of absent kinds need not each keep asking."""

import asyncio
from collections.abc import Iterable

import msgspec

from gangline.kube.client import ApiError, Client

_PAUSE = 1.0


class _Version(msgspec.Struct, rename="camel"):
    """One version of an API group."""

    group_version: str


class _Group(msgspec.Struct):
    """An APIGroup."""

    versions: list[_Version]


class _Groups(msgspec.Struct):
    """The APIGroupList at /apis."""

    groups: list[_Group]


class Discovery:
    """Polls /apis for the API versions that are served."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._served: set[str] | None = None
        """The API versions that are served. None until the server has said."""
        self._has_asked = asyncio.Event()

    async def run(self) -> None:
        while True:
            await self.ask()
            await asyncio.sleep(_PAUSE)

    async def ask(self) -> None:
        try:
            groups = msgspec.json.decode(await self._client.get("/apis"), type=_Groups).groups
            self._served = {"v1", *(v.group_version for group in groups for v in group.versions)}
        except (ApiError, msgspec.DecodeError):
            pass
        self._has_asked.set()

    async def may_serve(self, versions: Iterable[str]) -> bool:
        """Whether any of the versions is served. True also if the server would not say."""
        await self._has_asked.wait()
        return self._served is None or not self._served.isdisjoint(versions)
