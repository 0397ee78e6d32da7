"""The running counts of disruption budgets, and what they save."""

import random

from gangline.model.facts import Budget, BudgetGone, Count, Gang, Stage
from gangline.model.policy import Order
from gangline.model.selectors import Operator, Requirement
from tests.engine.effort import run_on, steps_of
from tests.support.facts import Scene, key, node, shape

IN, NOT_IN = Operator.IN, Operator.NOT_IN
SELECTORS = [
    (),
    (Requirement("app", IN, ("a",)),),
    (Requirement("app", IN, ("a", "b")),),
    (Requirement("app", NOT_IN, ("a",)),),
    (Requirement("tier", NOT_IN, ("x",)), Requirement("app", IN, ("b", "c"))),
]


def selects(budget, pod):
    return budget.namespace == pod.namespace and all(
        (pod.labels.get(each.key) in each.values) == (each.operator is IN)
        for each in budget.selector
    )


def change_a_budget(draw, scene, budgets):
    where = draw.choice(["ns", "ns", "ns", "other"]), draw.choice("pqr")
    if draw.random() < 0.3:
        budgets.pop(where, None)
        scene.learn(BudgetGone(*where))
    else:
        budgets[where] = Budget(*where, draw.choice(SELECTORS), Count(draw.randint(0, 3)))
        scene.learn(budgets[where])


def change_a_pod(draw, scene):
    name = f"p{draw.randrange(10)}"
    if name in scene.pods and draw.random() < 0.2:
        scene.delete(name)
        return
    scene.pod(
        name,
        shape(cpus=1),
        draw.choice(["g0", "g1", None]),
        labels={"app": draw.choice("abc"), "tier": draw.choice("xy")},
        node="n",
        stage=draw.choice([Stage.READY] * 4 + [*Stage]),
        terminating=draw.random() < 0.15,
    )


def test_the_counts_equal_a_recount_as_pods_and_budgets_change():
    for seed in range(8):
        draw, budgets = random.Random(seed), {}
        scene = Scene(node("n"), Gang(key("g0")), Gang(key("g1")))
        state = scene.engine._state
        for _ in range(40):
            for _ in range(draw.randint(1, 4)):
                if draw.random() < 0.35:
                    change_a_budget(draw, scene, budgets)
                else:
                    change_a_pod(draw, scene)
            scene.decide()
            if draw.random() < 0.4:
                continue  # The table must also catch up with several passes at once.
            columns, counted = state.booking_table.read(), state.budgets.by_number
            assert {each.spec for each in counted.values()} == set(budgets.values()), seed
            booked = [pod for pod in scene.pods.values() if not pod.finished]
            ready = [pod for pod in booked if pod.stage is Stage.READY and not pod.terminating]
            for each in counted.values():
                totals = [sum(selects(each.spec, p) for p in pods) for pods in (booked, ready)]
                assert [each.pods, each.ready] == totals, seed
            for entry in (columns["row"] >= 0).nonzero()[0]:
                pod = state.booking_table.bookings[entry].pod
                own = [n for n, each in counted.items() if pod in ready and selects(each.spec, pod)]
                assert columns["budget"][entry] in (own or [-1]), seed


def services(count, unavailable):
    """Each node is full with the four pods of one service, which has a budget."""
    scene = Scene(*(node(f"n{index}", 4) for index in range(count)), order=Order.GREEDY)
    for name in (f"n{index}" for index in range(count)):
        selector = (Requirement("app", IN, (name,)),)
        scene.learn(Budget("ns", name, selector, max_unavailable=Count(unavailable)))
        for pod in range(4):
            run_on(scene, name, f"{name}-{pod}", shape(1), labels={"app": name})
    scene.decide()
    return scene


def test_a_gang_that_needs_more_than_all_budgets_allow_makes_no_search():
    def steps(count):
        scene = services(count, unavailable=1)
        scene.gang("g", [shape(1)] * (count + 1), priority=5)
        taken = steps_of(scene, 1000)
        assert not scene.stopped
        return taken

    assert steps(24) == steps(6)


def test_a_gang_may_take_all_that_the_budgets_allow():
    scene = services(6, unavailable=1)
    scene.gang("g", [shape(1)] * 6, priority=5)
    scene.decide(1000)
    assert sorted(name[:2] for name in scene.stopped) == [f"n{index}" for index in range(6)]


def test_the_search_goes_straight_to_the_one_budget_that_allows_an_eviction():
    def steps(count):
        scene = services(count, unavailable=0)
        scene.learn(BudgetGone("ns", "n3"))
        scene.gang("g", [shape(4)], priority=5)
        taken = steps_of(scene, 1000)
        assert sorted(scene.stopped) == [f"n3-{pod}" for pod in range(4)]
        return taken

    assert steps(24) == steps(6)
