"""What is learned from earlier jobs, and the estimates that rest on it.

What `Memory` holds is stored, so a field may be added with a default, and never changed.
"""

import math
import re
from collections.abc import Callable
from enum import StrEnum, auto
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from gangline.model.facts import Gang, GangKey
from gangline.model.quantity import counted
from gangline.model.users import user_in

BINS = 72
"""A run time is kept as one of so many bins, each a third of an octave wide."""
ENOUGH_JOBS = 5
"""With fewer ended jobs than this, an estimate is only a guess."""
TOO_LITTLE = "too little to go by"
"""How the basis of such a guess begins."""

_LONGEST_FAMILY = 63
_BURST_SECONDS = 600
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$")
_RANDOM_END = re.compile(
    r"""(^|[-_.]) ( [0-9]+                                  # a number, or part of a date
                  | (?=[a-f]*[0-9])[0-9a-f]{4,}             # a hash
                  | [bcdfghjklmnpqrstvwxz24-9]{5,10}        # what Kubernetes adds to generateName
                  | (?=.*[0-9][a-z]+[0-9])[a-z0-9]{8,} )$   # a client's own random letters
    """,
    re.VERBOSE,
)


@lru_cache(maxsize=4096)
def family_of(name: str) -> str:
    """A job's name without its random or numbered end: `tune` for `tune-7` and `tune-x7k2p`."""
    whole = name.lower()[: 2 * _LONGEST_FAMILY]
    stem = _UUID.sub("", whole).rstrip("-_.")
    while end := _RANDOM_END.search(stem):
        stem = stem[: end.start()]
    return (stem.rstrip("0123456789") if stem == whole else stem)[:_LONGEST_FAMILY]


def family_of_gang(gang: Gang) -> str:
    return family_of((gang.sweep or gang.key).name) if gang.family is None else gang.family


class Lookalikes(Struct, frozen=True, order=True, gc=False):
    """The jobs of one user, size and family, which are expected to run about equally long.

    A field that is left at its default stands for any.
    """

    submitter: str = ""
    size: int = -1
    """0 with no GPU, 1 for up to one, and one more for each doubling."""
    family: str = ""
    burst: int = -1
    """The number of the ten minutes in which they came, as a sweep's jobs come together."""

    @classmethod
    def of(cls, gang: Gang, gpus: float) -> "Lookalikes":
        size = 1 + max(0, math.ceil(math.log2(gpus))) if gpus > 0 else 0
        user = user_in(gang.terms.submitter, gang.key.namespace) or f"{gang.key.namespace}/"
        return cls(user, size, family_of_gang(gang), int(gang.created // _BURST_SECONDS))


class EndedRun(NamedTuple):
    """A job's run, which ended by itself, by its user's wish or at its time limit."""

    ended: float
    jobs: Lookalikes
    seconds: float
    limit: float = math.inf


class Measure(StrEnum):
    """How a series of run times is kept."""

    SECONDS = auto()
    OF_LIMIT = auto()
    """As parts of the jobs' time limits. The last bin is the whole limit."""
    LONG = auto()
    """In seconds, and without the runs that are so short that they would be cheap decoys."""


class PastRuns(Struct, frozen=True):
    """The latest run times of some lookalikes."""

    jobs: Lookalikes
    measure: Measure
    bins: bytes
    """One bin for each run, the oldest first."""


class Expectation(Struct, frozen=True):
    """The run times, in seconds, that waiting lookalikes are scheduled by."""

    jobs: Lookalikes
    limit: float | None
    typical: float
    """What decides their place in line."""
    likely: float | None
    """What decides on backfill. None while there is too little to go by."""


class Punctuality(StrEnum):
    """How a job's start compared with the first range that it was given."""

    EARLY = auto()
    HELD = auto()
    LATE = auto()


class Prediction(Struct, frozen=True):
    """A job's first estimate, kept so that later ones can learn from its miss."""

    gang: GangKey
    made: float
    start: float
    """The start that the forecasts gave, before it was calibrated."""
    doubt: float
    """The unit in which the miss is measured. It is 0 if time limits alone gave the start."""
    earliest: float
    latest: float
    started: float | None = None


class Accuracy(Struct, frozen=True):
    """How many jobs have started before, within and after the first range that they were given."""

    early: int = 0
    held: int = 0
    late: int = 0

    @property
    def total(self) -> int:
        return self.early + self.held + self.late

    def __str__(self) -> str:
        return (
            f"{self.held:,} of {counted(self.total, 'job')} ({self.held / self.total:.0%}) started "
            f"within the estimated range, {self.early:,} before it and {self.late:,} after it"
        )


class Estimate(Struct, frozen=True):
    """When something should happen, with a range that holds about four times in five."""

    likely: float
    earliest: float
    latest: float
    earlier_jobs: int | None = None
    """How many ended jobs it rests on. None if time limits alone tell."""

    @property
    def is_guess(self) -> bool:
        return self.earlier_jobs is not None and self.earlier_jobs < ENOUGH_JOBS

    @property
    def basis(self) -> str:
        if self.earlier_jobs is None:
            return "time limits"
        if not self.is_guess:
            return counted(self.earlier_jobs, "earlier job")
        return f"{TOO_LITTLE}: {counted(self.earlier_jobs, 'earlier job')}"

    def sentence(self, verb: str, clock: Callable[[float], str]) -> str:
        likely, between = clock(self.likely), f"{clock(self.earliest)} and {clock(self.latest)}"
        if self.is_guess:
            return (
                f"There is too little to go by, as fewer than {ENOUGH_JOBS} jobs have ended. "
                f"At a rough guess, it will {verb} between {between}."
            )
        return (
            f"It should {verb} around {likely}, and probably between {between}, "
            f"going by {self.basis}."
        )


class Forecast(Struct, frozen=True):
    """When a waiting gang should start."""

    by_limits: float | None = None
    """The start if nothing more arrives and every job runs until its time limit."""
    estimate: Estimate | None = None
    """None if the gang waits for something that is not expected to end."""
    prediction: Prediction | None = None
    """What `Engine.keep_score` needs of the estimate."""

    def is_near(self, other: "Forecast") -> bool:
        """Whether the two tell the same story, give or take a fifth of the range or a minute."""
        ours, theirs = self.estimate, other.estimate
        if self.by_limits != other.by_limits or not (ours and theirs):
            return self.by_limits == other.by_limits and ours == theirs
        leeway = max((theirs.latest - theirs.earliest) / 5, 60)
        return ours.is_guess == theirs.is_guess and abs(ours.likely - theirs.likely) <= leeway
