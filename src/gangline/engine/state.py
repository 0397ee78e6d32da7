"""All of the engine's state, and the few acts that change several parts of it together."""

import math

from gangline.engine.backfill.book import Reservations
from gangline.engine.backfill.head_of_line import HeadOfLine
from gangline.engine.cluster.capacity import Capacity
from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node import Booking
from gangline.engine.gangs.billing import Billing
from gangline.engine.gangs.booking_table import BookingTable
from gangline.engine.gangs.force_deleted import ForceDeleted
from gangline.engine.gangs.gang import GangState
from gangline.engine.gangs.ledger import Ledger
from gangline.engine.gangs.node_health import NodeHealth
from gangline.engine.pending.conditions import Conditions
from gangline.engine.pending.preemption_retries import PreemptionRetries
from gangline.engine.pending.queue import PendingQueue
from gangline.engine.pending.timers import TimerHeap
from gangline.engine.placement.pools import Pools
from gangline.engine.preemption.census import Census
from gangline.engine.preemption.cycle_breaker import CycleBreaker
from gangline.engine.preemption.disruption_budgets import DisruptionBudgets
from gangline.engine.preemption.rate_limit import EvictionRateLimit
from gangline.engine.quota.tree import Queues
from gangline.engine.quota.usage import Charges
from gangline.model.decisions import Bind, Decision, Placement, Wait
from gangline.model.facts import GangKey
from gangline.model.memory import Memory
from gangline.model.policy import Policy
from gangline.model.reasons import Reason


class EngineState:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.decisions: list[Decision] = []
        self.memory: Memory | None = None
        """From an earlier engine, until the first pass takes it in."""
        self.cluster = Cluster()
        self.capacity = Capacity(self.cluster)
        self.pools = Pools(self.cluster)
        self.queues = Queues(self.capacity, policy)
        self.ledger = Ledger(self.cluster, self.queues)
        self.roster = BookingTable(self.cluster, self.ledger, self.queues.scale)
        self.charges = Charges()
        self.billing = Billing(self.ledger, self.queues, self.charges)
        self.census = Census()
        self.budgets = DisruptionBudgets()
        self.rate_limit = EvictionRateLimit(policy.evictions_per_hour)
        self.cycle_breaker = CycleBreaker()
        self.reservations = Reservations(self.cluster, self.pools)
        self.precedence = HeadOfLine(self.pools, self.reservations)
        self.conditions = Conditions(self.cluster, self.reservations, self.precedence)
        self.line = PendingQueue(self.conditions, self.queues.scale)
        self.retries = PreemptionRetries()
        self.timers = TimerHeap()
        self.health = NodeHealth(self.cluster, self.ledger)
        self.force_deleted = ForceDeleted(self.ledger)

    @property
    def now(self) -> float:
        return self.queues.scale.now

    def advance(self, now: float) -> None:
        """Time never runs backwards here, whatever the clock does."""
        self.queues.scale.now = max(now, self.now)

    def bind(self, state: GangState, bookings: list[Booking], *, starts: bool) -> None:
        if bookings:
            self.ledger.adopt(state, bookings)
            state.started = self.now if state.started is None else state.started
            placements = tuple(Placement(b.pod, b.host.name, b.devices, b.grants) for b in bookings)
            queue = state.terms.account.name
            self.decisions.append(
                Bind(state.key, placements, starts, state.started, state.guest, queue)
            )
        self.recount(state)

    def wait(self, state: GangState, reason: Reason | None) -> None:
        if reason and reason != state.reason:
            self.decisions.append(Wait(state.key, reason))
        state.reason = reason

    def drop_holds(self, state: GangState) -> None:
        while state.holds:
            self.cluster.release(state.holds.pop())
        state.owed, state.awaited = [], None
        self.recount(state)

    def stand_down(self, gang: GangKey) -> None:
        """The gang no longer has any claim on others, or on what they will free."""
        self.reservations.withdraw(gang)
        self.precedence.remove_head(gang)
        self.retries.remove(gang)

    def recount(self, state: GangState) -> None:
        """Call it whenever a gang's bookings or terms have changed."""
        self.billing.bill_gang(state)
        self.census.count(state)
        self.roster.touch(state.key, exists=self.charges.bill(state.key) is not None)

    def set_alarm(self, state: GangState) -> None:
        times = state.times(self.policy.repair_deadline)
        self.timers.set(state.key, min((t for t in times if t > self.now), default=math.inf))

    def commit(self) -> None:
        """Make the bookings final, and wake the gangs that what has changed concerns."""
        changes = self.cluster.commit()
        accounts = self.charges.take_changed()
        if changes and changes.nodes:
            accounts[self.queues.root] = True
        self.reservations.notice(changes, accounts)
        if changes:
            self.retries.stir()
            self.line.notice(changes)
        if relieved := {*filter(accounts.get, accounts)} | self.reservations.lifted:
            self.reservations.lifted = set()
            self.line.relieve(relieved)
