"""Who runs where, as seen by the pod selectors in use.

Selectors and bookings are both indexed by label, so neither a new pod nor a new selector is
compared with all of the other kind.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import TypeAlias, TypeVar

from gangline.engine.cluster.node import Booking, NodeState
from gangline.model.facts import Pod
from gangline.model.selectors import NOTHING, Labels, Operator, PodSelector, matches
from gangline.model.shape import PodTerm, Shape

_Label: TypeAlias = tuple[str, str]
_Key = TypeVar("_Key")

# Where selectors that name no label value are filed. Every pod is compared with those.
_ANY: _Label = ("", "")

_NONE: "frozenset[SelectorCounts]" = frozenset()
_MAX_ANSWERS = 4096


@dataclass(slots=True, eq=False)
class SelectorCounts:
    """What is known about one selector."""

    selector: PodSelector
    filed_under: list[_Label]
    users: int = 0
    selected: set[Booking] = field(default_factory=set)
    per_host: dict[NodeState, int] = field(default_factory=dict)
    carriers: dict[PodTerm, dict[NodeState, int]] = field(default_factory=dict)
    """Where the pods are that have a term with this selector: terms bind in both directions."""


class PodIndex:
    def __init__(self) -> None:
        self.tallies: dict[PodSelector, SelectorCounts] = {}
        self._unused: set[SelectorCounts] = set()
        self._namespaces: dict[str, Labels] = {}
        self._seen_by: dict[Booking, frozenset[SelectorCounts]] = {}
        self._tallies_by_label: dict[_Label, set[SelectorCounts]] = {}
        self._bookings_by_label: defaultdict[_Label, set[Booking]] = defaultdict(set)
        self._indexed_keys: set[str] = set()
        self._read_keys: dict[str, None] = {}
        self._answers: dict[Hashable, frozenset[SelectorCounts]] = {}
        """What `selecting` found, by all that the selectors can see of a pod."""

    def retain(self, shape: Shape) -> None:
        """Keep count of what the shape's selectors select, until as many calls to `drop`."""
        for selector in selectors_of(shape):
            self._retain(selector)

    def drop(self, shape: Shape) -> None:
        for selector in selectors_of(shape):
            self._drop(self.tallies[selector])

    def tidy(self) -> None:
        """Never in a trial: a pod that is put back must rejoin the tallies that batches hold."""
        while self._unused:
            if not (tally := self._unused.pop()).users:
                self._close(tally)

    def label_namespace(self, name: str, labels: Labels) -> bool:
        """Returns whether any selector cares."""
        if self._namespaces.get(name, {}) == labels:
            return False
        self._namespaces[name] = labels
        if not labels:
            del self._namespaces[name]
        affected = [
            tally
            for tally in self.tallies.values()
            if any(scope.selector != NOTHING for scope in tally.selector.scopes)
        ]
        for tally in affected:
            self._clear(tally)
            self._count(tally)
        return bool(affected)

    def selecting(self, pod: Pod) -> frozenset[SelectorCounts]:
        if not self.tallies:
            return _NONE
        looks = pod.namespace, pod.terminating, *map(pod.labels.get, self._read_keys)
        answer = self._answers.get(looks)
        if answer is None:
            if len(self._answers) == _MAX_ANSWERS:
                self._answers.clear()
            answer = self._answers[looks] = frozenset(
                tally
                for label in (_ANY, *pod.labels.items())
                for tally in self._tallies_by_label.get(label, ())
                if self._selects(tally.selector, pod)
            )
        return answer

    def add(self, booking: Booking) -> frozenset[SelectorCounts]:
        """Returns the tallies that changed."""
        pod, host = booking.pod, booking.host
        carried = []
        for term in pod.shape.terms:
            carried.append(tally := self._retain(term.selector))
            carriers = tally.carriers.setdefault(term, {})
            carriers[host] = carriers.get(host, 0) + 1
        seen_by = self._seen_by[booking] = self.selecting(pod)
        for tally in seen_by:
            tally.selected.add(booking)
            tally.per_host[host] = tally.per_host.get(host, 0) + 1
        for key in self._indexed_keys:
            if key in pod.labels:
                self._bookings_by_label[key, pod.labels[key]].add(booking)
        return seen_by if not carried or seen_by.issuperset(carried) else seen_by.union(carried)

    def remove(self, booking: Booking) -> frozenset[SelectorCounts]:
        """Returns the tallies that changed."""
        pod, host = booking.pod, booking.host
        seen_by = self._seen_by.pop(booking)
        for tally in seen_by:
            tally.selected.remove(booking)
            _decrement(tally.per_host, host)
        for key in self._indexed_keys:
            if key in pod.labels:
                _discard(self._bookings_by_label, (key, pod.labels[key]), booking)
        carried = []
        for term in pod.shape.terms:
            carried.append(tally := self.tallies[term.selector])
            _decrement(tally.carriers[term], host)
            if not tally.carriers[term]:
                del tally.carriers[term]
            self._drop(tally)
        return seen_by.union(carried) if carried else seen_by

    def _retain(self, selector: PodSelector) -> SelectorCounts:
        tally = self.tallies.get(selector) or self._open(selector)
        tally.users += 1
        return tally

    def _drop(self, tally: SelectorCounts) -> None:
        tally.users -= 1
        if not tally.users:
            self._unused.add(tally)

    def _selects(self, selector: PodSelector, pod: Pod) -> bool:
        if pod.terminating and not selector.counts_terminating:
            return False
        for scope in selector.scopes:
            if not scope.includes(pod.namespace, self._namespaces.get(pod.namespace, {})):
                return False
        return matches(selector.labels, pod.labels)

    def _open(self, selector: PodSelector) -> SelectorCounts:
        choices = [
            [(requirement.key, value) for value in sorted(set(requirement.values))]
            for requirement in selector.labels
            if requirement.operator is Operator.IN
        ]
        # The least crowded label tells this selector from the others best.
        filed_under = min(choices, key=self._crowding, default=[_ANY])
        tally = self.tallies[selector] = SelectorCounts(selector, filed_under)
        for label in filed_under:
            self._tallies_by_label.setdefault(label, set()).add(tally)
            if label != _ANY:
                self._index(label[0])
        self._read_keys |= dict.fromkeys(requirement.key for requirement in selector.labels)
        self._count(tally)
        return tally

    def _close(self, tally: SelectorCounts) -> None:
        self._clear(tally)
        del self.tallies[tally.selector]
        for label in tally.filed_under:
            _discard(self._tallies_by_label, label, tally)

    def _crowding(self, labels: list[_Label]) -> int:
        return sum(len(self._tallies_by_label.get(label, ())) for label in labels)

    def _index(self, key: str) -> None:
        if key not in self._indexed_keys:
            self._indexed_keys.add(key)
            for booking in self._seen_by:
                if (value := booking.pod.labels.get(key)) is not None:
                    self._bookings_by_label[key, value].add(booking)

    def _count(self, tally: SelectorCounts) -> None:
        self._answers.clear()
        candidates: Iterable[Booking] = chain.from_iterable(
            self._seen_by if label == _ANY else self._bookings_by_label.get(label, ())
            for label in tally.filed_under
        )
        tally.selected = {each for each in candidates if self._selects(tally.selector, each.pod)}
        for booking in tally.selected:
            self._seen_by[booking] |= {tally}
            tally.per_host[booking.host] = tally.per_host.get(booking.host, 0) + 1

    def _clear(self, tally: SelectorCounts) -> None:
        self._answers.clear()
        for booking in tally.selected:
            self._seen_by[booking] -= {tally}
        tally.selected.clear()
        tally.per_host.clear()


def selectors_of(shape: Shape) -> Iterator[PodSelector]:
    for term in shape.terms:
        yield term.selector
    for spread in shape.spreads:
        yield spread.selector


def _decrement(counts: dict[NodeState, int], host: NodeState) -> None:
    counts[host] -= 1
    if not counts[host]:
        counts.pop(host)


def _discard(index: dict[_Label, set[_Key]], label: _Label, member: _Key) -> None:
    index[label].remove(member)
    if not index[label]:
        del index[label]
