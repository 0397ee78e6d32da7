"""Pools that grow and shrink on the virtual clock."""

import json
import random
from functools import partial

import pytest

from gangline.errors import InputError
from gangline.inputs.cluster import read_cluster
from gangline.sim.compare.compare import compare_period
from gangline.sim.compare.what_if import Changes
from gangline.sim.scenario import scenario_of
from tests.support.commands import gangline
from tests.support.manifests import GPU, job, queue
from tests.support.simulating import simulate

POOL = {"maxNodes": 4, "scaleUpDelay": "6m", "scaleDownDelay": "24m"}


@pytest.fixture
def pools(tmp_path):
    def pools(*each, name="cluster.json"):
        (tmp_path / name).write_text(json.dumps({"pools": each}))
        return tmp_path / name

    return pools


@pytest.fixture
def run(files, pools):
    return lambda each, *jobs, **flags: simulate(
        read_cluster(pools(*each)), [files.write(*jobs)], **flags
    )


def starts(report):
    return {each.name: each.started for each in report.jobs}


def test_a_gang_wakes_a_pool_which_then_returns_to_zero(run):
    report = run([POOL], job("train", 3, 8))
    assert starts(report) == {"train": 360}
    assert (report.nodes, report.gpus, report.seconds) == (3, 24, 5400)
    assert report.node_hours == pytest.approx(3 * 1.4)
    assert report.mean_allocation == pytest.approx(1 / 1.4)


def test_a_pool_shrinks_to_its_least_and_no_further(run):
    report = run([POOL | {"minNodes": 2, "nodes": 4}], job("small", 1, 8))
    assert (starts(report), report.seconds) == ({"small": 0}, 3600)
    assert report.node_hours == pytest.approx(2 * 1 + 2 * 0.4)


def test_a_gang_that_outgrows_the_pool_gets_no_node(run):
    report = run([POOL], job("huge", 5, 8))
    assert (starts(report), report.nodes, report.node_hours) == ({"huge": None}, 0, 0)


def test_a_cap_bounds_the_nodes(run):
    jobs = [job(name, 1, 8, queue="q") for name in "abcd"]
    report = run([POOL], queue("q", cap={GPU: 16}), *jobs, job("over", 3, 8, queue="q"))
    assert starts(report) == {"a": 360, "b": 360, "c": 3960, "d": 3960, "over": None}
    assert report.nodes == 2


@pytest.mark.parametrize("delay", [0, 10])
def test_idle_nodes_stay_for_a_gang_whose_others_are_coming(run, delay):
    report = run([POOL | {"nodes": 2, "scaleDownDelay": delay}], job("train", 4, 8))
    assert starts(report) == {"train": 360}
    assert report.node_hours * 3600 == pytest.approx(2 * 360 + 4 * (3600 + delay))


def test_only_the_pool_with_the_model_grows(run):
    wanting = job("j", 2, 8)
    wanting["spec"]["template"]["metadata"]["annotations"]["gangline.dev/gpu-models"] = "B200"
    b200 = POOL | {"name": "b200", "gpuModel": "NVIDIA-B200", "scaleUpDelay": 60}
    report = run([POOL, b200], wanting)
    assert (starts(report), report.nodes) == ({"j": 60}, 2)


def test_a_gang_gets_its_nodes_in_one_rack(run):
    together = job("j", 2, 8, annotations={"gangline.dev/required-topology": "gangline.dev/rack"})
    report = run([POOL | {"nodesPerRack": 2}], job("first", 1, 8), together)
    assert (starts(report), report.nodes) == ({"first": 360, "j": 360}, 3)


def test_a_pool_grows_again_for_a_later_job(pools, tmp_path):
    (trace := tmp_path / "t.csv").write_text("job,submit,duration,gpus\na,0,1h,8\nb,5h,1h,8\n")
    report = simulate(read_cluster(pools(POOL)), trace=trace)
    assert [each.wait for each in report.jobs] == [360, 360]
    assert report.node_hours == pytest.approx(2.8)


def test_filling_takes_each_pool_at_its_largest(run):
    report = run([POOL | {"minNodes": 1}], job("train", 3, 8), fill=True)
    assert (report.nodes, report.final_allocation) == (4, 0.75)


def test_the_command_prints_node_hours(files, pools):
    said = gangline("simulate", files.write(job("train", 3, 8)), "--cluster", pools(POOL)).stdout
    assert "on up to 3 nodes with 24 GPUs" in said
    assert "4.2 node-hours" in said


def test_a_comparison_adds_and_loses_growing_nodes(files, pools):
    make = partial(
        scenario_of, [files.write(job("a", 4, 8), job("b", 4, 8))], None, None, pools(POOL)
    )
    more = pools(POOL | {"name": "more"}, name="more.json")
    found = compare_period(make, Changes(add=[str(more)]))
    assert (found.before.node_hours, found.after.node_hours) == pytest.approx((9.6, 11.2))
    assert ("Node-hours", "9.6", "11.2") in found.headlines()
    assert compare_period(make, Changes(lose=["h100-3"])).after.never_started == 2
    with pytest.raises(InputError, match="a pool h100, as the cluster does"):
        Changes(add=[str(pools(POOL))]).apply(make())


@pytest.mark.parametrize("seed", range(8))
def test_every_job_that_fits_the_pool_runs_and_the_pool_shrinks_again(pools, tmp_path, seed):
    draw = random.Random(seed)
    sizes = [(draw.choice([0.5, 1, 4, 8]), draw.randint(1, 4)) for _ in range(20)]
    rows = (
        f"j{number},{draw.randrange(9000)},{draw.randint(1, 2000)},{gpus},{pods}\n"
        for number, (gpus, pods) in enumerate(sizes)
    )
    (trace := tmp_path / "t.csv").write_text("job,submit,duration,gpus,pods\n" + "".join(rows))
    delays = {key: draw.choice([0, 30, 600]) for key in ("scaleUpDelay", "scaleDownDelay")}
    cluster = pools(POOL | delays | {"minNodes": seed % 2})
    simulation = scenario_of([], trace, None, cluster).play()
    assert all(each.outcome == "finished" for each in simulation.runs)
    assert len(simulation.runs) == sum(pods for _, pods in sizes)
    assert sum(each.nodes for each in simulation.resizes) == seed % 2
