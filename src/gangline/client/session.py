"""A connection to a cluster, and to its `serve` if one can be found."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing, suppress
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple, TypeVar

import aiohttp
import msgspec

from gangline.client.spec import checked_name
from gangline.dialects.core.objects import ConfigMapObject
from gangline.dialects.native import server_address
from gangline.dialects.native.server_address import TOKEN_HEADER, ServerAddress
from gangline.errors import GanglineError, InputError, NotFoundError, first_error
from gangline.kube.addresses import is_local
from gangline.kube.client import ApiError, Client, first_contact
from gangline.kube.credentials import Login
from gangline.kube.proxies import proxy_for
from gangline.live.watch.snapshot import Survey, survey
from gangline.views.why import NO_SUCH_JOB_HEADER

_Answer = TypeVar("_Answer")
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=3, total=120)
_TOKEN_SECONDS = 600


class Unanswered(GanglineError):
    """One source of an answer, `serve` or a listing, is out of reach. Another may still work."""


class Access(NamedTuple):
    """Which cluster, namespace and `serve` to use. None leaves the choice to the defaults."""

    kubeconfig: Path | None = None
    context: str | None = None
    namespace: str | None = None
    server: str | None = None
    state_namespace: str | None = None


class _Token(msgspec.Struct):
    """A TokenRequest's `status`."""

    token: str


class _TokenRequest(msgspec.Struct):
    """The API server's answer to a request for a service account's token."""

    status: _Token


class Session:
    """An open connection to a cluster, with the namespace and the server address to use."""

    def __init__(
        self, client: Client, namespace: str, found: ServerAddress, *, insists: bool
    ) -> None:
        """With `insists`, a `serve` that does not answer is an error, and nothing else is tried."""
        self.client, self.namespace, self.server_address = client, namespace, found
        self.access = Access()
        """The flags that the user gave, which any command that they are told to run needs too."""
        self._insists = insists

    async def survey(self) -> Survey:
        """List the whole cluster once. Raises Unanswered if the user may not."""
        try:
            return await survey(self.client, self.server_address.state_namespace)
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            raise Unanswered(f"this needs rights to read the whole cluster: {error}") from error

    async def ask(
        self,
        route: str,
        kind: type[_Answer],
        params: Mapping[str, str] | None = None,
        body: object = None,
    ) -> _Answer:
        """Ask a route of `serve`'s API, and decode its answer. With a `body` it is a POST."""
        if not (server := self.server_address.server.rstrip("/")):
            raise Unanswered("no `gangline serve` is known; give its address with --server")
        try:
            answer = await self._send(f"{server}/api/v1/{route}", params, body)
            return msgspec.json.decode(answer, type=kind)
        except ApiError as error:
            if error.status == HTTPStatus.BAD_REQUEST:
                raise InputError(str(error)) from error
            if error.status == HTTPStatus.NOT_FOUND and NO_SUCH_JOB_HEADER in error.headers:
                raise NotFoundError(str(error)) from error
            problem = str(error)
        except aiohttp.ClientHttpProxyError as error:  # Its own words may hold a password.
            problem = f"the proxy refused with status {error.status}"
        except (aiohttp.ClientError, TimeoutError, msgspec.DecodeError) as error:
            problem = str(error) or "it takes too long"
        failure = GanglineError if self._insists else Unanswered
        raise failure(f"`gangline serve` at {server} gives no answer: {problem}")

    async def _send(self, url: str, params: Mapping[str, str] | None, body: object) -> bytes:
        method = "GET" if body is None else "POST"
        if not url.startswith(("/", "https://")) and not is_local(url):
            raise ApiError(0, "a token is sent only over https, or to this machine")
        headers = {TOKEN_HEADER: await self._token()}
        if url.startswith("/"):
            return await self.client.request(method, url, body, params=params, headers=headers)
        async with (
            aiohttp.ClientSession(timeout=_TIMEOUT, proxy=proxy_for(url)) as http,
            http.request(
                method, url, params=params, json=body, headers=headers, allow_redirects=False
            ) as response,
        ):
            if response.status != HTTPStatus.OK:
                text = await response.text(errors="replace")
                raise ApiError(response.status, text[:300], headers=response.headers)
            return await response.read()

    async def _token(self) -> str:
        """A token for `serve`: the user's own or, with only a certificate, a new one.

        The new one is of the service account `gangline` in the namespace.
        """
        own = self.client.credentials.authorization or ""
        if own.startswith("Bearer "):
            return own.removeprefix("Bearer ")
        path = f"/api/v1/namespaces/{self.namespace}/serviceaccounts/gangline/token"
        made = await self.client.post(path, {"spec": {"expirationSeconds": _TOKEN_SECONDS}})
        return msgspec.json.decode(made, type=_TokenRequest).status.token


@asynccontextmanager
async def connected(access: Access) -> AsyncIterator[Session]:
    if access.server and not access.server.startswith(("/", "http://", "https://")):
        raise InputError(f"--server is {access.server!r}; write it like http://127.0.0.1:8642")
    login = Login(access.kubeconfig, access.context)
    async with Client(login.load) as client:
        await first_contact(client)
        found = ServerAddress()
        with suppress(ApiError, msgspec.DecodeError):
            body = await client.get(f"{server_address.COLLECTION}/{server_address.NAME}")
            found = ServerAddress.read(msgspec.json.decode(body, type=ConfigMapObject).data)
        if is_local(found.server) and not is_local(client.server):
            found = found._replace(server="")  # The address is another machine's loopback.
        found = ServerAddress(
            access.server or found.server, access.state_namespace or found.state_namespace
        )
        namespace = checked_name(access.namespace or login.namespace, "the namespace")
        session = Session(client, namespace, found, insists=bool(access.server))
        session.access = access
        yield session


def run_in(access: Access, work: Callable[[Session], Awaitable[_Answer]]) -> _Answer:
    """Connect, and block until `work` is done. This also works inside a notebook's event loop."""

    async def run() -> _Answer:
        try:
            async with connected(access) as session:
                return await work(session)
        except ExceptionGroup as errors:
            raise first_error(errors) from None

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        return _in_thread(run())
    return asyncio.run(run())


def _in_thread(work: Coroutine[None, None, _Answer]) -> _Answer:
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)
    with closing(loop), ThreadPoolExecutor(1) as pool:
        try:
            return pool.submit(loop.run_until_complete, task).result()
        finally:
            loop.call_soon_threadsafe(task.cancel)  # Or the task would outlive an interrupt.
