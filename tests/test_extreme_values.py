"""Values that the API server accepts, and that no date, number or ConfigMap can hold."""

import asyncio
import math
import os
from types import SimpleNamespace

import msgspec
import pytest

from gangline.dialects.status.why import answer_from
from gangline.live.persist.history import HistoryWriter
from gangline.live.persist.state import cut_to_fit
from gangline.live.status.rate_limit import WriteLimiter
from gangline.live.status.writer import StatusWriter
from gangline.model.facts import GangKey
from gangline.model.memory import Memory, PastUsage, ReservedRoom
from gangline.model.quantity import GPU
from gangline.records import history
from gangline.records.snapshot import Snapshot
from tests.support.manifests import node, pod, queue
from tests.support.world import World

CENTURIES = 999_999_999_999
LIMIT = "gangline.dev/time-limit"


def answer(world, name):
    (key,) = (key for key in world.engine.reasons() if key.name == name)
    return answer_from(next(world.engine.explain([key])), 0, discreet=False)


def test_a_deadline_centuries_away_is_no_deadline():
    world = World(node("n"), pod("first", 8, activeDeadlineSeconds=CENTURIES), pod("next", 8))
    assert list(world.decide()) == ["first"]
    assert world.engine.standings()[-1].ends == math.inf
    assert "no time limit" in answer(world, "next").message


def test_a_grace_period_of_centuries_can_be_explained():
    first = pod("first", 8, annotations={LIMIT: "1h"}, terminationGracePeriodSeconds=CENTURIES)
    world = World(node("n"), first, pod("next", 8))
    world.decide()
    assert "free by 2286-" in answer(world, "next").message


def test_limits_that_add_up_to_past_the_last_date_can_be_explained():
    pods = (pod(f"p{number}", 8, annotations={LIMIT: "9999999999"}) for number in range(32))
    world = World(node("n"), *pods)
    world.decide()
    assert "start by a time thousands of years away" in answer(world, "p31").message


def test_a_cap_too_large_for_a_float_can_be_explained():
    pods = (pod(name, 8, labels={"gangline.dev/queue": "q"}) for name in ("first", "next"))
    world = World(node("n"), queue("q", cap={GPU: "1e400"}), *pods)
    world.decide()
    assert "Quota is fine: q would use 16 of its" in answer(world, "next").message


async def test_an_error_in_one_gangs_status_leaves_the_others_theirs(caplog):
    world, sent, binds_done = World(), asyncio.Queue(), asyncio.Event()
    binds_done.set()
    client = SimpleNamespace(request=sent.put)
    writer = StatusWriter(client, WriteLimiter(binds_done), world.reader, world.engine, len)
    writer.gang_status.writes = lambda key, now: [{"good": ("written",)}[key.name]]
    task = asyncio.create_task(writer.run())
    for name in ("bad", "good"):
        writer.review(GangKey("ns", name))
    assert await asyncio.wait_for(sent.get(), 60) == "written"
    assert not task.done() and "cannot work out the status of ns/bad" in caplog.text
    task.cancel()


def test_no_user_can_make_the_saved_state_too_large():
    users = [PastUsage("q", str(number) * 250_000, {GPU: 9.0}) for number in range(5)]
    ann = PastUsage("q", "ann", {GPU: 1.0})
    reserved = (ReservedRoom(GangKey("ns", f"g{n}"), ("n" * 200,) * 500) for n in range(16))
    kept = cut_to_fit(Memory(usage=(*users, ann), reserved=tuple(reserved)))
    assert kept.usage == (ann,) and kept.reserved
    assert len(msgspec.json.encode(kept)) < 2**20


def test_a_full_disk_still_loses_its_old_history(tmp_path, monkeypatch):
    old = tmp_path / history.file_name(0)
    old.write_text("old")
    os.utime(old, (0, 0))

    def fill_the_disk(path, _):
        path.touch()
        raise OSError("no space left on device")

    monkeypatch.setattr(type(old), "write_bytes", fill_the_disk)
    with pytest.raises(OSError, match="no space"):
        HistoryWriter(tmp_path, 1)._begin(Snapshot(10 * 86400, []), follows_on=False)
    assert not list(tmp_path.glob(history.PATTERN))
