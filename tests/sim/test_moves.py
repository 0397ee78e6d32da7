"""Moves and checkpoints in `simulate` and `compare`."""

import pytest
import yaml

import gangline
from tests.support.commands import gangline as run
from tests.support.commands import gangline_json, one_line_error
from tests.support.manifests import job, pod, pod_spec, queue, resource

HOUR = 3600
MOVABLE = {"gangline.dev/movable": "true"}
FRAGMENTED = """job,submit,duration,gpus,movable,checkpoint,queue
a,0,48h,4,,,
x,0,1h,4,,,
b,1m,48h,4,{},{},{}
big,2h,1h,8,,,
"""


@pytest.fixture
def trace(tmp_path):
    def write(movable="", checkpoint="", in_queue=""):
        (path := tmp_path / "trace.csv").write_text(
            FRAGMENTED.format(movable, checkpoint, in_queue)
        )
        return path

    return write


def by_name(report):
    return {each.name: each for each in report.jobs}


@pytest.mark.parametrize(
    ("column", "flags", "lost"),
    [
        ("", {}, 119 * 60),
        ("", {"checkpoint": "30m"}, 29 * 60),
        ("50m", {"checkpoint": "30m", "restart_time": "2m"}, 21 * 60),
        ("0", {}, 0),
    ],
)
def test_a_move_loses_the_work_since_the_last_checkpoint(trace, column, flags, lost):
    report = gangline.simulate(trace=trace("yes", column), nodes=2, **flags)
    jobs = by_name(report)
    assert (jobs["big"].wait, jobs["b"].moves, jobs["b"].evictions) == (0, 1, 0)
    assert (jobs["b"].wait, jobs["b"].ended) == (lost, 60 + 48 * HOUR + lost)
    assert report.lost_gpu_hours == pytest.approx(4 * lost / HOUR)


def test_evictions_lose_work_in_the_same_way_each_time(tmp_path):
    rows = "job,submit,duration,gpus,priority\nlow,0,4h,8,0\nu1,70m,1h,8,1\nu2,3h,1h,8,1\n"
    (path := tmp_path / "trace.csv").write_text(rows)
    report = gangline.simulate(trace=path, nodes=1, checkpoint="30m", restart_time="5m")
    # It saves 60 of 70 minutes, then 30 of 50, and needs 5 + 150 more after the fourth hour.
    assert by_name(report)["low"].ended == 4 * HOUR + 155 * 60
    assert report.lost_gpu_hours == pytest.approx(8 * (10 + 20 + 5) / 60)


def test_a_queue_makes_its_jobs_movable(trace, tmp_path):
    (path := tmp_path / "queue.yaml").write_text(yaml.safe_dump(queue("q", movable=True)))
    assert by_name(gangline.simulate(path, trace=trace(in_queue="q"), nodes=2))["big"].wait == 0
    assert by_name(gangline.simulate(path, trace=trace(), nodes=2))["big"].wait == 46 * HOUR


def test_compare_shows_the_gain_and_the_cost(trace):
    flags = "--trace", trace(), "--nodes", "2", "--movable", "--checkpoint", "30m"
    found = gangline_json("compare", *flags)
    assert (found["before"]["moves"], found["after"]["moves"]) == (0, 1)
    assert found["after"]["lost_gpu_hours"] == pytest.approx(4 * 29 / 60)
    assert [(each["job"], each["after"]) for each in found["losers"]] == [("b", 29 * 60)]
    assert found["sizes"][-1]["after"]["mean"] == 0


def test_bad_values_are_refused_by_name(trace):
    assert "movable" in one_line_error(run("simulate", "--trace", trace("maybe")))
    assert "checkpoint" in one_line_error(run("simulate", "--trace", trace(), "--checkpoint", "x"))


def replicated(kind):
    notes = MOVABLE | {"gangline.dev/fake-duration": "5h"}
    template = {"metadata": {"annotations": notes, "labels": {"app": "b"}}, "spec": pod_spec(4)}
    spec = {"replicas": 1, "selector": {"matchLabels": {"app": "b"}}, "template": template}
    return resource("apps/v1", kind, "b", spec=spec)


@pytest.mark.parametrize(
    ("mover", "moves"),
    [
        (job("b", 1, 4, "5h", MOVABLE), 1),
        (job("b", 2, 2, "5h", MOVABLE, completions=4), 2),
        (replicated("Deployment"), 1),
        (replicated("StatefulSet"), 1),
        (pod("b", 4, annotations=MOVABLE | {"gangline.dev/fake-duration": "5h"}), 0),
    ],
)
def test_only_pods_that_would_be_made_again_are_moved(tmp_path, mover, moves):
    manifests = job("a", 1, 4, "5h"), job("x", 1, 4, "1h"), mover, job("z-big", 1, 8, "1h")
    (path := tmp_path / "jobs.yaml").write_text(yaml.safe_dump_all(manifests))
    report = gangline.simulate(path, nodes=2, checkpoint="30m")
    assert sum(each.moves for each in report.jobs) == moves
    assert by_name(report)["z-big"].started == (HOUR if moves else 5 * HOUR)
    assert not report.lost_gpu_hours
