"""Drives a history through the engine, and checks the promises after every pass."""

import random

from gangline.engine import Engine
from gangline.model.decisions import Bind, Wait
from gangline.model.facts import BindFailed, GangGone, NodeGone, Pod, PodGone, Stage
from gangline.model.policy import Order, Policy
from tests.engine import recount
from tests.engine.history import History

DEADLINE = 300


class Trial:
    """Gangs and placement alone: nothing is evicted or reserved."""

    POLICY, HISTORY = Policy(order=Order.GREEDY, eviction=False), History

    def __init__(self, seed, seen):
        self.history, self.engine, self.seen = self.HISTORY(seed), Engine(self.POLICY), seen
        self.shuffler = random.Random(seed)
        self.successes, self.partial_since, self.refused = {}, {}, set()
        self.pod_changes = []

    def run(self, steps):
        changed = self.history.begin()
        for step in range(steps):
            for _ in range(self.shuffler.randint(1, 3)):
                changed += self.history.step()
                self.note_successes()
            self.refused |= {fact.uid for fact in changed if isinstance(fact, BindFailed)}
            for fact in changed:
                self.engine.learn(fact)
            self.pod_changes += [fact for fact in changed if isinstance(fact, Pod | PodGone)]
            changed = []
            self.check_pass()
            self.check_nobody_waits_needlessly()
            self.check_partial_gangs_end()
            if step % 25 == 0:
                self.check_order_of_facts_is_irrelevant()
                self.check_a_takeover_is_a_restart()

    def note_successes(self):
        for pod in self.history.pods.values():
            if pod.stage is Stage.SUCCEEDED and not pod.terminating:
                self.successes.setdefault(pod.gang, {})[pod.uid] = pod

    def held(self):
        states = self.engine._state.ledger.gangs.values()
        return [hold for state in states for hold in state.held]

    def holds(self, among=None):
        held = [hold for hold in self.held() if among is None or any(hold is old for old in among)]
        return [(hold.pod, hold.node.name, hold.devices) for hold in held]

    def placed(self, gang):
        residents = recount.residents(self.history)
        return [pod for pod, _, _ in residents if pod.gang == gang and not pod.terminating]

    def is_whole(self, gang):
        members = [*self.placed(gang), *self.successes.get(gang, {}).values()]
        return recount.is_whole(self.history.gangs[gang], members)

    def check_pass(self):
        history, holds_before = self.history, self.held()
        decisions = self.engine.decide(history.now)
        holds_after = self.holds()
        for decision in decisions:
            if isinstance(decision, Bind):
                self.check_bind(decision, ordered_rules=not holds_before and not holds_after)
            elif not isinstance(decision, Wait):
                self.check_stop(decision)
        # Nothing that was bound has eaten into room that was held before and is held still.
        kept = self.holds(among=holds_before)
        fresh = {each.pod.uid for d in decisions if isinstance(d, Bind) for each in d.placements}
        for pod, name, devices in recount.residents(history):
            if pod.uid in fresh:
                others = [each for each in recount.residents(history) if each[0] is not pod]
                broken = recount.violation(
                    pod, name, devices, history.nodes, others + kept, ordered_rules=False
                )
                assert not broken
        self.seen["holds"] += bool(holds_after)
        return decisions

    def check_stop(self, stop):
        # With no pods, it was between stages, and the next never came.
        assert not stop.pods or self.history.now - self.partial_since[stop.gang] >= DEADLINE
        assert {pod.uid for pod in stop.pods} == {pod.uid for pod in self.placed(stop.gang)}
        self.history.doomed |= {pod.uid for pod in stop.pods}
        self.seen["releases"] += 1

    def check_bind(self, bind, ordered_rules):
        history = self.history
        for placement in bind.placements:
            pod = history.pods[placement.pod.uid]
            assert not (pod.node or pod.blocker or pod.uid in history.in_flight)
            where, others = (placement.node, placement.devices), recount.residents(history)
            broken = recount.violation(
                pod, *where, history.nodes, others, ordered_rules=ordered_rules
            )
            assert not broken, (broken, placement)
            self.check_grants(placement, others)
            history.in_flight[pod.uid] = placement
        assert not bind.starts or self.is_whole(bind.gang)
        self.check_domains(bind)
        self.seen["starts" if bind.starts else "additions"] += 1

    def check_grants(self, placement, others):
        granted, devices = self.history.granted, {each.device for each in placement.grants}
        if claims := placement.pod.shape.claims:
            (claim,) = claims.wanted
            assert len(devices) == claim.requests[0][0].number
            assert {pool for _, pool, _ in devices} == {placement.node}
            assert not claim.alike or len({int(name) % 2 for _, _, name in devices}) == 1
            assert all(devices.isdisjoint(granted.get(pod.uid, ())) for pod, _, _ in others)
            granted[placement.pod.uid] = devices
            self.seen["claims"] += 1

    def check_domains(self, bind):
        """A node may have changed its zone under pods that were bound before."""
        history, fresh = self.history, {each.pod.uid for each in bind.placements}
        for locality in filter(lambda each: each.required, history.gangs[bind.gang].localities):
            zones = {True: set(), False: set()}
            for pod, name, _ in recount.residents(history):
                counts = pod.gang == bind.gang and pod.role in (locality.roles or [pod.role])
                if counts and not pod.terminating and name in history.nodes:
                    zones[pod.uid in fresh].add(history.nodes[name].labels.get(locality.key))
            new, old = zones[True], zones[False] - {None}
            assert None not in new and (new <= old or (not old and len(new) == 1))
            self.seen["domains"] += bool(new)

    def check_nobody_waits_needlessly(self):
        history, reasons = self.history, self.engine.reasons()
        room_taken = recount.residents(history) + self.holds()
        for key, gang in history.gangs.items():
            members = [pod for pod in history.pods.values() if pod.gang == key]
            waiting = [p for p in members if not p.node and p.uid not in history.in_flight]
            assert not waiting or str(reasons[key])
            plain = all(
                not (pod.blocker or pod.shape.share or pod.shape.claims or pod.uid in self.refused)
                for pod in members
            )
            if (
                plain
                and not gang.localities
                and len(waiting) == len(members) == gang.minimum <= 3
                and not gang.roles
            ):
                assert not recount.could_fit(waiting, history.nodes, room_taken), reasons[key]
                self.seen["exhaustive searches"] += 1
        # No gang sleeps through a change that would have let it in.
        self.engine.reconsider(history.gangs)
        assert not [each for each in self.engine.decide(history.now) if isinstance(each, Bind)]

    def check_partial_gangs_end(self):
        history = self.history
        for key, gang in history.gangs.items():
            placed = self.placed(key)
            late = sum(role.minimum for role in gang.roles if role.late)
            lacks_late = late > sum(pod.role == "late" for pod in placed)
            unconfirmed = any(pod.uid in history.in_flight for pod in placed)
            if placed and (not self.is_whole(key) or lacks_late):
                self.partial_since.setdefault(key, history.now)
            elif not unconfirmed:
                self.partial_since.pop(key, None)
            if (
                placed
                and not self.is_whole(key)
                and not any(p.uid in history.doomed for p in placed)
            ):
                assert self.engine._state.timers.times[key] <= history.now + DEADLINE

    def check_order_of_facts_is_irrelevant(self):
        answers = []
        for _ in range(2):
            engine, facts = Engine(self.POLICY), self.history.everything()
            noise = [NodeGone("n0"), PodGone("p0"), *map(GangGone, self.history.gangs)]
            for fact in noise + self.shuffler.sample(facts, len(facts)):
                engine.learn(fact)
            answers.append(engine.decide(self.history.now))
        assert answers[0] == answers[1]

    def check_a_takeover_is_a_restart(self):
        fresh, standby = Engine(self.POLICY), Engine(self.POLICY)
        for change in self.pod_changes:
            standby.preload([change])
        self.seen["head starts"] += bool(standby._state.ledger.bookings)
        answers = []
        for engine in fresh, standby:
            for fact in self.history.everything():
                engine.learn(fact)
            decisions = engine.decide(self.history.now)
            answers.append((decisions, engine.standings(), engine.queues(), engine.nodes()))
        assert answers[0] == answers[1]
