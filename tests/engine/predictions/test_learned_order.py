"""The order `Learned`."""

import pytest

from gangline.model.policy import Order
from gangline.model.predictions import EndedRun, Lookalikes
from tests.engine.predictions.replays import DAY, HOUR, MINUTE, job, starts
from tests.support.facts import Scene, node, shape


def scene_that_knows(*nodes, **seconds):
    scene = Scene(*map(node, nodes), order=Order.LEARNED, eviction=False)
    for family, length in seconds.items():
        scene.engine.prime([EndedRun(0, Lookalikes("ann", 4, family), length)] * 30)
    return scene


def submit(scene, name, pods=1, **terms):
    scene.gang(name, [shape(8)] * pods, **{"submitter": "ann"} | terms)


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(
    ("terms", "first"), [({}, "short"), ({"priority": 1}, "long"), ({"submitter": "bob"}, "long")]
)
def test_short_jobs_go_first_within_priority_and_fair_share(terms, first, restarts):
    scene = scene_that_knows("n", long=10 * HOUR, short=20 * MINUTE)
    submit(scene, "running")
    scene.decide()
    submit(scene, "long", **terms)
    submit(scene, "short")
    scene.decide(10)
    if restarts:
        scene.restart(20)
        scene.decide(20)
    scene.finish("running")
    assert scene.decide(HOUR) == {f"{first}-0": "n"}


def test_why_tells_the_prediction_that_the_place_rests_on():
    scene = scene_that_knows("n", long=10 * HOUR)
    submit(scene, "running")
    scene.decide()
    submit(scene, "long")
    scene.decide()
    assert scene.explain("long").predicted_seconds == pytest.approx(10 * HOUR, rel=0.2)
    assert "takes short jobs first" in " ".join(scene.explain("long").details(str, discreet=True))


def test_only_a_job_that_is_predicted_to_end_in_time_uses_reserved_nodes():
    scene = scene_that_knows("a", "b", medium=5 * HOUR, long=30 * HOUR, short=HOUR)
    submit(scene, "medium")
    scene.decide()
    submit(scene, "large", pods=2)
    scene.decide(MINUTE)
    submit(scene, "long")
    assert scene.decide(2 * MINUTE) == {}
    submit(scene, "short")
    assert list(scene.decide(3 * MINUTE)) == ["short-0"]


def test_no_prediction_delays_a_start_that_time_limits_have_promised():
    scene = scene_that_knows("a", "b", short=HOUR)
    submit(scene, "limited", time_limit=5 * HOUR)
    scene.decide()
    submit(scene, "large", pods=2)
    scene.decide(MINUTE)
    submit(scene, "short")
    assert scene.decide(2 * MINUTE) == {}


@pytest.mark.parametrize(("gpus", "nodes", "within"), [(8, 1, 8 * DAY), (16, 2, 2 * DAY)])
def test_an_endless_stream_of_shorter_jobs_passes_a_job_only_for_so_long(gpus, nodes, within):
    past = [job(f"long-{n}", 0, 4 * DAY, gpus) for n in range(3)]
    begins = 13 * DAY
    stream = [
        job(f"short-{n}", begins + n * 2 * HOUR / nodes, 4 * HOUR + 7 * MINUTE * (n % 3), 4)
        for n in range(150 * nodes)
    ]
    started = starts([*past, *stream, job("long-3", begins + DAY, 4 * DAY, gpus)], nodes)
    assert begins + DAY < started["long-3"] < begins + DAY + within < stream[-1].submitted


@pytest.mark.parametrize("decoy_seconds", [1, 9 * MINUTE])
def test_decoys_get_a_long_job_neither_ahead_of_others_nor_onto_reserved_nodes(decoy_seconds):
    def trace(decoys):
        jobs = [job(f"work-{n}", n * 10 * HOUR, 10 * HOUR, user="eve") for n in range(8)]
        jobs += [job(f"base-{n}", n * 3 * HOUR, 3 * HOUR, user="bob") for n in range(8)]
        jobs += [job(f"work-{100 + n}", 4 * DAY, decoy_seconds, user="eve") for n in range(decoys)]
        now = 6 * DAY
        jobs += [job("base-9", now, 3 * HOUR, user="bob"), job("large", now + 60, HOUR, 16, "ann")]
        return [*jobs, job("work-9", now + 120, 10 * HOUR, user="eve")]

    honest, cheating = starts(trace(0), 2), starts(trace(200), 2)
    assert honest["work-9"] > honest["large"]
    assert [cheating[name] for name in ("large", "work-9")] == [honest["large"], honest["work-9"]]


def test_a_gang_is_large_by_the_nodes_that_it_may_use():
    small = [node(name, 4, labels={"pool": "small"}) for name in "ab"]
    scene = Scene(*small, node("c"), order=Order.LEARNED)
    scene.gang("running", [shape(4, on={"pool": "small"})])
    scene.decide()
    scene.gang("large", [shape(4, on={"pool": "small"})] * 2)
    scene.decide(1)
    assert scene.explain("large").reserved == ("a", "b")
