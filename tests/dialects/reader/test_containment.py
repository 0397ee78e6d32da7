"""A planted error, or a kind that cannot be listed, holds up only the jobs that it concerns."""

import pytest

from gangline.dialects.core.disruption_budget import BUDGET
from gangline.dialects.core.objects import CLAIM, NAMESPACE, PRIORITY_CLASS, VOLUME
from gangline.dialects.core.pod_objects import POD
from gangline.dialects.core.resource_quota import RESOURCE_QUOTA
from gangline.dialects.core.salvage import stand_in
from gangline.dialects.dra.objects import SLICE
from gangline.dialects.jobs.job import JOB, BatchJob
from gangline.dialects.native.queue import NativeQueue
from gangline.dialects.pods import shape
from gangline.dialects.reader import gangs, groups, reader
from gangline.dialects.reader.reader import Reader
from gangline.dialects.schedulers.kueue.objects import CLUSTER_QUEUE, FLAVOR, LOCAL_QUEUE
from gangline.dialects.schedulers.volcano.group import Volcano
from gangline.dialects.schedulers.volcano.queue import VolcanoQueue
from gangline.dialects.status.why import naming_unlisted
from gangline.dialects.storage.claims import Volumes
from gangline.dialects.storage.volumes import CSI_NODE
from gangline.model.blockers import InternalError, Invalid, KindUnlisted
from gangline.model.explanation import Restraint
from gangline.model.facts import GangKey
from gangline.model.reasons import NoRoom
from tests.support import claims as dra
from tests.support import manifests as make
from tests.support.jobs import cluster_queue, flavor, queued, quota
from tests.support.manifests import job, node, pod
from tests.support.world import World

BAD = {"bad": "yes"}
PLANTED = InternalError("ZeroDivisionError")


@pytest.fixture
def world():
    world = World(charges=True)
    world.reported = []
    world.reader = Reader(["gangline"], report=lambda subject, _: world.reported.append(subject))
    world.apply(node("n"), make.resource("v1", "Namespace", "default"))
    return world


@pytest.fixture
def plant(monkeypatch):
    def plant(holder, name, sign="'bad': 'yes'"):
        """Have a function fail whenever the sign is anywhere in its arguments."""
        sound = getattr(holder, name)
        monkeypatch.setattr(holder, name, lambda *a: 1 / 0 if sign in repr(a) else sound(*a))

    return plant


def mend(world, kind, name):
    world.edit(kind, name, metadata={"labels": {}})


READERS_OF_PODS = [
    (reader, "read_pod"),
    (reader, "member_of"),
    (Volumes, "constrain"),
    (groups, "followed"),
    (groups, "declare"),
    (gangs, "_job_metadata"),
]


@pytest.mark.parametrize("place", READERS_OF_PODS)
def test_a_pod_that_cannot_be_read_waits_alone_until_it_changes(world, plant, place):
    plant(*place)
    world.apply(pod("bad", 1, labels=BAD), pod("good", 1))
    assert list(world.decide()) == ["good"]
    assert world.reason("bad") == PLANTED
    assert [each.partition(" ")[2] for each in world.reported] == ["default/bad"]
    mend(world, "Pod", "bad")
    assert list(world.decide()) == ["bad"]


@pytest.mark.parametrize("scheduler", ["gangline", "other"])
@pytest.mark.parametrize("place", [*READERS_OF_PODS, (shape, "pod_requests", "'6'")])
def test_a_bound_pod_that_cannot_be_read_takes_its_room(world, plant, place, scheduler):
    plant(*place)
    bound = pod("bad", 6, labels=BAD, nodeName="n", schedulerName=scheduler)
    world.apply(bound, pod("fits", 2), pod("next", 4))
    assert list(world.decide()) == ["fits"]
    assert isinstance(world.reason("next"), NoRoom)
    world.delete("Pod", "bad")
    assert list(world.decide()) == ["next"]


def test_a_pod_that_does_not_decode_takes_its_room_or_else_waits(world):
    for name, place in (("bound", {"nodeName": "n"}), ("unbound", {})):
        data = pod(name, 6, tolerations=[{"key": 1}], **place)
        data["metadata"] |= {"namespace": "default", "uid": name}
        world.reader.update(POD, stand_in(POD, data, "a key is a number"))
    world.apply(pod("next", 4))
    assert not world.decide()
    assert world.reason("unbound") == Invalid("pod unbound", "a key is a number")
    assert world.reason("next").fitting == 0


@pytest.mark.parametrize("method", ["is_sweep", "declare"])
def test_a_job_that_cannot_be_read_waits_alone_until_it_changes(world, plant, method):
    plant(BatchJob, method)
    for name in ("bad", "good"):
        world.apply(job(name, 1, 1))
        world.add_job_pod(name, f"{name}-0")
    world.edit("Job", "bad", metadata={"labels": BAD})
    assert list(world.decide()) == ["good-0"]
    assert (world.reason("bad"), world.reported) == (PLANTED, ["Job default/bad"])
    mend(world, "Job", "bad")
    assert list(world.decide()) == ["bad-0"]


def test_a_node_that_cannot_be_read_keeps_its_pods_and_gets_no_more(world, plant):
    plant(reader, "read_node")
    world.apply(pod("old", 1))
    world.decide()
    world.edit("Node", "n", metadata={"labels": BAD})
    world.apply(pod("new", 1, tolerations=[{"operator": "Exists"}]))
    assert not world.decide(1e6) and not world.decide(2e6) and not world.stopped
    mend(world, "Node", "n")
    assert list(world.decide(2e6)) == ["new"]


def test_a_queue_or_a_claim_that_cannot_be_read_holds_up_its_own_jobs(world, plant):
    plant(NativeQueue, "read")
    plant(Volumes, "claim_changed", "ClaimObject")
    world.apply(make.queue("q") | {"metadata": {"name": "q", "labels": BAD}}, make.claim("c"))
    world.apply(pod("queued", labels={"gangline.dev/queue": "q"}), pod("good"))
    world.apply(pod("mounts", volumes=make.mounts("c")))
    assert list(world.decide()) == ["good"]
    assert str(PLANTED) in str(world.reason("queued"))
    assert world.reason("mounts") == InternalError(PLANTED.error, "PersistentVolumeClaim c")


def test_a_gang_that_is_set_aside_is_not_woken_by_what_is_written_about_it(world):
    world.apply(pod("p", 1))
    uid = world.objects["Pod", "p"]["metadata"]["uid"]
    world.reader.set_aside(GangKey("default", "p", "Pod", uid), PLANTED)
    assert not world.decide()
    world.edit("Pod", "p", metadata={"annotations": {"gangline.dev/why": "it waits"}})
    assert not world.decide() and world.reason("p") == PLANTED
    world.edit("Pod", "p", metadata={"labels": {"any": "change"}})
    assert list(world.decide()) == ["p"]


def jobs_of_every_sort(world):
    bound = make.claim("c", "v", status={"phase": "Bound"})
    world.apply(bound, make.volume("v"), pod("mounts", volumes=make.mounts("c")))
    world.apply(make.priority_class("high", 1), pod("classed", priorityClassName="high"))
    world.apply(make.queue("q"), pod("native", labels={"gangline.dev/queue": "q"}))
    world.apply(make.volcano_queue("v"), make.queue("child", parent="v"))
    world.apply(pod("below", labels={"gangline.dev/queue": "child"}))
    world.apply(flavor("f"), *cluster_queue("team", quota({"f": 8})), queued(pod("kueue", 1)))
    world.apply(make.volcano_group("grouped", minMember=1), make.volcano_pod("grouped", "grouped"))
    world.apply(dra.device_class("gpus"), dra.device_slice("n", dra.device("g")))
    world.apply(dra.claim_template("one", dra.asks()), dra.claimant("claims", "one"))
    world.apply(job("job", 1), pod("plain"))
    world.add_job_pod("job", "job")
    return {name for kind, name in world.objects if kind == "Pod"}


@pytest.mark.parametrize(
    ("kind", "held"),
    [
        *((kind, {"mounts"}) for kind in (CLAIM, VOLUME, CSI_NODE)),
        *((kind, {"kueue"}) for kind in (LOCAL_QUEUE, CLUSTER_QUEUE, FLAVOR)),
        (PRIORITY_CLASS, {"classed"}),
        (NativeQueue.kind, {"native", "below"}),
        (VolcanoQueue.kind, {"below"}),
        (Volcano.kind, {"grouped"}),
        (JOB, {"job"}),
        (SLICE, {"claims"}),
        (RESOURCE_QUOTA, set()),
        (BUDGET, set()),
        (NAMESPACE, None),
    ],
    ids=lambda each: getattr(each, "resource", ""),
)
def test_a_kind_that_cannot_be_listed_holds_up_the_jobs_that_need_it(world, kind, held):
    everyone = jobs_of_every_sort(world)
    held = everyone if held is None else held
    world.reader.do_without({kind: True})
    assert set(world.decide()) == everyone - held
    assert all(world.reason(name) == KindUnlisted(kind.resource) for name in held)
    world.reader.do_without({})
    assert set(world.decide()) == held


def test_a_kind_that_was_never_listed_is_not_taken_for_empty(world):
    world.reader.do_without({Volcano.kind: False, VolcanoQueue.kind: False})
    world.apply(make.volcano_pod("p", "group"), pod("q", labels={"gangline.dev/queue": "v"}))
    world.apply(pod("plain"))
    assert list(world.decide()) == ["plain"]
    assert world.reason("group") == KindUnlisted("podgroups.scheduling.volcano.sh")
    assert world.reason("q") == KindUnlisted("queues.scheduling.volcano.sh")

    world.reader.do_without({NativeQueue.kind: False})  # There may be a Queue `default`, with caps.
    world.apply(pod("later"))
    assert not world.decide()


@pytest.mark.parametrize("kind", [BUDGET, Volcano.kind], ids=["budget", "group"])
def test_nothing_is_evicted_that_an_unlisted_object_may_protect(world, kind):
    world.apply(make.volcano_group("g", minMember=1), make.volcano_pod("victim", "g", gpus=8))
    world.decide()
    world.reader.do_without({kind: True})
    world.apply(pod("urgent", 8, priority=9))
    world.decide(1)
    assert not world.stopped
    if kind is BUDGET:
        (explanation,) = world.engine.explain(list(world.engine.reasons()))
        named = naming_unlisted(explanation, world.reader.store)
        assert named.restraint is Restraint.BUDGETS_UNLISTED
    world.reader.do_without({})
    world.decide(60)
    assert world.stopped == ["g"]
