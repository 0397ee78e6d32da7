"""The GPUs in use over a period, in equal steps."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
from msgspec import Struct

from gangline.errors import InputError
from gangline.records.history import BEAT_SECONDS, History, Step
from gangline.views.usage import Spell, spells
from gangline.views.view import View

_STEPS = 96
_MOST_SERIES = 12
_CHOICES = ("queue", "namespace", "model", "user")
_OTHERS = "all others"


class Series(Struct, frozen=True):
    """The use of one queue, namespace, model or user."""

    name: str
    gpus: list[float]
    """The mean number of GPUs in use during each step."""
    gpu_hours: float


class UseOverTime(Struct, frozen=True):
    """The largest users come first. Times are in seconds since 1970."""

    since: float
    until: float
    series: list[Series]
    from_history: bool
    """If False, only the pods that are still in the cluster are counted."""
    gaps: list[tuple[float, float]]
    """The stretches that the history does not cover."""


class Question(Struct, frozen=True):
    """How far back to look, what to add up by, and in which namespace, or "" for all."""

    seconds: float
    by: str
    namespace: str

    def __post_init__(self) -> None:
        if self.by not in _CHOICES:
            raise InputError(f"by must be one of {', '.join(_CHOICES)}")
        if not 60 <= self.seconds <= 366 * 86400:
            raise InputError("period must be from 1m to 366d")


def use_in_history(history: History, now: float, question: Question) -> UseOverTime:
    since, gaps = now - question.seconds, []

    def steps() -> Iterator[Step]:
        """The history's steps. Notes the gaps before, between and after them."""
        last = None
        for step in history.steps(since):
            if (unseen := since if last is None else step.unseen_since) is not None:
                gaps.append((max(since, unseen), step.at))
            last = step.at
            yield step
        # A shorter silence is no gap: the history's next line is just not written yet.
        if last is not None and now > last + 2 * BEAT_SECONDS:
            gaps.append((max(since, last), now))
        else:
            yield Step(now, [])

    series = _series(spells(steps(), question.namespace), now, question)
    return UseOverTime(since, now, series, True, [gap for gap in gaps if gap[0] < gap[1]])


def use_by_present_pods(view: View, question: Question) -> UseOverTime:
    """Without a history, the whole period is as one gap, in which pods' own times count."""
    since = view.now - question.seconds
    steps = Step(since, []), Step(view.now, list(view.records), since)
    series = _series(spells(steps, question.namespace), view.now, question)
    return UseOverTime(since, view.now, series, False, [])


def _series(found: Iterable[Spell], until: float, question: Question) -> list[Series]:
    since = until - question.seconds
    by_name: defaultdict[str, list[tuple[float, float, float]]] = defaultdict(list)
    for spell in found:
        if max(spell.start, since) < min(spell.end, until):
            by_name[getattr(spell.payer, question.by)].append((spell.start, spell.end, spell.gpus))
    edges, step = np.linspace(since, until, _STEPS + 1), question.seconds / _STEPS
    gpus = {}
    for name, own in by_name.items():
        starts, ends, counts = np.array(own).T
        so_far = [(counts * (np.clip(edge, starts, ends) - starts)).sum() for edge in edges]
        gpus[name] = np.diff(so_far) / step
    ranked = sorted(gpus.items(), key=lambda each: (-each[1].sum(), each[0]))
    if len(ranked) > _MOST_SERIES:
        rest = np.sum([values for _, values in ranked[_MOST_SERIES - 1 :]], axis=0)
        ranked[_MOST_SERIES - 1 :] = [(_OTHERS, rest)]
    return [
        Series(name, values.round(3).tolist(), float(values.sum()) * step / 3600)
        for name, values in ranked
    ]
