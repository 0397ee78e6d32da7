import json

import pytest

from gangline.model.blockers import QueueMissing
from tests.support.dialects import yunikorn_config
from tests.support.manifests import GPU, node, pod, resource
from tests.support.world import World

Y = "yunikorn.apache.org/"


def member(name, app, role, gpus=0, cpu=0, groups=None, style=""):
    notes = {Y + "task-group-name": role}
    if groups:
        notes[Y + "task-groups"] = json.dumps(groups)
        notes[Y + "schedulingPolicyParameters"] = f"placeholderTimeoutInSeconds=600 {style}"
    return pod(name, gpus, cpu, labels={"applicationId": app}, annotations=notes)


def driver(app, executors=2, style=""):
    groups = [
        {"name": "driver", "minMember": 1, "minResource": {"cpu": "1"}},
        {"Name": "executor", "MinMember": executors, "minResource": {GPU: 4}},
    ]
    return member(f"{app}-driver", app, "driver", cpu=1, groups=groups, style=style)


def application(name, queue="", user=None, gpus=1):
    notes = {Y + "user.info": json.dumps(user)} if user else {}
    return pod(name, gpus, labels={"applicationId": name, "queue": queue}, annotations=notes)


def test_the_first_pod_takes_room_for_the_whole_gang_with_no_placeholders():
    world = World(node("n"), driver("a"), driver("b"))
    assert list(world.decide()) == ["a-driver"]
    world.apply(*(member(f"a-{i}", "a", "executor", 4) for i in "12"))
    assert sorted(world.decide(now=400)) == ["a-1", "a-2"]


@pytest.mark.parametrize("style", ["gangSchedulingStyle=Hard", ""])
def test_holds_that_are_never_used_lapse_and_stop_nothing(style):
    world = World(node("n"), driver("a", style=style), pod("other", 8))
    world.decide(now=5)
    assert world.decide(now=604) == {}
    assert (list(world.decide(now=605)), world.stopped) == (["other"], [])


@pytest.mark.parametrize(("style", "bound"), [("Soft", ["a-driver"]), ("Hard", [])])
def test_only_a_soft_gang_goes_on_without_the_rest(style, bound):
    world = World(node("n"), driver("a", 3, f"gangSchedulingStyle={style}"))
    assert world.decide(now=5) == {}
    assert list(world.decide(now=world.engine.next_alarm or 9999)) == bound


def test_task_groups_that_cannot_be_read_are_refused(files):
    assert "task-groups cannot be read" in files.said(
        "refused", member("p", "a", "x", groups=[{"name": "x"}])
    )


def test_a_queues_maximum_and_its_parents_both_bind():
    children = [{"name": name, "resources": {"max": {GPU: 3}}} for name in ("A", "b")]
    world = World(
        node("n"),
        yunikorn_config({"name": "lab", "resources": {"max": {GPU: 5}}, "queues": children}),
    )
    world.apply(*(application(f"{q}{i}", f"root.lab.{q}") for q in "ab" for i in range(4)))
    assert sorted(name[0] for name in world.decide()) in (list("aaabb"), list("aabbb"))


@pytest.mark.parametrize(
    ("rules", "queue"),
    [
        ([], "root.lab"),
        ([{"name": "tag", "value": "namespace", "create": True}], "root.default"),
        (
            [
                {
                    "name": "user",
                    "create": True,
                    "parent": {"name": "fixed", "value": "root.people", "create": True},
                }
            ],
            "root.people.ann_dot_lee",
        ),
        ([{"name": "user"}, {"name": "Provided"}], "root.lab"),
        (
            [
                {"name": "user", "create": True, "filter": {"type": "deny", "groups": ["^dev.*"]}},
                {"name": "provided"},
            ],
            "root.lab",
        ),
    ],
)
def test_placement_rules(files, rules, queue):
    user = {"user": "ann.lee", "groups": ["devs"]}
    found = files.check(
        yunikorn_config({"name": "lab"}, placementrules=rules), application("a", "lab", user)
    )
    assert [gang.queue for gang in found.gangs] == [queue]
    assert queue in [each.name for each in found.queues]


def test_an_application_that_no_rule_places_waits():
    world = World(node("n"), yunikorn_config({"name": "lab"}), application("a", "root.other"))
    assert (world.decide(), world.reason("a")) == ({}, QueueMissing("root.other", "leaf queue"))


def test_a_namespaces_quota_caps_the_queue_that_is_made_for_it():
    home = resource("v1", "Namespace", "default")
    home["metadata"]["annotations"] = {Y + "namespace.quota": json.dumps({GPU: "2"})}
    world = World(
        node("n"),
        home,
        yunikorn_config(placementrules=[{"name": "tag", "value": "namespace", "create": True}]),
    )
    world.apply(*map(application, "abc"))
    assert sorted(world.decide()) == ["a", "b"]


@pytest.mark.parametrize(
    ("queue", "words"),
    [
        ({"name": "a", "resources": {"max": {"vcore": 0.5}}}, "not a quantity"),
        ({"name": "a", "maxApps": 1}, "unknown field maxApps"),
    ],
)
def test_what_yunikorn_would_refuse_is_refused(files, queue, words):
    assert words in files.said("refused", yunikorn_config(queue))


def test_a_namespaces_quota_holds_with_no_config_and_whoever_else_names_its_queue():
    home = resource("v1", "Namespace", "team")
    home["metadata"]["annotations"] = {Y + "namespace.quota": json.dumps({GPU: "1"})}
    own = pod("own", 8, labels={"applicationId": "a"})
    own["metadata"]["namespace"] = "team"
    visitor = pod("visitor", labels={"applicationId": "b", "queue": "root.team"})
    world = World(node("n"), home, own, visitor)
    assert (list(world.decide()), world.reason("own").code) == (["visitor"], "NeverInQuota")
