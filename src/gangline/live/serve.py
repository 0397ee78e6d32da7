"""The `serve` process: the scheduler, its HTTP endpoints, and a clean stop."""

import asyncio
import gc
import logging
import signal
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

from aiohttp import web
from prometheus_client.aiohttp import make_aiohttp_handler

from gangline.errors import GanglineError, first_error
from gangline.kube.client import ApiError, Client
from gangline.kube.credentials import Login
from gangline.live import metrics
from gangline.live.notebook import Notebook, Settings
from gangline.live.scheduler import Scheduler
from gangline.live.webhook import Route

log = logging.getLogger(__name__)

DEFAULT_ADDRESS = ("127.0.0.1", 8642)
_FIRST_CONTACT_SECONDS = 8.0
_LOOPBACK_HOSTS = ("127.0.0.1", "::1", "localhost")


async def serve(
    login: Login,
    settings: Settings,
    address: tuple[str, int] | None,
    state_namespace: str,
    route: Route | None,
) -> None:
    relax_garbage_collector()
    async with Client(login.load) as client:
        await first_contact(client)
        if route and route.is_local and urlsplit(client.server).hostname not in _LOOPBACK_HOSTS:
            log.info(
                "there is no webhook, which Kueue's and YuniKorn's jobs need; see docs/serve.md"
            )
            route = None
        scheduler = Scheduler(client, settings, Notebook(client, state_namespace), route)
        async with _endpoints(scheduler, address) as url:
            names = ", ".join(settings.scheduler_names)
            log.info("serving as %s; health and metrics are at %s", names, url)
            await _run_until_signalled(scheduler)


def relax_garbage_collector() -> None:
    """The heap is large, long-lived and nearly free of cycles, so look at all of it rarely."""
    gc.set_threshold(10_000, 2, 100)


async def first_contact(client: Client) -> None:
    """Later outages are waited out, but a cluster that was never there is a mistake."""
    try:
        async with asyncio.timeout(_FIRST_CONTACT_SECONDS):
            await client.get("/api")
    except TimeoutError:
        raise GanglineError(
            f"the API server at {client.server} does not answer; check --kubeconfig and --context"
        ) from None
    except ApiError as error:
        if error.status in (0, 401, 403):
            refusal = f"the API server at {client.server} refused us: " if error.status else ""
            raise GanglineError(f"{refusal}{error}; check --kubeconfig and --context") from error


async def _run_until_signalled(scheduler: Scheduler) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    try:
        async with asyncio.TaskGroup() as group:
            running = group.create_task(scheduler.run())
            await stop.wait()
            await scheduler.drain()
            running.cancel()
    except* GanglineError as errors:
        error = first_error(errors)
        hint = "; docs/serve.md lists the rights that it needs" * isinstance(error, ApiError)
        raise GanglineError(f"{error}{hint}") from None


@asynccontextmanager
async def _endpoints(scheduler: Scheduler, address: tuple[str, int] | None) -> AsyncIterator[str]:
    export = make_aiohttp_handler(metrics.REGISTRY)

    async def healthz(request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(request: web.Request) -> web.Response:
        if scheduler.ready:
            return web.Response(text="ok\n")
        return web.Response(status=503, text="waiting for the API server\n")

    async def show_metrics(request: web.Request) -> web.StreamResponse:
        metrics.WAITING.clear()
        for code, gangs in Counter(r.code for r in scheduler.engine.reasons().values()).items():
            metrics.WAITING.labels(code).set(gangs)
        return await export(request)

    app = web.Application()
    app.add_routes(
        [
            web.get("/healthz", healthz),
            web.get("/readyz", readyz),
            web.get("/metrics", show_metrics),
        ]
    )
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, *(address or DEFAULT_ADDRESS)).start()
        except OSError as error:
            if address:
                raise GanglineError(
                    f"cannot listen on {address[0]}:{address[1]}: {error.strerror}; change --listen"
                ) from error
            await web.TCPSite(runner, DEFAULT_ADDRESS[0], 0).start()
        host, port, *_ = runner.addresses[0]
        yield f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    finally:
        await runner.cleanup()
