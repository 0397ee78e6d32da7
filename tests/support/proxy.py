"""Stands between a scheduler and the real API server, and goes wrong when it is told to."""

import asyncio
import json
import threading
from collections import deque
from contextlib import suppress

import aiohttp
import yaml
from aiohttp import web

from gangline.kube.credentials import Login

_GONE = (
    json.dumps({"type": "ERROR", "object": {"code": 410, "message": "too old"}}).encode() + b"\n"
)


class Proxy:
    def __init__(self, cluster, kubeconfig):
        self.kubeconfig = kubeconfig
        self.refusals = deque()
        """For the next requests: a status, and whether the request lands all the same."""
        self.on_write = lambda method, path, body: None
        """It may return a threading.Event, until which the write is held back."""
        self.hides = lambda line: False
        self._credentials = Login(cluster.folder.kubeconfig).load()
        self._watches = {}
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        port = asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        config = yaml.safe_load(cluster.folder.kubeconfig.read_text())
        config["clusters"][0]["cluster"] = {"server": f"http://127.0.0.1:{port}"}
        config["users"][0]["user"] = {"token": "unused"}
        kubeconfig.write_text(yaml.safe_dump(config))

    def drop_watches(self, *, expired=False):
        for upstream in list(self._watches):
            self._watches[upstream] = expired
            self._loop.call_soon_threadsafe(upstream.close)

    def close(self):
        asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)

    async def _stop(self):
        await self._session.close()
        await self._runner.cleanup()
        handlers = asyncio.all_tasks() - {asyncio.current_task()}
        for handler in handlers:
            handler.cancel()
        await asyncio.gather(*handlers, return_exceptions=True)

    async def _start(self):
        connector = aiohttp.TCPConnector(limit=0, ssl=self._credentials.tls)
        self._session = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout())
        self._runner = web.ServerRunner(
            web.Server(self._pass_on, access_log=None), shutdown_timeout=0.1
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        return self._runner.addresses[0][1]

    async def _pass_on(self, request):
        status, lands = self.refusals.popleft() if self.refusals else (0, True)
        with suppress(aiohttp.ClientError, ConnectionError):
            body = await request.read()
            held = request.method != "GET" and self.on_write(request.method, request.path, body)
            while held and not held.is_set():
                await asyncio.sleep(0.02)
            if lands:
                headers = {
                    k: v for k, v in request.headers.items() if k in ("Accept", "Content-Type")
                }
                url = self._credentials.server + request.path_qs
                async with self._session.request(
                    request.method, url, data=body, headers=headers
                ) as upstream:
                    if not status and "watch" in request.query and upstream.ok:
                        return await self._stream(request, upstream)
                    if not status:
                        return web.Response(status=upstream.status, body=await upstream.read())
        return web.Response(status=status or 502, text="an injected fault")

    async def _stream(self, request, upstream):
        response, rest = web.StreamResponse(), b""
        await response.prepare(request)
        self._watches[upstream] = False
        try:
            async for chunk in upstream.content.iter_any():
                *lines, rest = (rest + chunk).split(b"\n")
                await response.write(
                    b"".join(line + b"\n" for line in lines if not self.hides(line))
                )
        except (aiohttp.ClientError, ConnectionError):
            with suppress(ConnectionError):
                await response.write(_GONE if self._watches[upstream] else b'{"type": "MODI')
            if request.transport and not self._watches[upstream]:
                request.transport.close()
        finally:
            del self._watches[upstream]
        return response
