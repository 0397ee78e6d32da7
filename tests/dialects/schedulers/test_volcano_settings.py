"""What Volcano's scheduler ConfigMap makes of its queues, and the priorities of its pods."""

import msgspec
import pytest

from gangline.dialects.schedulers.volcano.pods import bare_pod
from gangline.dialects.schedulers.volcano.settings import SETTINGS
from gangline.dialects.schedulers.volcano.spec import JobObject
from gangline.engine import Engine
from gangline.model.facts import Pod
from gangline.model.policy import ALL_GROUNDS, Ground, Queue
from gangline.model.quota import REQUESTED_GPUS
from tests.support.dialects import volcano_settings
from tests.support.jobs import task, volcano_job
from tests.support.manifests import (
    GPU,
    node,
    pod,
    priority_class,
    volcano_group,
    volcano_pod,
    volcano_queue,
)
from tests.support.simulating import Files
from tests.support.world import World


def queue_under(*maps, **spec):
    world = World(volcano_queue("q", **spec))
    facts = world.reader.take()
    world.apply(*maps)
    return [each for each in facts + world.reader.take() if isinstance(each, Queue)][-1]


@pytest.mark.parametrize(
    ("name", "namespace", "counts"),
    [
        ("prod-scheduler-configmap", "volcano-system", True),
        ("volcano-scheduler-configmap", "kube-system", True),
        ("prod-scheduler-configmap", "default", False),
        ("volcano-scheduler-configmap", "default", False),
    ],
)
def test_the_settings_are_found_under_any_release_name_where_they_are_trusted(
    name, namespace, counts
):
    grounds = queue_under(volcano_settings("allocate", name=name, namespace=namespace)).grounds
    assert grounds == ({Ground.RESERVATION} if counts else ALL_GROUNDS)


def test_a_neighbour_of_the_settings_is_not_taken_for_them():
    world = World(volcano_queue("q"))
    other = volcano_settings("allocate", name="volcano-admission-configmap")
    world.reader.update(SETTINGS[1], msgspec.convert(other, SETTINGS[1].fields))
    assert [each.grounds for each in world.reader.take() if isinstance(each, Queue)] == [
        ALL_GROUNDS
    ]


@pytest.mark.parametrize(
    ("maps", "reclaimable", "yields", "deserves"),
    [
        ([], True, False, True),
        ([volcano_settings("allocate, reclaim", "{name: proportion}")], True, True, False),
        ([volcano_settings("allocate, reclaim", "{name: proportion}")], False, False, False),
        ([volcano_settings("allocate, preempt", "{name: proportion}")], True, False, False),
        (
            [volcano_settings("reclaim", "{name: proportion, enableReclaimable: false}")],
            True,
            False,
            False,
        ),
        ([volcano_settings("allocate, reclaim", "{name: capacity}")], True, False, True),
        ([volcano_settings("allocate, reclaim", "{name: proportion")], True, False, True),
    ],
)
def test_the_plugin_decides_between_weights_and_deserved(maps, reclaimable, yields, deserves):
    spec = {"deserved": {GPU: 8}, "guarantee": {"resource": {GPU: 2}}, "reclaimable": reclaimable}
    queue = queue_under(*maps, **spec)
    assert queue.yields_share is yields
    assert queue.guarantee == {REQUESTED_GPUS: 8000 if deserves else 2000}


@pytest.mark.parametrize(("other", "stopped"), [("a", ["low"]), ("b", [])])
def test_priority_evicts_only_within_a_queue(other, stopped):
    low = pod("low", 8, labels={"gangline.dev/queue": other})
    world = World(node("n"), volcano_queue("a"), volcano_queue("b"), low)
    assert world.decide() == {"low": "n"}
    world.apply(pod("high", 8, labels={"gangline.dev/queue": "a"}, priority=100))
    world.decide(1)
    assert world.stopped == stopped


def ranked_job():
    tasks = task("plain", 1), task("blank", 1), task("urgent", 1)
    tasks[1]["template"]["spec"]["priorityClassName"] = ""
    tasks[2]["template"]["spec"]["priorityClassName"] = "high"
    made = volcano_job("j", *tasks, priorityClassName="low", schedulerName="gangline")
    made["metadata"] |= {"uid": "u", "namespace": "default"}
    return made


def test_a_live_pod_has_its_tasks_priority_class_or_else_its_jobs():
    job = msgspec.convert(ranked_job(), JobObject)
    made = [bare_pod(job, each, 0)["spec"]["priorityClassName"] for each in job.spec.tasks]
    assert made == ["low", "low", "high"]


def test_a_simulated_pod_has_its_own_priority(tmp_path, monkeypatch):
    seen, learn = {}, Engine.learn

    def spy(engine, fact):
        if isinstance(fact, Pod):
            seen[fact.role] = fact.priority
        learn(engine, fact)

    monkeypatch.setattr(Engine, "learn", spy)
    group = volcano_group("g", minMember=1, priorityClassName="low")
    members = [volcano_pod(name, "g", name, priorityClassName=name) for name in ("low", "high")]
    classes = priority_class("low", 1), priority_class("high", 9)
    Files(tmp_path).simulate(1, ranked_job(), group, *members, *classes)
    assert seen == {"plain": 1, "blank": 1, "urgent": 9, "low": 1, "high": 9}
