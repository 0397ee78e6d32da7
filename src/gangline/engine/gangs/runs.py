"""Follows each gang from the line through its run, and tells `predictions/` what it sees."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from gangline.engine.clock import Clock
from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node import NodeState
from gangline.engine.gangs.gang import GangState
from gangline.engine.gangs.ledger import Ledger
from gangline.engine.gangs.states import Outlook, Running, Stopping
from gangline.engine.predictions.calibration import Calibration
from gangline.engine.predictions.expectations import Expectations
from gangline.engine.predictions.learned_order import handicap
from gangline.engine.predictions.run_times import Run, RunTimes
from gangline.engine.quota.usage import charge_for, cheapest
from gangline.model.accelerators import all_cards, all_milli
from gangline.model.blockers import OwnerMissing
from gangline.model.facts import GangKey, Pod
from gangline.model.policy import Order
from gangline.model.predictions import EndedRun, Lookalikes, Prediction
from gangline.model.quota import MILLI
from gangline.model.sizes import declared_size, ended_run, time_limit_of, was_cut_short
from gangline.model.stops import TimeUp


@dataclass
class Runs:
    """Keeps the predictor, the expectations and the calibration in step with the gangs."""

    cluster: Cluster
    ledger: Ledger
    run_times: RunTimes
    expectations: Expectations
    calibration: Calibration
    clock: Clock
    learns: bool = True
    """False in a forecast, whose endings are made up."""
    known_until: float | None = 0.0
    """The time up to which an earlier engine saw jobs end. None once the rest have been learned."""
    _ended: list[EndedRun] = field(default_factory=list)
    _timed_out: dict[GangKey, EndedRun] = field(default_factory=dict)
    """The runs that have reached their limits. They count once the stop has taken effect."""

    def follow(self, gang: GangState) -> None:
        """Take note if the gang has started or stopped."""
        key, state = gang.key, gang.state
        run = state if isinstance(state, Running) and not gang.spec.quota_only else None
        was = self.run_times.running.get(key)
        if was and run and was[1:] == (run.started, min(gang.time_limit, run.lifetime)):
            return
        if was:
            self.run_times.stop(key)
            if not run:
                self._note_end(gang, was)
        if not isinstance(state, Stopping) and (timed_out := self._timed_out.pop(key, None)):
            self._ended += [] if run else [timed_out]
        if run:
            self.expectations.leave(key)
            self.calibration.settle(key, run.started)
            limit = min(gang.time_limit, run.lifetime)
            pods = [*gang.members.placed.values(), *(hold.pod for hold in gang.held)]
            if limit < math.inf or not are_services(pods):
                jobs = was.jobs if was else self.lookalikes_of(gang)[0]
                self.run_times.start(key, Run(jobs, run.started, limit))
        elif not gang.has_unplaced:
            self.expectations.leave(key)
            self.calibration.settle(key, None)

    def expect(self, gang: GangState) -> None:
        """Give a gang that is about to line up its outlook."""
        if gang.terms.order is not Order.LEARNED:
            gang.outlook = Outlook()
            self.expectations.leave(gang.key)
            return
        (jobs, gpus), pods = self.lookalikes_of(gang), list(gang.unplaced)
        limit = time_limit_of(pods, gang.time_limit)
        expected = self.expectations.join(gang.key, jobs, limit)
        typical, likely = expected.typical, expected.likely or math.inf
        if limit == math.inf and are_services(pods):
            typical = likely = math.inf
        typical = min(typical, max(gang.spec.terms.deadline - gang.spec.created, 1))
        is_large = len(pods) > 1 and (not gpus or gpus > self._most_on_one_node(pods))
        gang.outlook = Outlook(
            likely, typical, handicap(gpus, typical, is_large=is_large), is_large
        )

    def keep_score(self, predictions: Iterable[Prediction]) -> None:
        """Keep the predictions for the gangs that are still waiting."""
        gangs = self.ledger.gangs
        waiting = (
            p for p in predictions if (g := gangs.get(p.gang)) and g.has_unplaced and not g.run
        )
        self.calibration.add(waiting, self.clock.now)

    def lookalikes_of(self, gang: GangState) -> tuple[Lookalikes, float]:
        """The jobs that the gang is like, and how many GPUs it has or asks for."""
        pods = [*gang.members.placed.values(), *gang.members.unplaced.values()]
        if not (gpus := declared_size(gang.spec, pods)[1]):
            # What a slice or a share in MiB amounts to depends on the cluster's cards.
            shapes = (pod.shape for pod in pods or gang.unplaced)
            gpus = all_milli(charge_for(Counter(cheapest(self.cluster.table, s) for s in shapes)))
            gpus /= MILLI
        return Lookalikes.of(gang.spec, gpus), gpus

    def learn(self) -> None:
        """Learn the runs that have ended, and touch the gangs whose expectation changes."""
        ended, self._ended = sorted(self._ended), []
        if ended and self.learns:
            for run in ended:
                self.run_times.learn(run)
            self.ledger.touch(self.expectations.review(ended))

    def learn_unseen(self) -> None:
        """Learn from the finished pods that are there when the engine begins."""
        if self.known_until is None or not self.ledger.gangs:
            return
        runs = (
            ended_run(g.spec, list(g.members.pods.values())) for g in self.ledger.gangs.values()
        )
        for run in sorted(run for run in runs if run and run.ended > self.known_until):
            self.run_times.learn(run)
        self.known_until = None

    def _note_end(self, gang: GangState, was: Run) -> None:
        now = self.clock.now
        run = EndedRun(now, was.jobs, min(now - was.started, was.limit), was.limit)
        if not isinstance(gang.state, Stopping):
            self._ended += [run] if _has_run_its_course(gang) else []
        elif isinstance(gang.reason, TimeUp):
            self._timed_out[gang.key] = run

    def _most_on_one_node(self, pods: list[Pod]) -> int:
        cards, allowed = self.cluster.table.constant(_cards), self.cluster.node_filters.allowed
        rules = {pod.shape.nodes for pod in pods if pod.shape.uses_gpus} or {pods[0].shape.nodes}
        return max(int(cards[allowed(each)].max(initial=0)) for each in rules)


def _has_run_its_course(gang: GangState) -> bool:
    """Whether its pods have finished, or its user has deleted it. Lost pods tell nothing."""
    members = gang.members
    if members.unplaced or any(map(was_cut_short, members.pods.values())):
        return False
    has_finished = members.succeeded or any(pod.finished for pod in members.pods.values())
    return bool(has_finished or isinstance(gang.spec.blocker, OwnerMissing))


def _cards(node: NodeState) -> int:
    return all_cards(node.spec.allocatable)


def are_services(pods: Iterable[Pod]) -> bool:
    return {pod.tenure.endless for pod in pods} == {True}
