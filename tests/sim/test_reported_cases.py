"""Inputs from other projects' reports, which once waited for ever in `simulate`."""

import pytest

from tests.support.commands import gangline_json


@pytest.mark.parametrize(
    "name", ["kueue-170-gpu-taint", "kueue-4848-excluded-resources", "file-compute-domain"]
)
def test_the_job_runs(shared, name):
    case = shared / "cases" / "reports" / name
    report = gangline_json("simulate", case / "input.yaml", "--cluster", case / "cluster.yaml")
    assert [(job["started"], job["ended"]) for job in report["jobs"]] == [(0, 3600)]
