"""`gangline compare`, for the terminal."""

from gangline.cli import printing
from gangline.model.quantity import counted, format_duration
from gangline.sim.compare.compare import Group, Moment, Period

_REASONS_LISTED = 10


def print_moment(found: Moment) -> None:
    printing.say(f"With {'; '.join(found.changes)}:")
    counts = (
        f"{counted(len(found.start), 'job')} would start, {len(found.evicted):,} would be evicted"
    )
    print(f"{counts}, and {found.still_waiting:,} would wait.")
    if effects := [*found.start, *found.evicted, *found.wait]:
        rows = ((each.job, each.team, f"{each.gpus:g}", each.change) for each in effects)
        printing.print_table(("JOB", "TEAM", "GPUS", "CHANGE"), rows, 2, ends_in_words=True)
    printing.disclaim(found.foreign)


def print_period(found: Period) -> None:
    printing.say(f"With {'; '.join(found.changes)}:")
    if found.never_ran:
        _print_never_ran(found)
    if not found.is_empty:
        _print_figures(found)
    for note in found.notes:
        printing.say(f"\nNote: {note}")


def _print_never_ran(found: Period) -> None:
    print(f"\n{found.warning()}")
    for each in found.never_ran[:_REASONS_LISTED]:
        counts = f"{each.before:,} before and {each.after:,} after"
        printing.say(f"  {counts}, such as {each.job}: {each.message}")
    if others := found.never_ran[_REASONS_LISTED:]:
        print(f"  and {counted(len(others), 'other reason')}; -o json gives them all")


def _print_figures(found: Period) -> None:
    printing.print_table(("", "BEFORE", "AFTER"), found.headlines())
    for title, groups in (("TEAM", found.teams), ("JOB SIZE", found.sizes)):
        header = (
            title,
            "JOBS",
            "MEAN WAIT",
            "AFTER",
            "P99 WAIT",
            "AFTER",
            "WORSE OFF",
            "BETTER OFF",
        )
        printing.print_table(header, map(_row, groups))
    if found.losers:
        print(f"\nWorse off: {counted(found.overall.worse_off, 'job')}. Most of all:")
        rows = (
            (
                each.job,
                each.team,
                f"{each.gpus:g}",
                format_duration(each.before),
                "never starts" if each.never_starts else format_duration(each.after),
            )
            for each in found.losers
        )
        printing.print_table(("JOB", "TEAM", "GPUS", "WAIT", "AFTER"), rows, 2)
    else:
        print("\nNo job is worse off.")


def _row(group: Group) -> tuple[str, ...]:
    waits = group.before.mean, group.after.mean, group.before.p99, group.after.p99
    counts = f"{group.worse_off:,}", f"{group.better_off:,}"
    return group.name, f"{group.jobs:,}", *map(format_duration, waits), *counts
