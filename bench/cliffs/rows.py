"""Measures the cases, and sets the figures beside their targets."""

import sys
from typing import NamedTuple

from bench.cliffs import live
from bench.cliffs.cases import CASES
from bench.cliffs.in_process import Timing, play_afresh
from bench.results import Result

LARGE = 4
_MOST_GROWTH = 6
_MOST_WAIT = 1.0
# A step that takes less counts as taking this long, since a ratio of such times is noise.
_FLOOR = 0.005
# A case is played up to three times, while its steps have taken less than this in all.
_MOST_PLAYS, _REPLAY_SECONDS = 3, 1.0
_SPREAD_GANG = "gang_spread_idle_zone"
_WORST_PLAYED_LIVE = 3

_PLAN = "Eviction plan for 256 pods spread over zones"
_LIMITS = [
    (f"{_PLAN}, one of them idle", _SPREAD_GANG, "the gang comes", 1),
    (f"{_PLAN}, all full", "gang_spread_evicts", "the gang comes", 1),
    ("1,000 disruption budgets and a gang: the first try", "budgets_one", "the first try", 0.3),
    ("The same: the dearest later second", "budgets_one", "a later second", 0.02),
    ("1,000 disruption budgets and one pod: the first try", "budgets", "the first try", 0.3),
    ("The same: the dearest later second", "budgets", "a later second", 0.02),
    ("Adding a queue to 1,000 busy ones", "queues_wide", "a queue is added", 0.1),
]


class Figures(NamedTuple):
    """One case's timings, each by the name of the step."""

    base: dict[str, Timing]
    large: dict[str, Timing]
    among_bystanders: dict[str, Timing]


class _Score(NamedTuple):
    """One step's figure, and how it reads."""

    figure: float
    case: str
    step: str
    text: str


def run(names=CASES, *, is_live=True):
    figures = {}
    for name in names:
        try:
            figures[name] = _measure(CASES[name])
        except AssertionError as error:
            yield Result(f"Decisions in {name}", str(error), "as expected", False)
    yield from _verdicts(
        f"CPU at {LARGE} times the size",
        list(_growths(figures)),
        f"at most {_MOST_GROWTH}x",
        lambda growth: growth <= _MOST_GROWTH,
    )
    for work, name, step, limit in _LIMITS:
        if name in figures:
            took = max(figures[name].large[step].passes)
            yield Result(work, f"{duration(took)} of CPU", f"under {duration(limit)}", took < limit)
    waits = list(_waits(figures))
    yield from _verdicts(
        "A bystander's wait in CPU time (`why` runs in a child, and is left out)",
        waits,
        f"under {duration(_MOST_WAIT)}",
        lambda wait: wait < _MOST_WAIT,
    )
    if is_live:
        worst = [each.case for each in _worst_of_each_case(waits) if each.case != _SPREAD_GANG]
        for name in (_SPREAD_GANG, *worst[:_WORST_PLAYED_LIVE]):
            yield live_row(CASES[name], LARGE)


def live_row(case, scale):
    binds, probes = live.play(case, scale)
    return Result(
        f"Live, a bystander created to bound: {case.title(scale)}",
        f"at worst {duration(max(binds))} ({len(binds)} bystanders); "
        f"/healthz at worst {duration(max(probes))}",
        f"under {duration(_MOST_WAIT)}",
        max(binds) < _MOST_WAIT,
    )


def duration(seconds):
    return f"{seconds:.2f} s" if seconds >= 0.1 else f"{1000 * seconds:.1f} ms"


def describe(title, timings):
    for step, timing in timings.items():
        said = f"{title}: {step}: {duration(timing.total / len(timing.passes))}"
        if len(timing.passes) > 1:
            said += f" (mean of {len(timing.passes)}, at worst {duration(max(timing.passes))})"
        if timing.longest_slice:
            said += f"; longest slice {duration(timing.longest_slice)}"
        if timing.longest_wait:
            said += f"; a bystander waits {duration(timing.longest_wait)}"
        print(said, file=sys.stderr, flush=True)


def _measure(case):
    base, large = _quickest(case, 1), _quickest(case, LARGE)
    figures = Figures(base, large, play_afresh(case, LARGE, bystanders=True))
    for scale, timings in zip((1, LARGE, LARGE), figures, strict=True):
        describe(case.title(scale), timings)
    return figures


def _quickest(case, scale):
    """The least time for each pass. The engine does the same work in every play."""
    plays, spent = [], 0.0
    while len(plays) < _MOST_PLAYS and spent < _REPLAY_SECONDS:
        plays.append(play_afresh(case, scale))
        spent += sum(timing.total for timing in plays[-1].values())
    return {step: _least([each[step] for each in plays]) for step in plays[0]}


def _least(timings):
    passes = [min(times) for times in zip(*(each.passes for each in timings), strict=True)]
    return Timing(passes, min(each.longest_slice for each in timings))


def _growths(figures):
    for name, (base, large, _) in figures.items():
        for step in base:
            before, after = base[step].total, large[step].total
            growth = after / max(before, _FLOOR)
            floor = f", counted as {duration(_FLOOR)}," if before < _FLOOR else ""
            text = f"{growth:.1f}x ({duration(before)}{floor} to {duration(after)})"
            yield _Score(growth, name, step, text)


def _waits(figures):
    """A bystander could come at the start of any slice, so the longest counts as a wait too."""
    for name, each in figures.items():
        for step, timing in each.among_bystanders.items():
            wait, longest = timing.longest_wait, timing.longest_slice
            text = f"{duration(wait)}; longest slice {duration(longest)}"
            yield _Score(max(wait, longest), name, step, text)


def _worst_of_each_case(scores):
    """The worst case comes first."""
    worst = {}
    for score in sorted(scores, reverse=True):
        worst.setdefault(score.case, score)
    return list(worst.values())


def _verdicts(work, scores, target, is_met):
    """A row for the worst of all, and one for each other case that misses."""
    ranked = _worst_of_each_case(scores)
    for score in ranked:
        if score is ranked[0]:
            title = f"{work}, the worst of {len(ranked)} cases"
        elif not is_met(score.figure):
            title = work
        else:
            return
        yield Result(
            f"{title}: {score.case}, {score.step}", score.text, target, is_met(score.figure)
        )
