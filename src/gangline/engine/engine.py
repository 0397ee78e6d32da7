"""The engine, as its drivers see it."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Self

from gangline.engine.autoscaling.requests import kept_nodes, node_requests
from gangline.engine.autoscaling.sizing import nodes_to_add
from gangline.engine.cycle.facts import learn
from gangline.engine.cycle.preload import preload
from gangline.engine.cycle.run import run_pass
from gangline.engine.explain import audit, estimates, gangs, nodes, queues, why
from gangline.engine.explain.progress import assignment_of, progress_of
from gangline.engine.explain.suggestions import Suggester
from gangline.engine.explain.warnings import warning_of
from gangline.engine.placement.packing import removal_costs
from gangline.engine.state import EngineState, OnError
from gangline.model.decisions import (
    Assignment,
    Decision,
    NodeRequest,
    NodeStatus,
    Progress,
    QueueStatus,
    Standing,
)
from gangline.model.explanation import Explanation
from gangline.model.facts import Fact, Gang, GangKey, Node, Pod, PodGone
from gangline.model.memory import Memory, TimeLimits
from gangline.model.policy import Policy
from gangline.model.predictions import Accuracy, EndedRun, Estimate, Forecast
from gangline.model.quantity import GPU
from gangline.model.reasons import Reason


class Engine:
    """The scheduler. Tell it facts with `learn`, and ask for decisions with `decide`.

    A pod in a `Bind` stays booked until a fact says that it is bound, gone or refused.
    """

    def __init__(
        self, policy: Policy | None = None, on_error: OnError | None = None, *, epoch: float = 0.0
    ) -> None:
        """With `on_error`, an unexpected error sets its gang aside, and is not raised.

        `epoch` is the date of time 0, if that is not the start of 1970.
        """
        self._state = EngineState(policy or Policy(), on_error, epoch)
        self._is_sliced = False

    @classmethod
    def restore(
        cls,
        policy: Policy,
        facts: Iterable[Fact],
        memory: Memory | None = None,
        on_error: OnError | None = None,
        *,
        epoch: float = 0.0,
    ) -> Self:
        """An engine for a cluster that exists already, with what an earlier engine remembered."""
        engine = cls(policy, on_error, epoch=epoch)
        engine.recall(memory)
        for fact in facts:
            engine.learn(fact)
        return engine

    def learn(self, fact: Fact) -> None:
        learn(self._state, fact)

    def preload(self, changes: Iterable[Pod | PodGone]) -> None:
        """Book pods on a standby, before anything is learned, so that learning them is quick."""
        preload(self._state.cluster, self._state.ledger, self._state.changes, changes)

    def recall(self, memory: Memory | None) -> None:
        """Take up where an earlier engine left off. Call it before the first pass."""
        self._state.memory = memory

    def decide(self, now: float, *, limit: float = math.inf) -> list[Decision]:
        """Run a pass, or with a `limit` one slice of it, which leaves it `unfinished`.

        A slice is about `limit` milliseconds of work, and has at most that many turns.
        """
        self._is_sliced = 0 < limit < math.inf
        return run_pass(self._state, now, limit)

    def reconsider(self, keys: Iterable[GangKey]) -> None:
        """Have the next pass try these gangs, which brings their reasons' numbers up to date."""
        self._state.ledger.touch(keys)

    @property
    def policy(self) -> Policy:
        return self._state.policy

    @property
    def unfinished(self) -> bool:
        state = self._state
        return bool(state.pending) or (self._is_sliced and state.booking_table.is_far_behind)

    @property
    def next_alarm(self) -> float | None:
        """When a pass is due even if no fact comes."""
        alarm = self._state.next_timer
        return alarm if alarm < math.inf else None

    def progress(self, key: GangKey) -> Progress | None:
        gang = self._state.ledger.gangs.get(key)
        return progress_of(gang) if gang else None

    def assignment(self, key: GangKey) -> Assignment | None:
        """The quota and the room that a started gang has."""
        gang = self._state.ledger.gangs.get(key)
        return assignment_of(gang, self._state.ledger) if gang else None

    def at_risk(self, name: str) -> set[GangKey]:
        """The gangs on a node that has fewer GPUs than are booked."""
        node = self._state.cluster.node(name)
        return {b.pod.gang for b in node.bookings if b.pod.gang} if node.overbooked(GPU) else set()

    def risk(self, key: GangKey) -> Reason | None:
        gang = self._state.ledger.gangs.get(key)
        return warning_of(self._state, gang) if gang else None

    def take_warned(self) -> set[GangKey]:
        """The running gangs whose `risk` may have changed since the last call."""
        warned, self._state.changes.warned = self._state.changes.warned, set()
        return warned

    def audit(self, pods: Iterable[Pod]) -> list[str]:
        """How the engine's books differ from these pods, which are all, or do not add up."""
        return list(audit.discrepancies(self._state, pods))

    def reasons(self) -> dict[GangKey, Reason]:
        return {key: gang.reason for key, gang in self._state.ledger.gangs.items() if gang.reason}

    def has_sharers(self, node: str, card: int) -> bool:
        return self._state.cluster.has_sharers(node, card)

    def services_on(self, node: str) -> set[str]:
        bookings = self._state.cluster.node(node).bookings
        return {each.pod.replica.service for each in bookings if each.pod.replica}

    def removal_costs(self, service: str) -> dict[str, int]:
        """By UID, the order in which a service that picks freely should give up its pods."""
        return removal_costs(self._state.cluster, service)

    def node_requests(self, passed_over: Collection[GangKey] = ()) -> list[NodeRequest]:
        """The pods that have quota and lack only nodes, in line order."""
        return node_requests(self._state, passed_over)

    def nodes_to_add(self, coming: Sequence[Node], candidates: Sequence[Node]) -> list[Node]:
        """The candidates that those pods need beside the coming nodes, the earliest preferred."""
        requests = self.node_requests() if candidates else []
        return nodes_to_add(self._state.cluster, requests, coming, candidates)

    def kept_nodes(self) -> set[str]:
        """The names of the nodes that are held or reserved, and so must not be removed."""
        return kept_nodes(self._state)

    def queues(self) -> list[QueueStatus]:
        return queues.statuses(self._state)

    def nodes(self) -> list[NodeStatus]:
        state = self._state
        idle = {key for key, gang in state.ledger.gangs.items() if gang.idle_since is not None}
        return list(nodes.statuses(state.cluster, state.calendar.in_force(), idle))

    def standings(self) -> list[Standing]:
        """Every gang that runs or waits. The gangs in line come first, in their order."""
        return gangs.standings(self._state)

    def refusal(self, gang: Gang) -> Reason | None:
        """Why a new gang's queue would not take it, whatever its size."""
        return self._state.queues.terms_of(gang).refusal

    def time_limits(self, gang: Gang) -> TimeLimits:
        """The default and the longest time limit of the gang's queue."""
        queues = self._state.queues
        name = gang.terms.queue or queues.home(gang.key.namespace)
        return queues.time_limits.get(name, TimeLimits(name))

    def most_that_start(self, gang: Gang, pod: Pod, most: int) -> int:
        """How many pods like this one a new gang could start with now. It changes nothing."""
        return Suggester(self._state.admission, self._state.queues).most_that_start(gang, pod, most)

    def lack_of_quota(self, gang: Gang, pod: Pod, count: int) -> Reason | None:
        """The limit, if any, that keeps a new gang from starting with this many such pods."""
        return Suggester(self._state.admission, self._state.queues).lack_of_quota(gang, pod, count)

    def forecasts(
        self, keys: Collection[GangKey], most_work: float = math.inf
    ) -> dict[GangKey, Forecast]:
        """When waiting gangs should start. Like `explain`, this is slow.

        The gangs that about `most_work` milliseconds do not reach are left out.
        """
        return estimates.forecasts(self._state, keys, most_work)

    def likely_ends(self) -> dict[GangKey, Estimate]:
        return estimates.likely_ends(self._state)

    def keep_score(self, forecasts: Iterable[Forecast]) -> None:
        """Have these forecasts, which people are shown, checked against the starts to come."""
        self._state.runs.keep_score(each.prediction for each in forecasts if each.prediction)

    @property
    def accuracy(self) -> Accuracy:
        return self._state.calibration.accuracy

    def prime(self, runs: Iterable[EndedRun]) -> None:
        """Learn earlier runs, the oldest first. Call it before the first pass."""
        for run in runs:
            self._state.run_times.learn(run)
            self._state.runs.known_until = run.ended

    def memory(self, now: float) -> Memory:
        """What a later engine should recall, since the cluster's objects do not tell it."""
        state = self._state
        state.clock.advance(now)
        gangs = state.ledger.gangs.values()
        state.queues.forget_idle({gang.terms.user_account for gang in gangs})
        state.queues.forget_time_limits({gang.spec.terms.queue for gang in gangs})
        return Memory(
            state.clock.now,
            tuple(state.queues.past_usage()),
            state.rate_limit.recent(state.clock.now),
            tuple(state.reservations.active_holders()),
            state.health.suspicions(),
            state.reservations.remembered(),
            tuple(filter(None, (gang.short_run() for gang in gangs if gang.run))),
            state.cycle_breaker.remembered(),
            tuple(state.queues.time_limits.values()),
            tuple(state.queues.spending.remembered()),
            state.calendar.remembered(),
            state.forfeits.remembered(gangs),
            moved=tuple(state.transits.remembered()),
            past_runs=state.run_times.remembered(),
            expectations=state.expectations.remembered(),
            predictions=state.calibration.remembered(),
            accuracy=state.calibration.accuracy,
        )

    def explain(
        self, keys: Collection[GangKey], forecasts: Mapping[GangKey, Forecast] | None = None
    ) -> Iterator[Explanation]:
        """Explain these gangs in full, after a finished pass. Too slow for a serving loop."""
        return why.explain(
            self._state, keys, self.forecasts(keys) if forecasts is None else forecasts
        )
