"""What the guide to setting up teams says will happen. test_manual.py runs its commands."""

import re
from pathlib import Path

from gangline import simulate

GUIDE = Path(__file__).parents[2] / "docs" / "teams.md"
HOUR = 3600


def test_the_days_jobs_go_as_the_guide_says(tmp_path):
    for name, text in re.findall(r"as `(\S+)`.*?```\w+\n(.*?)```", GUIDE.read_text(), re.S):
        (tmp_path / name).write_text(text)
    report = simulate(tmp_path / "teams.yaml", trace=tmp_path / "day.csv", nodes=4)
    jobs = {job.name: job for job in report.jobs}
    assert (jobs["ann-2"].started, jobs["arm"].started) == (10 * HOUR, 5 * HOUR)
    assert [name for name, job in jobs.items() if job.evictions] == ["class-2"]
