"""The latest record about each thing in a cluster."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias, TypeVar, cast

from gangline.model import facts
from gangline.model.policy import Queue
from gangline.model.submission import Submission, SubmissionGone

Present: TypeAlias = (facts.Node | facts.Namespace | Queue | facts.Budget) | (
    facts.Pod | facts.Gang | facts.GpusIdle | Submission
)
Gone: TypeAlias = (facts.NodeGone | facts.NamespaceGone | facts.QueueGone | facts.BudgetGone) | (
    facts.PodGone | facts.GangGone | facts.GpusIdle | SubmissionGone
)
Record: TypeAlias = Present | Gone
_Present = TypeVar("_Present", bound=Present)

_ABOUT: tuple[tuple[type[Present], type[Gone]], ...] = (
    (facts.Node, facts.NodeGone),
    (facts.Namespace, facts.NamespaceGone),
    (Queue, facts.QueueGone),
    (facts.Budget, facts.BudgetGone),
    (facts.Pod, facts.PodGone),
    (facts.Gang, facts.GangGone),
    (facts.GpusIdle, facts.GpusIdle),  # With no time, it says that the gang is idle no longer.
    (Submission, SubmissionGone),
)
KINDS = tuple(dict.fromkeys(kind for pair in _ABOUT for kind in pair))
_PRESENT: dict[type, type[Present]] = {kind: pair[0] for pair in _ABOUT for kind in pair}
_GONE = dict(_ABOUT)


class State:
    """The latest record of each node, pod, gang and so on. A `Gone` record removes its entry."""

    def __init__(self, records: Iterable[Record] = ()) -> None:
        self._latest: dict[type, dict[Any, Present]] = {kind: {} for kind in _GONE}
        self.apply(records)

    def __iter__(self) -> Iterator[Present]:
        for latest in self._latest.values():
            yield from latest.values()

    def of_kind(self, kind: type[_Present]) -> Mapping[Any, _Present]:
        """The records of one kind, by name, UID or key."""
        return cast("Mapping[Any, _Present]", self._latest[kind])

    def apply(self, records: Iterable[Record]) -> list[Record]:
        """Take in the records, and return those that changed something."""
        news = []
        for record in records:
            kind, subject = _PRESENT[type(record)], _subject(record)
            latest = self._latest[kind]
            old = latest.get(subject)
            is_busy = isinstance(record, facts.GpusIdle) and record.since is None
            if isinstance(record, kind) and not is_busy:
                latest[subject] = record
            elif old:
                del latest[subject]
            if old != latest.get(subject):
                news.append(record)
        return news

    def replace_with(self, records: Iterable[Record]) -> list[Record]:
        """Make these records the whole state, and return the changes that this took."""
        new = State(records)
        gone = [
            _GONE[kind](*(subject if kind is facts.Budget else [subject]))
            for kind in _GONE
            for subject in self._latest[kind]
            if subject not in new._latest[kind]
        ]
        return self.apply([*gone, *new])


def as_records(told: Iterable[facts.Fact]) -> list[Record]:
    """The facts that files store, which include all that a reader gives."""
    return [cast(Record, fact) for fact in told if type(fact) in _PRESENT]


def facts_in(records: Iterable[Present]) -> Iterator[facts.Fact]:
    """The records that an engine can learn. It sees gangs, and never the jobs behind them."""
    return (record for record in records if not isinstance(record, Submission))


def _subject(record: Record) -> Hashable:
    match record:
        case facts.Pod() | facts.PodGone():
            return record.uid
        case facts.Gang() | facts.GangGone() | Submission() | SubmissionGone():
            return record.key
        case facts.GpusIdle():
            return record.gang
        case facts.Budget() | facts.BudgetGone():
            return record.namespace, record.name
        case _:
            return record.name
