"""Requests to the API server."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, suppress
from http import HTTPStatus
from typing import Self
from urllib.parse import urlsplit

import aiohttp
import msgspec

from gangline.errors import GanglineError
from gangline.kube.credentials import Credentials
from gangline.kube.http.connection import Connection
from gangline.kube.http.dial import CONNECT_SECONDS, USER_AGENT
from gangline.kube.http.pool import Pool
from gangline.kube.http.request import Request
from gangline.kube.http.response import Response
from gangline.kube.proxies import proxy_for

APPLY_PATCH = "application/apply-patch+yaml"
JSON_PATCH = "application/json-patch+json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"

_FIRST_REFUSAL = int(HTTPStatus.MULTIPLE_CHOICES)
_FIRST_CONTACT_SECONDS = 8.0
_THROTTLED_TRIES = 5
_LONGEST_RETRY_AFTER = 30.0

# A stream is busy once it has run for `_BUSY_SECONDS` with no gap of `_GAP_SECONDS`.
_GAP_SECONDS = 0.025
_BUSY_SECONDS = 0.5
_GATHER_SECONDS = 0.05
_LARGE_BURST = 2**18


class ApiError(GanglineError):
    """The API server's refusal. Status 0 means no answer, so a write may still have landed."""

    def __init__(
        self,
        status: int,
        message: str,
        retry_after: float = 0.0,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after
        self.headers = headers or {}

    @property
    def transient(self) -> bool:
        return self.status in (0, 401, 408) or self.is_servers_trouble

    @property
    def is_namespace_ending(self) -> bool:
        """Whether nothing can be made in the namespace, since that is being deleted."""
        return self.status == HTTPStatus.FORBIDDEN and "because it is being terminated" in str(self)

    @property
    def is_servers_trouble(self) -> bool:
        """Whether the server answered that it is too busy, or has failed."""
        return self.status == HTTPStatus.TOO_MANY_REQUESTS or self.status >= 500


class Status(msgspec.Struct):
    """The Kubernetes Status object, in which the API server explains an error."""

    code: int = 0
    message: str = ""


class Client:
    """Sends requests to one API server, and renews its credentials. Use it with `async with`."""

    def __init__(
        self,
        login: Callable[[], Credentials],
        *,
        patience: float = 30.0,
        guard: Callable[[], None] | None = None,
    ) -> None:
        """`patience` is how many seconds of silence mean that a connection is dead.

        `guard` is called just before each write is sent, and raises ApiError to prevent it.
        """
        self.guard = guard
        self.patience = patience
        self._login = login
        self._credentials: Credentials | None = None
        self._renewing = asyncio.Lock()
        # A connection keeps the TLS buffers of its largest burst. In a single pool, a busy watch
        # would take every connection in turn, and swell them all.
        self._requests, self._streams = Pool(patience), Pool(patience)
        self._closing = AsyncExitStack()

    async def __aenter__(self) -> Self:
        await self._renew(None)
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._requests.close()
        self._streams.close()
        await self._closing.aclose()
        await asyncio.sleep(0)  # The loop closes the sockets.

    @property
    def credentials(self) -> Credentials:
        assert self._credentials
        return self._credentials

    @property
    def server(self) -> str:
        return self._credentials.server if self._credentials else ""

    async def get(self, path: str, params: Mapping[str, str] | None = None) -> bytes:
        return await self.request("GET", path, params=params)

    async def post(self, path: str, body: object) -> bytes:
        return await self.request("POST", path, body)

    async def patch(self, path: str, body: object, content_type: str = MERGE_PATCH) -> bytes:
        return await self.request("PATCH", path, body, content_type)

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        content_type: str = "application/json",
        params: Mapping[str, str] | None = None,
        *,
        waits: bool = True,
        headers: Mapping[str, str] | None = None,
    ) -> bytes:
        """Send a request, and return the body of the answer. Raises ApiError.

        Without `waits` a 429 is not retried, since that is how a disruption budget refuses.
        """
        data = b"" if body is None else msgspec.json.encode(body)
        headers = {"Content-Type": content_type, **(headers or {})}
        request = Request(method, path, params, headers, data)
        try:
            connection = await self._open(self._requests, request, self.patience, waits)
            return await _body(self._requests, connection)
        except OSError as error:
            raise self._unreachable(error) from error

    async def lines(
        self,
        path: str,
        params: Mapping[str, str],
        *,
        may_be_silent: bool = False,
        waits: bool = True,
    ) -> AsyncGenerator[list[bytes]]:
        """Yield an empty list once connected, then the whole lines that have come."""
        patience = math.inf if may_be_silent else self.patience
        request = Request("GET", path, params, {})
        try:
            connection = await self._open(self._streams, request, patience, waits)
            try:
                yield []
                rest = b""
                async for chunk in _gathered(connection):
                    *lines, rest = (rest + chunk).split(b"\n")
                    yield [line for line in lines if line]
                if rest and may_be_silent:  # A log's last line may have no end.
                    yield [rest]
            finally:
                self._streams.release(connection)
        except OSError as error:
            raise self._unreachable(error) from error

    async def channels(
        self, path: str, params: list[tuple[str, str]]
    ) -> aiohttp.ClientWebSocketResponse:
        """The streams of a process in a container. Each message begins with its stream's number."""
        credentials = self.credentials
        session = aiohttp.ClientSession(
            headers={"User-Agent": USER_AGENT},
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=self.patience),
        )
        self._closing.push_async_callback(session.close)
        try:
            return await session.ws_connect(
                credentials.server + path,
                params=params,
                protocols=("v5.channel.k8s.io", "v4.channel.k8s.io"),
                headers=credentials.identity,
                ssl=credentials.tls,
                server_hostname=credentials.server_name,
                proxy=credentials.proxy,
                heartbeat=self.patience,
            )
        except aiohttp.ClientResponseError as error:  # Its own words may hold a proxy's password.
            raise ApiError(
                error.status, f"the connection was refused with status {error.status}"
            ) from error
        except (aiohttp.ClientError, OSError) as error:
            raise self._unreachable(error) from error

    async def _open(
        self, pool: Pool, request: Request, patience: float, waits: bool = True
    ) -> Connection:
        """Send a request, retrying what the server did not act on: a 401 once, and a 429."""
        changes_nothing = request.method == "GET" or "dryRun" in (request.params or ())
        guard = None if changes_nothing else self.guard
        renewed, tries = False, 0
        while True:
            credentials = self._credentials
            if not credentials or credentials.renew_at <= time.time():
                credentials = await self._renew(credentials)
            signed = request.signed(credentials.identity)
            connection = await pool.send(credentials.route, signed, patience, guard)
            response = connection.response
            if response.status < _FIRST_REFUSAL:
                return connection
            error = _refusal(response, await _body(pool, connection))
            tries += 1
            if error.status == HTTPStatus.UNAUTHORIZED and not renewed:
                await self._renew(credentials)
                renewed = True
            elif (
                error.status == HTTPStatus.TOO_MANY_REQUESTS and waits and tries < _THROTTLED_TRIES
            ):
                await asyncio.sleep(error.retry_after or 0.25 * tries)
            else:
                raise error

    async def _renew(self, stale: Credentials | None) -> Credentials:
        async with self._renewing:
            if not self._credentials or self._credentials is stale:
                try:
                    self._credentials = await asyncio.to_thread(self._login)
                except GanglineError as error:
                    if not stale:
                        raise
                    raise ApiError(HTTPStatus.UNAUTHORIZED, str(error)) from error
            return self._credentials

    def _unreachable(self, error: Exception) -> ApiError:
        cause = getattr(error, "os_error", error)
        detail = "no answer" if isinstance(error, TimeoutError) else str(cause) or repr(cause)
        return ApiError(0, f"cannot reach the API server at {self.server}: {detail}")


async def _gathered(connection: Connection) -> AsyncIterator[bytes]:
    """The body of a stream: at once while it is calm, and in larger bursts while it is busy.

    Events cost far less in a burst, which wakes the process, warms its caches and asks for a pass
    only once.
    """
    calm_at = asked_at = time.monotonic()
    while burst := await connection.read_some():
        now = time.monotonic()
        if now - asked_at > _GAP_SECONDS:
            calm_at = now
        yield burst
        if now - calm_at > _BUSY_SECONDS and len(burst) < _LARGE_BURST:
            await asyncio.sleep(_GATHER_SECONDS)
        asked_at = time.monotonic()


async def _body(pool: Pool, connection: Connection) -> bytes:
    try:
        return await connection.read()
    finally:
        pool.release(connection)


def _refusal(response: Response, body: bytes) -> ApiError:
    message = (body[:200].strip() or response.reason).decode(errors="replace")
    with suppress(msgspec.DecodeError):
        message = msgspec.json.decode(body, type=Status).message or message
    headers = response.headers
    wait = headers.get("Retry-After", "")
    seconds = min(float(wait), _LONGEST_RETRY_AFTER) if wait.isdecimal() else 0.0
    return ApiError(response.status, message, seconds, headers)


async def first_contact(client: Client) -> None:
    """Fail early if the API server is not there, or refuses us. Later outages are waited out."""
    advice = "check --kubeconfig and --context"
    if (proxy := client.credentials.proxy) and proxy == proxy_for(client.server):
        advice += f", or add {urlsplit(client.server).hostname} to NO_PROXY"
    try:
        async with asyncio.timeout(_FIRST_CONTACT_SECONDS):
            await client.get("/api")
    except TimeoutError:
        raise GanglineError(
            f"the API server at {client.server} does not answer; {advice}"
        ) from None
    except ApiError as error:
        if error.status in (0, 401, 403):
            refusal = f"the API server at {client.server} refused us: " if error.status else ""
            raise GanglineError(f"{refusal}{error}; {advice}") from error
