"""What the checks know of a cluster, and their ways to ask it for more."""

import asyncio
from collections.abc import Iterable, Mapping
from http import HTTPStatus
from typing import Generic, TypeVar

import msgspec

from gangline.client.doctor.findings import Unchecked
from gangline.client.session import Session
from gangline.dialects.core.keys import SCHEDULER_NAME
from gangline.dialects.core.objects import Fields, Json, Kind
from gangline.dialects.core.pod_objects import POD, PodObject
from gangline.dialects.core.store import Store
from gangline.dialects.registry import KINDS
from gangline.kube.client import ApiError
from gangline.kube.rights import Right, may
from gangline.live.persist.state import SavedState, StateStore
from gangline.live.watch.lists import Listing, list_kinds
from gangline.model.quantity import name_accelerators
from gangline.records.settings import Settings

_Item = TypeVar("_Item")

_RESTRICTED = {
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "runAsNonRoot": True,
    "seccompProfile": {"type": "RuntimeDefault"},
}


class _List(msgspec.Struct, Generic[_Item]):
    """A list of any kind."""

    items: list[_Item] = []


class Version(msgspec.Struct, rename="camel"):
    """The API server's answer at /version."""

    git_version: str = ""
    minor: str = ""

    @property
    def number(self) -> int:
        """The minor version. Clouds put a `+` after theirs."""
        return int("".join(filter(str.isdecimal, self.minor)) or 0)


class Cluster:
    """One listing of a cluster, and `serve`'s saved settings, as far as the user may read them."""

    def __init__(self, session: Session) -> None:
        self.session, self.client = session, session.client
        self.home = session.server_address.state_namespace
        """The namespace of Gangline's own objects."""
        self.saved: SavedState | None = None
        self._listing: Listing | ApiError = {}

    async def load(self) -> None:
        try:
            self.saved = await StateStore(self.client, self.home).load()
            self._listing = await list_kinds(self.client, KINDS, needed=POD)
        except ApiError as error:
            self._listing = error
        name_accelerators(self.settings.accelerators)

    @property
    def settings(self) -> Settings:
        return self.saved.settings if self.saved else Settings()

    async def listing(self, *needed: Kind) -> Listing:
        """Every kind's objects. A forbidden kind looks empty, so name those that must not."""
        if isinstance(self._listing, ApiError):
            raise Unchecked(str(self._listing))
        for kind in needed:
            if await self.serves(*kind.versions) and not await may(
                self.client, "list", kind.group, kind.plural
            ):
                raise Unchecked(f"you may not list {kind.resource}")
        return self._listing

    async def all(self, kind: Kind, fields: type[_Item]) -> list[_Item]:
        return [each for each in (await self.listing(kind))[kind] if isinstance(each, fields)]

    async def store(self, *kinds: Kind) -> Store:
        """These kinds' objects, as the dialects want them."""
        store, listing = Store(), await self.listing(*kinds)
        store.sharing = self.settings.sharing
        for kind in kinds:
            for item in listing[kind]:
                store.put(kind, item)
        return store

    async def find(self, path: str, fields: type[_Item]) -> _Item | None:
        try:
            return msgspec.json.decode(await self.client.get(path), type=fields)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return None

    async def items(
        self, path: str, fields: type[_Item], params: Mapping[str, str] | None = None
    ) -> list[_Item]:
        body = await self.client.get(path, params)
        return msgspec.json.decode(body, type=_List[fields]).items  # type: ignore[valid-type]

    async def version(self) -> Version:
        return msgspec.json.decode(await self.client.get("/version"), type=Version)

    async def serves(self, *versions: str) -> bool:
        """Whether any of these API groups, or versions of one, is served."""
        for version in versions:
            if version == "v1" or await self.find(f"/apis/{version}", Fields) is not None:
                return True
        return False

    async def lacking(self, rights: Iterable[Right], account: str = "") -> list[Right]:
        """Those of the rights that the user lacks, or else that service account of `home`."""
        wanted, who = list(rights), (self.home, account) if account else None
        allowed = await asyncio.gather(*(may(self.client, *each, account=who) for each in wanted))
        return [each for each, has in zip(wanted, allowed, strict=True) if not has]

    async def dry_run(self, namespace: str, pod: Json) -> PodObject | ApiError:
        """The pod as admission would leave it, or admission's refusal."""
        if not await may(self.client, "create", "", "pods", namespace):
            raise Unchecked(f"you may not create pods in {namespace}, which a dry run takes")
        try:
            params = {"dryRun": "All"}
            made = await self.client.request("POST", POD.path(namespace), pod, params=params)
        except ApiError as error:
            if error.status in (0, HTTPStatus.TOO_MANY_REQUESTS):
                raise
            return error
        return msgspec.json.decode(made, type=PodObject)

    @property
    def users_namespace(self) -> str:
        """A namespace that Gangline serves: the user's own, if it does."""
        own = "default" if self.session.namespace == "kube-system" else self.session.namespace
        served = self.settings.confinement.namespaces
        return served[0] if served and own not in served else own

    def probe(self, limits: Json, annotations: Json | None = None) -> Json:
        """A small pod for Gangline, which passes Pod Security's `restricted`, for a dry run."""
        names = self.settings.scheduler_names
        container = {
            "name": "probe",
            "image": "never-pulled",
            "resources": {"limits": {"cpu": "100m", "memory": "128Mi", **limits}},
            "securityContext": _RESTRICTED,
        }
        name = SCHEDULER_NAME if SCHEDULER_NAME in names else names[0]
        return {
            "metadata": {"generateName": "gangline-doctor-", "annotations": annotations},
            "spec": {"schedulerName": name, "containers": [container]},
        }
