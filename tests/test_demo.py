import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

from tests.support.commands import gangline

JOBS = ("pretrain", "finetune", "evaluate", "rl")


@pytest.mark.slow
def test_the_demo_runs_from_a_built_wheel(binaries, tmp_path):
    (wheel,) = WheelBuilder(str(Path(__file__).parents[1])).build(
        directory=str(tmp_path), versions=["standard"]
    )
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    output = subprocess.check_output(
        [sys.executable, "-m", "gangline", "demo"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        text=True,
        timeout=240,
    )
    assert str(tmp_path / "site" / "gangline" / "examples") in output
    assert re.search("finetune waits: .*finetune runs with 2 pods", output, re.S)
    assert re.search(r"\$ gangline why finetune\nfinetune ", output)
    assert all(f"{name} finished" in output for name in JOBS)


def test_without_the_programs_the_demo_says_so_and_simulates(tmp_path):
    result = gangline("demo", "--bin-dir", tmp_path)
    assert result.returncode == 0
    assert "No sandbox can run here" in result.stdout
    assert "4 of 4 jobs ran" in result.stdout
