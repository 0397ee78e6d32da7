"""Puts queries to Prometheus's HTTP API, each bounded in time and size."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import aiohttp
import msgspec
from msgspec import Struct

from gangline.errors import GanglineError, InputError
from gangline.kube.addresses import is_http_url
from gangline.kube.proxies import proxy_for

_MOST_SECONDS = 10
_MOST_BYTES = 32 * 2**20


class Source(NamedTuple):
    """Where Prometheus is, and how far apart its samples of a GPU may be."""

    url: str
    token: Path | None = None
    authority: Path | None = None
    window: float = 120.0

    def checked(self) -> "Source":
        """Raises InputError unless it can be used. No message has the URL, or its password."""
        if not is_http_url(self.url) or set(self.url) & set("?#"):
            raise InputError("--prometheus is no URL; write it like http://prometheus:9090/prefix")
        if self.token and "@" in urlsplit(self.url).netloc:
            raise InputError("give Prometheus either a password in its URL or a token, not both")
        return self


class NoAnswerError(GanglineError):
    """Prometheus cannot be reached, or did not answer the query."""


class Series(Struct, gc=False):
    """One series of an answer. Only a range query's has `values`: pairs of a time and a figure."""

    metric: dict[str, str]
    values: list[tuple[float, str]] = []


class _Data(Struct):
    """The `data` of an answer."""

    result: list[Series]


class _Answer(Struct):
    """The body of an answer."""

    data: _Data


class Prometheus:
    """An open connection to Prometheus. Its methods raise NoAnswerError."""

    def __init__(self, http: aiohttp.ClientSession, url: str) -> None:
        self._http, self._url = http, url.rstrip("/")

    async def at(self, query: str, time: float) -> list[Series]:
        return await self._ask("query", {"query": query, "time": time})

    async def between(self, query: str, start: int, end: int, step: int) -> list[Series]:
        fields = {"query": query, "start": start, "end": end, "step": step}
        return await self._ask("query_range", fields)

    async def _ask(self, route: str, fields: Mapping[str, object]) -> list[Series]:
        url, form = f"{self._url}/api/v1/{route}", {**fields, "timeout": _MOST_SECONDS}
        body = bytearray()
        try:
            async with self._http.post(url, data=form, allow_redirects=False) as response:
                async for piece in response.content.iter_any():
                    body += piece
                    if len(body) > _MOST_BYTES:
                        raise NoAnswerError(f"its answer is over {_MOST_BYTES >> 20} MiB")
            if response.status != HTTPStatus.OK:
                words = body[:200].decode(errors="replace")
                raise NoAnswerError(f"it answers with status {response.status}: {words!r}")
            return (await asyncio.to_thread(msgspec.json.decode, body, type=_Answer)).data.result
        except TimeoutError as error:
            raise NoAnswerError(f"it takes over {_MOST_SECONDS} s") from error
        except (aiohttp.InvalidURL, aiohttp.ClientResponseError) as error:  # These quote URLs.
            raise NoAnswerError(f"the request fails with {type(error).__name__}") from error
        except (aiohttp.ClientError, ValueError, RecursionError) as error:
            raise NoAnswerError(str(error)) from error


@asynccontextmanager
async def connected(source: Source) -> AsyncIterator[Prometheus]:
    """The token and the authority are read each time, since a kubelet replaces such files."""
    try:
        headers, tls = await asyncio.to_thread(_credentials, source)
    except (OSError, UnicodeError) as error:
        raise NoAnswerError(f"its token or its authority cannot be read: {error}") from error
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=tls or True),
        headers=headers,
        proxy=proxy_for(source.url),
        timeout=aiohttp.ClientTimeout(total=_MOST_SECONDS),
    ) as http:
        yield Prometheus(http, source.url)


def _credentials(source: Source) -> tuple[dict[str, str], ssl.SSLContext | None]:
    token = source.token.read_text().strip() if source.token else ""
    tls = ssl.create_default_context(cafile=source.authority) if source.authority else None
    return {"Authorization": f"Bearer {token}"} if token else {}, tls
