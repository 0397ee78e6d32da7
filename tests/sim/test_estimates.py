"""`--estimate-every`, `--prime` and `--order learned`, as commands."""

import pytest

from gangline.model.predictions import EndedRun, Lookalikes
from gangline.records.anonymous import anonymised
from gangline.records.snapshot import Snapshot, encode_snapshot, read_snapshot
from gangline.views.view import View
from tests.support.commands import gangline, gangline_json, one_line_error
from tests.support.facts import Scene, node, shape


@pytest.fixture
def trace(tmp_path):
    def write(name, rows, header="job,submit,duration,gpus,user"):
        (path := tmp_path / name).write_text("\n".join([header, *rows]))
        return path

    return write


def test_every_kth_job_that_waits_gets_an_estimate_which_exact_limits_make_exact(trace):
    rows = [f"j{n},1000,{n}00,8,{n}00" for n in range(1, 8)]
    path = trace("t.csv", rows, "job,submit,duration,gpus,time_limit")
    flags = "simulate", "--nodes=1", f"--trace={path}", "--estimate-every=2"
    report = gangline_json(*flags)
    estimated = [job for job in report["jobs"] if job["estimate"]]
    assert [job["name"] for job in estimated] == ["j3", "j5", "j7"]
    for job in estimated:
        exact = dict.fromkeys(("start", "earliest", "latest"), job["started"])
        assert job["estimate"] == exact | {"basis": "time limits"}
    assert report["estimates"] == {"jobs": 3, "coverage": 1, "width": 1, "error": 1}
    assert "coverage 100%, median width 1.0x, median error 1.00x" in gangline(*flags).stdout
    assert gangline(*flags, "--estimate-every=0").returncode == 2


def test_a_primer_gives_the_first_jobs_their_estimates_and_their_order(trace):
    lengths = {"long": 36000, "short": 1200}
    past = trace(
        "past.csv", [f"{k}-{n},0,{s},8,ann" for n in range(20) for k, s in lengths.items()]
    )
    now = trace("now.csv", ["long-1,0,36000,8,ann", "long-2,1,36000,8,ann", "short-1,2,1200,8,ann"])
    flags = "--nodes=1", f"--trace={now}"
    cold, primed = (
        gangline_json("simulate", *flags, "--estimate-every=1", *more)["jobs"][1]["estimate"]
        for more in ([], [f"--prime={past}"])
    )
    assert (cold["basis"], primed["basis"]) == (
        "too little to go by: 0 earlier jobs",
        "40 earlier jobs",
    )
    assert primed["start"] == pytest.approx(36000, rel=0.2)
    compared = gangline_json("compare", *flags, f"--prime={past}", "--order=learned")
    assert (compared["overall"]["better_off"], compared["overall"]["worse_off"]) == (1, 0)
    assert "nothing.csv" in one_line_error(gangline("simulate", *flags, "--prime=nothing.csv"))


def test_a_snapshot_keeps_the_predictor_and_anonymizing_hides_its_names(tmp_path):
    scene = Scene(node("n"))
    for family, seconds in ("secret-model", 7200), ("other-secret", 60):
        scene.engine.prime([EndedRun(0, Lookalikes("secret-user", 4, family), seconds)] * 20)
    for index in range(2):
        scene.gang(f"secret-model-{index}", [shape(8)], submitter="secret-user")
    scene.decide()
    scene.decide(600)
    scene.engine.keep_score(scene.engine.forecasts(scene.gangs).values())
    records = [node("n"), *scene.gangs.values(), *scene.pods.values()]
    plain = Snapshot(600, records, memory=scene.engine.memory(600))
    (path := tmp_path / "s.json").write_bytes(encode_snapshot(hidden := anonymised(plain)))
    assert hidden.memory.predictions and hidden.memory.past_runs
    assert b"secret-" not in path.read_bytes().replace(b'"uid":"secret-', b"")
    (ours,), (theirs,) = (View.of(each).forecasts.values() for each in (plain, read_snapshot(path)))
    assert ours.estimate == theirs.estimate
    assert ours.estimate.likely == pytest.approx(7200, rel=0.2)
