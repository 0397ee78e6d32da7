"""DCGM's metrics for the fake cards."""

import math
import random
import re
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, suppress

from aiohttp import web
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gangline.dialects.fake.activity import idle_after, utilisation
from gangline.dialects.fake.gpus import FakeGpus, Unit
from gangline.dialects.pods.uptime import up_since
from gangline.errors import GanglineError, InputError
from gangline.kube.addresses import LOOPBACK
from gangline.sandbox.cards import Use

_Usage = Callable[[], Iterable[tuple[FakeGpus, list[Use]]]]

_FALLEN_OFF_THE_BUS = 79
_METRICS = {
    "DCGM_FI_DEV_GPU_UTIL": "Fake: the percentage of the time in use.",
    "DCGM_FI_DEV_FB_USED": "Fake: the MiB in use.",
    "DCGM_FI_DEV_FB_FREE": "Fake: the MiB that are free.",
    "DCGM_FI_DEV_XID_ERRORS": "Fake: the last error, or 0.",
    "DCGM_FI_PROF_GR_ENGINE_ACTIVE": "Fake: the part of the time in use, from 0 to 1.",
}


@asynccontextmanager
async def exporting(usage: _Usage, host: str, port: int = 0) -> AsyncIterator[str]:
    """Serve the metrics while the block runs, and yield their URL."""
    registry = CollectorRegistry()
    registry.register(_Dcgm(usage))

    async def metrics(request: web.Request) -> web.Response:
        return web.Response(body=generate_latest(registry), content_type="text/plain")

    app = web.Application()
    app.router.add_get("/metrics", metrics)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise GanglineError(f"cannot listen on {host}:{port}: {error.strerror}") from error
        yield f"http://{host or LOOPBACK}:{runner.addresses[0][1]}/metrics"
    finally:
        await runner.cleanup()


class _Dcgm(Collector):
    """Works out dcgm-exporter's gauges at each scrape, from who uses each fake card."""

    def __init__(self, usage: _Usage) -> None:
        self._usage = usage

    def collect(self) -> list[Metric]:
        families: list[Metric] = [GaugeMetricFamily(*each) for each in _METRICS.items()]
        for gpus, uses in self._usage():
            for labels, values in _series(gpus, uses):
                for family, value in zip(families, values, strict=True):
                    family.add_sample(family.name, labels, value)
        return families


def _series(gpus: FakeGpus, uses: list[Use]) -> Iterator[tuple[dict[str, str], tuple[float, ...]]]:
    """A node's series, as labels and values: one for each container on a card, or on none.

    All of a card's series have the whole card's values.
    """
    by_unit: defaultdict[Unit, list[Use]] = defaultdict(list)
    for use in uses:
        by_unit[use.unit].append(use)
    for unit in dict.fromkeys(gpus.units):
        card, own = unit.card, by_unit[unit]
        labels = {"gpu": str(card), "UUID": gpus.uuid(card), "device": f"nvidia{card}"}
        labels |= {"modelName": gpus.model, "Hostname": gpus.node}
        mib = gpus.mib
        if size := re.search(r"\.([0-9]+)gb", unit.profile):
            labels |= {"GPU_I_PROFILE": unit.profile, "GPU_I_ID": str(unit.instance)}
            mib = 1024 * int(size[1])
        busy = sum(map(_utilisation, {use.pod.metadata.uid: use for use in own}.values()))
        used = round(mib * min(1, sum(use.part for use in own)))
        xid = _FALLEN_OFF_THE_BUS if card in gpus.failed else 0
        values = min(100, busy), used, mib - used, xid, min(100, busy) / 100
        users = {(u.pod.metadata.namespace, u.pod.metadata.name, u.container) for u in own}
        for user in sorted(users) or [("", "", "")]:
            yield labels | dict(zip(("namespace", "pod", "container"), user, strict=True)), values


def _utilisation(use: Use) -> int:
    """The percentage at which the pod works now."""
    pod = use.pod
    if pod.status.phase != "Running":
        return 0
    with suppress(InputError):  # A pod with an unreadable annotation stays busy.
        after = idle_after(pod.metadata.annotations)
        if after < math.inf and time.time() >= up_since(pod) + after:
            return 0
    return random.choice(utilisation(pod.metadata.annotations))
