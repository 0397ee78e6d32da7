"""Jobs that go idle in a simulation."""

import pytest

from gangline.errors import InputError
from gangline.inputs.cluster import cluster_nodes
from tests.support.commands import gangline_json
from tests.support.manifests import GPU, gang, job, queue
from tests.support.simulating import Files, simulate

AFTER, DURATION = "gangline.dev/fake-idle-after", "gangline.dev/fake-duration"
EVICT = {"after": "1h", "action": "Evict"}
TRACE = "job,submit,duration,gpus,queue,idle_after\nnotebook,0,10h,8,lab,1h\ntrain,60,2h,8,other,\n"


def played(tmp_path, *manifests):
    return simulate(cluster_nodes(1, None), [Files(tmp_path).write(*manifests)])


def test_compare_shows_what_evicting_idle_jobs_would_gain(tmp_path):
    (trace := tmp_path / "trace.csv").write_text(TRACE)
    rule = Files(tmp_path).write(queue("lab", guarantee={GPU: 8}, idle=EVICT))
    found = gangline_json("compare", "--trace", trace, "--nodes", 1, "--queues", rule)
    before, after = found["before"], found["after"]
    assert (before["idle_gpu_hours"], after["idle_gpu_hours"]) == (8 * 9, 8 * 1)
    assert (after["evictions"], after["lost_gpu_hours"], after["gpu_hours"]) == (1, 0, 8 * 4)
    assert (found["overall"]["better_off"], found["overall"]["worse_off"]) == (1, 0)


def test_a_gang_is_idle_only_once_all_of_its_pods_are(tmp_path):
    lazy = gang("lazy", 2, 2, annotations={DURATION: "5h", AFTER: "1h"})
    lazy[1]["metadata"]["annotations"][AFTER] = "3h"
    mixed = gang("mixed", 2, 1, annotations={DURATION: "5h"})
    mixed[0]["metadata"]["annotations"][AFTER] = "0s"
    still = gang(
        "still", 1, 1, annotations={DURATION: "1h", "run.ai/simulated-gpu-utilization": "0"}
    )
    assert played(tmp_path, *lazy, *mixed, *still).idle_gpu_hours == 4 * 2 + 1


def test_two_jobs_that_go_idle_whenever_they_run_do_not_take_turns_for_ever(tmp_path):
    jobs = [job(name, 1, 8, "30d", queue="lab") for name in "ab"]
    for each in jobs:
        each["spec"]["template"]["metadata"]["annotations"][AFTER] = "0s"
    report = played(tmp_path, queue("lab", idle=EVICT), *jobs)
    assert all(each.ended for each in report.jobs)
    assert any(each.evictions for each in report.jobs)
    assert report.idle_gpu_hours == pytest.approx(report.gpu_hours)


def test_an_unreadable_time_is_refused_with_its_place(tmp_path):
    with pytest.raises(InputError, match=r"manifests\.yaml:\d+.*'soon' is not a duration"):
        played(tmp_path, *gang("a", 1, 1, annotations={AFTER: "soon"}))
    (trace := tmp_path / "trace.csv").write_text(TRACE.replace(",1h", ",soon"))
    with pytest.raises(InputError, match=r"trace\.csv:2.*idle_after"):
        simulate(cluster_nodes(1, None), trace=trace)
