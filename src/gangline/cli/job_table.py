"""`gangline jobs`, for the terminal."""

import re

from msgspec.structs import astuple

from gangline.cli import printing
from gangline.dialects.core.objects import parse_timestamp
from gangline.model.predictions import TOO_LITTLE
from gangline.model.quantity import format_duration
from gangline.model.story import STOPS
from gangline.model.submission import JobState
from gangline.views.jobs import Job, Jobs
from gangline.views.story import last_stop

_SHORTAGES = ("NoRoom", "Scattered", "NeverFits", "BeyondPools")
_DETAILS = re.compile(r" \([^()]*\)|: [0-9,]+ nodes? .*")


def print_jobs(found: Jobs, *, everywhere: bool) -> None:
    if not found.jobs:
        print("No jobs found." if everywhere else "No jobs found. -A looks in all namespaces.")
        return
    now = parse_timestamp(found.as_of) or 0
    first = 0 if everywhere else 1  # With one namespace, its column is left out.
    header = (
        "NAMESPACE",
        "NAME",
        "KIND",
        "USER",
        "QUEUE",
        "STATE",
        "PODS",
        "GPUS",
        "TIME",
        "EXPECTED",
        "REASON",
    )
    rows = (
        (
            job.namespace,
            job.name,
            job.kind,
            job.user or "-",
            job.queue,
            state_of(job),
            job.pods,
            f"{job.gpus:g}" if job.gpus else "-",
            time_of(job, now),
            expected_of(job, now),
            reason_of(job, now),
        )[first:]
        for job in found.jobs
    )
    printing.print_table(header[first:], rows, words=6 - first, ends_in_words=True, apart=False)
    if idle := sum(job.idle_gpus for job in found.jobs):
        wasted = sum(job.idle_gpu_hours for job in found.jobs)
        print(f"\nGPUs held and idle: {idle:g}. They have wasted {wasted:,.1f} GPU-hours.")


def state_of(job: Job) -> str:
    return (
        f"{job.state} #{job.position}"
        if job.position and job.state is JobState.WAITING
        else job.state
    )


def reason_of(job: Job, now: float) -> str:
    """The REASON column. It leaves the pods' sizes and the count of each kind of node to `why`."""
    message = _DETAILS.sub("", job.message) if job.reason in _SHORTAGES else job.message
    stop = last_stop(job.story) if job.state is JobState.WAITING else None
    if not stop:
        return message
    ago = format_duration(max(0, now - (parse_timestamp(stop.at) or now)))
    return "; ".join(filter(None, (f"it {STOPS[stop.event]} {ago} ago", message)))


def time_of(job: Job, now: float) -> str:
    """The TIME column: how long a job has waited, has run (out of its limit), or has been over."""
    since, started, ends = map(
        parse_timestamp, (job.waiting_since or job.submitted, job.started, job.ends)
    )
    if job.state.is_final:
        return f"{format_duration(max(0, now - (ends or now)))} ago"
    elapsed = format_duration(max(0, now - (started or since or now)))
    return f"{elapsed}/{format_duration(ends - started)}" if started and ends else elapsed


def expected_of(job: Job, now: float) -> str:
    """The EXPECTED column: how soon a job should start or end, and the range of that."""
    if job.estimate:
        verb, (*times, basis) = "starts", astuple(job.estimate)
    elif job.likely_end:
        verb, (*times, basis) = "ends", astuple(job.likely_end)
    else:
        return "-"
    likely, earliest, latest = (_roughly((parse_timestamp(time) or now) - now) for time in times)
    spread = f" ({earliest} to {latest})" if earliest != latest else ""
    return f"{verb} in {likely}{spread}{'?' * basis.startswith(TOO_LITTLE)}"


def _roughly(seconds: float) -> str:
    units = ((86400, "d"), (3600, "h"), (60, "m"))
    size, letter = next((unit for unit in units if seconds >= 1.5 * unit[0]), (1, "s"))
    return f"{max(seconds, 0) / size:.0f}{letter}"
