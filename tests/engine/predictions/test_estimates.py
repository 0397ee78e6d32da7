"""Start estimates: what they rest on, and how they hold."""

import pytest

from gangline.engine.predictions.calibration import Calibration
from gangline.model.facts import Admission, Gang, Late, Role, Tenure
from gangline.model.policy import Order
from gangline.model.predictions import Accuracy, EndedRun, Lookalikes
from gangline.sim.report import summarise
from tests.engine.predictions.replays import HOUR, busy_trace, play
from tests.support.facts import Scene, key, node, shape


def scene_with_a_past(**terms):
    scene = Scene(node("n"))
    limit = terms.get("time_limit", float("inf"))
    scene.engine.prime([EndedRun(0, Lookalikes("ns/", 4, "train"), 2 * HOUR, limit)] * 40)
    for index in range(3):
        scene.gang(f"train-{index}", [shape(8)], **terms)
    scene.decide()
    scene.decide(HOUR)
    return scene


def told(scene, name):
    return " ".join(scene.explain(name).details(lambda time: f"{time / HOUR:.0f}h", discreet=True))


def test_jobs_with_no_limits_get_a_range_and_its_basis():
    scene = scene_with_a_past()
    second, third = (scene.explain(f"train-{index}").forecast for index in (1, 2))
    assert (second.by_limits, second.estimate.basis) == (None, "40 earlier jobs")
    for forecast, start in (second, 2 * HOUR), (third, 4 * HOUR):
        assert forecast.estimate.likely == pytest.approx(start, rel=0.2)
        assert HOUR < forecast.estimate.earliest < start < forecast.estimate.latest
    assert "It should start around 2h, and probably between" in told(scene, "train-1")
    assert scene.explain("train-0").likely_end.likely == pytest.approx(2 * HOUR, rel=0.2)


def test_a_limit_is_only_an_upper_bound():
    scene = scene_with_a_past(time_limit=24 * HOUR)
    assert scene.explain("train-1").estimated_start == 24 * HOUR
    assert "start around 2h" in told(scene, "train-1")
    assert "until its time limit, it would start at 24h" in told(scene, "train-1")


def test_a_restart_changes_no_estimate():
    scene = scene_with_a_past()
    before = scene.explain("train-2").forecast
    scene.restart(HOUR)
    scene.decide(HOUR)
    assert scene.explain("train-2").forecast == before


def test_a_job_behind_a_service_gets_no_estimate():
    scene = Scene(node("n"))
    scene.pod("service", shape(1), node="n", tenure=Tenure(endless=True))
    scene.gang("train", [shape(8)])
    scene.decide()
    assert scene.explain("train").forecast.estimate is None
    assert "is not expected to end" in told(scene, "train")


def test_a_job_that_runs_far_past_its_prediction_is_not_stopped():
    scene = scene_with_a_past()
    assert (scene.decide(1000 * HOUR), scene.stopped) == ({}, {})


def test_forecasts_that_are_always_too_early_are_corrected():
    calibration, verdicts = Calibration(), []
    for index in range(100):
        now, gang = index * 10 * HOUR, key(str(index))
        forecast = calibration.calibrated({gang: [now + HOUR]}, {}, 50, now)[gang]
        calibration.add([forecast.prediction], now)
        calibration.settle(gang, start := now + (7 + index % 3) * HOUR)
        verdicts.append(forecast.estimate.earliest <= start <= forecast.estimate.latest)
    assert forecast.estimate.likely - now == pytest.approx(8 * HOUR, rel=0.15)
    assert not verdicts[0] and sum(verdicts[-30:]) >= 20
    assert calibration.accuracy == Accuracy(0, sum(verdicts), 100 - sum(verdicts))


@pytest.mark.parametrize("order", [Order.BACKFILL, Order.LEARNED])
def test_what_has_not_happened_yet_changes_no_estimate_and_no_decision(order):
    def known_by(moment, simulation):
        runs = [(r.job, r.start, r.placement.node) for r in simulation.runs if r.start <= moment]
        estimates = simulation.sampler.estimates.items()
        return runs, [(k, e) for k, e in estimates if simulation.jobs[k].submitted <= moment]

    first = play(busy_trace(1, 90), 4, order, estimate_every=4)
    moment = sorted(job.submitted for job in first.jobs.values())[70]
    ended = {job.name for job in first.jobs.values() if job.ended <= moment}
    other_future = [each for each in busy_trace(1, 90) if each.submitted <= moment]
    for each in other_future:
        each.duration *= 1 if each.name in ended else 7
    second = play(other_future, 4, order, estimate_every=4)

    runs, estimates = known_by(moment, first)
    assert (runs, estimates) == known_by(moment, second)
    assert len(estimates) >= 5 and len(other_future) - len(ended) >= 5
    assert first.now != second.now


@pytest.mark.slow
def test_about_four_ranges_in_five_hold():
    simulation = play(busy_trace(2, 500), 4, Order.BACKFILL, estimate_every=2)
    score = summarise(simulation, [], filled=False).estimates
    assert score.jobs > 100 and 0.7 <= score.coverage <= 0.9
    assert score.width < 12
    assert simulation.engine.accuracy.total == score.jobs


def test_a_likely_end_is_never_after_the_jobs_deadline():
    assert scene_with_a_past(deadline=1.2 * HOUR).explain("train-0").likely_end is None
    assert scene_with_a_past(deadline=2 * HOUR).explain("train-0").likely_end.latest == 2 * HOUR


def test_a_service_that_was_admitted_before_it_had_pods_is_not_expected_to_end():
    scene = Scene(node("n"))
    late = Late(shape(8), tenure=Tenure(endless=True))
    scene.learn(Gang(key("ray"), roles=(Role("head", 1, late),), admission=Admission.WANTED))
    scene.decide()
    scene.gang("train", [shape(8)])
    scene.decide(1)
    assert scene.engine.likely_ends() == {}
