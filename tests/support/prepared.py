"""`serve`'s real site in front of a cluster that is made of manifests, with no API server."""

import asyncio
import os
import threading
import time
from contextlib import AsyncExitStack, contextmanager
from unittest import mock

import msgspec

from gangline.dialects.core.objects import timestamp
from gangline.dialects.native.server_address import KEY_VARIABLE
from gangline.dialects.reader.reader import Reader
from gangline.dialects.registry import kind_of
from gangline.live.watch.cache import ClusterCache
from gangline.model.facts import Gang, GpusIdle
from gangline.records.snapshot import Snapshot
from gangline.views.view import View
from gangline.web import oracle
from gangline.web.site import site
from tests.support.manifests import node, pod

KEY = "the-key"
H100, A100 = "NVIDIA-H100-80GB-HBM3", "NVIDIA-A100-SXM4-80GB"


def machine(name, rack="rack-0", model=H100, **fields):
    return node(name, labels={"gangline.dev/rack": rack, "nvidia.com/gpu.product": model}, **fields)


def lone_job(path, queue, gpus=8, *, on=None, ago=3600, ran=None, exit_code=0, limit=None, user=""):
    """A job of one pod, submitted `ago`. It runs `on` a node, and has ended if it `ran` so long."""
    namespace, name = path.split("/")
    began = time.time() - ago
    notes = {"gangline.dev/time-limit": limit, "gangline.dev/user": user}
    notes |= {"gangline.dev/started": on and timestamp(began)}
    notes = {key: value for key, value in notes.items() if value}
    made = pod(name, gpus, labels={"gangline.dev/queue": queue}, annotations=notes)
    made["spec"]["restartPolicy"] = "Never"
    made["metadata"] |= {"namespace": namespace, "creationTimestamp": timestamp(began)}
    if on:
        made["spec"]["nodeName"], made["status"] = on, {"phase": "Running"}
    if ran is not None:
        end = {"exitCode": exit_code, "finishedAt": timestamp(began + ran)}
        statuses = [{"name": "main", "state": {"terminated": end}}]
        phase = "Failed" if exit_code else "Succeeded"
        made["status"] = {"phase": phase, "containerStatuses": statuses}
    return made


def view_of(*manifests, idle=(), past=(), foreign=False):
    """`idle` names the jobs that have idled for two hours. Estimates go by the `past` runs."""
    cache = ClusterCache(None, Reader(("gangline",)), ())
    for manifest in manifests:
        meta = manifest["metadata"]
        meta.setdefault("uid", f"{manifest['kind']}-{meta.get('namespace')}-{meta['name']}")
        kind = kind_of(manifest["apiVersion"], manifest["kind"], meta["name"])
        cache.update(kind, msgspec.convert(manifest, kind.fields))
    cache.is_loaded = True
    cache.take()
    now, gangs = time.time(), (each.key for each in cache.state if isinstance(each, Gang))
    facts = [GpusIdle(key, now - 7200) for key in gangs if key.name in idle]
    snapshot = Snapshot(now, [*cache.state, *facts], foreign=foreign)
    view = View.of(snapshot, cache.reader, decide=False)
    view.engine.prime(past)
    view.engine.decide(view.now)
    _ = view.forecasts, view.likely_ends  # Worked out once here, and not in each forked answer.
    return view


class Prepared:
    """Stands for the scheduler. A test sets `shown` to the view that the site is to serve."""

    ready, stands_by, chronicle = True, False, None

    def __init__(self):
        self.shown, self.misses, self.url = None, [], ""
        self.loop = asyncio.new_event_loop()

    def view(self):
        return self.shown

    def missed(self):
        return self.misses

    @contextmanager
    def paused(self):
        """The site accepts connections and answers nothing, as a stopped process does."""
        has_paused, may_go_on = threading.Event(), threading.Event()
        self.loop.call_soon_threadsafe(lambda: (has_paused.set(), may_go_on.wait()))
        has_paused.wait()
        try:
            yield
        finally:
            may_go_on.set()


@contextmanager
def prepared_site(history=None):
    """Yields a `Prepared`, whose site is on loopback and lets in whoever has `KEY`."""
    service, stack = Prepared(), AsyncExitStack()
    thread = threading.Thread(target=service.loop.run_forever, daemon=True)
    thread.start()

    def finish(work):
        return asyncio.run_coroutine_threadsafe(work, service.loop).result()

    with mock.patch.dict(os.environ, {KEY_VARIABLE: KEY}):
        serving = site(("127.0.0.1", 0), None, service, None, history)
        service.url = finish(stack.enter_async_context(serving))
    try:
        # A cached answer would be that of the view before.
        with mock.patch.object(oracle, "_KEPT_PER_SECOND_OF_WORK", 0):
            yield service
    finally:
        finish(stack.aclose())
        service.loop.call_soon_threadsafe(service.loop.stop)
        thread.join()
        service.loop.close()
