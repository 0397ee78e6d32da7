"""The answer to "why does it wait?", as `why` prints it and as objects carry it."""

from collections.abc import Iterator
from datetime import UTC, datetime, tzinfo
from functools import partial

import msgspec
from msgspec import Struct

from gangline.dialects.core import keys
from gangline.dialects.core.disruption_budget import BUDGET
from gangline.dialects.core.objects import Json, Metadata, timestamp
from gangline.dialects.core.store import Store
from gangline.dialects.status.conditions import clause, sentence
from gangline.model.decisions import Phase
from gangline.model.explanation import Explanation, Restraint
from gangline.model.predictions import Estimate, Forecast
from gangline.model.quantity import LAST_MOMENT
from gangline.model.story import JobEvent


class StartEstimate(Struct, frozen=True):
    """When a job should start. About four in five start between `earliest` and `latest`."""

    start: str
    earliest: str
    latest: str
    basis: str
    """What it rests on, in words."""

    @classmethod
    def of(cls, forecast: Forecast | None) -> "StartEstimate | None":
        return cls(*_shown(forecast.estimate)) if forecast and forecast.estimate else None

    @classmethod
    def at_once(cls, now: float) -> "StartEstimate":
        return cls(timestamp(now), timestamp(now), timestamp(now), "nothing is in its way")


class EndEstimate(Struct, frozen=True):
    """When a running job should end, going by how long jobs like it have run."""

    end: str
    earliest: str
    latest: str
    basis: str

    @classmethod
    def of(cls, estimate: Estimate | None) -> "EndEstimate | None":
        return cls(*_shown(estimate)) if estimate else None


def _shown(estimate: Estimate) -> Iterator[str]:
    yield from map(timestamp, (estimate.likely, estimate.earliest, estimate.latest))
    yield estimate.basis


class Answer(Struct, frozen=True):
    """Why one job waits. Scripts rely on these fields."""

    job: str
    reason: str | None
    message: str
    position: int | None = None
    estimated_start: str | None = None
    suggestions: tuple[str, ...] = ()
    as_of: str | None = None
    foreign: bool = False
    """Whether another scheduler is in charge, so that this is only Gangline's reading."""
    cause: str = ""
    """The reason in words, without the rest of the message. Empty unless the job waits."""
    estimate: StartEstimate | None = None
    story: tuple[JobEvent, ...] = ()


def answer_from(
    explanation: Explanation,
    now: float,
    *,
    discreet: bool,
    zone: tzinfo | None = UTC,
    opening: str = "",
) -> Answer:
    gang, reason, start = explanation.gang, explanation.reason, explanation.estimated_start
    assert reason
    details = explanation.details(partial(clock, now, zone), discreet=discreet)
    cause = clause(gang, explanation.phase, reason)
    first = opening + cause if opening else sentence(gang, explanation.phase, reason)
    return Answer(
        gang.name,
        reason.code,
        "\n".join([f"{first}.", *details]),
        explanation.position,
        None if start is None else timestamp(start),
        tuple(f"It would start now {each}." for each in explanation.suggestions),
        timestamp(now),
        cause=cause if explanation.phase is Phase.WAITING else "",
        estimate=StartEstimate.of(explanation.forecast),
    )


def naming_unlisted(explanation: Explanation, store: Store) -> Explanation:
    """The explanation, corrected if its disruption budget only stands for unlisted ones."""
    if explanation.restraint is Restraint.BUDGET and BUDGET in store.unlisted:
        return msgspec.structs.replace(explanation, restraint=Restraint.BUDGETS_UNLISTED)
    return explanation


def annotations(answer: Answer | None) -> Json:
    """The `why` annotations for a merge patch: sentences for people, and fields for programs."""
    if not answer:
        return {keys.WHY: None, keys.WHY_FIELDS: None}
    fields = msgspec.json.encode(msgspec.structs.replace(answer, message="")).decode()
    return {keys.WHY: " ".join(answer.message.splitlines()), keys.WHY_FIELDS: fields}


def stored_answer(meta: Metadata) -> Answer | None:
    try:
        fields = msgspec.json.decode(meta.annotations[keys.WHY_FIELDS], type=Answer)
        return msgspec.structs.replace(fields, message=meta.annotations[keys.WHY])
    except (KeyError, msgspec.DecodeError, RecursionError):
        return None


def clock(now: float, zone: tzinfo | None, time: float) -> str:
    """The time of day, with its date unless that is today's. It is local if `zone` is None."""
    if time > LAST_MOMENT:
        return "a time thousands of years away"
    today, moment = (datetime.fromtimestamp(each, UTC).astimezone(zone) for each in (now, time))
    shown = f"{moment:%H:%M}" if moment.date() == today.date() else f"{moment:%Y-%m-%d %H:%M}"
    return f"{shown} UTC" if zone is UTC else shown
