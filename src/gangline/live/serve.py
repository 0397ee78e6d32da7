"""The `serve` process: a scheduler or its shadow, a site in front of it, and a clean stop."""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

from gangline.errors import GanglineError, first_error
from gangline.kube.addresses import is_local
from gangline.kube.client import ApiError, Client, first_contact
from gangline.kube.credentials import Login
from gangline.kube.lease import Elector
from gangline.live.idle.watcher import IdleWatcher
from gangline.live.options import ServeOptions
from gangline.live.persist.history import HistoryWriter
from gangline.live.process import heap
from gangline.live.scheduler import Scheduler
from gangline.live.shadow import Shadow
from gangline.live.watch.audit import StartOver

log = logging.getLogger(__name__)

Service = Scheduler | Shadow
Site = Callable[[Service, Client], AbstractAsyncContextManager[str]]
"""Runs the HTTP server for a service while the context is open, and yields the server's URL."""


async def serve(login: Login, options: ServeOptions, site: Site) -> None:
    heap.relax_collector()
    history_writer = (
        HistoryWriter(options.history, options.history_days) if options.history else None
    )
    async with Client(login.load) as client:
        await first_contact(client)
        service = _service(client, login, options, history_writer)
        async with site(service, client) as url:
            role = (
                "a shadow, which writes nothing"
                if options.shadow
                else ", ".join(options.settings.scheduler_names)
            )
            log.info("serving as %s; health and metrics are at %s", role, url)
            await _run_until_signalled(service)


def _service(
    client: Client, login: Login, options: ServeOptions, history_writer: HistoryWriter | None
) -> Service:
    if options.shadow:
        source = options.prometheus
        idle = IdleWatcher(source, options.state_namespace) if source else None
        return Shadow(client, options.settings, history_writer, idle, options.primer)
    route = options.route
    if route and route.is_local and not is_local(client.server):
        if route.verification:
            raise GanglineError("--verify-users needs --webhook-url or --webhook-service")
        log.info("there is no webhook, which Kueue's and YuniKorn's jobs need; see docs/serve.md")
        options = options._replace(route=None)
    elector = Elector(
        login.load, options.state_namespace, options.lease_name, options.lease_seconds
    )
    return Scheduler(client, options, elector, history_writer)


async def _run_until_signalled(service: Service) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    try:
        async with asyncio.TaskGroup() as group:
            running = group.create_task(service.run())
            await stop.wait()
            await service.drain()
            running.cancel()
    except* StartOver as reasons:
        log.warning("starting over: %s", first_error(reasons))
        os.execv(sys.executable, sys.orig_argv)
    except* GanglineError as errors:
        error = first_error(errors)
        hint = ""
        if isinstance(error, ApiError):
            hint = "; the chart's roles have the rights that it needs"
        raise GanglineError(f"{error}{hint}") from None
