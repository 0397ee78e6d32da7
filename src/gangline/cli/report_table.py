"""A simulation's report, for the terminal."""

from gangline.cli.printing import plain, print_table
from gangline.model.quantity import counted, format_duration
from gangline.sim.report import Report

_JOBS_LISTED = 20
_REASONS_LISTED = 10


def print_report(report: Report, *, filled: bool) -> None:
    started = sum(job.started is not None for job in report.jobs)
    print(
        f"{started:,} of {counted(len(report.jobs), 'job')} {'placed' if filled else 'ran'} on "
        f"{'up to ' if report.autoscaled else ''}"
        f"{counted(report.nodes, 'node')} with {counted(report.gpus, 'GPU')}"
        + ("." if filled else f", in {format_duration(report.seconds)}.")
    )
    if filled:
        print(f"GPU allocation: {report.final_allocation:.2%}.")
    else:
        print(
            f"GPU allocation: {report.mean_allocation:.1%} on average, "
            f"{report.peak_allocation:.1%} at the peak, {report.gpu_hours:,.1f} GPU-hours."
        )
    stops = {
        "eviction": sum(job.evictions for job in report.jobs),
        "move": sum(job.moves for job in report.jobs),
    }
    if causes := " and ".join(counted(number, word) for word, number in stops.items() if number):
        lost = report.lost_gpu_hours
        part = f" ({lost / report.gpu_hours:.2%})" if report.gpu_hours else ""
        print(f"{causes} lost {lost:,.1f} of those GPU-hours{part}.")
    if report.idle_gpu_hours:
        print(f"Jobs held GPUs and left them idle for {report.idle_gpu_hours:,.1f} GPU-hours.")
    if report.autoscaled:
        print(f"The cluster took {report.node_hours:,.1f} node-hours.")
    if late := sum(job.out_of_time for job in report.jobs):
        print(f"{counted(late, 'job')} ran out of time.")
    if score := report.estimates:
        print(
            f"Estimates for {counted(score.jobs, 'job')}: coverage {score.coverage:.0%}, "
            f"median width {score.width:.1f}x, median error {score.error:.2f}x."
        )
    if report.waits:
        print_table(
            ("JOB SIZE", "JOBS", "MEAN WAIT", "MEDIAN", "P99", "LONGEST"),
            (
                (w.size, f"{w.jobs:,}", *map(format_duration, (w.mean, w.p50, w.p99, w.max)))
                for w in report.waits
            ),
        )
    if started and len(report.jobs) <= _JOBS_LISTED:
        print_table(
            ("JOB", "PODS", "GPUS", "START", "END"),
            (
                (job.name, job.pods, f"{job.gpus:g}", _moment(job.started), _moment(job.ended))
                for job in sorted(report.jobs, key=lambda job: job.started or 0)
                if job.started is not None
            ),
        )
    _print_left_out(report)
    for note in report.notes:
        print(f"\nNote: {plain(note)}")


def _print_left_out(report: Report) -> None:
    left = [job for job in report.jobs if job.waiting_pods]
    if left:
        print(f"\nNever ran, or not in full ({counted(len(left), 'job')}):")
    for job in left[:_REASONS_LISTED]:
        part = "" if job.started is None else f" ({counted(job.waiting_pods, 'pod')} left out)"
        print(plain(f"  {job.name}{part}: {job.message}"))
    if len(left) > _REASONS_LISTED:
        print(f"  and {len(left) - _REASONS_LISTED:,} more; -o json gives them all")


def _moment(seconds: float | None) -> str:
    return "-" if seconds is None else format_duration(seconds)
