"""The pass: mend started gangs, start waiting ones by priority and age, grow elastic ones."""

import math
from collections.abc import Iterable
from typing import assert_never

from gangline.engine import affinity
from gangline.engine.batch import Batch, batches_of, size_of
from gangline.engine.cluster import Cluster
from gangline.engine.diagnosis import diagnose, shortage
from gangline.engine.gang import GangState, Lack
from gangline.engine.host import Booking
from gangline.engine.ledger import Ledger
from gangline.engine.line import Gain, Gate, Line, Rank, Signal, Sleep, Topic, Turn
from gangline.engine.mending import drop_holds, mend
from gangline.engine.neighbours import selectors_of
from gangline.engine.placement import fill
from gangline.engine.search import place
from gangline.model import facts
from gangline.model.decisions import Bind, Decision, Placement, Progress, Release, Wait
from gangline.model.facts import Fact, GangKey, Pod
from gangline.model.reasons import NeverFits, Reason, Stopping, TooLarge

REPAIR_DEADLINE = 300.0


class Engine:
    """Tell it facts with `learn`, and ask for decisions with `decide`.

    A pod in a `Bind` stays booked until a fact says that it is bound, gone or refused.
    """

    def __init__(self, *, repair_deadline: float = REPAIR_DEADLINE) -> None:
        self._repair_deadline = repair_deadline
        self._cluster = Cluster()
        self._ledger = Ledger(self._cluster)
        self._line = Line(self._cluster)
        self._alarms: dict[GangKey, float] = {}
        self._decisions: list[Decision] = []

    def learn(self, fact: Fact) -> None:
        match fact:
            case facts.Pod():
                self._ledger.set_pod(fact)
            case facts.PodGone(uid):
                self._ledger.remove_pod(uid)
            case facts.Gang():
                self._ledger.declare(fact)
            case facts.GangGone(key):
                self._ledger.undeclare(key)
            case facts.BindFailed():
                self._ledger.unbind(fact)
            case facts.Node():
                self._cluster.set_node(fact)
            case facts.NodeGone(name):
                self._cluster.remove_node(name)
            case facts.Namespace(name, labels):
                self._cluster.label_namespace(name, labels)
            case facts.NamespaceGone(name):
                self._cluster.label_namespace(name, {})
            case _:
                assert_never(fact)

    def decide(self, now: float, *, limit: float = math.inf) -> list[Decision]:
        """Run a pass. After `limit` gangs it pauses, `unfinished`, and the next call goes on."""
        self.reconsider([key for key, alarm in self._alarms.items() if alarm <= now])
        for state in self._ledger.take_changed():
            self._admit(state, now)
        self._commit()
        while limit > 0 and (rank := self._line.pop()):
            limit -= 1
            state = self._ledger.gangs[rank.gang]
            sleep = self._TURNS[rank.turn](self, state, now)
            self._commit()
            if sleep:
                self._put_to_sleep(state, rank, sleep)
            self._set_alarm(state, now)
        decisions, self._decisions = self._decisions, []
        return decisions

    def reconsider(self, keys: Iterable[GangKey]) -> None:
        """Have the next pass try these gangs, which brings their reasons' numbers up to date."""
        self._ledger.touch(keys)

    @property
    def unfinished(self) -> bool:
        return bool(self._line)

    @property
    def next_alarm(self) -> float | None:
        """When a pass is due even if no fact comes."""
        return min(self._alarms.values(), default=None)

    def progress(self, key: GangKey) -> Progress | None:
        state = self._ledger.gangs.get(key)
        return state.progress() if state else None

    def reasons(self) -> dict[GangKey, Reason]:
        return {key: state.reason for key, state in self._ledger.gangs.items() if state.reason}

    def _put_to_sleep(self, state: GangState, rank: Rank, sleep: Sleep) -> None:
        if state.holds:  # A change where they are may spoil one, or let it grow.
            hosts = {hold.host for hold in state.holds}
            topics = tuple({*sleep.topics, *hosts, Signal.NODES})
            rank, sleep = state.rank(Turn.MEND), sleep._replace(topics=topics)
        self._line.sleep(rank, sleep)

    def _admit(self, state: GangState, now: float) -> None:
        """Put a gang that has changed where it belongs: in line, or out of it."""
        self._alarms.pop(state.key, None)
        if state.placed and not state.gang.blocker and not state.stopping:
            self._line.wake(state.rank(Turn.MEND))
            return
        self._line.remove(state.key)
        drop_holds(self._cluster, state)
        if state.stopping:
            return
        state.settle()
        if not state.has_unplaced:
            state.reason = None
        elif state.gang.blocker:
            self._wait(state, state.gang.blocker)
        else:
            self._line.wake(state.rank(Turn.START))

    def _mend(self, state: GangState, now: float) -> Sleep | None:
        lack = state.lack(state.heirs_first(state.placeable(now)), now)
        bookings, misfits = mend(self._cluster, state, lack) if lack or state.holds else ([], [])
        self._bind(state, bookings, starts=False)
        reason = diagnose(self._cluster, misfits) if misfits else lack.missing or lack.overdue
        if not reason:
            state.settle()
            return self._carry_on(state)
        # Pods that were never seen may have succeeded and been cleaned up, so that alone is no
        # ground for stopping the rest.
        if state.damaged_since is None and (lack.pods or lack.overdue or misfits):
            state.damaged_since = now
        if state.damaged_since is not None and now >= state.damaged_since + self._repair_deadline:
            self._release(state)
            return None
        self._wait(state, reason)
        return Sleep(_topics(misfits))

    def _start(self, state: GangState, now: float) -> Sleep | None:
        cluster, candidates = self._cluster, state.placeable(now)
        lack = state.lack(candidates, now)
        if lack.missing:
            self._wait(state, lack.missing)
            return None
        if not lack.pods:  # Past successes make up the minimum, so any pod may go alone.
            return self._carry_on(state)
        batches = batches_of(cluster, lack.pods + lack.absent)
        bookings = place(cluster, batches)
        choice = batches_of(cluster, candidates) if len(candidates) > len(lack.pods) else []
        if bookings is None and len(choice) > 1:
            easiest = self._easiest(state, choice, now)
            bookings = place(cluster, batches_of(cluster, easiest.pods + easiest.absent))
        if bookings is None:
            self._wait(state, diagnose(cluster, batches))
            if len(choice) > 1:
                return Sleep(_topics(batches + choice))
            return self._sleep_for(state, [(batch, len(batch.pods)) for batch in batches])
        state.holds = [booking for booking in bookings if not booking.pod.uid]
        self._bind(state, [booking for booking in bookings if booking.pod.uid], starts=True)
        state.settle()
        if state.holds:  # Their time may be running already.
            self._line.wake(state.rank(Turn.MEND))
            return None
        return self._carry_on(state)

    def _grow(self, state: GangState, now: float) -> Sleep | None:
        starts = not state.placed
        bookings = [
            booking
            for batch in batches_of(self._cluster, state.placeable(now))
            for booking in fill(self._cluster, batch)
        ]
        self._bind(state, bookings, starts=starts)
        left = batches_of(self._cluster, state.placeable(now))
        reason = shortage(self._cluster, left[0]) if left else state.blocker(now)
        self._wait(state, reason)
        if bookings and any(batch.has_neighbour_rules for batch in left):
            self._line.wake(state.rank(Turn.GROW))  # What was booked may have let others in.
            return None
        if len(left) == 1:
            return self._sleep_for(state, [(left[0], 1)])
        return Sleep(_topics(left)) if left or state.holds else None

    _TURNS = (_mend, _start, _grow)

    def _carry_on(self, state: GangState) -> Sleep | None:
        """The gang has its minimum. What is left to do is to grow, or to watch over its holds."""
        if state.has_unplaced:
            self._line.wake(state.rank(Turn.GROW))
            return None
        state.reason = None
        return Sleep() if state.holds else None

    def _easiest(self, state: GangState, choice: list[Batch], now: float) -> Lack:
        """The minimum made of the smallest pods, with those that have no room at all last."""
        fitting: list[Pod] = []
        others: list[Pod] = []
        for batch in sorted(choice, key=lambda batch: size_of(batch.shape)):
            room = shortage(self._cluster, batch).fitting
            fitting += batch.pods[:room]
            others += batch.pods[room:]
        return state.lack(fitting + others, now)

    def _sleep_for(self, state: GangState, wanted: list[tuple[Batch, int]]) -> Sleep:
        """Sleep at a gate if one is shut. Otherwise any relevant change is worth a try."""
        self._commit()
        # A change of nodes can turn "never" into "not now" without opening the gate.
        topics = (Signal.NODES,) if isinstance(state.reason, NeverFits | TooLarge) else ()
        for batch, pods in wanted:
            if len(wanted) == 1 and affinity.goes_first(self._cluster, batch):
                for term in batch.required(anti=False):
                    if not self._line.is_open(gate := Gate(batch.footprint, pods, term.key)):
                        return Sleep((*topics, term.selector, Signal.NAMESPACES), gate)
            if not self._line.is_open(gate := Gate(batch.footprint, pods)):
                return Sleep(topics, gate)
        return Sleep(_topics([batch for batch, _ in wanted]))

    def _bind(self, state: GangState, bookings: list[Booking], *, starts: bool) -> None:
        if bookings:
            self._ledger.adopt(state, bookings)
            placements = tuple(Placement(b.pod, b.host.name, b.devices) for b in bookings)
            self._decisions.append(Bind(state.key, placements, starts))

    def _wait(self, state: GangState, reason: Reason | None) -> None:
        if reason and reason != state.reason:
            self._decisions.append(Wait(state.key, reason))
        state.reason = reason

    def _release(self, state: GangState) -> None:
        drop_holds(self._cluster, state)
        state.reason = Stopping(len(state.placed), state.gang.minimum, self._repair_deadline)
        state.stopping, state.damaged_since = set(state.placed), None
        pods = tuple(state.placed[uid] for uid in sorted(state.placed))
        self._decisions.append(Release(state.key, pods, state.reason))

    def _set_alarm(self, state: GangState, now: float) -> None:
        times = [state.next_retry(now) or math.inf]
        if state.damaged_since is not None and now < state.damaged_since + self._repair_deadline:
            times.append(state.damaged_since + self._repair_deadline)
        if min(times) < math.inf:
            self._alarms[state.key] = min(times)
        else:
            self._alarms.pop(state.key, None)

    def _commit(self) -> None:
        if changes := self._cluster.commit():
            self._line.notice(changes)


def _topics(batches: list[Batch]) -> tuple[Topic, ...]:
    """All that could make room for these batches."""
    topics: set[Topic] = {Signal.NODES}
    for batch in batches:
        topics.add(batch.footprint if len(batches) > 1 else Gain(batch.footprint))
        if batch.has_neighbour_rules:
            topics.update(batch.selectors, selectors_of(batch.shape), [Signal.NAMESPACES])
    return tuple(topics)
