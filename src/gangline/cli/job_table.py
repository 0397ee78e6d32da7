"""`gangline jobs` and `gangline free`, for the terminal."""

from gangline.cli import printing
from gangline.dialects.core.objects import parse_timestamp
from gangline.model.quantity import counted, format_duration
from gangline.model.submission import JobState
from gangline.views.free import Free, Model
from gangline.views.jobs import Job, Jobs


def print_jobs(found: Jobs, *, everywhere: bool) -> None:
    if not found.jobs:
        print("No job is found." if everywhere else "No job is found. -A looks in all namespaces.")
        return
    now = parse_timestamp(found.as_of) or 0
    first = 0 if everywhere else 1  # With one namespace, its column is left out.
    header = ("NAMESPACE", "NAME", "KIND", "QUEUE", "STATE", "PODS", "GPUS", "TIME", "REASON")
    rows = (
        (
            job.namespace,
            job.name,
            job.kind,
            job.queue,
            state_of(job),
            job.pods,
            f"{job.gpus:g}" if job.gpus else "-",
            time_of(job, now),
            job.message,
        )[first:]
        for job in found.jobs
    )
    printing.print_table(header[first:], rows, words=5 - first, ends_in_words=True, apart=False)


def state_of(job: Job) -> str:
    return (
        f"{job.state} #{job.position}"
        if job.position and job.state is JobState.WAITING
        else job.state
    )


def time_of(job: Job, now: float) -> str:
    """The TIME column: how long a job has waited, has run (out of its limit), or has been over."""
    submitted, started, ends = map(parse_timestamp, (job.submitted, job.started, job.ends))
    if job.state.is_final:
        return f"{format_duration(max(0, now - (ends or now)))} ago"
    elapsed = format_duration(max(0, now - (started or submitted or now)))
    return f"{elapsed}/{format_duration(ends - started)}" if started and ends else elapsed


def print_free(found: Free) -> None:
    if not found.models:
        print("No node has whole GPUs.")
        return
    header = ("MODEL", "GPUS", "IDLE", "COULD START NOW")
    rows = ((m.model or "-", f"{m.gpus:,}", f"{m.free:,}", _sizes(m)) for m in found.models)
    printing.print_table(header, rows, ends_in_words=True, apart=False)
    if found.refusal:
        printing.say(f"\nNo job could start, since {found.refusal}.")
    elif any(m.free > max((s.pods * s.gpus for s in m.sizes), default=0) for m in found.models):
        print(
            "\nSome idle GPUs are over the quota, out of reach, or kept for others. "
            "--time or --preemptible may open those."
        )


def _sizes(model: Model) -> str:
    if not model.sizes:
        return "nothing"
    first, *others = model.sizes
    rest = "".join(f", or {size.pods:,} of {size.gpus}" for size in others)
    return f"{counted(first.pods, 'pod')} of {counted(first.gpus, 'GPU')}{rest}"
