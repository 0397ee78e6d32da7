"""Who runs where, as seen by the pod selectors in use.

Selectors and bookings are both indexed by label, so neither a new pod nor a new selector is
compared with all of the other kind.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from typing import TypeAlias, TypeVar

from gangline.engine.cluster.node import Booking
from gangline.engine.cluster.pods_by_node import PodsByNode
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
    """Where the pods are that one selector selects, and the pods whose rules use it."""

    selector: PodSelector
    filed_under: list[_Label]
    users: int = 0
    selected: set[Booking] = field(default_factory=set)
    per_node: PodsByNode = field(default_factory=PodsByNode)
    carriers: dict[PodTerm, PodsByNode] = field(default_factory=dict)
    """By term, the nodes of the pods that have it. A term binds in both directions."""


class PodIndex:
    """Counts the booked pods for each selector that affinity or topology spread uses."""

    def __init__(self) -> None:
        self.counts: dict[PodSelector, SelectorCounts] = {}
        self._unused: set[SelectorCounts] = set()
        self._namespaces: dict[str, Labels] = {}
        self._seen_by: dict[Booking, frozenset[SelectorCounts]] = {}
        self._counts_by_label: dict[_Label, set[SelectorCounts]] = {}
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
            self._drop(self.counts[selector])

    @contextmanager
    def retaining(self, shapes: Collection[Shape]) -> Iterator[None]:
        for shape in shapes:
            self.retain(shape)
        try:
            yield
        finally:
            for shape in shapes:
                self.drop(shape)

    def tidy(self) -> None:
        """Close the counts that nobody uses. In a trial, batches would still refer to them."""
        while self._unused:
            if not (counts := self._unused.pop()).users:
                self._close(counts)

    def label_namespace(self, name: str, labels: Labels) -> bool:
        """Set a namespace's labels. Returns whether any selector reads them."""
        if self._namespaces.get(name, {}) == labels:
            return False
        self._namespaces[name] = labels
        if not labels:
            del self._namespaces[name]
        affected = [
            counts
            for counts in self.counts.values()
            if any(scope.selector != NOTHING for scope in counts.selector.scopes)
        ]
        for counts in affected:
            self._clear(counts)
            self._count(counts)
        return bool(affected)

    def selecting(self, pod: Pod) -> frozenset[SelectorCounts]:
        """The counts of the selectors that select this pod."""
        if not self.counts:
            return _NONE
        looks = pod.namespace, pod.terminating, *map(pod.labels.get, self._read_keys)
        answer = self._answers.get(looks)
        if answer is None:
            if len(self._answers) == _MAX_ANSWERS:
                self._answers.clear()
            answer = self._answers[looks] = frozenset(
                counts
                for label in (_ANY, *pod.labels.items())
                for counts in self._counts_by_label.get(label, ())
                if self.selects(counts.selector, pod)
            )
        return answer

    def add(self, booking: Booking) -> frozenset[SelectorCounts]:
        """Returns the counts that the booking has changed."""
        pod, node = booking.pod, booking.node
        carried = []
        for term in pod.shape.terms:
            carried.append(counts := self._retain(term.selector))
            if term not in counts.carriers:
                counts.carriers[term] = PodsByNode()
            counts.carriers[term].add(node)
        seen_by = self._seen_by[booking] = self.selecting(pod)
        for counts in seen_by:
            counts.selected.add(booking)
            counts.per_node.add(node)
        for key in self._indexed_keys:
            if key in pod.labels:
                self._bookings_by_label[key, pod.labels[key]].add(booking)
        return seen_by if not carried or seen_by.issuperset(carried) else seen_by.union(carried)

    def remove(self, booking: Booking) -> frozenset[SelectorCounts]:
        """Returns the counts that the booking has changed."""
        pod, node = booking.pod, booking.node
        seen_by = self._seen_by.pop(booking)
        for counts in seen_by:
            counts.selected.remove(booking)
            counts.per_node.remove(node)
        for key in self._indexed_keys:
            if key in pod.labels:
                _discard(self._bookings_by_label, (key, pod.labels[key]), booking)
        carried = []
        for term in pod.shape.terms:
            carried.append(counts := self.counts[term.selector])
            counts.carriers[term].remove(node)
            if not counts.carriers[term]:
                del counts.carriers[term]
            self._drop(counts)
        return seen_by.union(carried) if carried else seen_by

    def _retain(self, selector: PodSelector) -> SelectorCounts:
        counts = self.counts.get(selector) or self._open(selector)
        counts.users += 1
        return counts

    def _drop(self, counts: SelectorCounts) -> None:
        counts.users -= 1
        if not counts.users:
            self._unused.add(counts)

    def selects(self, selector: PodSelector, pod: Pod) -> bool:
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
        counts = self.counts[selector] = SelectorCounts(selector, filed_under)
        for label in filed_under:
            self._counts_by_label.setdefault(label, set()).add(counts)
            if label != _ANY:
                self._index(label[0])
        self._read_keys |= dict.fromkeys(requirement.key for requirement in selector.labels)
        self._count(counts)
        return counts

    def _close(self, counts: SelectorCounts) -> None:
        self._clear(counts)
        del self.counts[counts.selector]
        for label in counts.filed_under:
            _discard(self._counts_by_label, label, counts)

    def _crowding(self, labels: list[_Label]) -> int:
        return sum(len(self._counts_by_label.get(label, ())) for label in labels)

    def _index(self, key: str) -> None:
        if key not in self._indexed_keys:
            self._indexed_keys.add(key)
            for booking in self._seen_by:
                if (value := booking.pod.labels.get(key)) is not None:
                    self._bookings_by_label[key, value].add(booking)

    def _count(self, counts: SelectorCounts) -> None:
        self._answers.clear()
        candidates: Iterable[Booking] = chain.from_iterable(
            self._seen_by if label == _ANY else self._bookings_by_label.get(label, ())
            for label in counts.filed_under
        )
        counts.selected = {each for each in candidates if self.selects(counts.selector, each.pod)}
        for booking in counts.selected:
            self._seen_by[booking] |= {counts}
            counts.per_node.add(booking.node)

    def _clear(self, counts: SelectorCounts) -> None:
        self._answers.clear()
        for booking in counts.selected:
            self._seen_by[booking] -= {counts}
        counts.selected.clear()
        counts.per_node = PodsByNode()


def selectors_of(shape: Shape) -> Iterator[PodSelector]:
    for term in shape.terms:
        yield term.selector
    for spread in shape.spreads:
        yield spread.selector


def _discard(index: dict[_Label, set[_Key]], label: _Label, member: _Key) -> None:
    index[label].remove(member)
    if not index[label]:
        del index[label]
