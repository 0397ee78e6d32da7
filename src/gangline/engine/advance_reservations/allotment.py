"""Chooses the nodes for queues' reservations."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from gangline.engine.cluster.node import Booking, NodeState
from gangline.engine.gangs.ledger import Ledger
from gangline.engine.quota.account import Account
from gangline.engine.quota.usage import charge_key, pod_charge
from gangline.model.accelerators import all_milli
from gangline.model.cards import OUTAGES
from gangline.model.quantity import GPU, is_accelerator
from gangline.model.queue_rules import AdvanceReservation, format_moment
from gangline.model.quota import MILLI, REQUESTED_GPUS, format_gpus, format_meter, model_meter
from gangline.model.selectors import Effect
from gangline.model.shape import GpuChoice


@dataclass(eq=False)
class Allotment:
    """One reservation, and the GPUs that it has been given."""

    owner: Account
    asked: AdvanceReservation
    start: float
    end: float
    """With `start`, the dates that were asked for, as times of the engine's clock."""
    gpus: dict[str, int] = field(default_factory=dict)
    """The thousandths of GPUs on each node."""
    replacements: set[str] = field(default_factory=set)
    """The nodes that were chosen after the start, whose jobs have had no notice."""
    problem: str = ""

    @property
    def lacking(self) -> int:
        return self.asked.gpus * MILLI - sum(self.gpus.values())

    def overlaps(self, start: float, end: float) -> bool:
        return self.start < end and start < self.end

    def is_for(self, account: Account) -> bool:
        return any(each.name == self.owner.name for each in account.path)


def gpus_of(booking: Booking) -> int:
    return all_milli(pod_charge(charge_key(booking)))


def cards_of(node: NodeState) -> int:
    """A node's GPUs in thousandths, whether pods request them or claim them."""
    return max(MILLI * (node.cards + node.other_cards), sum(d.milli for d in node.spec.devices))


@dataclass(frozen=True)
class Allotter:
    """Gives each reservation GPUs that no other has at the same time."""

    nodes: list[NodeState]
    ledger: Ledger
    allotments: list[Allotment]
    now: float

    def keep(self, allotment: Allotment, nodes: Iterable[NodeState]) -> None:
        """Give a reservation what it can have of these nodes."""
        for node in nodes:
            if node.name not in allotment.gpus and (
                room := self._room(allotment, node, is_held=True)
            ):
                if not allotment.lacking:
                    break
                allotment.gpus[node.name] = min(room, allotment.lacking)

    def complete(self, allotment: Allotment, *, is_new: bool) -> None:
        """Find what a reservation lacks. A new one takes nothing unless it can have all."""
        if allotment.lacking:
            had = set(allotment.gpus)
            self.keep(allotment, self._best_nodes(allotment))
            if not is_new and allotment.start <= self.now:
                allotment.replacements |= allotment.gpus.keys() - had
        if cap := self._cap_in_the_way(allotment):
            allotment.gpus, allotment.problem = {}, _unmet(allotment, cap)
        if allotment.lacking and not allotment.problem:
            found = format_gpus(sum(allotment.gpus.values()))
            allotment.problem = _unmet(allotment, f"only {found} are in service and not reserved")
            allotment.gpus = {} if is_new else allotment.gpus

    def trade(self, allotment: Allotment, crowded: NodeState) -> bool:
        """Swap a node for a like one that nothing will be on. Returns whether there is one."""
        gpus = allotment.gpus[crowded.name]
        for node in self.nodes:
            is_like = node.spec.gpu_model == crowded.spec.gpu_model
            is_like &= node.spec.taints == crowded.spec.taints and node.name not in allotment.gpus
            if is_like and self._room(allotment, node) - sum(self._use(allotment, node)) >= gpus:
                allotment.gpus[node.name] = allotment.gpus.pop(crowded.name)
                return True
        return False

    def _cap_in_the_way(self, allotment: Allotment) -> str:
        """A cap with no room for the GPUs beside the others that are reserved under it, if any."""
        earlier = self.allotments[: self.allotments.index(allotment) + 1]
        beside = [each for each in earlier if each.overlaps(allotment.start, allotment.end)]
        models = {node.name: model_meter(node.spec.gpu_model) for node in self.nodes}
        for account in allotment.owner.path[:-1]:
            asked: Counter[str] = Counter()
            for each in (each for each in beside if account in each.owner.path):
                for name, gpus in each.gpus.items():
                    asked.update(dict.fromkeys((GPU, REQUESTED_GPUS, models[name]), gpus))
            for meter in (meter for meter in asked if meter in account.limits):
                if asked[meter] > (most := account.limits[meter]):
                    return f"queue {account.name} may use {format_meter(meter, most)}"
        return ""

    def _best_nodes(self, allotment: Allotment) -> list[NodeState]:
        """The nodes on which the least would be stopped, and of one GPU model if that will do."""
        rooms = {node: room for node in self.nodes if (room := self._room(allotment, node))}
        models = {node.spec.gpu_model for node in rooms if node.name in allotment.gpus}
        costs = {
            node: (_odd_taints(node), *(gpus / room for gpus in self._use(allotment, node)))
            for node, room in rooms.items()
            if node.name not in allotment.gpus
        }
        best = sorted(costs, key=lambda node: (costs[node], -rooms[node], node.name))
        found: dict[str, int] = {}
        for node in best:
            model = node.spec.gpu_model
            found[model] = found.get(model, 0) + rooms[node]
            if found[model] >= allotment.lacking and (not models or model in models):
                return [each for each in best if each.spec.gpu_model == model]
        return best

    def _room(self, allotment: Allotment, node: NodeState, *, is_held: bool = False) -> int:
        """The GPUs of a node that a reservation could have. Other schedulers' pods never leave."""
        spec, asked = node.spec, allotment.asked
        taints = (t.key for t in spec.taints if t.effect is not Effect.PREFER_NO_SCHEDULE)
        if node.row < 0 or spec.slices:
            return 0
        is_out = spec.cordoned or any(key in OUTAGES for key in taints)
        if is_out or spec.closes < allotment.end:
            # What the owner still runs there needs no other node.
            own = (each for each in node.bookings if is_owners(self.ledger, allotment, each))
            is_in_use = is_held and allotment.start <= self.now
            return sum(map(gpus_of, own)) // MILLI * MILLI if is_in_use else 0
        wanted = (f"-{asked.gpu_model.upper()}-",) if asked.gpu_model else ()
        if not GpuChoice(wanted).accepts(spec.gpu_model):
            return 0
        rivals = (each for each in self.allotments if each.overlaps(allotment.start, allotment.end))
        taken = sum(each.gpus.get(node.name, 0) for each in rivals if each is not allotment)
        taken += sum(gpus_of(each) for each in node.bookings if not each.pod.gang)
        return max(0, cards_of(node) - taken) // MILLI * MILLI

    def _use(self, allotment: Allotment, node: NodeState) -> tuple[int, int]:
        """The GPUs still in use at the start: by pods that should not be stopped, and by others."""
        dear = cheap = 0
        for booking in staying(self.ledger, node, max(allotment.start, self.now)):
            if gang := booking.pod.gang and self.ledger.gangs[booking.pod.gang]:
                is_own = allotment.is_for(gang.terms.account)
                if is_own or booking.pod.tenure.endless or gang.is_protected:
                    dear += gpus_of(booking)
                else:
                    cheap += gpus_of(booking)
        return dear, cheap


def is_owners(ledger: Ledger, allotment: Allotment, booking: Booking) -> bool:
    gang = ledger.gangs.get(booking.pod.gang) if booking.pod.gang else None
    return gang is not None and allotment.is_for(gang.terms.account)


def _odd_taints(node: NodeState) -> int:
    """The taints that the owner's pods may not tolerate. GPU nodes' usual one, they do."""
    taints = (each for each in node.spec.taints if each.effect is not Effect.PREFER_NO_SCHEDULE)
    return sum(not is_accelerator(each.key) for each in taints)


def staying(ledger: Ledger, node: NodeState, time: float) -> Iterator[Booking]:
    """The node's bookings that may still be there at this time, unless they are stopped."""
    for booking in node.bookings:
        pod = booking.pod
        gang = ledger.gangs.get(pod.gang) if pod.gang else None
        ends = gang.ends + pod.tenure.grace if gang else math.inf
        if ends > time and not (gang.is_leaving(pod) if gang else pod.terminating):
            yield booking


def _unmet(allotment: Allotment, cause: str) -> str:
    asked = allotment.asked
    gpus = format_meter(model_meter(asked.gpu_model), asked.gpus * MILLI)
    return f"its reservation of {gpus} from {format_moment(asked.start)} cannot be met: {cause}"
