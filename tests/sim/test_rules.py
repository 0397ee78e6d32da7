"""A queue's rules in `simulate` and `compare`, whose clocks must know the date."""

import shutil
from pathlib import Path

import pytest
import yaml

from tests.support.commands import gangline_json
from tests.support.manifests import GPU, queue

HOUR, DAY = 3600, 86400
CASES = Path(__file__).parents[1] / "cases" / "daily-use"
RESERVATION = {"start": "2027-03-02T00:00:00Z", "end": "2027-03-03T00:00:00Z", "gpus": 8}


@pytest.fixture
def simulate(tmp_path):
    def simulate(queues, rows, *flags, nodes=1):
        (tmp_path / "queues.yaml").write_text(yaml.safe_dump_all(queues))
        (tmp_path / "trace.csv").write_text("\n".join(["job,submit,duration,gpus,queue", *rows]))
        files = tmp_path / "queues.yaml", "--trace", tmp_path / "trace.csv"
        return gangline_json("simulate", *files, "--nodes", str(nodes), *flags)

    return simulate


def starts(report):
    return {job["name"]: job["started"] for job in report["jobs"]}


@pytest.mark.parametrize(
    ("submits", "flags", "renewal"),
    [
        (("0", "2h"), (), 7 * DAY),
        (("0", "2h"), ("--start", "2027-03-07"), DAY),
        (("2027-03-06 00:00", "2027-03-06 02:00"), (), 2 * DAY),
    ],
)
def test_a_budget_is_renewed_on_monday(simulate, submits, flags, renewal):
    team = queue("team", budget={"gpuHours": 8, "period": "Week"})
    rows = [f"{name},{submit},1h,8,team" for name, submit in zip("ab", submits, strict=True)]
    assert starts(simulate([team], rows, *flags)) == {"a": 0, "b": renewal}


def test_a_reservation_stops_what_overruns_and_does_not_lengthen_the_report(simulate):
    later = RESERVATION | {"start": "2027-09-01T00:00:00Z", "end": "2027-09-02T00:00:00Z"}
    queues = [queue("paper", reservations=[RESERVATION, later, later])]
    rows = ["long,0,30h,8,", "ours,25h,1h,8,paper"]
    report = simulate(queues, rows, "--start", "2027-03-01")
    assert starts(report) == {"long": 0, "ours": 25 * HOUR}
    assert (report["lost_gpu_hours"], report["seconds"]) == (8 * 24, 2 * DAY + 30 * HOUR)
    assert "8 GPUs from 2027-09-01 00:00 UTC cannot be met" in report["notes"][-1]


def test_compare_gives_both_runs_one_date(tmp_path):
    team = queue("team", budget={"gpuHours": 8, "period": "Month"})
    past = {"start": "2020-03-17T09:00:00Z", "end": "2020-03-17T10:00:00Z", "gpus": 1}
    (tmp_path / "before.yaml").write_text(yaml.safe_dump(team))
    after = yaml.safe_dump_all([team, queue("paper", reservations=[past])])
    (tmp_path / "after.yaml").write_text(after)
    (tmp_path / "t.csv").write_text("job,submit,duration,gpus,queue\na,0,1h,8,team\nb,2h,1h,8,team")
    files = (
        tmp_path / "before.yaml",
        "--trace",
        tmp_path / "t.csv",
        "--queues",
        tmp_path / "after.yaml",
    )
    found = gangline_json("compare", *files)
    assert found["before"]["seconds"] == found["after"]["seconds"] == 15 * DAY + HOUR


def test_protection_within_the_guarantee_lets_serving_start_at_once(tmp_path):
    case = Path(shutil.copytree(CASES / "never-evicted", tmp_path / "case"))
    files = case / "queues.yaml", "--trace", case / "trace.csv", "--nodes", "2"
    assert starts(gangline_json("simulate", *files))["vllm"] == 3 * DAY
    ruled = [queue("serving", guarantee={GPU: 16}), queue("train", protection="WithinGuarantee")]
    (case / "queues.yaml").write_text(yaml.safe_dump_all(ruled))
    assert starts(gangline_json("simulate", *files))["vllm"] == HOUR


def test_a_guarantee_of_one_model_is_delivered_against_a_general_one():
    case = CASES / "model-guarantee"
    files = case / "queues.yaml", "--trace", case / "trace.csv", "--cluster", case / "cluster.yaml"
    assert starts(gangline_json("simulate", *files))["vllm"] == pytest.approx(HOUR, abs=60)
