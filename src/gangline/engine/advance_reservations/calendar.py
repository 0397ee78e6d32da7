"""Keeps queues' reservations: who may use their nodes, and who must leave them."""

import math
from collections.abc import Iterable, Iterator

from gangline.engine.advance_reservations.allotment import (
    Allotment,
    Allotter,
    cards_of,
    gpus_of,
    is_owners,
    staying,
)
from gangline.engine.clock import Clock
from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node import Booking, NodeState
from gangline.engine.gangs.ledger import Ledger
from gangline.engine.quota.account import Account
from gangline.engine.quota.terms import EffectiveTerms
from gangline.engine.quota.tree import Queues
from gangline.engine.quota.usage import cheapest, pod_charge
from gangline.model import replace
from gangline.model.accelerators import all_milli
from gangline.model.facts import GangKey, Pod
from gangline.model.memory import ReservedNodes
from gangline.model.reasons import NoRoom
from gangline.model.selectors import NODE_NAME, Operator, Requirement
from gangline.model.shape import NodeRules, intern
from gangline.model.stops import Overran

# How long before a reservation the jobs that it will stop are told.
_NOTICE = 86400.0
# Other schedulers' pods come and go unannounced, so the nodes are checked this often.
_RECHECK_SECONDS = 60.0
# This outweighs any one of a pod's own preferences, whose weights go up to 100.
_WEIGHT = 200


class Calendar:
    """The reservations that have not ended."""

    def __init__(self, cluster: Cluster, ledger: Ledger, queues: Queues, clock: Clock) -> None:
        self.allotments: list[Allotment] = []
        self.overruns: dict[GangKey, dict[str, Overran]] = {}
        """Each gang's pods, by UID, that must leave before a reservation begins."""
        self._cluster, self._ledger, self._queues, self._clock = cluster, ledger, queues, clock
        self._earlier: list[ReservedNodes] = []
        self._owners: list[Account] = []
        self._accounts: object = None
        self._allotted_for: object = None
        self._recheck_at = -math.inf
        self._reviewed: object = None
        self._outlook: object = []

    @property
    def next_timer(self) -> float:
        if not self.allotments:
            return math.inf
        times = (
            t for each in self.allotments for t in (each.start - _NOTICE, each.start, each.end)
        )
        return min((time for time in times if time > self._clock.now), default=math.inf)

    def advance(self) -> None:
        """Follow the facts and the time, and touch the gangs that the change concerns."""
        if self._accounts is not self._queues.accounts:
            accounts = self._accounts = self._queues.accounts
            self._owners = [each for each in accounts.values() if each.queue.reservations]
            self._owners.sort(key=lambda each: (each.queue.created, each.name))
        if not (self._owners or self.allotments):
            return
        now, basis = self._clock.now, (self._accounts, self._cluster.table, self.next_timer)
        if basis != self._allotted_for or now >= self._recheck_at:
            self._allot()
            self._allotted_for = self._accounts, self._cluster.table, self.next_timer
            self._recheck_at = now + _RECHECK_SECONDS
        if self._reviewed != (mark := (now, self._queues.root.edits, self._allotted_for)):
            self._reviewed = mark
            self._review()

    def kept_off(
        self, pods: list[Pod], terms: EffectiveTerms, ends: float, *, is_running: bool
    ) -> list[Pod]:
        """The pods of a gang that ends at this time, with the rules that reservations give them.

        A gang with no time limit, or a preemptible one, may use reserved nodes until it would have
        to leave them, but prefers others. Before the start that holds for the owner's gangs too, or
        its everyday jobs would leave nothing for the day. From then on they prefer those nodes.
        """
        if not (self.allotments and pods):
            return pods
        now, grace = self._clock.now, max(pod.tenure.grace for pod in pods)
        met = [each for each in self.allotments if each.gpus and each.overlaps(now, ends + grace)]
        own = [each for each in met if each.is_for(terms.account)]
        others = [each for each in met if each not in own or now < each.start]
        may_overrun = is_running or ends == math.inf or terms.preemptible
        closed = (each for each in others if each.start <= now + grace and each not in own)
        barring = list(closed) if may_overrun else others
        table = self._cluster.table
        gpus = sum(all_milli(pod_charge(cheapest(table, pod.shape))) for pod in pods)
        reserved = tuple(
            (each.owner.name, _off(name for name in each.gpus if self._bars(name, barring, gpus)))
            for each in barring
        )
        sought = [name for each in own if each not in others for name in each.gpus]
        avoided = [name for each in others if each not in barring for name in each.gpus]
        wishes = [_off(avoided)] if avoided else []
        wishes += [replace(_off(sought), operator=Operator.IN)] if sought and gpus else []
        if not (reserved or wishes):
            return pods

        def amended(rules: NodeRules) -> NodeRules:
            preferences = (*rules.preferences, *((_WEIGHT, (each,)) for each in wishes))
            return replace(rules, reserved=reserved, preferences=preferences)

        shapes = {s: intern(replace(s, nodes=amended(s.nodes))) for s in {p.shape for p in pods}}
        return [replace(pod, shape=shapes[pod.shape]) for pod in pods]

    def in_force(self) -> dict[str, int]:
        """The thousandths of GPUs on each node that are reserved now, and left idle."""
        idle: dict[str, int] = {}
        for allotment in (each for each in self.allotments if each.start <= self._clock.now):
            for name, gpus in allotment.gpus.items():
                own = (b for b in self._cluster.node(name).bookings if self._owns(allotment, b))
                idle[name] = idle.get(name, 0) + max(0, gpus - sum(map(gpus_of, own)))
        return idle

    def remembered(self) -> tuple[ReservedNodes, ...]:
        return tuple(
            ReservedNodes(
                each.owner.name,
                each.start,
                each.end,
                each.asked.gpus,
                tuple(each.gpus),
                tuple(sorted(each.replacements)),
            )
            for each in self.allotments
            if each.gpus
        )

    def recall(self, earlier: Iterable[ReservedNodes]) -> None:
        self._earlier = list(earlier)

    def _allot(self) -> None:
        """Give each reservation the nodes that it had, so that a new one takes from no other."""
        earlier, self._earlier = [*self._earlier, *self.remembered()], []
        epoch = self._clock.epoch
        self.allotments = [
            Allotment(owner, asked, asked.start - epoch, asked.end - epoch)
            for owner in self._owners
            for asked in owner.queue.reservations
            if asked.end - epoch > self._clock.now
        ]
        allotter, had_nodes = self._allotter(), list[Allotment]()
        for is_same in (_is_unchanged, _was_edited):
            for each in (each for each in self.allotments if each not in had_nodes):
                if was := next((was for was in earlier if is_same(each, was)), None):
                    earlier.remove(was)
                    allotter.keep(each, map(self._cluster.node, was.nodes))
                    each.replacements = each.gpus.keys() & was.replacements
                    had_nodes.append(each)
        declared = self.allotments.copy()
        self.allotments.sort(key=lambda each: each not in had_nodes)
        for each in self.allotments:
            allotter.complete(each, is_new=each not in had_nodes)
        self.allotments = declared

    def _allotter(self) -> Allotter:
        return Allotter(self._cluster.table.nodes, self._ledger, self.allotments, self._clock.now)

    def _review(self) -> None:
        now, overruns = self._clock.now, dict[GangKey, dict[str, Overran]]()
        near = [each for each in self.allotments if each.start - _NOTICE <= now]
        for allotment in sorted(near, key=lambda each: -each.start):
            start, may_trade = allotment.start, True
            for node in [self._cluster.node(name) for name in allotment.gpus]:
                late = self._in_the_way(allotment, node)
                if may_trade and any(now >= start - b.pod.tenure.grace for b in late):
                    may_trade = self._allotter().trade(allotment, node)
                    late = [] if may_trade else late
                for pod in (each.pod for each in late if not self._owns(allotment, each)):
                    assert pod.gang
                    reason = Overran(node.name, allotment.owner.name, allotment.asked.start)
                    overruns.setdefault(pod.gang, {})[pod.uid] = reason
        old, self.overruns = self.overruns, overruns
        self._ledger.touch(key for key in {*old, *overruns} if old.get(key) != overruns.get(key))
        if self._outlook != (outlook := self._outlook_of_waiting_gangs()):
            self._outlook = outlook
            gangs = self._ledger.gangs
            self._ledger.touch(key for key, gang in gangs.items() if gang.has_unplaced or gang.held)

    def _outlook_of_waiting_gangs(self) -> list[object]:
        """All that `kept_off` goes by, besides the gang and the time that it would take."""
        outlook: list[object] = []
        for each in self.allotments:
            nodes = map(self._cluster.node, each.gpus)
            in_part = (node for node in nodes if each.gpus[node.name] < cards_of(node))
            spare = [self._spare(node, [each], node.bookings) for node in in_part]
            outlook.append((each.asked, each.start <= self._clock.now, {**each.gpus}, spare))
        return outlook

    def _overrunning(self, node: NodeState, time: float) -> Iterator[Booking]:
        """The bookings for which the reservations of that time leave no room: the youngest."""
        here = [e for e in self.allotments if node.name in e.gpus and e.start <= time < e.end]

        def seniority(booking: Booking) -> tuple[bool, bool, float, str]:
            gang = booking.pod.gang and self._ledger.gangs[booking.pod.gang]
            is_own = any(self._owns(each, booking) for each in here)
            return bool(gang), not is_own, (gang.started or 0.0) if gang else 0.0, booking.pod.uid

        kept: list[Booking] = []
        for booking in sorted(staying(self._ledger, node, time), key=seniority):
            others = [each for each in here if not self._owns(each, booking)]
            gpus = gpus_of(booking) if booking.pod.gang and others else 0
            if gpus and gpus > self._spare(node, others, kept):
                yield booking
            else:
                kept.append(booking)

    def _bars(self, name: str, barring: list[Allotment], gpus: int) -> bool:
        """Whether a gang of this many GPUs keeps off a node, of which only part may be reserved."""
        node, here = self._cluster.node(name), [each for each in barring if name in each.gpus]
        if sum(each.gpus[name] for each in here) >= cards_of(node):
            return True
        return bool(gpus) and gpus > self._spare(node, here, node.bookings)

    def _spare(self, node: NodeState, here: list[Allotment], bookings: Iterable[Booking]) -> int:
        """The node's GPUs that neither these reservations nor others' bookings take."""
        others = (b for b in bookings if not any(self._owns(each, b) for each in here))
        return cards_of(node) - sum(e.gpus[node.name] for e in here) - sum(map(gpus_of, others))

    def _owns(self, allotment: Allotment, booking: Booking) -> bool:
        return is_owners(self._ledger, allotment, booking)

    def _is_wanted(self, allotment: Allotment, node: NodeState) -> bool:
        """Whether the reservation has begun, and a gang of the owner's lacks room that is here."""
        in_use = sum(gpus_of(each) for each in node.bookings if self._owns(allotment, each))
        if self._clock.now < allotment.start or in_use >= allotment.gpus[node.name]:
            return False
        self._reviewed = None  # A turn may give a gang that reason, and change nothing else.
        gangs = self._ledger.gangs.values()
        return any(
            isinstance(g.reason, NoRoom) and allotment.is_for(g.terms.account) for g in gangs
        )

    def _in_the_way(self, allotment: Allotment, node: NodeState) -> list[Booking]:
        """The bookings that must leave. Those that had no notice go only for a waiting gang."""
        time = max(allotment.start, self._clock.now)
        late = list(self._overrunning(node, time))
        foretold = [] if node.name in allotment.replacements else late
        if allotment.gpus[node.name] >= cards_of(node):  # Pods with no GPUs take CPUs and memory.
            others = (b for b in staying(self._ledger, node, time) if not self._owns(allotment, b))
            late = [each for each in others if each.pod.gang]
        return late if len(late) > len(foretold) and self._is_wanted(allotment, node) else foretold


def _is_unchanged(allotment: Allotment, was: ReservedNodes) -> bool:
    now = allotment.owner.name, allotment.start, allotment.end, allotment.asked.gpus
    return now == (was.queue, was.start, was.end, was.gpus)


def _was_edited(allotment: Allotment, was: ReservedNodes) -> bool:
    return allotment.owner.name == was.queue and allotment.overlaps(was.start, was.end)


def _off(nodes: Iterable[str]) -> Requirement:
    return Requirement(NODE_NAME, Operator.NOT_IN, tuple(sorted(nodes)))
