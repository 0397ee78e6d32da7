"""The parts of Kueue's Configuration that decide who runs."""

import msgspec
import pytest
import yaml

from gangline.dialects.core.objects import ConfigMapObject, parse_timestamp
from gangline.dialects.framework.notice import Level
from gangline.dialects.schedulers.kueue.configuration import configuration_notices
from gangline.dialects.schedulers.kueue.workload import WorkloadObject
from gangline.dialects.schedulers.kueue.workload_spec import Part
from gangline.dialects.schedulers.kueue.workload_status import StatusEditor
from gangline.dialects.webhook.configuration import webhooks
from gangline.dialects.webhook.mutation import mutated
from gangline.model.decisions import Assignment
from gangline.model.reasons import NoFlavor, OverQuota, QueueBroken
from gangline.sim.manifests.lint import unread
from tests.support.jobs import KUEUE, cluster_queue, flavor, kueue, queued, quota
from tests.support.manifests import GPU, container, job, node, pod, resource
from tests.support.world import World

NODE = node("n", gpus=16, resources={"rdma/ib": "8"})


def settings(namespace="kueue-system", version="v1beta2", **fields):
    text = yaml.safe_dump({"apiVersion": f"config.kueue.x-k8s.io/{version}", **fields})
    made = resource("v1", "ConfigMap", "kueue-manager-config")
    made["metadata"]["namespace"] = namespace
    return made | {"data": {"controller_manager_config.yaml": text}}


def asking(name, queue="team", **requests):
    return queued(pod(name, containers=[container(requests={GPU: 2, **requests})]), queue)


def world_with(*more, covered=(GPU,)):
    return World(NODE, flavor("any"), *cluster_queue("team", quota({"any": 8}, covered)), *more)


@pytest.mark.parametrize(
    "resources",
    [{"excludeResourcePrefixes": ["rdma/"]}, {"quotaCheckStrategy": "IgnoreUndeclared"}],
)
def test_a_resource_that_no_queue_covers_blocks_a_job_until_it_is_excused(resources):
    world = world_with(asking("p", **{"rdma/ib": 8}), settings("mine", resources=resources))
    assert (world.decide(), world.reason("p")) == ({}, NoFlavor("team", "rdma/ib"))
    world.apply(settings(resources=resources), asking("q", **{"rdma/ib": 8}))
    assert world.decide() == {"p": "n"}  # The node still counts the resource.


def test_a_transformation_charges_its_outputs_in_place_of_its_input():
    rule = {"input": GPU, "strategy": "Replace", "outputs": {"example.com/credits": "1500m"}}
    pods = [asking(name) for name in "abc"]
    world = world_with(
        settings(resources={"transformations": [rule]}), *pods, covered=["example.com/credits"]
    )
    assert [*world.decide()] == ["a", "b"]
    assert world.reason("c") == OverQuota("team", "example.com/credits@any", 3, 6, 8)


def test_settings_that_cannot_be_read_stop_the_queues_and_say_so():
    world = world_with(settings(resources={"excludeResourcePrefixes": "rdma/"}), asking("p"))
    assert not world.decide()
    assert isinstance(reason := world.reason("p"), QueueBroken)
    assert "kueue-manager-config cannot be read" in str(reason)


@pytest.mark.parametrize(
    ("version", "section", "victims"),
    [
        ("v1beta2", {}, 1),
        ("v1beta1", {"enable": True}, 1),
        ("v1beta1", {}, 0),
        ("v1beta2", None, 0),
    ],
)
def test_with_fair_sharing_one_borrower_gives_way_to_another(version, section, victims):
    spec = {"cohortName": "all", "preemption": {"reclaimWithinCohort": "Any"}}
    teams = [e for name in "ab" for e in cluster_queue(name, quota({"any": 0}), **spec)]
    cohort = kueue("Cohort", "all", spec={"resourceGroups": [quota({"any": 16})]})
    mine = [asking(f"a-{i}", "a") for i in range(8)]
    world = World(
        NODE, flavor("any"), cohort, *teams, settings(version=version, fairSharing=section), *mine
    )
    assert len(world.decide()) == 8
    world.apply(asking("b-0", "b"))
    world.decide(1000)
    assert len(world.stopped) == victims


def test_jobs_with_no_queue_are_held_only_where_and_of_the_kinds_that_the_settings_say():
    store = World(settings(manageJobsWithoutQueueName=True)).reader.store

    def queue_of(manifest, namespace):
        manifest["metadata"]["namespace"] = namespace
        return mutated(manifest, store, ["gangline"])["metadata"]["labels"].get(
            KUEUE + "queue-name"
        )

    assert queue_of(job("j", 1), "team") == "default"
    assert queue_of(job("j", 1), "kueue-system") is queue_of(pod("p"), "team") is None
    (hook,) = (each for each in webhooks(store, ["gangline"]) if "unlabelled" in each["name"])
    assert [rule["resources"] for rule in hook["rules"]] == [["jobs"]]


def test_a_job_whose_pods_stay_unready_backs_off_and_is_at_last_deactivated():
    waits = {"timeout": "10s", "requeuingStrategy": {"backoffLimitCount": 1}}
    store = World(settings(waitForPodsReady=waits)).reader.store
    made = kueue("Workload", "w", spec={"podSets": [{"count": 1}]})
    workload, parts = msgspec.convert(made, WorkloadObject), [Part("main", 1)]

    def run(since, now):
        editor = StatusEditor(workload, store, now)
        editor.reserve(parts, Assignment("team", since, (), False), since)
        editor.follow_pods(parts, are_ready=False)
        workload.status = editor.status
        return editor

    assert run(100, 105).due == 110
    late = run(100, 110)
    assert late.status.condition("Evicted").reason == "PodsReadyTimeout"
    assert (parse_timestamp(late.status.requeue_state.requeue_at), late.deactivates) == (170, False)
    editor = StatusEditor(workload, store, 170)
    editor.wait(None)
    workload.status = editor.status
    assert workload.status.requeue_state.requeue_at is None
    assert run(200, 210).deactivates


def test_a_misspelt_namespace_selector_is_told_and_does_not_break_the_webhook():
    selector = {"matchExpressions": [{"key": "team", "operator": "notin", "values": ["a"]}]}
    broken = settings(manageJobsWithoutQueueName=True, managedJobsNamespaceSelector=selector)
    world = world_with(broken, asking("p"))
    assert not world.decide()
    assert "'notin' must be one of" in str(world.reason("p"))
    made = mutated(job("j", 1), world.reader.store, ["gangline"])
    assert KUEUE + "queue-name" not in made["metadata"].get("labels", {})


@pytest.mark.parametrize(
    ("manifest", "level", "words"),
    [
        (settings("default", admissionFairSharing={}), Level.NOTE, "not read in the namespace"),
        (settings() | {"data": {"config.yaml": "fairSharing: {}"}}, Level.NOTE, "sets nothing"),
        (settings(fairSharing="on"), Level.REFUSED, "Expected object | null, got str"),
    ],
)
def test_settings_that_have_no_effect_say_so(manifest, level, words):
    (notice,) = configuration_notices(msgspec.convert(manifest, ConfigMapObject))
    assert notice.level is level
    assert words in notice.message


def test_settings_with_a_misspelt_kind_are_not_left_out_in_silence():
    (notice,) = unread(settings() | {"kind": "Configmap"})
    assert notice.message == "is left out: Gangline does not read v1 Configmap"
    assert not [*unread(resource("v1", "ConfigMap", "other"))]
