"""`serve`'s HTTP server: probes, metrics, the API and the dashboard."""

import asyncio
import logging
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from ssl import SSLContext
from typing import NamedTuple

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client.aiohttp import make_aiohttp_handler

from gangline.dialects.native.server_address import KEY_VARIABLE
from gangline.errors import GanglineError
from gangline.kube.addresses import is_loopback
from gangline.kube.certificates import tls_in
from gangline.kube.client import Client
from gangline.live.process import faults, metrics
from gangline.live.serve import Service
from gangline.web.access import Authorizer
from gangline.web.api import Api
from gangline.web.oracle import Oracle
from gangline.web.stories import story_routes

log = logging.getLogger(__name__)

DEFAULT_ADDRESS = ("127.0.0.1", 8642)

# If measuring takes longer, a scrape gets the last figures.
_SCRAPE_SECONDS = 2.0
_STATIC = Path(__file__).with_name("static")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class Secure(NamedTuple):
    """A second listener, over https, for callers whose tokens cross a network."""

    address: tuple[str, int]
    certificates: Path


@asynccontextmanager
async def site(
    address: tuple[str, int] | None,
    secure: Secure | None,
    service: Service,
    client: Client,
    history: Path | None = None,
) -> AsyncIterator[str]:
    """Serve HTTP while the block runs, and yield the URL."""
    given = os.environ.get(KEY_VARIABLE)
    key = given or (
        secrets.token_urlsafe(16) if is_loopback((address or DEFAULT_ADDRESS)[0]) else None
    )
    runner = web.AppRunner(
        _application(service, Authorizer(client, key), history), access_log=None, shutdown_timeout=1
    )
    await runner.setup()
    try:
        url = await _listen(runner, address)
        if secure:
            await _listen(runner, secure.address, tls_in(secure.certificates)[0])
        log.info("the dashboard is at %s/%s", url, f"#key={key}" if key and not given else "")
        yield url
    finally:
        await runner.cleanup()


def _application(service: Service, authorizer: Authorizer, history: Path | None) -> web.Application:
    oracle = Oracle(service)
    export = make_aiohttp_handler(metrics.REGISTRY)
    measuring: asyncio.Task[None] | None = None

    async def measure() -> None:
        with suppress(GanglineError):
            if not service.stands_by:
                metrics.show(await oracle.ask(metrics.measure, keep_as="metrics"))

    async def healthz(request: web.Request) -> web.Response:
        if stalled := service.stalled():
            return web.Response(status=503, text=f"no progress in {', '.join(stalled)}\n")
        return web.Response(text="ok\n")

    async def readyz(request: web.Request) -> web.Response:
        if service.ready:
            return web.Response(text="ok\n")
        return web.Response(status=503, text="waiting for the API server\n")

    async def show_metrics(request: web.Request) -> web.StreamResponse:
        nonlocal measuring
        if request.secure:  # The https address is open to every user, and metrics name queues.
            raise web.HTTPNotFound
        if not measuring or measuring.done():
            measuring = asyncio.create_task(measure())
        await asyncio.wait([measuring], timeout=_SCRAPE_SECONDS)
        return await export(request)

    async def page(request: web.Request) -> web.FileResponse:
        return web.FileResponse(_STATIC / "index.html")

    async def protect(request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS)

    app = web.Application(middlewares=[_contain])
    app.on_response_prepare.append(protect)
    app.add_routes(
        [
            *story_routes(service, authorizer),
            web.get("/healthz", healthz),
            web.get("/readyz", readyz),
            web.get("/metrics", show_metrics),
            *Api(service, oracle, authorizer, history).routes(),
            web.get("/", page),
            web.static("/static", _STATIC),
        ]
    )
    return app


@web.middleware
async def _contain(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except (web.HTTPException, ConnectionError):
        raise
    except Exception as error:
        faults.report("api", "one request", error)
        problem = f"an internal error ({type(error).__name__}), which the scheduler has logged"
        raise web.HTTPInternalServerError(text=problem) from error


async def _listen(
    runner: web.AppRunner, address: tuple[str, int] | None, tls: SSLContext | None = None
) -> str:
    try:
        await web.TCPSite(runner, *(address or DEFAULT_ADDRESS), ssl_context=tls).start()
    except OSError as error:
        if address:
            raise GanglineError(
                f"cannot listen on {address[0]}:{address[1]}: {error.strerror}; change --listen"
            ) from error
        await web.TCPSite(runner, DEFAULT_ADDRESS[0], 0).start()
    host, port, *_ = runner.addresses[0]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
