"""Wires the engine's parts together. Each is given only the parts that it needs."""

from collections.abc import Callable
from typing import TypeAlias

from gangline.engine.actions.admit import Admission
from gangline.engine.actions.bookkeeping import Bookkeeper
from gangline.engine.actions.grow import Grower
from gangline.engine.actions.move import Mover
from gangline.engine.actions.packing import Packer
from gangline.engine.actions.preempt import Preemption
from gangline.engine.actions.repair import Repairer
from gangline.engine.actions.reserve import Reserver
from gangline.engine.actions.start import Starter
from gangline.engine.actions.stop import Stopper
from gangline.engine.advance_reservations.calendar import Calendar
from gangline.engine.backfill.book import Reservations
from gangline.engine.backfill.head_of_line import HeadOfLine
from gangline.engine.backfill.planner import ReservationPlanner
from gangline.engine.changes import Changes
from gangline.engine.clock import Clock
from gangline.engine.cluster.capacity import Capacity
from gangline.engine.cluster.cluster import Cluster
from gangline.engine.gangs.billing import Billing
from gangline.engine.gangs.booking_table import BookingTable
from gangline.engine.gangs.disruption_budgets import DisruptionBudgets
from gangline.engine.gangs.force_deleted import ForceDeleted
from gangline.engine.gangs.ledger import Ledger
from gangline.engine.gangs.node_health import NodeHealth
from gangline.engine.gangs.runs import Runs
from gangline.engine.moves.planner import MovePlanner
from gangline.engine.moves.retries import MoveRetries
from gangline.engine.moves.transits import Transits
from gangline.engine.pending.conditions import Conditions
from gangline.engine.pending.newcomers import Newcomers
from gangline.engine.pending.preemption_retries import PreemptionRetries
from gangline.engine.pending.queue import PendingQueue
from gangline.engine.pending.timers import TimerHeap
from gangline.engine.pending.wakeups import WakeUps
from gangline.engine.placement.pools import Pools
from gangline.engine.predictions.calibration import Calibration
from gangline.engine.predictions.expectations import Expectations
from gangline.engine.predictions.run_times import RunTimes
from gangline.engine.preemption.census import Census
from gangline.engine.preemption.cycle_breaker import CycleBreaker
from gangline.engine.preemption.forfeits import Forfeits
from gangline.engine.preemption.rate_limit import EvictionRateLimit
from gangline.engine.preemption.victims import VictimPlanner
from gangline.engine.quota.tree import Queues
from gangline.engine.quota.usage import Charges
from gangline.model.facts import GangKey
from gangline.model.memory import Memory
from gangline.model.policy import Policy

OnError: TypeAlias = Callable[[GangKey, Exception], None]
"""Hears of each error that is contained to a gang. It must be a function that can be pickled."""


class EngineState:
    """Every part of one engine. A copy of it is a whole engine, which a forecast runs forward."""

    def __init__(self, policy: Policy, on_error: OnError | None = None, epoch: float = 0.0) -> None:
        self.policy, self.on_error = policy, on_error
        self.fault_retry_seconds = 60.0
        """When a gang is tried again after an error, which may lie in something else it met."""
        self.memory: Memory | None = None
        """What an earlier engine remembered, until the first pass takes it in."""
        clock = self.clock = Clock(epoch=epoch)
        changes = self.changes = Changes()

        # The stores.
        cluster = self.cluster = Cluster(changes)
        capacity = self.capacity = Capacity(cluster)
        pools = self.pools = Pools(cluster)
        queues = self.queues = Queues(cluster, capacity, policy, clock)
        charges = self.charges = Charges(changes, queues.spending)
        ledger = self.ledger = Ledger(cluster, queues, changes)
        budgets = self.budgets = DisruptionBudgets(changes)
        reservations = self.reservations = Reservations(cluster, pools, changes)
        head_of_line = HeadOfLine(pools, reservations, changes)
        run_times = self.run_times = RunTimes()
        self.expectations, self.calibration = Expectations(run_times, clock), Calibration()
        runs = self.runs = Runs(
            cluster, ledger, run_times, self.expectations, self.calibration, clock
        )
        table = self.booking_table = BookingTable(
            cluster, ledger, queues, budgets, run_times, clock
        )
        census = Census()
        self.rate_limit = EvictionRateLimit(policy.evictions_per_hour)
        self.cycle_breaker = CycleBreaker()
        self.health = NodeHealth(cluster, ledger, policy.failing_nodes)
        self.force_deleted = ForceDeleted(ledger)
        self.forfeits = Forfeits(clock)
        calendar = self.calendar = Calendar(cluster, ledger, queues, clock)
        self.transits = Transits(cluster, ledger, queues)

        # The planners.
        victims = self.victim_planner = VictimPlanner(
            cluster, ledger, table, pools, queues, census, budgets, self.rate_limit, policy, clock
        )
        planner = self.reservation_planner = ReservationPlanner(
            cluster, table, pools, queues, reservations, policy, clock
        )
        self.move_planner = MovePlanner(
            cluster,
            ledger,
            table,
            budgets,
            reservations,
            head_of_line,
            calendar,
            self.rate_limit,
            policy,
            clock,
        )

        # Who waits for what.
        conditions = Conditions(cluster, reservations, head_of_line)
        pending = self.pending = PendingQueue(conditions, clock)
        retries = self.retries = PreemptionRetries()
        move_retries = self.move_retries = MoveRetries(self.move_planner)
        timers = self.timers = TimerHeap()
        self.newcomers = Newcomers()
        wake_ups = self.wake_ups = WakeUps(
            changes,
            cluster,
            queues,
            reservations,
            head_of_line,
            victims,
            pending,
            retries,
            move_retries,
            timers,
            policy,
            clock,
        )

        # The actions.
        billing = Billing(ledger, queues, charges)
        books = self.books = Bookkeeper(
            cluster, ledger, billing, charges, census, runs, move_retries, table, changes, clock
        )
        admission = self.admission = Admission(
            cluster,
            capacity,
            reservations,
            head_of_line,
            calendar,
            budgets,
            conditions,
            wake_ups,
            policy,
            clock,
        )
        packer = Packer(victims, reservations, clock)
        preemption = Preemption(
            victims,
            reservations,
            retries,
            self.cycle_breaker,
            self.forfeits,
            books,
            wake_ups,
            packer,
            clock,
        )
        stopper = self.stopper = Stopper(cluster, ledger, budgets, calendar, books, policy, clock)
        reserver = Reserver(planner, head_of_line)
        self.mover = Mover(
            cluster, ledger, move_retries, self.transits, self.rate_limit, books, policy, clock
        )
        self.starter = Starter(
            admission, self.mover, preemption, reserver, reservations, ledger, charges, books, clock
        )
        self.repairer = Repairer(
            cluster,
            ledger,
            charges,
            reservations,
            calendar,
            stopper,
            preemption,
            books,
            policy,
            clock,
        )
        self.grower = Grower(
            cluster, ledger, reservations, admission, preemption, reserver, books, clock
        )

    @property
    def next_timer(self) -> float:
        """When a pass is due even if no fact comes."""
        times = [self.retries.next_timer, self.force_deleted.next_timer, self.health.next_timer]
        times += self.timers.first(), self.move_retries.next_timer, self.transits.next_timer
        if self.queues.has_dated_rules:
            times += self.calendar.next_timer, self.queues.spending.next_timer
        return min(times)
