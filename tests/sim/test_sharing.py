"""Queues, eviction and time limits, through the whole command."""

import pytest
import yaml

from tests.support.commands import gangline, gangline_json, one_line_error
from tests.support.manifests import GPU, job, queue

TRACE = """job,submit,duration,gpus,queue,time_limit,preemptible
borrower,0,1h,8,b,,
owner,10m,10m,8,a,,
endless,2h,9h,8,b,30m,true
"""


def test_a_trace_runs_under_the_queues_of_a_manifest(tmp_path):
    trace, queues, out = (tmp_path / name for name in ("t.csv", "q.yaml", "out.csv"))
    trace.write_text(TRACE)
    queues.write_text(yaml.safe_dump(queue("a", guarantee={GPU: 8})))

    report = gangline_json("simulate", queues, "--trace", trace, "--nodes=1", "--placements", out)

    rows = [line.split(",") for line in out.read_text().splitlines()[1:]]
    assert [(name, *rest) for name, _, _, *rest in rows] == [
        ("borrower", "0", "600", "evicted"),
        ("owner", "600", "1200", "finished"),
        ("borrower", "1200", "4800", "finished"),
        ("endless", "7200", "9000", "evicted"),
    ]
    outcomes = [(each["wait"], each["evictions"], each["out_of_time"]) for each in report["jobs"]]
    assert outcomes == [(1200, 1, False), (0, 0, False), (0, 0, True)]
    assert report["lost_gpu_hours"] == pytest.approx(8 / 6)
    spared = gangline_json("simulate", queues, "--trace", trace, "--nodes=1", "--no-eviction")
    assert [each["wait"] for each in spared["jobs"]] == [0, 3000, 0]


def test_an_evicted_job_is_made_again_and_one_that_is_out_of_time_is_not(tmp_path):
    limit = {"gangline.dev/time-limit": "20m"}
    manifests = queue("a"), queue("b"), job("cut", 1, 4, annotations=limit, queue="b")
    first, second = job("first", 2, 2, queue="a"), job("second", 2, 2, queue="a")
    (tmp_path / "m.yaml").write_text(yaml.safe_dump_all([first, second, *manifests[:2]]))
    (tmp_path / "t.csv").write_text("job,submit,duration,gpus,queue\nlate,1m,1m,4,b\n")
    (tmp_path / "cut.yaml").write_text(yaml.safe_dump_all(manifests))

    shared = gangline_json(
        "simulate", tmp_path / "m.yaml", "--trace", tmp_path / "t.csv", "--nodes=1", "--preemptible"
    )
    (cut,) = gangline_json("simulate", tmp_path / "cut.yaml")["jobs"]

    assert sorted((each["evictions"], each["ended"]) for each in shared["jobs"]) == [
        (0, 660),
        (0, 3600),
        (1, 4260),
    ]
    assert (cut["ended"], cut["out_of_time"], cut["waiting_pods"]) == (1200, True, 0)


@pytest.mark.parametrize(
    ("flag", "text", "words"),
    [
        (
            "",
            yaml.safe_dump(queue("q", cap={GPU: "lots"})),
            "f:7: Queue q: 'lots' is not a quantity",
        ),
        ("", yaml.safe_dump(queue("q", order="Fifo")), "f:6: Queue q: order is 'Fifo'"),
        ("--trace", TRACE.replace("30m", "soon"), "f:4: "),
        ("--trace", TRACE.replace("true", "maybe"), "f:4: "),
        (
            "--growable",
            "pools:\n- {maxNodes: 2, allocatable: {cpu: 1}}",
            "missing required field labels",
        ),
    ],
)
def test_a_mistake_is_one_line_with_its_place(tmp_path, flag, text, words):
    (tmp_path / "f").write_text(text)
    assert words in one_line_error(gangline("simulate", *flag.split(), tmp_path / "f"))


def test_a_queue_that_is_not_read_as_meant_is_noted(tmp_path):
    manifests = [queue("a") | {"kind": "queue"}, queue("b", caps={GPU: 1}), queue("c", parent="c")]
    (tmp_path / "m.yaml").write_text(yaml.safe_dump_all([*manifests, job("j", 1)]))
    first, second, third = gangline_json("simulate", tmp_path / "m.yaml")["notes"]
    assert "queue a is left out" in first
    assert "unknown field caps" in second
    assert third == "queue c: its parents form a cycle: c, c"
