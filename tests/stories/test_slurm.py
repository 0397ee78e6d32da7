"""Someone who comes from Slurm submits the scripts that they have."""

from pathlib import Path

import pytest
import yaml

from tests.support.commands import gangline, gangline_json
from tests.support.manifests import queue

SCHEDULER = False
TRAIN = Path(__file__).parents[1] / "cases" / "daily-use" / "train.sbatch"


@pytest.mark.slow
def test_run_submits_a_script_as_often_as_it_is_asked(box, tmp_path):
    where = "--kubeconfig", box.folder.kubeconfig, "--image=i"
    job = next(yaml.safe_load_all(gangline("run", *where, "-o", "yaml", TRAIN).stdout))
    (container,) = job["spec"]["template"]["spec"]["containers"]
    assert (job["spec"]["completions"], container["resources"]["limits"]["nvidia.com/gpu"]) == (
        2,
        "8",
    )
    assert job["metadata"]["annotations"]["gangline.dev/time-limit"] == "12h"
    assert TRAIN.read_text() in container["command"]

    box.create(queue("lab"))
    (script := tmp_path / "a.sbatch").write_text("#!/bin/sh\n#SBATCH -J a -p gpu -A lab\ntrue\n")
    first, second = (gangline("run", *where, script) for _ in range(2))
    assert "Submitted a." in first.stdout and "the job goes to queue lab" in first.stderr
    assert "Submitted a-" in second.stdout and "There is a job a already" in second.stderr
    listed = gangline_json("jobs", *where[:2])["jobs"]
    assert [each["queue"] for each in listed] == ["lab", "lab"]
