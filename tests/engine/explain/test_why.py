import random

import pytest

from gangline.model import replace
from gangline.model.explanation import FewerPods, OtherModel, Preemptible, ShorterLimit
from gangline.model.facts import Tenure, Terms
from gangline.model.policy import Policy
from gangline.model.predictions import Estimate
from gangline.sim.simulation import Simulation
from gangline.sim.traces import TraceJob
from tests.support.facts import Scene, node, queue, shape


def busy():
    h100s = [node(f"h{i}", labels={"model": "H100"}, gpu_model="H100") for i in range(4)]
    a100s = [node(f"a{i}", labels={"model": "A100"}, gpu_model="A100") for i in range(4)]
    scene = Scene(*h100s, *a100s, queue("vision", cap=64))
    for name, limit in (("h0", 3600), ("h1", 7200)):
        scene.gang(f"on-{name}", [shape(3, on={"host": name})], queue="vision", time_limit=limit)
    scene.gang("train", [shape(8, on={"model": "H100"})] * 4, queue="vision", time_limit=600)
    scene.decide()
    scene.gang("later", [shape(1, on={"model": "H100"})], time_limit=9000)
    scene.decide()
    return scene


def test_the_whole_answer():
    explanation = busy().explain("train")
    assert list(explanation.details(lambda time: f"{time / 3600:g}:00", discreet=False)) == [
        "Quota is fine: vision would use 38 of its 64 GPUs.",
        "What it needs is held by on-h0 (queue vision, 3 GPUs, until 1:00) and "
        "on-h1 (queue vision, 3 GPUs, until 2:00).",
        "It is first in line. h0, h1, h2 and h3 are reserved for it, and free by 2:00.",
        "It should start by 2:00.",
        "It would start now with 2 pods, or on A100 GPUs.",
    ]
    assert explanation.suggestions == (FewerPods(2), OtherModel("A100"))


def test_each_suggestion_is_true_and_asking_changes_nothing():
    scene = busy()
    explanation = scene.explain("later")
    assert (explanation.position, explanation.estimated_start) == (2, 7800)
    assert explanation.suggestions == (OtherModel("A100"), ShorterLimit(7200), Preemptible())
    assert scene.decide() == {}
    for change in ({"time_limit": 7200}, {"preemptible": True}):
        scene = busy()
        scene.change_terms("later", **change)
        assert list(scene.decide()) == ["later-0"]


def test_without_time_limits_or_a_past_the_estimate_is_called_a_guess():
    scene = Scene(node("n"))
    for name in "ab":
        scene.gang(name, [shape(8)])
    scene.decide()
    explanation = scene.explain("b")
    assert (explanation.estimated_start, explanation.suggestions) == (None, ())
    assert "too little to go by" in " ".join(explanation.details(str, discreet=True))


@pytest.mark.slow
def test_with_exact_limits_and_no_later_arrivals_the_estimate_is_the_simulated_start():
    compared = evictions = 0
    for seed in range(25):
        draw = random.Random(seed)
        queues = [queue("a", guarantee=8), queue("b", cap=16, weight=2), queue("c")]
        simulation = Simulation([*(node(f"n{i}") for i in range(4)), *queues], Policy())
        jobs = []
        for line in range(40):
            seconds = 60 * draw.randint(1, 90)
            terms = Terms(
                draw.choice("abc"), draw.choice("xy"), seconds, preemptible=line % 3 == 0 or None
            )
            pods = [(shape(draw.choice([1, 2, 4, 8])), draw.choice([1, 1, 2, 3]))]
            priority = draw.choice([0, 0, 0, 1])
            jobs.append(
                TraceJob(f"j{line}", line, 100 * (line // 8), seconds, pods, priority, 0, terms)
            )
        simulation.replay(jobs, until=400)
        waiting = [key for key, job in simulation.jobs.items() if job.started is None]
        forecasts = simulation.engine.forecasts(waiting)
        estimates = {key: each.by_limits for key, each in forecasts.items()}
        for each in forecasts.values():
            assert each.estimate == (each.by_limits and Estimate(*[each.by_limits] * 3))

        simulation.replay([])

        assert estimates == {key: simulation.jobs[key].started for key in waiting}, seed
        compared += sum(start is not None for start in estimates.values())
        evictions += sum(job.evictions for job in simulation.jobs.values())
    assert compared > 400 and evictions > 25


def test_a_label_that_has_nothing_to_do_with_models_is_not_taken_for_one():
    scene = Scene(node("n", labels={"zone": "east", "product": "H100"}, gpu_model="H100"))
    scene.gang("west", [shape(1, on={"zone": "west"})])
    scene.gang("a100", [shape(1, on={"product": "A100"})])
    scene.decide()
    assert [scene.explain(name).suggestions for name in ("west", "a100")] == [
        (),
        (OtherModel("H100"),),
    ]


def test_a_victim_that_is_still_leaving_keeps_its_place_in_the_estimate():
    scene = Scene(node("n"))
    scene.gang("victim", [shape(8)], time_limit=5000)
    scene.decide()
    scene.gang("later", [shape(8)], time_limit=100)
    scene.gang("high", [shape(8)], priority=1, time_limit=100)
    scene.decide(now=10)
    assert scene.explain("later").estimated_start == 5110


def test_an_estimate_counts_an_evicted_job_while_its_pod_terminates():
    scene = Scene(node("n"))
    for now, (name, priority) in zip(
        (0, 1, 10), [("victim", 0), ("waiter", 0), ("urgent", 10)], strict=True
    ):
        scene.gang(name, [shape(8)], priority=priority, time_limit=3600)
        scene.decide(now)
    assert scene.explain("waiter").estimated_start == 7210

    tenure = Tenure(started=0, evicted_for="ns/urgent", due_out=10)
    scene.change("victim-0", terminating=True, tenure=tenure)
    scene.decide(10)
    assert scene.explain("waiter").estimated_start == 7210


def test_it_says_why_reserved_nodes_may_come_free_after_the_estimated_start():
    explanation = replace(busy().explain("train"), free_by=3 * 3600)
    said = " ".join(explanation.details(lambda time: f"{time / 3600:g}:00", discreet=False))
    assert "free by 3:00 even if their pods are slow to stop. It should start by 2:00." in said
