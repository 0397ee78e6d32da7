"""What `why` says of pods that wait though they are within their queue's guarantee."""

import pytest

from gangline.model.decisions import Phase
from gangline.model.explanation import Explanation, Holder, Restraint
from gangline.model.facts import Budget, Count, Stage, StopRefused
from gangline.model.policy import Ground, Reach
from tests.support.facts import Scene, key, node, queue, selecting, shape

WITHIN = "It is within its queue's guarantee, but "


def lent(guest=(), owner=(), job=(), **policy):
    """A borrower has 6 of the node's 8 GPUs, all of which the owner is guaranteed."""
    queues = queue("owner", guarantee=8, **dict(owner)), queue("guest", **dict(guest))
    scene = Scene(node("n"), *queues, **policy)
    scene.gang("borrower", [shape(6)], queue="guest", **dict(job))
    scene.decide()
    return scene


def ask(scene, minimum=2):
    scene.gang("train", [shape(2)] * 2, minimum, queue="owner")
    scene.decide(10)


def said(scene):
    details = scene.explain("train").details(str, discreet=False)
    return [sentence for sentence in details if "guarantee" in sentence or "evict" in sentence]


@pytest.mark.parametrize("minimum", [2, 1], ids=["new gang", "elastic pod"])
@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ({"job": {"preemptible": False}}, "cannot evict borrower, as it is not preemptible"),
        (
            {"guest": {"min_run_time": 600}},
            "cannot evict borrower, as it has not run for its queue's minimum run time",
        ),
        (
            {"guest": {"reclaimable": False}},
            "cannot evict borrower, as its queue is not reclaimable",
        ),
        (
            {"owner": {"reach": Reach(reclaim_margin=0)}, "job": {"priority": 5}},
            "cannot evict borrower, as the rules of this job's queue do not let it evict that one",
        ),
        (
            {"owner": {"reach": Reach(within="owner")}},
            "cannot evict borrower, as the rules of this job's queue do not let it evict that one",
        ),
        ({"eviction": False}, "eviction is turned off"),
        (
            {"owner": {"grounds": frozenset({Ground.RESERVATION})}},
            "its own settings or its queue's forbid it to evict",
        ),
    ],
    ids=["mark", "young", "not reclaimable", "priority", "fence", "off", "never"],
)
def test_what_protects_the_borrower_is_named(setting, words, minimum):
    scene = lent(**setting)
    ask(scene, minimum)
    assert (scene.stopped, said(scene)) == ({}, [f"{WITHIN}{words}."])


@pytest.mark.parametrize("minimum", [2, 1], ids=["new gang", "elastic pod"])
def test_a_refused_stop_is_named(minimum):
    scene = lent()
    ask(scene, minimum)
    scene.learn(StopRefused(("borrower-0",), at=10))
    scene.decide(11)
    assert said(scene) == [
        f"{WITHIN}cannot evict borrower, as the API server has just refused to stop it."
    ]


@pytest.mark.parametrize("minimum", [2, 1], ids=["new gang", "elastic pod"])
def test_a_disruption_budget_and_the_hourly_ceiling_are_named(minimum):
    budgeted, capped = lent(), lent(evictions_per_hour=0)
    budgeted.change("borrower-0", stage=Stage.READY)
    budgeted.learn(Budget("ns", "b", selecting("job", "borrower").labels, Count(1)))
    ask(budgeted, minimum)
    ask(capped, minimum)
    could = "It could start by evicting other jobs, but "
    assert said(budgeted) == [could + "a disruption budget forbids it."]
    assert said(capped) == [could + "the hourly limit on evictions has been reached."]


def test_room_that_nobody_borrowed_is_not_said_to_be_protected():
    scene = Scene(node("n"), queue("owner", guarantee=8))
    scene.pod("another-schedulers", shape(6), node="n")
    ask(scene)
    [sentence] = said(scene)
    assert sentence.startswith(WITHIN + "evicting borrowers would not make room")


def test_a_job_past_its_guarantee_is_not_said_to_be_within_it():
    scene = lent(job={"preemptible": False})
    scene.learn(queue("owner", guarantee=3))
    ask(scene)
    assert said(scene) == []


def test_each_protected_borrower_has_its_own_cause_and_a_bystander_has_none():
    queues = queue("owner", guarantee=8), queue("guest"), queue("firm", reclaimable=False)
    scene = Scene(node("n"), node("other"), *queues)
    scene.gang("marked", [shape(4, on={"host": "n"})], queue="guest", preemptible=False)
    scene.gang("kept", [shape(4, on={"host": "n"})], queue="firm")
    scene.gang("bystander", [shape(8, on={"host": "other"})], queue="firm")
    scene.decide()
    scene.gang("train", [shape(8, on={"host": "n"})], queue="owner")
    scene.decide(10)
    assert {job.name: why for job, why in scene.explain("train").protected} == {
        "marked": Restraint.NOT_PREEMPTIBLE,
        "kept": Restraint.NOT_RECLAIMABLE,
    }


@pytest.mark.parametrize(("discreet", "name"), [(False, "theirs/secret"), (True, "a job")])
def test_another_namespaces_borrower_is_named_only_to_those_who_may_know(discreet, name):
    protected = (
        (Holder("ns", "ours", "guest", 0), Restraint.NOT_PREEMPTIBLE),
        (Holder("theirs", "secret", "guest", 0), Restraint.NOT_RECLAIMABLE),
    )
    explanation = Explanation(key("train"), Phase.WAITING, protected=protected)
    assert list(explanation.details(str, discreet=discreet)) == [
        f"{WITHIN}cannot evict ours, as it is not preemptible; "
        f"nor {name}, as its queue is not reclaimable."
    ]
