"""The little that the engine knows and cannot read back from the cluster."""

from msgspec import Struct

from gangline.model.facts import GangKey


class PastUsage(Struct, frozen=True):
    queue: str
    submitter: str
    """Empty for the queue as a whole."""
    amounts: dict[str, float]
    """By meter: the average in use, with the past counting for less and less."""


class Suspicion(Struct, frozen=True):
    """A node on which pods keep failing."""

    node: str
    until: float
    rests: bool
    """It gets no pod until then. Otherwise it is just the last choice."""


class Memory(Struct, frozen=True):
    """It is stored, so a field may be added with a default, and never changed."""

    at: float = 0.0
    usage: tuple[PastUsage, ...] = ()
    evictions: tuple[float, ...] = ()
    """When each job was evicted, in the last hour."""
    reservations: tuple[GangKey, ...] = ()
    suspicions: tuple[Suspicion, ...] = ()
