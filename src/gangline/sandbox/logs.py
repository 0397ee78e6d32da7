"""The kubelet endpoint behind `kubectl logs`. Every line says that it is fake."""

import ssl
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from aiohttp import web

from gangline.dialects.core.objects import timestamp
from gangline.kube.addresses import LOOPBACK
from gangline.sandbox.kubelet import Kubelet


@asynccontextmanager
async def serving_logs(kubelet: Kubelet, state: Path) -> AsyncIterator[int]:
    """Serve logs while the block runs, and yield the port. Callers need a sandbox certificate."""

    async def container_logs(request: web.Request) -> web.StreamResponse:
        namespace, name, container = request.match_info.values()
        if not (pod := kubelet.pods.get((namespace, name))):
            raise web.HTTPNotFound(text=f"no fake pod {namespace}/{name}")
        response = web.StreamResponse()

        async def say(text: str, when: float) -> None:
            stamp = f"{timestamp(when)} " if request.query.get("timestamps") == "true" else ""
            await response.write(f"{stamp}[fake] {text}\n".encode())

        with suppress(ConnectionError):
            await response.prepare(request)
            node = pod.item.spec.node_name
            began = pod.started or time.time()
            await say(f"{container} is on {node}, a fake node: no container really runs", began)
            if request.query.get("follow") == "true":
                await pod.ended.wait()
            if pod.outcome:
                await say(pod.outcome, time.time())
        return response

    async def refuse(request: web.Request) -> web.StreamResponse:
        raise web.HTTPBadRequest(text="this is a fake node: it runs no container to connect to")

    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=state / "ca.crt")
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_cert_chain(state / "server.crt", state / "server.key")
    app = web.Application()
    app.router.add_get("/containerLogs/{namespace}/{name}/{container}", container_logs)
    app.router.add_route("*", "/{anything:.*}", refuse)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True)
    await runner.setup()
    try:
        await web.TCPSite(runner, LOOPBACK, 0, ssl_context=tls).start()
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()
