"""Values that the API server accepts, and that no date, number or ConfigMap can hold."""

import asyncio
import json
import math
import os
import shutil
from types import SimpleNamespace

import msgspec
import pytest

from gangline.dialects.core.patterns import is_found
from gangline.dialects.dra.selectors import check_cost
from gangline.dialects.status.why import answer_from
from gangline.errors import InputError
from gangline.kube.nesting import at_any_depth
from gangline.live.persist.history import HistoryWriter
from gangline.live.persist.state import cut_to_fit
from gangline.live.status.rate_limit import WriteLimiter
from gangline.live.status.writer import StatusWriter
from gangline.live.watch.cache import ClusterCache
from gangline.model.blockers import Invalid
from gangline.model.facts import GangKey
from gangline.model.memory import Memory, PastUsage, ReservedRoom, ShortRun
from gangline.model.quantity import GPU
from gangline.records import history
from gangline.records.snapshot import Snapshot
from tests.support.manifests import container, gang, node, pod, queue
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
    set_aside = ClusterCache(client, world.reader, ()).set_aside
    limiter = WriteLimiter(binds_done)
    writer = StatusWriter(
        client, limiter, world.reader, world.engine, len, lambda *_: frozenset(), set_aside
    )
    writer.gang_status.writes = lambda key, now: [{"good": ("written",)}[key.name]]
    task = asyncio.create_task(writer.run())
    for name in ("bad", "good"):
        writer.review(GangKey("ns", name, "Pod"))
    assert await asyncio.wait_for(sent.get(), 60) == "written"
    assert not task.done() and "report stage is contained to ns/bad" in caplog.text
    task.cancel()


def test_no_user_can_make_the_saved_state_too_large():
    users = [PastUsage("q", str(number) * 250_000, {GPU: 9.0}) for number in range(5)]
    ann = PastUsage("q", "ann", {GPU: 1.0})
    reserved = (ReservedRoom(GangKey("ns", f"g{n}"), ("n" * 200,) * 500) for n in range(16))
    kept = cut_to_fit(Memory(usage=(*users, ann), reserved=tuple(reserved)))
    assert kept.usage == (ann,) and kept.reserved
    assert len(msgspec.json.encode(kept)) < 2**20


def test_one_namespace_cannot_crowd_others_deadlines_out_of_the_saved_state():
    flood = (ShortRun(GangKey("flood", f"{n}\0" * 80), 2, 1.0) for n in range(5000))
    own = ShortRun(GangKey("ns", "train"), 2, 1.0)
    users = (PastUsage("q", f"{n}\0" * 100, {GPU: 1.0}) for n in range(5000))
    kept = cut_to_fit(Memory(usage=(*users, PastUsage("q", "", {})), short_runs=(*flood, own)))
    assert own in kept.short_runs and kept.usage[0] == PastUsage("q", "", {})
    assert 800_000 < len(msgspec.json.encode(kept)) < 2**20


def test_long_names_are_shortened_and_stay_apart():
    def notes(end):
        return dict.fromkeys(
            ("gangline.dev/user", "kueue.x-k8s.io/pod-group-name"), "x" * 9999 + end
        )

    world = World(pod("a", annotations=notes("a")), pod("b", annotations=notes("b")))
    gangs = [fact for fact in world.reader.take() if hasattr(fact, "terms")]
    for names in ({each.key.name for each in gangs}, {each.terms.submitter for each in gangs}):
        assert [*map(len, names)] == [79, 79]


def many(make, number=300):
    return [make(f"k{each}") for each in range(number)]


@pytest.mark.parametrize(
    ("words", "fields"),
    [
        ("301 containers", {"initContainers": many(container)}),
        ("301 resources", {"overhead": dict.fromkeys(many(str), 1)}),
        ("300 tolerations", {"tolerations": many(lambda key: {"key": key})}),
        ("3,000 requirements", {"nodeSelector": dict.fromkeys(many(str, 3000), "")}),
        ("300 volume claims", {"volumes": many(lambda name: {"name": name, "ephemeral": {}})}),
        ("300 resource claims", {"resourceClaims": many(lambda name: {"name": name})}),
        (
            "300 pod affinity terms and spread constraints",
            {"topologySpreadConstraints": many(lambda key: {"maxSkew": 1, "topologyKey": key})},
        ),
    ],
)
def test_a_pod_with_too_many_of_anything_waits_and_a_bound_one_takes_its_room(words, fields):
    world = World(node("n"), pod("bound", 6, nodeName="n", **fields), pod("p", 1, **fields))
    world.apply(pod("next", 3))
    assert not world.decide()
    assert isinstance(world.reason("p"), Invalid) and f"it has {words}" in str(world.reason("p"))


@pytest.mark.parametrize(
    ("key", "text", "words"),
    [
        ("yunikorn.apache.org/queue", "root." * 99 + "a", "100 levels"),
        ("gangline.dev/required-topology", ",".join(many(str)), "300 topology levels"),
        (
            "yunikorn.apache.org/task-groups",
            json.dumps(many(lambda name: {"name": name, "minMember": 1, "minResource": {}}, 600)),
            "600 task groups",
        ),
    ],
    ids=["queue", "topology", "roles"],
)
def test_a_gang_with_too_many_of_anything_waits(key, text, words):
    world = World(node("n"), *gang("g", 1, annotations={key: text}))
    assert not world.decide()
    assert f"it has {words}" in str(*world.engine.reasons().values())


def test_a_pod_that_is_due_out_after_the_last_date_keeps_its_room():
    leaving = pod("leaving", 8, nodeName="n")
    leaving["metadata"]["deletionTimestamp"] = "33715-01-01T00:00:00Z"
    assert not World(node("n"), leaving, pod("next", 8)).decide()


def test_json_of_any_depth_is_decoded():
    text = b'{"a": "[[\\"{", "deep": %b, "z": [1]}' % (b'[{"k":' * 4000 + b"0" + b"}]" * 4000)
    found = at_any_depth(msgspec.json.decode, text)
    assert (found["a"], found["z"], list(found["deep"][0])) == ('[["{', [1], ["k"])


def test_a_pattern_never_backtracks():
    assert is_found("(.*)*(.*)*x", "a" * 250) is False
    assert is_found("^n[0-3]$", "n2") and is_found("a{99999}", "a") is None


def test_a_device_selector_may_loop_a_little():
    check_cost(["['a', 'b'].exists(x, ['c', ')'].exists(y, device.driver == x + y))"])
    ones = str([1] * 100)
    with pytest.raises(InputError, match="loop too much"):
        check_cost([f"{ones}.all(a, ')' != '' && {ones}.all(b, a == b))"])


def test_history_that_has_no_room_to_be_compressed_stays_as_it_is(tmp_path, monkeypatch):
    def fill_the_disk(*_):
        raise OSError("no space left on device")

    monkeypatch.setattr(shutil, "copyfileobj", fill_the_disk)
    (tmp_path / history.file_name(0)).write_text("old")
    HistoryWriter(tmp_path, None)._begin(Snapshot(60, []), follows_on=False)
    assert [path.suffix for path in tmp_path.glob(history.PATTERN)] == [".jsonl"] * 2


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
