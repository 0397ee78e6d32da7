"""Keep a consumer in step with one kind of object: list it in pages, then watch, for ever."""

import asyncio
import logging
import math
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing
from functools import partial
from http import HTTPStatus
from typing import Any, Generic, Protocol, TypeVar

import msgspec

from gangline.data import without_nulls
from gangline.kube.client import ApiError, Client, Status
from gangline.kube.nesting import at_any_depth, shallow

log = logging.getLogger(__name__)

_Taken = TypeVar("_Taken", contravariant=True)

_PAGE_SIZE = 2000
_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 3.0
_ABSENT_PAUSE = 2.0
_UNSERVED_PAUSE = 0.5
# A watch may be this far behind a listing, and not be wrong.
_LAG_SECONDS = 3.0
# A kind is given up on once it has been refused, or silent, for this long.
_REFUSED_SECONDS = 1.0
_SILENT_SECONDS = 10.0
# A watch stays current between two streams for this long.
_RECONNECT_SECONDS = 1.0
_SLICE_SECONDS = 0.05
_ONLY_METADATA = {"Accept": "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"}


class Identity(msgspec.Struct, rename="camel", gc=False):
    """The metadata that identifies an object and its version, or a list and its next page."""

    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class Consumer(Protocol[_Taken]):
    """What a `Watch` tells of its objects' changes."""

    def update(self, item: _Taken) -> None: ...

    def malformed(self, identity: Identity, error: Exception, data: Any) -> None:
        """An object does not decode. `data` is its JSON, as plain lists and dicts."""

    def delete(self, identity: Identity) -> None:
        """An object is gone. `identity` has a version only if the watch saw the deletion itself."""

    def flush(self) -> None:
        """A page or a burst of changes is over, or `Watch.current` has changed."""


class _Meta(Protocol):
    """The metadata that a watched object must have."""

    name: str
    namespace: str
    uid: str
    resource_version: str


class _Object(Protocol):
    """Any decoded object that can be watched."""

    @property
    def metadata(self) -> _Meta: ...


Item = TypeVar("Item", bound=_Object)


class _Head(msgspec.Struct, gc=False):
    """An object of which only the metadata is decoded."""

    metadata: Identity


class _Page(msgspec.Struct):
    """One page of a list, with its items not yet decoded."""

    metadata: Identity
    items: list[msgspec.Raw] | None = None


class _Event(msgspec.Struct, gc=False):
    """One event of a watch, with its object not yet decoded."""

    type: str
    object: msgspec.Raw


_decode_head = partial(at_any_depth, msgspec.json.Decoder(_Head).decode)
_decode_event = partial(at_any_depth, msgspec.json.Decoder(_Event).decode)
_decode_page = partial(at_any_depth, msgspec.json.Decoder(_Page).decode)


class Watch(Generic[Item]):
    """Lists and watches one kind, as client-go's reflector does, and feeds a `Consumer`."""

    def __init__(
        self,
        client: Client,
        path: str,
        fields: type[Item],
        consumer: Consumer[Item],
        *,
        params: Mapping[str, str] | None = None,
        optional: bool = False,
        vital: bool = True,
        may_be_denied: bool = True,
        often_denied: bool = False,
        fallbacks: Sequence[str] = (),
        may_be_served: Callable[[], Awaitable[bool]] | None = None,
    ) -> None:
        """An `optional` kind is empty while it is not served or, if it `may_be_denied`, is denied.
        If it is `often_denied`, a refusal is not logged. `fallbacks` are the paths of its other
        versions."""
        self.current = False
        """Whether the consumer has a whole list, and no change can have been missed since."""
        self.heard = time.monotonic()
        """When the server last answered as it should."""
        self.has_listed = False
        self._stale_since = self.heard
        """When the watch stopped being current or, if it has not failed since, last got a page."""
        self._failed_at = -math.inf
        self._vital, self._may_be_denied = vital, may_be_denied
        self._client = client
        self._path, self._paths = path, (path, *fallbacks)
        self._fields = fields
        self._may_be_served = may_be_served
        self._params = params or {}
        self._decode = msgspec.json.Decoder(fields).decode
        self._consumer = consumer
        self._optional, self._often_denied = optional, often_denied
        self._known: dict[tuple[str, str], Identity] = {}
        self._deleted: set[str] | None = None
        """During an audit, the UIDs of the objects that have been deleted since it began."""
        self._must_list = False
        self._version = ""
        self._pause = _FIRST_PAUSE
        self._complaint = ""
        self._waits = True
        """Whether the client may wait out a 429 in silence. After the first stream, the consumer
        relies on us, so each refusal must count at once."""
        self._lapse: asyncio.TimerHandle | None = None
        """Between two streams, the timer that ends `current`."""

    @property
    def path(self) -> str:
        """The path of the version that was last listed."""
        return self._path

    @property
    def is_served(self) -> bool:
        """Whether the server has listed the kind, and has not denied or dropped it since."""
        return bool(self._version)

    async def run(self) -> None:
        """List and watch for ever. Raises only if a `vital` kind's first list is refused."""
        try:
            while True:
                await self._follow()
        finally:
            self._cancel_lapse()

    async def _follow(self) -> None:
        """Follow one stream to its end, after a list if one is needed."""
        try:
            if self._must_list or not self._version:
                self._version, self._must_list = "", False
                await self._await_kind()
                await self.list()
            await self._watch()
        except ApiError as error:
            await asyncio.sleep(self._recover(error))
        except msgspec.DecodeError as error:
            await asyncio.sleep(self._recover(ApiError(HTTPStatus.GONE, f"garbled: {error}")))

    def is_out_of_order(self, server_back_at: float) -> bool:
        """Whether the kind keeps failing, though the server has served others since that time."""
        since = max(self._stale_since, server_back_at)
        is_refused = self._failed_at > since + _REFUSED_SECONDS
        return not self.current and (is_refused or time.monotonic() > since + _SILENT_SECONDS)

    def read_event(self, line: bytes) -> None:
        self._apply(_decode_event(line))

    async def list(self) -> None:
        """List the first version that works. The stored one needs no conversion webhook."""
        failures: dict[str, ApiError] = {}
        is_alone = len(self._paths) == 1
        for path in self._paths:
            self._path = path
            try:
                await self._list(waits=self._waits and is_alone)
                return
            except ApiError as error:
                if error.status != HTTPStatus.NOT_FOUND and not error.is_servers_trouble:
                    raise
                failures[path] = error
        # One version that fails shows that the kind is there, though the others are not.
        self._path = min(failures, key=lambda path: not failures[path].is_servers_trouble)
        is_throttled = failures[self._path].status == HTTPStatus.TOO_MANY_REQUESTS
        if is_alone or not (is_throttled and self._waits):
            raise failures[self._path]
        await self._list(waits=True)

    async def audit(self) -> Sequence[str]:
        """Name the objects on which a fresh listing disagrees. If there are any, `run` relists."""
        if not (self.current and self._version):
            return []
        self._deleted = set()
        listed: dict[tuple[str, str], Identity] = {}
        version = 0
        try:
            async for page in self._pages(_ONLY_METADATA):
                heads = (_decode_head(raw).metadata for raw in page.items or ())
                listed |= {(each.namespace, each.name): each for each in heads}
                version = _number(page.metadata)
            await asyncio.sleep(_LAG_SECONDS)
            missed = [
                name
                for name, theirs in listed.items()
                if theirs.uid not in self._deleted
                and _number(self._known.get(name)) < _number(theirs)
            ]
        finally:
            self._deleted = None
        missed += (
            n for n, ours in self._known.items() if n not in listed and 0 < _number(ours) <= version
        )
        self._must_list |= bool(missed)
        return ["/".join(filter(None, name)) for name in missed]

    async def _pages(
        self, headers: Mapping[str, str] | None = None, *, waits: bool = True
    ) -> AsyncIterator[_Page]:
        """The pages of a list. Each is asked for while the one before is being read."""

        # Zipped, a page fits in the socket's buffer, so the server never waits for us to read.
        headers = {"Accept-Encoding": "gzip", **(headers or {})}

        async def fetch(more: dict[str, str]) -> _Page:
            params = {**self._params, "limit": str(_PAGE_SIZE), **more}
            body = await self._client.request(
                "GET", self._path, params=params, headers=headers, waits=waits or bool(more)
            )
            return _decode_page(body)

        page = await fetch({})
        while page.metadata.next_page:
            coming = asyncio.create_task(fetch({"continue": page.metadata.next_page}))
            try:
                await asyncio.sleep(0)
                yield page
                page = await coming
            finally:
                coming.cancel()
        yield page

    async def _await_kind(self) -> None:
        while self._may_be_served and not self._known and not await self._may_be_served():
            self.heard = time.monotonic()
            if not self.current:
                self._set_current(True)
            await asyncio.sleep(_UNSERVED_PAUSE)

    async def _list(self, *, waits: bool) -> None:
        unseen = set(self._known)
        async for page in self._pages(waits=waits):
            self.heard = rested = time.monotonic()
            if self.current or self._failed_at < self._stale_since:
                self._stale_since = self.heard
            self.current = False
            for raw in page.items or ():
                if time.monotonic() > rested + _SLICE_SECONDS:  # Let the probes be answered.
                    await asyncio.sleep(0)
                    rested = time.monotonic()
                identity = self._update(raw)
                unseen.discard((identity.namespace, identity.name))
            if page.metadata.next_page:
                self._consumer.flush()
        for namespace, name in unseen:
            self._delete(namespace, name)
        self._version = page.metadata.resource_version
        self.has_listed = True

    async def _watch(self) -> None:
        # The server ends each watch before our patience does, so silence means a dead connection.
        seconds = max(1, int(self._client.patience * random.uniform(0.6, 0.8)))
        params = {
            **self._params,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": str(seconds),
        }
        loop = asyncio.get_running_loop()
        began = loop.time()
        stream = self._client.lines(self._path, params, waits=self._waits)
        async with aclosing(stream) as bursts:
            async for lines in bursts:
                self._waits = False
                for line in lines:
                    self.read_event(line)
                self._set_current(True)
                if self._must_list:
                    break
        self._lapse = loop.call_later(_RECONNECT_SECONDS, self._set_current, False)
        self._complaint = ""
        if self._must_list:
            return
        if loop.time() - began < 1:  # Do not spin on a server that hangs up.
            await asyncio.sleep(self._next_pause())
        else:
            self._pause = _FIRST_PAUSE

    def _apply(self, event: _Event) -> None:
        if event.type == "ERROR":
            status = msgspec.json.decode(event.object, type=Status)
            # Whatever went wrong, the stream cannot be trusted to resume from our version.
            raise ApiError(HTTPStatus.GONE, status.message)
        is_there = event.type not in ("DELETED", "BOOKMARK")
        identity = self._update(event.object) if is_there else _decode_head(event.object).metadata
        if event.type == "DELETED":
            self._delete(identity.namespace, identity.name, identity.resource_version)
        self._version = identity.resource_version
        self._pause = _FIRST_PAUSE

    def _update(self, raw: msgspec.Raw) -> Identity:
        try:
            item = self._decoded(raw)
        except Exception as error:
            identity = self._remember(_decode_head(raw).metadata)
            name = "/".join(filter(None, (identity.namespace, identity.name)))
            log.warning("cannot read %s %s: %s", self._path, name, error)
            self._consumer.malformed(identity, error, _plain(raw))
        else:
            identity = self._remember(item.metadata)
            self._consumer.update(item)
        return identity

    def _remember(self, meta: _Meta) -> Identity:
        name = meta.namespace, meta.name
        identity = Identity(meta.name, meta.namespace, meta.uid, meta.resource_version)
        if self._known.get(name, identity).uid != identity.uid:
            self._delete(*name)  # Deleted and made again while we were not looking.
        self._known[name] = identity
        return identity

    def _decoded(self, raw: msgspec.Raw) -> Item:
        try:
            return self._decode(raw)
        except (msgspec.ValidationError, RecursionError):
            # A CRD with no schema keeps the nulls that it is sent.
            return msgspec.convert(_plain(raw), self._fields)

    def _delete(self, namespace: str, name: str, version: str = "") -> None:
        if known := self._known.pop((namespace, name), None):
            if self._deleted is not None:
                self._deleted.add(known.uid)
            self._consumer.delete(Identity(name, namespace, known.uid, version))

    def _recover(self, error: ApiError) -> float:
        """Prepare for the next try, and return how long to wait for it."""
        is_denied = error.status == HTTPStatus.FORBIDDEN and self._may_be_denied
        absent = self._optional and (is_denied or error.status == HTTPStatus.NOT_FOUND)
        expired = error.status in (HTTPStatus.GONE, HTTPStatus.GATEWAY_TIMEOUT)
        if self._vital and not (self.has_listed or absent or expired or error.transient):
            raise ApiError(error.status, f"cannot list {self._path}: {error}")
        is_usual = absent and (self._often_denied or error.status == HTTPStatus.NOT_FOUND)
        if str(error) != self._complaint and not is_usual:
            log.log(logging.INFO if expired else logging.WARNING, "%s: %s", self._path, error)
        self._complaint = str(error)
        # Only a list can find another version that works.
        keeps_failing = error.is_servers_trouble and not self.current and len(self._paths) > 1
        if absent or expired or keeps_failing:
            self._version = ""
        if absent and not self._known:
            self._set_current(True)
            return _ABSENT_PAUSE
        self._set_current(False)
        if not absent:
            self._failed_at = time.monotonic()
        # A server that is starting denies its custom kinds for a moment, so ask a few times.
        if absent and self._pause >= _LONGEST_PAUSE:
            for name in tuple(self._known):
                self._delete(*name)
        return max(error.retry_after, self._next_pause())

    def _next_pause(self) -> float:
        pause, self._pause = self._pause, min(2 * self._pause, _LONGEST_PAUSE)
        return pause * random.uniform(0.5, 1)

    def _cancel_lapse(self) -> None:
        if self._lapse:
            self._lapse.cancel()
            self._lapse = None

    def _set_current(self, current: bool) -> None:
        self._cancel_lapse()
        if self.current and not current:
            self._stale_since = time.monotonic()
        self.current = current
        if current:
            self.heard = time.monotonic()
        self._consumer.flush()


def decoded(answer: bytes, fields: type[Item]) -> Item:
    """One object that was asked for by name, read as leniently as a watch reads it."""
    return msgspec.convert(_plain(answer), fields)


def _plain(raw: msgspec.Raw | bytes) -> Any:
    return without_nulls(msgspec.json.decode(shallow(bytes(raw))))


def _number(identity: Identity | None) -> int:
    """The resource version as a number, or 0. Versions of one kind can be compared so."""
    return (
        int(identity.resource_version) if identity and identity.resource_version.isdecimal() else 0
    )
