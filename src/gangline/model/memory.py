"""The little that the engine knows and cannot read back from the cluster."""

from msgspec import Struct

from gangline.model.facts import GangKey


class PastUsage(Struct, frozen=True):
    """What a queue, or one submitter in it, has used lately. Fair share counts it."""

    queue: str
    submitter: str
    """The submitter's name, or empty for the queue as a whole."""
    amounts: dict[str, float]
    """The average use of each meter, in which older use counts for less and less."""


class Suspicion(Struct, frozen=True):
    """A node on which pods keep failing."""

    node: str
    until: float
    rests: bool
    """Whether the node gets no pods until `until`. If not, it is only the last choice."""


class Memory(Struct, frozen=True):
    """What the engine keeps over a restart.

    It is stored, so a field may be added with a default, and never changed.
    """

    at: float = 0.0
    usage: tuple[PastUsage, ...] = ()
    evictions: tuple[float, ...] = ()
    """The time of each eviction in the last hour, for the hourly limit."""
    reservations: tuple[GangKey, ...] = ()
    suspicions: tuple[Suspicion, ...] = ()
