import math
import re
from pathlib import Path

import pytest
import yaml

from gangline.crd import QUEUE_CRD
from gangline.dialects.native.queue import QueueSpec
from gangline.model.blockers import Invalid
from gangline.model.facts import Gang, Terms
from gangline.model.policy import Ground, Order, Queue, Reach, State
from gangline.model.quota import REQUESTED_GPUS, model_meter
from gangline.model.selectors import Scope
from tests.support.manifests import (
    GPU,
    gang,
    job,
    pod,
    queue,
    resource,
    volcano_group,
    volcano_pod,
    volcano_queue,
)
from tests.support.world import World

LIMIT, PREEMPTIBLE = "gangline.dev/time-limit", "gangline.dev/preemptible"


def last(world, kind):
    return [fact for fact in world.reader.take() if isinstance(fact, kind)][-1]


def test_the_manuals_queue_is_read_whole():
    manual = (Path(__file__).parents[3] / "docs" / "queues.md").read_text()
    assert last(
        World(yaml.safe_load(re.search("```yaml(.*?)```", manual, re.S)[1])), Queue
    ) == Queue(
        "vision",
        weight=2,
        guarantee={GPU: 16_000},
        cap={GPU: 64_000, "cpu": 2_000_000, model_meter("NVIDIA-H100-80GB-HBM3"): 32_000},
        namespaces=Scope(("default", "vision")),
        default_time_limit=4 * 3600,
        max_time_limit=48 * 3600,
        created=1,
    )


def test_the_crd_has_every_field_that_is_read():
    schema = yaml.safe_load(QUEUE_CRD.read_text())["spec"]["versions"][0]["schema"][
        "openAPIV3Schema"
    ]
    assert {*schema["properties"]["spec"]["properties"]} == {*QueueSpec.__struct_encode_fields__}


def test_volcanos_queue_keeps_its_own_meanings():
    spec = {
        "parent": "root",
        "deserved": {GPU: 8},
        "guarantee": {"resource": {GPU: 3}},
        "capability": {GPU: 0, "cpu": 0},
        "dequeueStrategy": "fifo",
        "reclaimable": False,
    }
    assert last(
        World(volcano_queue("q", **spec) | {"status": {"state": "Closed"}}), Queue
    ) == Queue(
        "q",
        guarantee={REQUESTED_GPUS: 8000},
        cap={REQUESTED_GPUS: 0},
        lending_limit={REQUESTED_GPUS: 5000},
        reach=Reach(highest_elsewhere=-math.inf),
        order=Order.SINGLE_FILE,
        state=State.HOLD,
        reclaimable=False,
        created=1,
    )


def test_a_queue_that_cannot_be_read_says_so():
    assert "'lots' is not a quantity" in last(World(queue("q", cap={GPU: "lots"})), Queue).problem


@pytest.mark.parametrize(
    ("actions", "grounds"),
    [
        ('"enqueue, allocate, backfill"  # preempt', set()),
        ('"allocate, preempt"', {Ground.PRIORITY}),
        (">-\n  enqueue, allocate,\n  preempt", {Ground.PRIORITY}),
        ("allocate, reclaim", {Ground.GUARANTEE, Ground.FAIR_SHARE}),
    ],
)
def test_volcanos_actions_decide_what_its_groups_may_evict(actions, grounds):
    world = World(volcano_group("g", minMember=1, queue="q"), volcano_pod("p", "g"))
    assert last(world, Gang).terms == Terms("q")
    data = {"volcano-scheduler.conf": f"actions: {actions}\ntiers:\n- plugins:\n  - name: gang\n"}
    settings = resource("v1", "ConfigMap", "volcano-scheduler-configmap", data=data)
    settings["metadata"]["namespace"] = "volcano-system"
    world.apply(settings)
    assert last(world, Gang).terms.grounds == {Ground.RESERVATION, *grounds}


@pytest.mark.parametrize("completions", [1, 9])
def test_a_jobs_terms_reach_its_pods_and_follow_an_edit(completions):
    world = World(
        job(
            "j",
            1,
            annotations={LIMIT: "1h"},
            queue="q",
            completions=completions,
            activeDeadlineSeconds=99,
        )
    )
    world.add_job_pod("j", "p")
    assert last(world, Gang).terms == Terms("q", time_limit=3600, deadline=100)
    world.edit("Job", "j", metadata={"annotations": {LIMIT: "2h"}})
    assert last(world, Gang).terms.time_limit == 7200


def test_pods_terms():
    notes = {"volcano.sh/preemptable": "False", "gangline.dev/user": "ann"}
    terms = last(World(pod("p", annotations=notes, preemptionPolicy="Never")), Gang).terms
    assert terms == Terms(submitter="ann", preemptible=False, grounds=frozenset())


def test_a_slip_in_one_term_blocks_the_gang_and_voids_no_other():
    declared = last(World(*gang("g", 2, annotations={LIMIT: "soon", PREEMPTIBLE: "false"})), Gang)
    assert (type(declared.blocker), declared.terms) == (Invalid, Terms(preemptible=False))
