"""What the predictor learns, and what it makes of that."""

import math

import msgspec
import numpy as np
import pytest

from gangline.engine.predictions.run_times import Run, RunTimes
from gangline.model.facts import Ending, Stage, StopRefused, Tenure
from gangline.model.predictions import EndedRun, Lookalikes, family_of
from tests.support.facts import Scene, key, node, shape

HOUR = 3600
TUNE, PROBE = Lookalikes("ann", 1, "tune"), Lookalikes("ann", 1, "probe")


def taught(*lessons):
    run_times = RunTimes()
    for jobs, count, *run in lessons:
        for _ in range(count):
            run_times.learn(EndedRun(0, jobs, *run))
    return run_times


def quantile(run_times, jobs, chance=0.5, *, age=0, limit=math.inf, now=None):
    one = np.zeros(1, np.int64)
    return run_times.quantiles([(jobs, limit)], one, one + float(age), chance, now)[0]


@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("tune-7", "tune"),
        ("tune-x7k2p", "tune"),
        ("tune-bcdfg", "tune"),
        ("run12", "run"),
        ("nightly-2026-03-01", "nightly"),
        ("resnet50-7", "resnet50"),
        ("llama3-70b-3fa9c1d", "llama3-70b"),
        ("Train_0042", "train"),
        ("podgroup-965d744f-0445-c1a8-12af-97e4c536c66e", "podgroup"),
        ("965d744f-0445-c1a8-12af-97e4c536c66e", ""),
        ("765563", ""),
        ("bert-large", "bert-large"),
    ],
)
def test_a_family_is_a_name_without_its_random_or_numbered_end(name, family):
    assert family_of(name) == family


def test_the_narrowest_level_with_runs_decides():
    bob, stranger = Lookalikes("bob", 4, "x"), Lookalikes("eve", 4, "y")
    run_times = taught((bob, 30, 20 * HOUR), (TUNE, 30, 2 * HOUR), (PROBE, 30, 60))
    for jobs, seconds in (TUNE, 2 * HOUR), (PROBE, 60), (bob, 20 * HOUR), (stranger, 20 * HOUR):
        assert quantile(run_times, jobs) == pytest.approx(seconds, rel=0.3)


def test_a_job_that_has_outlived_the_short_runs_is_taken_for_a_long_one():
    run_times = taught(*[(TUNE, 4, 60), (TUNE, 1, 10 * HOUR)] * 20)
    assert quantile(run_times, TUNE) < 100
    assert quantile(run_times, TUNE, age=600) == pytest.approx(10 * HOUR, rel=0.3)


def test_the_ages_of_running_jobs_outweigh_a_few_early_failures():
    run_times = taught((TUNE, 5, 30))
    for index in range(50):
        run_times.start(key(str(index)), Run(TUNE, 0, math.inf))
    assert quantile(run_times, TUNE) < 60
    assert quantile(run_times, TUNE, now=3 * HOUR) > 3 * HOUR


def test_a_limit_is_the_guess_only_until_jobs_are_seen_to_end_sooner():
    assert quantile(RunTimes(), TUNE, 0.1, limit=1234) == 1234
    exact = taught((TUNE, 20, 500, 500), (TUNE, 20, 9000, 9000))
    assert quantile(exact, TUNE, 0.02, limit=1234) == 1234
    generous = taught((TUNE, 30, HOUR, 24 * HOUR))
    assert quantile(generous, TUNE, limit=24 * HOUR) == pytest.approx(HOUR, rel=0.3)
    assert quantile(generous, TUNE, 0.99, age=23 * HOUR, limit=24 * HOUR) == 24 * HOUR


def test_it_stays_small_and_is_the_same_after_a_restart():
    run_times = taught((TUNE, 20, HOUR))
    for index in range(3000):
        jobs = Lookalikes(f"user-{index % 700}", index % 5, f"family-{index}", index)
        run_times.learn(EndedRun(0, jobs, 10 + index, 7200))
    past = run_times.remembered()
    assert len(msgspec.json.encode(past)) < 250_000
    (restarted := RunTimes()).recall(past)
    assert restarted.remembered() == past
    assert quantile(restarted, jobs) == quantile(run_times, jobs)


def test_priming_at_every_start_counts_the_primer_once():
    past = taught((TUNE, 2, 60)).remembered()
    for _ in range(3):
        (run_times := taught((TUNE, 10, HOUR))).recall(past)
        past = run_times.remembered()
        assert run_times.ended_jobs() == 12


def ended_jobs(scene, now):
    (restarted := RunTimes()).recall(scene.engine.memory(now).past_runs)
    return restarted.ended_jobs()


def test_an_end_or_a_time_limit_is_learned_and_an_eviction_or_a_service_is_not():
    scene = Scene(node("n", gpus=4))
    scene.gang("ends", [shape(1)])
    scene.gang("times-out", [shape(1)], time_limit=200)
    scene.gang("evicted", [shape(1)], priority=-1)
    scene.gang("service", [], minimum=1)
    scene.pod("replica", shape(1), "service", tenure=Tenure(endless=True))
    scene.decide()
    scene.gang("urgent", [shape(1)], priority=1)
    assert scene.settle(50) == {"urgent-0": "n"}
    scene.delete("replica")
    scene.decide(60)
    assert ended_jobs(scene, 60) == 0
    scene.finish("ends")
    scene.decide(200)
    scene.delete("times-out-0")
    scene.decide(201)
    assert ended_jobs(scene, 201) == 2


@pytest.mark.parametrize(
    "loss",
    [
        {"terminating": True},
        {"stage": Stage.FAILED, "ending": Ending(50, cause="Evicted")},
        {"stage": Stage.FAILED, "ending": Ending(50, rejected=True)},
    ],
)
def test_a_pod_that_the_cluster_ends_is_learned_neither_live_nor_afterwards(loss):
    scene = Scene(node("n"))
    scene.gang("g", [shape(1)])
    scene.decide(1)
    scene.change("g-0", **loss)
    scene.decide(50)
    assert ended_jobs(scene, 50) == 0
    scene.restart(60)
    scene.decide(60)
    assert ended_jobs(scene, 60) == 0


def test_a_stop_that_is_refused_again_and_again_is_one_run():
    scene = Scene(node("n"))
    scene.gang("g", [shape(1)], time_limit=100)
    scene.decide()
    for now in (100, 200, 300):
        scene.decide(now)
        scene.learn(StopRefused(("g-0",), now, key("g")))
        scene.decide(now)
    scene.decide(400)
    scene.delete("g-0")
    scene.decide(401)
    assert ended_jobs(scene, 401) == 1


def test_a_new_limit_does_not_hide_a_familys_own_past():
    run_times = taught((TUNE, 30, 600), (Lookalikes("bob", 1, "x"), 30, HOUR / 2, HOUR))
    assert quantile(run_times, TUNE, limit=720 * HOUR) == pytest.approx(600, rel=0.3)
    assert quantile(run_times, TUNE, limit=300) == 300


def test_a_flood_of_names_erases_neither_others_past_nor_its_users_long_runs():
    eves = Lookalikes("eve", 1, "real")
    run_times = taught((TUNE, 30, 2 * HOUR), (PROBE, 30, 60), (eves, 30, 72 * HOUR))
    before = run_times.quantile_without_decoys(eves, 0.5, 0)
    for index in range(1500):
        run_times.learn(EndedRun(0, Lookalikes("eve", 1, f"decoy-{index}", index), 1))
    assert run_times.quantile_without_decoys(eves, 0.5, 0) == before
    assert quantile(run_times, TUNE) == pytest.approx(2 * HOUR, rel=0.3)
