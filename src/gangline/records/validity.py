"""Refuses values that have the right type, but that no cluster could have given."""

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache

from msgspec.structs import astuple

from gangline.dialects.dra.selectors import Selectors, compiled
from gangline.errors import InputError
from gangline.model.facts import MAX_GANG_PODS, Gang, GpusIdle, GrowablePool, Node, Pod, Tenure
from gangline.model.memory import Memory
from gangline.model.policy import Policy, Queue
from gangline.model.predictions import Accuracy
from gangline.model.quantity import LAST_MOMENT, MAX_AMOUNT, MAX_SECONDS
from gangline.model.shape import Shape
from gangline.model.submission import Submission

_MOST_PRIORITY = 2**34


def check(value: object) -> None:
    """Raise InputError if a decoded value has an impossible field."""
    if wrong := next((name for name, is_sound in _tests(value) if not is_sound), None):
        raise InputError(f"it is damaged: {type(value).__name__} has an impossible {wrong}")


def is_moment(*times: float | None) -> bool:
    return all(time is None or 0 <= time <= LAST_MOMENT for time in times)


def _tests(value: object) -> Iterator[tuple[str, bool]]:
    match value:
        case Pod():
            yield "shape", _is_shape(value.shape) and (not value.heir or _is_shape(value.heir))
            yield "time", is_moment(value.created, value.ending.at if value.ending else None)
            yield "tenure", _is_tenure(value.tenure)
            yield "number", _within((*value.devices, value.rank + 1), 10**18)
        case Gang():
            late = [role.late for role in value.roles if role.late]
            terms = value.terms
            sizes = value.minimum - 1, value.fewest, sum(role.minimum for role in value.roles)
            yield "size", _within((*sizes, *(e.size for e in value.localities)), 2**31)
            yield "role", _within((role.minimum for role in value.roles), MAX_GANG_PODS)
            yield "role", all(_is_shape(each.shape) and _is_tenure(each.tenure) for each in late)
            yield "priority", abs(value.priority) <= _MOST_PRIORITY
            yield "time", is_moment(value.created) and _are_spans(terms.time_limit, terms.deadline)
            yield "begin", not value.begin or is_moment(value.begin.seconds)
            yield "waiting time", _are_spans(value.waiting_time)
            yield "patience", not value.patience or _are_spans(value.patience.seconds)
            yield "deadline", _are_spans(value.repair_deadline)
            yield "floor", _within(dict(value.floor).values(), MAX_AMOUNT)
        case Node():
            yield "amount", _within((*value.allocatable.values(), value.gpu_mib), MAX_AMOUNT)
            yield "amount", _within((*dict(value.unhealthy).values(), value.cards), MAX_AMOUNT)
            yield "time", value.closes == math.inf or is_moment(value.closes)
            yield "slice", _within((milli - 1 for _, milli in value.slices), 999)
            yield "device", _within((each.milli for each in value.devices), 1000)
        case GrowablePool():
            yield "size", _within([value.most], MAX_GANG_PODS)
            yield from _tests(value.template)
        case Queue():
            bounds = value.guarantee, value.cap, value.borrowing_limit, value.lending_limit
            yield "amount", all(_within(each.values(), math.inf) for each in bounds)
            yield "weight", 1 <= value.weight < 2**62
            limits = value.default_time_limit, value.max_time_limit, value.min_run_time
            yield "time", _are_spans(*limits, value.idle.after if value.idle else None)
            users = value.per_user.values()
            yield "amount", all(_within(each.cap.values(), math.inf) for each in users)
            budgets = filter(None, (value.budget, *(each.budget for each in users)))
            yield "budget", _within((each.gpu_hours for each in budgets), math.inf)
            for each in value.reservations:
                yield "time", is_moment(each.start, each.end)
                yield "amount", 1 <= each.gpus < 2**31
        case GpusIdle():
            yield "time", is_moment(value.since)
        case Submission():
            yield "time", is_moment(value.created, value.ended)
        case Policy():
            spans = value.min_run_time, value.half_life, value.repair_deadline
            yield "time", _within(spans, MAX_SECONDS) and value.half_life > 0
            yield "ceiling", _within([value.evictions_per_hour or 0], math.inf)
        case Memory():
            yield (
                "time",
                is_moment(value.at, *value.evictions, *(s.until for s in value.suspicions)),
            )
            damaged = (each.damaged_since for each in value.short_runs)
            yield "time", is_moment(*damaged, *(each.last for each in value.preemptors))
            for move in filter(None, (each.move for each in value.moved)):
                yield "time", is_moment(move.deadline)
                yield "shape", all(_is_shape(Shape(p.requests, p.share)) for p in move.places)
                yield "number", all(_within((p.claimed, *p.cards), 10**9) for p in move.places)
            yield "usage", all(_within(each.amounts.values(), 1e30) for each in value.usage)
            yield "usage", _within((each.gpu_hours for each in value.spent), 1e30)
            yield "time", is_moment(*(each.spent_at for each in value.spent))
            for expected in value.expectations:
                seconds = expected.typical, expected.likely or 1
                yield "expectation", _within(seconds, 1e30) and _are_spans(expected.limit)
            for told in value.predictions:
                times = told.made, told.start, told.earliest, told.latest, told.started or 0
                yield (
                    "prediction",
                    _within(times, 1e30) and (not told.doubt or 1 <= told.doubt < 1e3),
                )
            yield from _tests(value.accuracy)
        case Accuracy():
            yield "count", _within(astuple(value), 2**62)


@lru_cache(maxsize=4096)
def _is_shape(shape: Shape) -> bool:
    share = shape.share
    claims = shape.claims.wanted if shape.claims else ()
    wants = [want for claim in claims for request in claim.requests for want in request]
    for sieve in (want.sieve for want in wants):
        if isinstance(sieve, Selectors):
            for expression in sieve.expressions:
                compiled(expression)  # Raises InputError for CEL that cannot be compiled.
    weights = [*(weight for weight, _ in shape.nodes.preferences), *(t.weight for t in shape.terms)]
    return (
        _within((amount - 1 for _, amount in shape.requests), MAX_AMOUNT)
        and _within([*map(abs, weights), *(want.number or 0 for want in wants)], 2**31)
        and _within((n for each in shape.spreads for n in (each.max_skew, each.min_domains)), 2**31)
        and (not share or _within((share.cards - 1, share.milli), 1000))
        and (not share or _within([share.mib], MAX_AMOUNT))
    )


def _is_tenure(tenure: Tenure) -> bool:
    return is_moment(tenure.started, tenure.due_out) and _are_spans(tenure.deadline, tenure.grace)


def _are_spans(*seconds: float | None) -> bool:
    return all(each is None or each >= 0 for each in seconds)


def _within(numbers: Iterable[float], most: float) -> bool:
    return all(0 <= number <= most for number in numbers)
