"""An edit of the queue tree makes only some accounts anew, and ends as a restart would."""

import random

import pytest

from gangline.engine import Engine
from gangline.model.decisions import Bind
from gangline.model.facts import Namespace, QueueGone, Terms
from gangline.model.quantity import GPU
from gangline.model.reasons import NeverInQuota
from gangline.model.selectors import Scope
from tests.engine.effort import record_turns, run_on
from tests.support.facts import Scene, node, queue, shape

NAMES = ["a", "b", "c", "d", "e", "default"]


def edit(draw):
    name = draw.choice(NAMES)
    if (kind := draw.random()) < 0.15:
        return QueueGone(name)
    if kind < 0.25:
        return Namespace("ns", queue=draw.choice(["", *NAMES]))
    guarantee = draw.choice([(), 2, 4, 8])
    return queue(
        name,
        guarantee,
        draw.choice([(), (), 6, 12]),
        parent=draw.choice(["", "", *NAMES[: NAMES.index(name)], draw.choice(NAMES)]),
        lending_limit={GPU: draw.choice([0, 1000])} if guarantee and draw.random() < 0.6 else {},
        problem="unreadable" if draw.random() < 0.08 else "",
        namespaces=Scope(("other",)) if draw.random() < 0.08 else None,
    )


def books(engine):
    state = engine._state
    accounts = {
        name: (
            account.used[GPU],
            account.load(GPU),
            account.headroom(GPU)[0],
            account.headroom(GPU, at_rest=True)[0],
        )
        for name, account in {"": state.queues.root, **state.queues.accounts}.items()
    }
    columns, names = state.booking_table.read(), [*state.queues.accounts, None]
    entries = {
        state.booking_table.bookings[entry].pod.uid: names[columns["queue"][entry]]
        for entry in (columns["row"] >= 0).nonzero()[0]
    }
    terms = {
        key: (gang.terms.account.name, gang.terms[1:]) for key, gang in state.ledger.gangs.items()
    }
    return accounts, entries, terms


@pytest.mark.parametrize(
    "seed", [*range(5), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(5, 12))]
)
def test_an_edited_tree_equals_one_that_is_built_afresh(seed):
    draw = random.Random(seed)
    scene = Scene(*map(node, "xyz"), eviction=False, half_life=600)
    scene.pod("foreign", shape(1), node="x")
    for index, name in enumerate(["", *NAMES]):
        run_on(scene, "xyz"[index % 3], f"r{index}", shape(draw.randint(1, 2)), Terms(name))
        scene.gang(f"w{index}", [shape(4)] * draw.randint(1, 5), queue=name)
    for now in range(0, 2500, 100):
        scene.learn(*(edit(draw) for _ in range(draw.randint(1, 2))))
        if now % 400 == 0:
            for name in [name for name, pod in scene.pods.items() if name[0] == "w" and pod.node]:
                pod = scene.pods[name]
                scene.delete(name)
                scene.learn(pod.remade())
        scene.decide(now)
        scene.decide(now)
        assert scene.engine.audit(scene.pods.values()) == []
        facts = [*scene._others, *scene.gangs.values(), *scene.pods.values()]
        fresh = Engine.restore(scene.engine.policy, facts, scene.engine.memory(now))
        assert not [each for each in fresh.decide(now) if isinstance(each, Bind)]
        assert books(scene.engine) == books(fresh)
        hopeless = [
            {key for key, reason in each.reasons().items() if isinstance(reason, NeverInQuota)}
            for each in (scene.engine, fresh)
        ]
        assert hopeless[0] == hopeless[1]


def test_past_usage_outlives_an_edit_of_its_queue_and_of_the_parent():
    def past_shares(edits):
        scene = Scene(node("n"), queue("org"), queue("team", parent="org"), half_life=100)
        run_on(scene, "n", "job", shape(8), Terms("team", "ann"))
        scene.decide(0)
        for now, change in enumerate([queue("team", cap=8, parent="org"), queue("org", cap=8)]):
            scene.learn(*[change] * edits)
            scene.decide(100 * (now + 1))
        return {(u.queue, u.submitter): u.amounts[GPU] for u in scene.engine.memory(300).usage}

    assert past_shares(edits=True) == pytest.approx(past_shares(edits=False))
    assert past_shares(edits=True)["team", "ann"] == pytest.approx(7000)


@pytest.mark.parametrize("new", [queue("new"), queue("new", 1), queue("new", parent="q0")])
def test_adding_a_queue_gives_no_other_gang_a_turn(new):
    scene = Scene(node("n"), *(queue(f"q{index}", cap=8) for index in range(4)))
    for index in range(4):
        run_on(scene, "n", f"r{index}", shape(2), Terms(f"q{index}"))
        scene.gang(f"w{index}", [shape(4)], queue=f"q{index}")
    scene.gang("early", [shape(cpus=1)], queue="new")
    scene.decide()
    turns = record_turns(scene)
    scene.learn(new)
    assert list(scene.decide(1)) == ["early-0"]
    assert set(turns) == {"early"}


def test_a_job_whose_queue_is_missing_is_charged_to_a_home_queue_that_comes_later():
    scene = Scene(node("n"), Namespace("ns", queue="home"))
    run_on(scene, "n", "job", shape(2), Terms("missing"))
    scene.decide()
    scene.learn(queue("home"))
    scene.decide()
    assert scene.status("home").used[GPU] == 2000


def test_a_gang_evicts_once_another_queue_lends_what_it_lacked():
    keeping = queue("keeper", 4, lending_limit={GPU: 0})
    scene = Scene(node("n"), keeping, queue("other", 1, lending_limit={GPU: 0}))
    run_on(scene, "n", "low", shape(3))
    scene.gang("g", [shape(6)], priority=5)
    scene.decide(1000)
    assert isinstance(scene.reason("g"), NeverInQuota)
    scene.learn(queue("keeper", 4))
    assert scene.settle(1001) == {"g-0": "n"}
