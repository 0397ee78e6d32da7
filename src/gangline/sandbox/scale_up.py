"""Which nodes pending pods would take, as an autoscaler sees it: one by one, and by spec alone.

It shares no code with the engine, and knows nothing of gangs, queues or Gangline's annotations.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from gangline.dialects.core import constraints
from gangline.dialects.core.pod_objects import PodObject
from gangline.dialects.core.requests import host_ports, pod_requests, rough_requests
from gangline.errors import InputError
from gangline.model.facts import Node
from gangline.model.selectors import (
    CORDON,
    NODE_NAME,
    Effect,
    Labels,
    PodSelector,
    matches,
    tolerates,
)
from gangline.model.shape import HostPort, NodeRules, PodTerm, Shape, Spread

_NOWHERE = NodeRules(selectors=((),))


class Tenant(NamedTuple):
    """A pod, as far as its spec tells where it may run."""

    namespace: str
    labels: Labels
    shape: Shape

    @classmethod
    def of(cls, pod: PodObject) -> "Tenant":
        try:
            shape = Shape(
                pod_requests(pod),
                ports=host_ports(pod),
                nodes=constraints.node_rules(pod.spec),
                terms=tuple(term for term in constraints.pod_terms(pod) if not term.weight),
                spreads=tuple(each for each in constraints.spreads(pod) if each.required),
            )
        except InputError:
            shape = Shape(rough_requests(pod), nodes=_NOWHERE)
        return cls(pod.metadata.namespace, pod.metadata.labels, shape)


class _Host:
    """A node, with what is taken of it."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.labels = {**node.labels, NODE_NAME: node.name}
        self._used: Counter[str] = Counter()
        self._ports: list[HostPort] = []

    def take(self, shape: Shape) -> None:
        self._used.update(dict(shape.requests))
        self._ports += shape.ports

    def is_selected_by(self, shape: Shape) -> bool:
        return all(any(matches(t, self.labels) for t in terms) for terms in shape.nodes.selectors)

    def is_tolerated_by(self, shape: Shape) -> bool:
        taints = (*self.node.taints, *([CORDON] if self.node.cordoned else []))
        hard = (taint for taint in taints if taint.effect is not Effect.PREFER_NO_SCHEDULE)
        return all(tolerates(shape.nodes.tolerations, taint) for taint in hard)

    def fits(self, shape: Shape) -> bool:
        offered = self.node.allocatable
        return (
            all(
                self._used[name] + amount <= offered.get(name, 0) for name, amount in shape.requests
            )
            and not any(port.clashes(taken) for port in shape.ports for taken in self._ports)
            and self.is_selected_by(shape)
            and self.is_tolerated_by(shape)
        )


class Rehearsal:
    """Seats pending pods on the nodes that exist or are coming, and else on one that could be."""

    def __init__(
        self, nodes: Iterable[Node], candidates: Iterable[Node], namespaces: Mapping[str, Labels]
    ) -> None:
        self._hosts = [*map(_Host, nodes)]
        self._by_name = {host.node.name: host for host in self._hosts}
        self._candidates = [*map(_Host, candidates)]
        self._namespaces = namespaces
        self._seated: list[tuple[Tenant, _Host]] = []
        self._shunning: list[tuple[PodTerm, _Host]] = []
        self._full: Counter[Shape] = Counter()
        """For each shape, how many of the first hosts have no room for it. Room only shrinks."""
        self._hopeless: set[Shape] = set()

    def add(self, pod: Tenant, node: str) -> None:
        """Count a pod that has its node already."""
        if host := self._by_name.get(node):
            self._take(pod, host)

    def seat(self, pod: Tenant) -> str | None:
        """Put the pod on the first node that will do, if there is one, and return its name."""
        rules = list(self._rules(pod))
        for host in self._with_room(pod.shape):
            if all(allows(host) for allows in rules):
                if host.node.name not in self._by_name:
                    self._by_name[host.node.name] = host
                    self._candidates.remove(host)
                    self._hosts.append(host)
                self._take(pod, host)
                return host.node.name
        return None

    def _with_room(self, shape: Shape) -> Iterator[_Host]:
        hosts, first = self._hosts, self._full[shape]
        while first < len(hosts) and not hosts[first].fits(shape):
            first = self._full[shape] = first + 1
        yield from (host for host in hosts[first:] if host.fits(shape))
        if shape not in self._hopeless:
            yield from (host for host in self._candidates if host.fits(shape))
            if not any(host.fits(shape) for host in self._candidates):
                self._hopeless.add(shape)

    def _take(self, pod: Tenant, host: _Host) -> None:
        host.take(pod.shape)
        self._seated.append((pod, host))
        self._shunning += ((term, host) for term in pod.shape.terms if term.anti)

    def _rules(self, pod: Tenant) -> Iterator[Callable[[_Host], bool]]:
        """The tests of a node that depend on where other pods are."""
        shunned = {
            (term.key, host.labels[term.key])
            for term, host in self._shunning
            if term.key in host.labels and self._selects(term.selector, pod)
        }
        yield lambda host: shunned.isdisjoint(host.labels.items())
        yield from (self._affinity(term, pod) for term in pod.shape.terms)
        yield from (self._spread(spread, pod) for spread in pod.shape.spreads)

    def _affinity(self, term: PodTerm, pod: Tenant) -> Callable[[_Host], bool]:
        domains = {h.labels[term.key] for h in self._homes(term.selector) if term.key in h.labels}
        if term.anti:
            return lambda host: host.labels.get(term.key) not in domains
        if not domains and self._selects(term.selector, pod):  # The first of its kind.
            return lambda host: term.key in host.labels
        return lambda host: host.labels.get(term.key) in domains

    def _spread(self, spread: Spread, pod: Tenant) -> Callable[[_Host], bool]:
        eligible = {
            host: host.labels[spread.key]
            for host in self._hosts
            if spread.key in host.labels
            and (not spread.honours_selectors or host.is_selected_by(pod.shape))
            and (not spread.honours_taints or host.is_tolerated_by(pod.shape))
        }
        counts = Counter(eligible[h] for h in self._homes(spread.selector) if h in eligible)
        domains = set(eligible.values())
        least = min(counts[each] for each in domains) if len(domains) >= spread.min_domains else 0
        most = least + spread.max_skew - self._selects(spread.selector, pod)
        return lambda host: spread.key in host.labels and counts[host.labels[spread.key]] <= most

    def _homes(self, selector: PodSelector) -> Iterator[_Host]:
        return (host for pod, host in self._seated if self._selects(selector, pod))

    def _selects(self, selector: PodSelector, pod: Tenant) -> bool:
        labels = self._namespaces.get(pod.namespace, {})
        is_in_scope = all(scope.includes(pod.namespace, labels) for scope in selector.scopes)
        return is_in_scope and matches(selector.labels, pod.labels)
