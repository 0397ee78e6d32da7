"""The flags that set the policy, which `serve` and `simulate` share."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from gangline.errors import InputError

if TYPE_CHECKING:
    from gangline.model.policy import Policy


class OrderName(StrEnum):
    BACKFILL = "backfill"
    GREEDY = "greedy"
    STRICT = "strict"


Order = Annotated[
    OrderName, Option(help="What may pass a blocked job, in the queues that do not say.")
]
Eviction = Annotated[bool, Option("--eviction/--no-eviction", help="Whether jobs are evicted.")]
MaxEvictions = Annotated[
    int | None,
    Option("--max-evictions-per-hour", min=0, metavar="JOBS", help="[default: no limit]"),
]
MinRunTime = Annotated[
    str, Option(help="How long a job is safe from fair-share eviction.", metavar="DURATION")
]
HalfLife = Annotated[str, Option(help="How fast past usage fades.", metavar="DURATION")]
Growable = Annotated[
    Path | None, Option(help="The node pools that an autoscaler may grow.", metavar="FILE")
]

MIN_RUN_TIME, HALF_LIFE, REPAIR_DEADLINE = "10m", "24h", "5m"


def read_policy(
    order: OrderName,
    eviction: bool,
    max_evictions: int | None,
    min_run_time: str,
    half_life: str,
    repair_deadline: str = REPAIR_DEADLINE,
) -> "Policy":
    from gangline.model import policy

    if not (half_life_seconds := _seconds("--half-life", half_life)):
        raise InputError("--half-life is 0; give a duration such as 24h")
    return policy.Policy(
        policy.Order(order),
        eviction and max_evictions != 0,
        max_evictions,
        _seconds("--min-run-time", min_run_time),
        half_life_seconds,
        _seconds("--repair-deadline", repair_deadline),
    )


def _seconds(flag: str, text: str) -> float:
    from gangline.model.quantity import parse_duration

    try:
        return parse_duration(text)
    except InputError as error:
        raise InputError(f"{flag}: {error}") from error
