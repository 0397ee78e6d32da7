"""What Volcano's users expect: its PodGroups and events, its order, and whom it evicts."""

import msgspec
import pytest

from gangline.dialects.core.objects import Metadata
from gangline.dialects.core.pod_objects import POD, PodObject
from gangline.dialects.core.store import Store
from gangline.dialects.schedulers.volcano.group import GroupStatus
from gangline.dialects.schedulers.volcano.job import VolcanoJob
from gangline.dialects.schedulers.volcano.mirrors import job_group, plain_group, plain_status
from gangline.dialects.schedulers.volcano.spec import JOB, JobObject
from gangline.dialects.status.conditions import Subject, event
from tests.support.dialects import volcano_settings
from tests.support.jobs import labelled, task, volcano_job
from tests.support.manifests import (
    GPU,
    node,
    pod,
    priority_class,
    resource_quota,
    volcano_group,
    volcano_pod,
    volcano_queue,
)
from tests.support.world import World

SLA = "sla-waiting-time"


def plain(name, phase="Pending", **fields):
    manifest = pod(name, schedulerName="volcano", status={"phase": phase}, **fields)
    manifest["metadata"] |= {"uid": name, "namespace": "default"}
    return msgspec.convert(manifest, PodObject)


@pytest.mark.parametrize(("minimum", "gpus"), [(2, 16), (3, 10), (4, 18)])
def test_a_jobs_group_asks_for_its_minimums_pods_by_priority(minimum, gpus):
    tasks = task("small", 4, 1, minAvailable=2), task("large", 2, 8, minAvailable=1)
    tasks[1]["template"]["spec"]["priorityClassName"] = "urgent"
    job = labelled(volcano_job("j", *tasks, minAvailable=minimum), {"team": "a"})
    store = World(priority_class("urgent", 9)).reader.store
    group = job_group(msgspec.convert(job, JobObject), store)
    amounts = dict.fromkeys((GPU, f"requests.{GPU}"), str(gpus))
    assert group["spec"]["minResources"] == amounts | dict.fromkeys(
        ("pods", "count/pods"), str(minimum)
    )
    assert group["metadata"]["labels"] == {"team": "a"}


def test_a_plain_pods_group_has_its_owners_queue_and_minimum():
    notes = {"scheduling.volcano.sh/queue-name": "q", "scheduling.volcano.sh/group-min-member": "3"}
    group = plain_group(plain("p", cpu="500m"), Metadata(annotations=notes), Store())
    spec = group["spec"]
    assert (group["metadata"]["name"], spec["queue"], spec["minMember"]) == ("podgroup-p", "q", 3)
    assert spec["minResources"]["requests.cpu"] == "1500m"


@pytest.mark.parametrize(
    ("phases", "shown"),
    [
        (["", ""], "Inqueue"),
        (["Pending", "Running", ""], "Running"),
        (["Running", ""], "Unknown"),
        (["Succeeded", "Failed"], "Completed"),
    ],
)
def test_a_plain_groups_phase_follows_its_pods_and_is_written_once(phases, shown):
    pods = [plain("p", each, nodeName="n") if each else plain("p") for each in phases]
    status = plain_status(pods, 2, GroupStatus(), 0)
    assert status["phase"] == shown
    assert plain_status(pods, 2, msgspec.convert(status, GroupStatus), 9) is None


def test_a_plain_pods_group_takes_none_of_a_resource_quota():
    group = plain_group(plain("p", gpus=4), Metadata(), Store())
    job = volcano_job("j", task("w", 1, 4))
    world = World(
        node("n"), resource_quota({f"requests.{GPU}": "4"}), group, job, names=["volcano"]
    )
    world.decide()
    key = VolcanoJob().key(world.reader.store.get(JOB, ("default", "j"), JobObject))
    assert world.reader.quota_gate.allowance(key) == {"w": 1}


@pytest.mark.parametrize("name", ["j", "j" * 63])
def test_an_event_is_named_after_its_object_and_a_dot(name):
    subject = Subject(POD, "default", name, "uid")
    one, other = event(subject, "A", "a", 1), event(subject, "B", "b", 1, event_type="Normal")
    assert one["metadata"]["name"].startswith(f"{name}.") and one["metadata"] != other["metadata"]
    assert (one["type"], other["type"]) == ("Warning", "Normal")


@pytest.mark.parametrize(
    ("plugins", "order"),
    [
        (None, "ecbad"),
        ("{name: sla}", "ecbad"),
        ("{name: sla, arguments: {sla-waiting-time: 45m}}", "ecadb"),
        ("{name: drf}", "eabcd"),
    ],
)
def test_jobs_of_equal_priority_start_in_the_order_in_which_they_are_due(plugins, order):
    settings = [volcano_settings("allocate", plugins)] if plugins else []
    world = World(node("n"), pod("first", 8, nodeName="n"), *settings, names=["volcano"])
    notes = {"a": {}, "b": {SLA: "1h"}, "c": {f"volcano.sh/{SLA}": "30m"}, "d": {SLA: "soon"}}
    world.apply(*(pod(n, 8, annotations=notes[n], schedulerName="volcano") for n in notes))
    world.apply(pod("e", 8, schedulerName="volcano", priority=1))
    assert not world.decide(10)
    started = ["first"]
    for _ in order:
        world.delete("Pod", started[-1])
        started += world.decide(10)
    assert "".join(started[1:]) == order


@pytest.mark.parametrize(("settings", "evicted"), [([], 2), ([volcano_settings("preempt")], 1)])
def test_under_volcanos_gang_plugin_only_a_minimum_evicts_for_priority(settings, evicted):
    ours = {"gpus": 4, "schedulerName": "volcano"}
    world = World(node("n"), *settings, pod("a", **ours), pod("b", **ours), names=["volcano"])
    world.decide(0)
    urgent = [volcano_pod(name, "g", priority=9, **ours) for name in "xy"]
    world.apply(volcano_group("g", minMember=1), *urgent)
    for now in range(100, 106):
        world.decide(now)
        world.obey()
    assert len(world.stopped) == evicted


def test_kube_schedulers_pods_are_neither_reclaimed_nor_counted_against_the_default_queue():
    settings = volcano_settings("reclaim", "{name: proportion}")
    theirs = pod("theirs", 6, schedulerName="default-scheduler", nodeName="n")
    queues = volcano_queue("default"), volcano_queue("q")
    world = World(node("n"), settings, *queues, theirs, names=("volcano", "default-scheduler"))
    in_q = {"annotations": {"scheduling.volcano.sh/queue-name": "q"}, "schedulerName": "volcano"}
    world.apply(pod("a", 1, schedulerName="volcano"), pod("b", 1, **in_q))
    assert sorted(world.decide(0)) == ["a", "b"]
    world.apply(pod("c", 1, **in_q))
    world.decide(100)
    assert (world.stopped, world.used("default-scheduler")[GPU]) == ([], 6000)
