import json

import pytest

from gangline.dialects.core.users import stamp_for
from gangline.model.blockers import UserForbidden
from gangline.model.users import Person
from tests.support.dialects import yunikorn_config
from tests.support.manifests import GPU, node, pod
from tests.support.world import World


def application(name, queue, user=None, *groups):
    notes = stamp_for(Person(user, groups)) if user else {}
    return pod(name, 1, labels={"applicationId": name, "queue": queue}, annotations=notes)


@pytest.mark.parametrize(
    ("parent", "leaf", "admitted"),
    [
        ({}, {"submitacl": "ann,bo"}, "ann bo"),
        ({}, {"submitacl": " devs"}, "bo"),
        ({}, {"adminacl": "ann devs,ops"}, "ann bo"),
        ({}, {"submitacl": " ann"}, "ann"),
        ({}, {"submitacl": "ann *"}, "ann bo cy none"),
        ({"submitacl": "*"}, {"submitacl": "ann"}, "ann bo cy none"),
        ({"adminacl": "cy"}, {"submitacl": "nobody"}, "cy none"),
        ({}, {"submitacl": " "}, ""),
        ({}, {}, "ann bo cy none"),
    ],
)
def test_an_acl_of_the_queue_or_of_one_above_lets_a_user_in(parent, leaf, admitted):
    world = World(
        node("n"),
        yunikorn_config({"name": "lab", "queues": [{"name": "a", **leaf}], **parent}),
        application("ann", "root.lab.a", "ann"),
        application("bo", "root.lab.a", "bo", "devs"),
        application("cy", "root.lab.a", "cy", "guests"),
        application("none", "root.lab.a"),
    )
    assert sorted(world.decide()) == admitted.split()
    if "cy" not in admitted:
        assert world.reason("cy") == UserForbidden("root.lab.a", "cy")


def test_a_rule_whose_queue_refuses_the_user_is_passed_over(files):
    queues = {"name": "lab", "submitacl": "ann"}, {"name": "default", "submitacl": "*"}
    jobs = (application(name, "lab", name) for name in ("ann", "bo"))
    found = files.check(yunikorn_config(*queues), *jobs)
    assert {each.name: each.queue for each in found.gangs} == {
        "ann": "root.lab",
        "bo": "root.default",
    }


def test_no_other_key_and_no_new_queue_leads_past_an_acl():
    info = {"yunikorn.apache.org/user.info": json.dumps({"user": "bo"})}
    world = World(
        node("n"),
        yunikorn_config(
            {"name": "lab", "submitacl": "ann"},
            placementrules=[{"name": "provided", "create": True}],
        ),
        pod("native", 1, labels={"gangline.dev/queue": "root.lab"}, annotations=info),
        application("new", "root.new", "bo"),
    )
    assert world.decide() == {}
    assert world.reason("native") == UserForbidden("root.lab", "bo")
    assert world.reason("new") == UserForbidden("root", "bo")


def test_limits_bind_each_user_and_a_groups_members_together():
    limits = [
        {"limit": "ann's", "users": ["ann"], "maxresources": {GPU: 3}},
        {"groups": ["devs"], "maxapplications": 2},
        {"users": ["*"], "maxapplications": 1},
    ]
    leaves = [{"name": "a"}, {"name": "b"}]
    world = World(node("n", 16), yunikorn_config(*leaves, limits=limits))
    for user, *groups in (["ann"], ["bo", "devs"], ["cy", "devs"], ["di", "devs"], ["ed"]):
        queues = enumerate(["root.a", "root.b"] * 2)
        world.apply(*(application(f"{user}-{i}", q, user, *groups) for i, q in queues))
    users = [name[:-2] for name in world.decide()]
    assert (users.count("ann"), users.count("ed"), len(users)) == (3, 1, 6)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"submitacl": "ann, bo devs"}, "several spaces"),
        ({"limits": [{"user": ["ann"]}]}, "unknown field user"),
        ({"limits": [{"users": ["ann"], "maxresources": {"vcore": 0.5}}]}, "not a quantity"),
    ],
)
def test_rules_that_yunikorn_would_refuse_are_refused(files, fields, words):
    assert words in files.said("refused", yunikorn_config({"name": "a", **fields}))
