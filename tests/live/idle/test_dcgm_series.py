"""What real clusters' series say of a gang, through a real Prometheus."""

import asyncio
import json
import math
import time
from types import SimpleNamespace
from typing import NamedTuple

import msgspec
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from gangline.dialects.core.objects import timestamp
from gangline.dialects.core.pod_objects import POD, PodObject
from gangline.dialects.gpus.keeper import Slot
from gangline.errors import InputError
from gangline.live.idle import prometheus as asking
from gangline.live.idle import watcher
from gangline.live.idle.prometheus import NoAnswerError, Source, connected
from gangline.model.devices import Claims, Device
from gangline.model.facts import Ending, GangKey, GpusIdle, Node, Pod, Stage
from gangline.model.quantity import GPU
from gangline.model.shape import Shape, Share
from gangline.records.state import State
from tests.support.prometheus import Prometheus, needs_prometheus

MINUTE, WINDOW = 60, 120
UTIL, ACTIVE, VIDEO = "DEV_GPU_UTIL", "PROF_GR_ENGINE_ACTIVE", "DEV_DEC_UTIL"
MIG, SLICE = "nvidia.com/mig-1g.10gb", f"{GPU}.shared"
CARDS = [Device("gpu.nvidia.com", "n", f"gpu-{i}", milli=1000) for i in range(2)]
NODE = Node("n", {}, slices=((MIG, 143), (SLICE, 250)), devices=tuple(CARDS))
CLAIMED = Shape(claims=Claims(held=(*(each.id for each in CARDS), ("nic", "n", "0")), own=2000))


class Series(NamedTuple):
    """One card's series. `value` is given how many minutes ago, and returns None for no sample."""

    value: object
    card: int = 0
    metric: str = UTIL
    labels: dict = {}
    pod: int = 0


class Member(NamedTuple):
    shape: Shape = Shape(((GPU, 1),))
    up: float | None = 100
    """How many minutes ago its container started, or None while its image is pulled."""
    ended: float | None = None


def idle_for(minutes, busy=90, idle=0):
    return lambda ago: idle if ago <= minutes else busy


def at(minute, value):
    return lambda ago: value if math.isclose(ago, minute) else 0


IDLE, BUSY, ONE = idle_for(30), idle_for(-99), [Member()]
TWO_CARDS = [Member(Shape(((GPU, 2),)))]
NOBODY = {"pod": "", "namespace": ""}
RELABELLED = {"pod": "exporter", "namespace": "gpu-operator", "exported_namespace": "lab"}
INSTANCE = {"GPU_I_ID": "3"}
KEEPER = {"pod": Slot("n", 0).keeper, "namespace": "home"}

# Each gang's pods and series, and for how many minutes it has been idle.
CASES = {
    "plain": (ONE, [Series(IDLE)], 30),
    "busy": (ONE, [Series(BUSY)], None),
    "unreported": (ONE, [], None),
    "relabelled": (ONE, [Series(IDLE, labels=RELABELLED | {"exported_pod": "relabelled-0"})], 30),
    "old-labels": (
        ONE,
        [Series(IDLE, labels=NOBODY | {"pod_name": "old-labels-0", "pod_namespace": "lab"})],
        30,
    ),
    "unlabelled": (ONE, [Series(IDLE, labels=NOBODY)], None),
    "elsewhere": (ONE, [Series(IDLE, labels={"namespace": "other"})], None),
    "two-cards": (TWO_CARDS, [Series(IDLE), Series(idle_for(10), 1)], 10),
    "one-card-works": (TWO_CARDS, [Series(IDLE), Series(BUSY, 1)], None),
    "one-card-twice": (TWO_CARDS, [Series(IDLE), Series(IDLE, labels={"Hostname": "b"})], None),
    "scraped-twice": (ONE, [Series(IDLE), Series(idle_for(10), labels={"job": "b"})], 10),
    "one-pod-works": (ONE * 2, [Series(IDLE), Series(BUSY, 1, pod=1)], None),
    "launcher": ([*ONE, Member(Shape())], [Series(IDLE)], 30),
    "launcher-pulls": ([*ONE, Member(Shape(), up=None)], [Series(IDLE)], None),
    "worker-ended": ([*ONE, Member(ended=10)], [Series(IDLE)], 10),
    "burst": (ONE, [Series(at(10.5, 1))], 10.5),
    "between-scrapes": (ONE, [Series(IDLE), Series(at(10, 0.01), metric=ACTIVE)], 10),
    "hum": (ONE, [Series(idle_for(30, 0.9, 0.00002), metric=ACTIVE)], 30),
    "video": (ONE, [Series(IDLE), Series(BUSY, metric=VIDEO)], None),
    "nan": (ONE, [Series(at(10, math.nan))], 10),
    "stale": (ONE, [Series(lambda ago: 0 if ago > 3 else None)], None),
    "gap": (ONE, [Series(lambda ago: None if 10 < ago < 20 else 0)], 10),
    "just-back": (ONE, [Series(lambda ago: None if 0 < ago < 20 else 0)], None),
    "pulling": ([Member(up=None)], [Series(IDLE)], None),
    "namesake": ([Member(up=10)], [Series(IDLE)], 10),
    "just-started": ([Member(up=0.5)], [Series(IDLE)], None),
    "mig": (
        [Member(Shape(((MIG, 1),)))],
        [
            Series(idle_for(30, 0.5), metric=ACTIVE, labels=INSTANCE),
            Series(BUSY, metric=ACTIVE, labels={"GPU_I_ID": "4", "pod": "neighbour"}),
        ],
        30,
    ),
    "mig-reads-zero": ([Member(Shape(((MIG, 1),)))], [Series(IDLE, labels=INSTANCE)], None),
    "slice": ([Member(Shape(((SLICE, 1),)))], [Series(IDLE)], 30),
    "slice-of-busy-card": (
        [Member(Shape(((SLICE, 1),)))],
        [Series(IDLE), Series(BUSY, labels=NOBODY)],
        None,
    ),
    "share": ([Member(Shape(share=Share(250)))], [Series(IDLE, labels=KEEPER)], 30),
    "claim": ([Member(CLAIMED)], [Series(IDLE), Series(IDLE, 1)], 30),
    "half-a-claim": ([Member(CLAIMED)], [Series(IDLE)], None),
    "other-vendor": ([Member(Shape((("amd.com/gpu", 1), (GPU, 1))))], [Series(IDLE)], None),
}


def samples(now):
    for name, (_, own, _) in CASES.items():
        for series in own:
            labels = {"UUID": f"GPU-{name}.{series.card}", "namespace": "lab"}
            labels |= {"pod": f"{name}-{series.pod}"} | series.labels
            text = ",".join(f"{key}={json.dumps(value)}" for key, value in labels.items())
            for ago in range(40 * MINUTE, -1, -30):
                if (value := series.value(ago / MINUTE)) is not None:
                    yield f"DCGM_FI_{series.metric}{{{text}}} {value} {now - ago}"


def pod_object(uid, started):
    state = {"running": {"startedAt": timestamp(started)}} if started else {"waiting": {}}
    status = {"phase": "Running" if started else "Pending", "containerStatuses": [{"state": state}]}
    pod = {"metadata": {"name": uid, "uid": uid}, "spec": {"nodeName": "n"}, "status": status}
    return msgspec.convert(pod, PodObject)


def watched(idle, now):
    """The part of a cache that the watcher uses, with the pods of every case."""
    state = State([NODE])
    for name, (members, _, _) in CASES.items():
        for rank, (shape, up, ended) in enumerate(members):
            uid = f"{name}-{rank}"
            ending = {"stage": Stage.SUCCEEDED, "ending": Ending(now - MINUTE * (ended or 0))}
            fields = {"gang": GangKey("lab", name), "node": "n"} | (ending if ended else {})
            state.apply([Pod(uid, "lab", uid, shape, devices=(0,) * bool(shape.share), **fields)])
            idle.update(POD, pod_object(uid, up and now - MINUTE * up))
    return SimpleNamespace(state=state, tell=state.apply, is_current=True, is_loaded=True)


@pytest.mark.slow
@needs_prometheus
async def test_a_gang_is_idle_for_as_long_as_all_its_cards_are_known_to_be(tmp_path, monkeypatch):
    now, prometheus = int(time.time()), Prometheus(tmp_path)
    prometheus.backfill(samples(now))
    monkeypatch.setattr(watcher, "time", SimpleNamespace(time=lambda: now, monotonic=lambda: 0))
    monkeypatch.setattr(watcher, "_WINDOWS_AT_ONCE", 6)
    monkeypatch.setattr(watcher, "_CARDS_AT_ONCE", 5)
    idle = watcher.IdleWatcher(Source(prometheus.url, window=WINDOW), "home")
    cache = watched(idle, now)
    told = cache.state.of_kind(GpusIdle)
    with prometheus.running():
        running = asyncio.create_task(idle.run(cache))
        async with asyncio.timeout(25):
            while not told:
                await asyncio.sleep(0.05)
        running.cancel()
    found = {key.name: (now - each.since) / MINUTE for key, each in told.items()}
    expected = {name: minutes for name, (_, _, minutes) in CASES.items() if minutes}
    assert found.keys() == expected.keys()
    for name, minutes in expected.items():
        assert minutes - WINDOW / MINUTE <= found[name] <= minutes, name

    idle.update(POD, pod_object("plain-0", now))  # Its container has started again.
    idle.update(POD, pod_object("slice-0", now - 100 * MINUTE))
    assert {key.name for key in told} == expected.keys() - {"plain"}


async def ask(handler, **source):
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handler)
    async with (
        TestServer(app, host="127.0.0.1") as server,
        connected(Source(str(server.make_url("/prefix/")), **source)) as prometheus,
    ):
        return await prometheus.at("up", 0)


async def test_the_token_is_read_anew_for_each_reading(tmp_path):
    async def echo(request):
        said = {"path": request.path, "token": request.headers["Authorization"]}
        return web.json_response({"data": {"result": [{"metric": said}]}})

    for token in ("first", "second"):
        (tmp_path / "token").write_text(f"{token}\n")
        (series,) = await ask(echo, token=tmp_path / "token")
        assert series.metric == {"path": "/prefix/api/v1/query", "token": f"Bearer {token}"}
    with pytest.raises(NoAnswerError, match="cannot be read"):
        await ask(echo, token=tmp_path / "missing")


@pytest.mark.parametrize(
    ("response", "words"),
    [
        ({"status": 401, "text": "who?"}, "status 401"),
        ({"status": 302, "headers": {"Location": "/login"}}, "status 302"),
        ({"text": "<html>"}, "malformed"),
        ({"text": '{"data": {"result": 3}}'}, "Expected `array`"),
        ({"body": b" " * (2**20 + 1)}, "over 1 MiB"),
        (None, "takes over"),
    ],
)
async def test_a_wrong_large_or_slow_answer_is_no_answer(response, words, monkeypatch):
    async def answer(request):
        await asyncio.sleep(0 if response else 0.3)
        return web.Response(**response or {})

    monkeypatch.setattr(asking, "_MOST_BYTES", 2**20)
    monkeypatch.setattr(asking, "_MOST_SECONDS", 30 if response else 0.05)
    with pytest.raises(NoAnswerError, match=words):
        await ask(answer)


@pytest.mark.parametrize(
    "url", ["prometheus:9090", "ftp://p", "http://", "http://p:x", "http://p?a"]
)
def test_a_url_that_cannot_work_is_refused(url):
    with pytest.raises(InputError, match="is no URL"):
        Source(url).checked()
