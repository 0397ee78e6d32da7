"""Slurm's exports as traces, namespaces and short model names, and jobs that never ran."""

from functools import partial
from pathlib import Path

import pytest

import gangline
from gangline.cli.comparison_table import print_period
from gangline.errors import InputError
from gangline.model.quantity import CPU, GPU, MEMORY
from gangline.sim.compare.compare import compare_period
from gangline.sim.compare.what_if import Changes
from gangline.sim.primer import read_primer
from gangline.sim.scenario import scenario_of
from gangline.sim.traces import read_trace
from gangline.web.report import report_page

CASES = Path(__file__).parents[1] / "cases" / "daily-use"
GIB = 2**30
T = "2026-03-01T"
ONE = "cpu=4,gres/gpu=1,mem=8G,node=1"
DAY = f"""JobID|JobName|User|Submit|Start|End|Elapsed|Timelimit|AllocTRES|State
1|tune-7|ann|{T}08:00:00|{T}08:00:00|{T}09:00:00|01:00:00|UNLIMITED|{ONE}|COMPLETED
1.0|python||{T}08:00:05|{T}08:00:05|{T}09:00:00|00:59:55||{ONE}|COMPLETED
2|"a|b|bob|{T}08:01:00|{T}08:10:00|{T}08:20:00|00:10:00|1-00:00:00|{ONE}|CANCELLED by 7
3|never|bob|{T}08:02:00|None|{T}08:05:00|00:00:00|01:00:00||CANCELLED by 7
4|never|bob|{T}08:02:00|{T}08:05:00|{T}08:05:00|00:00:00|01:00:00||CANCELLED+
5_2|sweep|cy|{T}08:03:00|{T}08:30:00|Unknown|00:30:00|Partition_Limit|{ONE}|RUNNING
5_[3-9%1]|sweep|cy|{T}08:03:00|Unknown|Unknown|00:00:00|Partition_Limit||PENDING
"""


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "sacct.txt").write_text(text)
        read.notes = []
        return read_trace(tmp_path / "sacct.txt", read.notes, timed=True)

    return read


def timeline(jobs):
    return [(job.name, job.submitted, job.duration, job.terms.time_limit) for job in jobs]


def pods_of(job):
    return [
        (count, *(dict(shape.requests).get(name, 0) for name in (GPU, CPU, MEMORY)))
        for shape, count in job.pods
    ]


def without(*names):
    rows = [line.split("|") for line in DAY.replace('"a|b', "b").splitlines()]
    kept = [at for at, name in enumerate(rows[0]) if name not in names]
    return "\n".join("|".join(row[at] for at in kept[::-1]) for row in rows)


@pytest.mark.parametrize(
    "text",
    [
        DAY,
        DAY.replace("\n", "|\n"),
        DAY + DAY,
        DAY.replace("\n1.0|", "\n1|"),
        DAY.replace("JobID|JobName", "Job ID|JOBNAME").replace("AllocTRES", "ReqTRES"),
        without("Elapsed"),
        without("State"),
        without("Start", "End"),
        without().replace("|", "\t"),
    ],
    ids=range(9),
)
def test_the_jobs_that_ran_are_read_however_the_export_was_made(read, text):
    jobs = read(text)
    assert timeline(jobs) == [("1", 0, 3600, None), ("2", 60, 600, 86400), ("5_2", 180, 1800, None)]
    assert [job.terms.submitter for job in jobs] == ["ann", "bob", "cy"]
    assert (jobs[0].gang().family, jobs[2].gang().family) == ("tune", "sweep")
    assert "left out 3 rows" in read.notes[0] and "1 job had not ended" in read.notes[1]


def test_only_jobs_that_ended_teach_run_times(tmp_path):
    (path := tmp_path / "sacct.txt").write_text(DAY)
    runs = [(run.jobs.submitter, run.seconds, run.limit) for run in read_primer(path)]
    assert runs == [("bob", 600, 86400), ("ann", 3600, float("inf"))]


def test_raw_columns_eligibility_and_requeues_are_read(read):
    jobs = read(
        "JobIDRaw|Submit|Eligible|ElapsedRaw|TimelimitRaw|AllocTRES|State\n"
        f"7|1772352000|1772352000|50|2|{ONE}|REQUEUED\n7|1772352050|1772352170|70|2|{ONE}|FAILED"
    )
    assert timeline(jobs) == [("7", 0, 50, 120), ("7#2", 170, 70, 120)]
    assert [job.is_complete for job in jobs] == [False, True]


@pytest.mark.parametrize(
    ("columns", "cells", "pods", "model"),
    [
        ("AllocTRES", "cpu=4,gres/gpu:a100=2,gres/gpu=2,node=2", [(2, 1, 2000, 0)], "A100"),
        ("AllocTRES", "gres/gpu:nvidia_h100_80gb=2,mem=1.50G", [(1, 2, 0, 1.5 * GIB)], "H100"),
        ("AllocTRES", "gres/gpu:a=1,gres/gpu:b=2,node=2", [(1, 2, 0, 0), (1, 1, 0, 0)], ""),
        ("AllocTRES", "cpu=1,gres/gpumem=0,gres/gpuutil=9,mem=1024", [(1, 0, 1000, GIB)], "None"),
        ("AllocGRES|NNodes|NCPUS|ReqMem", "gpu:8|2|8|2Gc", [(2, 4, 4000, 8 * GIB)], ""),
        ("ReqGRES|NNodes|ReqMem", "gpu:v100:2|2|4Gn", [(2, 2, 0, 4 * GIB)], "V100"),
    ],
)
def test_a_job_has_a_pod_for_each_node(read, columns, cells, pods, model):
    (job,) = read(f"JobID|Submit|Elapsed|{columns}\n1|{T}08:00:00|2-01:00:00|{cells}")
    assert (pods_of(job), str(job.pods[0][0].nodes.gpus), job.duration) == (pods, model, 49 * 3600)


def test_a_mig_instance_is_its_part_of_a_card(read):
    (job,) = read(f"JobID|Submit|Elapsed|AllocTRES\n1|{T}08:00:00|10:00|gres/gpu:3g.40gb=1")
    assert (job.pods[0][0].share.milli, job.duration) == (428, 600)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (without("Submit"), "no column Submit; make it with: sacct"),
        (without("AllocTRES"), "no column AllocTRES"),
        (without("Elapsed", "End"), "no column Elapsed"),
        (DAY.replace("\n2|", "\n4E+05|"), ":4: '4E\\+05' is not a Slurm job ID"),
        (DAY.replace("UNLIMITED", "4:00"), ":2: timelimit is '4:00'"),
        (DAY.replace("mem=8G", "mem=lots"), ":2: 'lots' is not a size"),
        (DAY.replace("node=1", "node=900000000"), ":2: "),
        (DAY.replace(T, "46082.").replace(":00:00|46", "|46"), ":2: submit"),
        (DAY + DAY.replace("Start|End", "End|Start"), ":9: this header differs"),
        (DAY.splitlines()[0] + "\n" + DAY.splitlines()[-1], "no job in it has started"),
    ],
    ids=range(10),
)
def test_an_export_that_cannot_be_read_says_why(read, text, words):
    with pytest.raises(InputError, match=words):
        read(text)


def test_steps_and_pending_tasks_are_no_jobs():
    jobs = gangline.simulate(trace=CASES / "sacct-array.txt").jobs
    assert [(job.name, job.pods, job.gpus, job.started, job.ended) for job in jobs] == [
        ("100", 1, 1, 0, 3600),
        ("101_0", 2, 16, 1800, 3600),
    ]


@pytest.mark.parametrize("name", ["sacct.txt", "short-model.csv"])
def test_a_models_short_name_finds_its_nodes(name):
    jobs = gangline.simulate(trace=CASES / name, cluster=CASES / "mixed-200.yaml").jobs
    assert [(job.started, job.ended) for job in jobs] == [(0, 11883), (1271, 9343), (1996, 149747)]
    on_h100s = gangline.simulate(trace=CASES / name).jobs
    assert [job.started for job in on_h100s] == [None, 1271, None]


def compared(trace, nodes=None):
    make = partial(scenario_of, [CASES / "closed-queue" / "queue.yaml"], trace, nodes, None)
    return compare_period(make, Changes(["32:H100"], (), (), (), (), {}, False, False))


def test_a_traces_namespace_opens_its_queue():
    found = compared(CASES / "closed-queue" / "trace.csv")
    assert (found.after.gpu_hours, found.never_ran, found.notes) == (16, [], [])


def test_compare_says_that_nothing_ran_and_why(tmp_path, capsys):
    (trace := tmp_path / "t.csv").write_text("job,submit,duration,gpus,queue\na,0,1h,8,llm\n")
    print_period(found := compared(trace))
    for text in (capsys.readouterr().out, report_page(found)):
        assert "No job ever ran" in text and "namespace trace may not submit to queue llm" in text
        assert "column namespace" in text and "worse off" not in text.lower()


def test_compare_counts_the_jobs_that_never_ran_on_each_side(tmp_path, capsys):
    rows = "job,submit,duration,gpus,pods\na,0,1h,8,1\nb,0,1h,8,2\nc,0,1h,8,2\nd,0,1h,8,9\n"
    (trace := tmp_path / "t.csv").write_text(rows)
    print_period(found := compared(trace, nodes=1))
    counts = [(each.job, each.before, each.after) for each in found.never_ran]
    assert counts == [("b", 2, 0), ("d", 1, 1)]
    assert "3 jobs never ran without the change, and 1 with it." in capsys.readouterr().out
