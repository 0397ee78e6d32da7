"""What the webhooks make of Volcano's objects."""

from copy import deepcopy

import msgspec
import pytest

from gangline.data import merged
from gangline.dialects.core.store import Store
from gangline.dialects.schedulers.volcano.queue import QueueObject
from gangline.dialects.schedulers.volcano.queue_tree import CLOSED_BY_PARENT, QueueTree
from gangline.dialects.webhook import volcano
from gangline.dialects.webhook.volcano import check_alone
from gangline.errors import InputError
from tests.support.jobs import labelled, task, volcano_job
from tests.support.manifests import pod, resource, volcano_group, volcano_queue

PATH, WEIGHTS = "volcano.sh/hierarchy", "volcano.sh/hierarchy-weights"
LEAST = "volcano.sh/jdb-min-available"
CLOSED = {"status": {"state": "Closed"}}
TEAM = volcano_queue("team", deserved={"cpu": 4}, capability={"cpu": 8})
QUEUES = [
    volcano_queue("root"),
    TEAM,
    volcano_queue("one", parent="team", deserved={"cpu": 3}, capability={"cpu": 6}),
    volcano_queue("shut") | CLOSED,
    volcano_queue("inner", parent="shut"),
    volcano_queue("busy") | {"status": {"running": 1}},
    labelled(volcano_queue("deep"), annotations={PATH: "root/a/b", WEIGHTS: "1/1/1"}),
]


def tree_of(queues):
    return QueueTree([msgspec.convert(each, QueueObject) for each in queues], "native".__eq__)


def problem(new, old=None):
    try:
        if new:
            volcano.check_alone(new, old, Store())
        volcano.check_in_tree(new, old, tree_of(QUEUES), Store())
    except InputError as error:
        return str(error)
    return ""


def job(**spec):
    return volcano_job("j", task("w", 2), **spec)


def hyper_node(*members):
    return resource("topology.volcano.sh/v1alpha1", "HyperNode", "h", spec={"members": members})


@pytest.mark.parametrize(
    ("new", "words"),
    [
        (job(minAvailable=3), "minAvailable is 3"),
        (job(minAvailable="all"), "spec.minAvailable"),
        (job(queue="nowhere"), "nowhere does not exist"),
        (job(queue="root"), "queue is root"),
        (job(queue="team"), "such as one"),
        (job(queue="shut"), "shut is closed"),
        (job(queue="inner"), "shut is closed"),
        (job(networkTopology={"highestTierAllowed": 1, "highestTierName": "a"}), "keep one"),
        (
            job(volumes=[{"mountPath": "/a", "volumeClaimName": "a", "volumeClaim": {"a": 1}}]),
            "both",
        ),
        (volcano_group("g", queue="shut"), "shut is closed"),
        (volcano_queue("q", weight=-1), "weight is -1"),
        (volcano_queue("q", guarantee={"resource": {"cpu": 1}}), ">= guarantee"),
        (volcano_queue("q", deserved={"cpu": 2}, capability={"cpu": "1500m"}), "has 1500m cpu"),
        (volcano_queue("q", parent="q"), "cycle"),
        (volcano_queue("q", parent="nowhere"), "nowhere, does not exist"),
        (volcano_queue("q", parent="busy"), "running jobs"),
        (volcano_queue("q", parent="team", deserved={"cpu": 2}), "adds up to 5 cpu"),
        (volcano_queue("q", parent="one", capability={"cpu": 7}), "one, above it, has only 6"),
        (labelled(volcano_queue("q"), annotations={PATH: "root/c"}), "same length"),
        (labelled(volcano_queue("q"), annotations={PATH: "root/c", WEIGHTS: "1/x"}), "above 0"),
        (labelled(volcano_queue("q"), annotations={PATH: "root/a", WEIGHTS: "1/1"}), "queue deep"),
        (hyper_node(), "no members"),
        (hyper_node({"selector": {"regexMatch": {"pattern": "["}}}), "no regular expression"),
        (pod("p", annotations={LEAST: "100%"}), "positive integer"),
    ],
)
def test_an_invalid_object_is_refused(new, words):
    assert words in problem(new)


@pytest.mark.parametrize(
    "new",
    [
        job(),
        job(queue="one"),
        job(queue="native"),
        labelled(job(queue="nowhere"), {"gangline.dev/queue": "one"}),
        volcano_group("g", queue="team"),
        volcano_queue("q", parent="team", deserved={"cpu": 1}),
        volcano_queue("q", parent="native"),
        hyper_node({"selector": {"regexMatch": {"pattern": "^a"}}}),
        pod("p", annotations={LEAST: "50%"}),
    ],
)
def test_a_sound_object_passes(new):
    assert problem(new) == ""


def test_a_queue_that_others_depend_on_cannot_go_or_shrink_or_move_below_them():
    def edit(old, **spec):
        return problem(merged(old, {"spec": spec}), old)

    assert [bool(problem(None, volcano_queue(q))) for q in ("default", "root", "team", "one")] == [
        *(True, True, True, False)
    ]
    assert "adds up to 3 cpu" in edit(TEAM, deserved={"cpu": 2})
    assert "team, above it, has only 5" in edit(TEAM, capability={"cpu": 5})
    assert "cycle" in edit(TEAM, parent="one")
    assert "whole cluster" in edit(QUEUES[0], capability={"cpu": 1})
    assert edit(volcano_queue("old", guarantee={"resource": {"cpu": 1}}), weight=2) == ""


def test_only_a_jobs_size_and_priority_can_be_edited_however_a_client_spells_the_rest():
    old = job(queue="shut", policies=[{"event": "*", "action": "AbortJob", "timeout": "1m"}])
    old["spec"]["tasks"][0]["template"]["spec"]["overhead"] = {"cpu": "1000m"}
    new = deepcopy(old)
    new["spec"] |= {"priorityClassName": "urgent", "minAvailable": 1, "volumes": []}
    new["spec"]["policies"][0]["timeout"] = "1m0s"
    (first,) = new["spec"]["tasks"]
    first["replicas"] = 5
    first["template"]["spec"] |= {"overhead": {"cpu": "1"}, "securityContext": {}}
    assert problem(new, volcano.defaulted(old, Store(), ["volcano"])) == ""
    for change, words in (
        ({"queue": "one"}, "its queue cannot"),
        ({"plugins": {"env": []}}, "its plugins cannot"),
        ({"tasks": [task("w", 2, gpus=1)]}, "its tasks cannot"),
        ({"tasks": [first, task("x", 1)]}, "no task can be added"),
    ):
        assert words in problem(merged(old, {"spec": change}), old)
    assert problem(job(), job(plugins={"nccl": []})) == ""


def test_jobs_and_queues_are_stored_with_their_defaults():
    new = volcano_job("j", task("master", 1), task("", 2), plugins={"mpi": None})
    spec = volcano.defaulted(new, Store(), ["volcano"])["spec"]
    tasks = [(each["name"], each["minAvailable"], each["maxRetry"]) for each in spec.pop("tasks")]
    assert tasks == [("master", 1, 3), ("default1", 2, 3)]
    assert spec == {
        "queue": "default",
        "schedulerName": "volcano",
        "minAvailable": 3,
        "maxRetry": 3,
        "plugins": {"mpi": [], "svc": [], "ssh": []},
    }
    theirs = job(schedulerName="theirs")
    assert volcano.defaulted(theirs, Store(), ["volcano"]) == theirs
    queue = labelled(volcano_queue("q"), annotations={PATH: "a", WEIGHTS: "2"})
    queue = volcano.defaulted(queue, Store(), ["volcano"])
    assert queue["spec"] == {"weight": 1, "reclaimable": True, "parent": "root"}
    assert queue["metadata"]["annotations"] == {PATH: "root/a", WEIGHTS: "1/2"}


def test_a_trial_sees_only_its_namespaces_and_nothing_fails_closed():
    hooks = [*volcano.validating(["lab"]), *volcano.defaulting(["lab"])]
    assert {each["rules"][0]["resources"][0] for each in hooks} == {
        "jobs",
        "cronjobs",
        "jobflows",
        "podgroups",
        "pods",
    }
    assert {each["failurePolicy"] for each in hooks} == {"Ignore"}
    assert all("lab" in str(each["namespaceSelector"]) for each in hooks)


def test_a_queue_that_was_closed_by_itself_is_not_opened_with_its_parent():
    marked = labelled(volcano_queue("a", parent="top"), annotations={CLOSED_BY_PARENT: "true"})
    queues = [volcano_queue("top"), marked | CLOSED, volcano_queue("b", parent="top") | CLOSED]
    changes = [(each.queue.metadata.name, each.state) for each in tree_of(queues).changes()]
    assert changes == [("a", "Open")]


def test_the_webhook_refuses_a_cron_job_that_has_no_valid_schedule():
    spec = {"schedule": "often", "jobTemplate": {"spec": volcano_job("j", task("a", 1))["spec"]}}
    cron_job = resource("batch.volcano.sh/v1alpha1", "CronJob", "c", spec=spec)
    with pytest.raises(InputError, match="often"):
        check_alone(cron_job, None, Store())
