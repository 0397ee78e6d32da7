"""The promises about queues, eviction and time, checked by recounts of the history alone."""

from collections import Counter

from gangline.engine import Engine
from gangline.model.blockers import QueueClosed
from gangline.model.decisions import Bind, Evict, Stop, Wait
from gangline.model.facts import Stage
from gangline.model.policy import Ground, Policy, State
from gangline.model.quantity import GPU
from gangline.model.stops import Evicted, TimeUp
from tests.engine import recount
from tests.engine.sharing_history import PARENTS, SharingHistory
from tests.engine.trial import Trial

MIN_RUN_TIME = 60


def lineage(queue):
    return [queue, *lineage(PARENTS[queue])] if queue else []


class SharingTrial(Trial):
    POLICY, HISTORY = Policy(min_run_time=MIN_RUN_TIME, half_life=600), SharingHistory

    def __init__(self, seed, seen):
        super().__init__(seed, seen)
        self.started, self.preemptors = {}, set()

    def run(self, steps):
        super().run(steps)
        self.check_restart_keeps_charges()
        self.check_it_settles()

    def terms(self, gang):
        return self.history.gangs[gang].terms

    def queue(self, gang):
        return self.terms(gang).queue or "default" if gang else "default"

    def use(self, queue, residents):
        """GPUs in thousandths, in all and by model, and running jobs."""
        use, jobs = Counter(), set()
        for pod, where, _ in residents:
            if queue in lineage(self.queue(pod.gang)):
                node, share = self.history.nodes.get(where), pod.shape.share
                gpus = 1000 * pod.shape.request(GPU)
                if share:
                    gpus = share.milli or (1000 * share.mib // node.gpu_mib if node else 1000)
                    gpus *= share.cards
                use.update({GPU: gpus} | ({f"{GPU}:{node.gpu_model}": gpus} if node else {}))
                if pod.gang and not self.is_leaving(pod):
                    jobs.add(pod.gang)
        return use + Counter(jobs=len(jobs))

    def is_leaving(self, pod):
        return pod.terminating or pod.uid in self.history.doomed

    def placed(self, gang):
        return [pod for pod in super().placed(gang) if not self.is_leaving(pod)]

    def check_pass(self):
        self.started = {gang: time for gang, time in self.started.items() if self.placed(gang)}
        decisions = super().check_pass()
        self.seen.update(each.reason.code for each in decisions if isinstance(each, Wait))
        for gang, time in self.started.items():
            limit = self.terms(gang).time_limit
            assert not (limit and self.placed(gang) and self.history.now >= time + limit)
        residents = recount.residents(self.history) + self.holds()
        owed = any(state.holds.in_quota for state in self.engine._state.ledger.gangs.values())
        if not owed:
            for status in self.engine.queues():
                assert status.used.get(GPU, 0) == self.use(status.name, residents)[GPU]
        return decisions

    def check_bind(self, bind, ordered_rules):
        history, before = self.history, recount.residents(self.history)
        was_whole = bool(self.placed(bind.gang)) and self.is_whole(bind.gang)
        super().check_bind(bind, ordered_rules)
        self.started.setdefault(bind.gang, history.now)
        if bind.starts and bind.gang in self.preemptors:
            self.preemptors.remove(bind.gang)
            self.seen["preemptors served"] += 1
        is_late = any(each.pod.role == "late" for each in bind.placements)
        # A damaged gang's replacement takes over a charge that was within the cap when made.
        if not (bind.starts or (was_whole and not is_late)):
            return
        for name in lineage(self.queue(bind.gang)):
            assert history.queues[name].state is State.OPEN
            old, new = self.use(name, before), self.use(name, recount.residents(history))
            for meter, cap in history.queues[name].cap.items():
                assert new[meter] <= max(cap, old[meter]), (name, meter)

    def check_stop(self, decision):
        history = self.history
        if isinstance(decision, Evict):
            self.check_eviction(decision)
        elif isinstance(decision.reason, TimeUp):
            assert history.now >= self.started[decision.gang] + self.terms(decision.gang).time_limit
            self.seen["TimeUp"] += 1
        elif isinstance(decision.reason, QueueClosed):
            states = [history.queues[name].state for name in lineage(self.queue(decision.gang))]
            assert State.DRAIN in states and self.terms(decision.gang).preemptible is not False
            self.seen["QueueClosed"] += 1
        else:
            super().check_stop(decision)
        for stop in decision.stops if isinstance(decision, Evict) else [decision]:
            history.doomed |= {pod.uid for pod in stop.pods}
            if not isinstance(stop.reason, TimeUp):
                history.remade |= {pod.uid for pod in stop.pods}
            if stop.whole:
                self.started.pop(stop.gang)

    def check_eviction(self, evict):
        history, preemptor = self.history, self.history.gangs[evict.gang]
        assert preemptor.terms.grounds
        self.preemptors.add(preemptor.key)
        going = [history.pods[pod.uid] for stop in evict.stops for pod in stop.pods]
        for budget in history.budgets.values():
            ready = [p for p, _, _ in recount.residents(history) if p.stage is Stage.READY]
            ready = [p for p in ready if p.labels["job"] == "t0" and not self.is_leaving(p)]
            left = [pod for pod in ready if pod not in going]
            assert left == ready or len(left) >= budget.min_available.number
        for stop in evict.stops:
            assert stop.reason == Evicted(str(preemptor.key), stop.reason.ground)
            self.check_victim(stop, preemptor)
            self.seen[stop.reason.ground.name] += 1

    def check_victim(self, stop, preemptor):
        history, ground = self.history, stop.reason.ground
        victim, ran = history.gangs[stop.gang], history.now - self.started[stop.gang]
        left = [pod for pod in self.placed(stop.gang) if pod.uid not in {p.uid for p in stop.pods}]
        assert stop.whole != bool(left)
        if left and self.is_whole(stop.gang):
            assert recount.is_whole(victim, [*left, *self.successes.get(stop.gang, {}).values()])
            self.seen["shrinkings"] += 1
        ours, theirs = lineage(self.queue(preemptor.key)), lineage(self.queue(stop.gang))
        least = next(filter(None, (history.queues[name].min_run_time for name in theirs)), None)
        assert victim.terms.preemptible is not False and ran >= (least or 0)
        if ground is Ground.PRIORITY:
            assert victim.priority < preemptor.priority
        elif ground is Ground.GUARANTEE:
            below = [name for name in PARENTS if {*lineage(name)} & ({*ours} - {*theirs})]
            assert any(history.queues[name].guarantee for name in below)
        else:
            assert victim.terms.preemptible and victim.priority <= preemptor.priority
            assert ground is Ground.RESERVATION or ran >= (least or MIN_RUN_TIME)

    def check_nobody_waits_needlessly(self):
        history, reasons = self.history, self.engine.reasons()
        for pod in history.pods.values():
            if pod.gang and not pod.node and pod.uid not in {*history.in_flight, *history.doomed}:
                assert str(reasons[pod.gang])
        self.engine.reconsider(history.gangs.keys() - {pod.gang for pod, _, _ in self.holds()})
        assert not [each for each in self.check_pass() if isinstance(each, Bind)]

    def check_restart_keeps_charges(self):
        history, engine = self.history, Engine(self.POLICY)
        for fact in history.everything():
            engine.learn(fact)
        engine.recall(self.engine.memory(history.now))
        engine.decide(history.now, limit=0)
        bound = [each for each in recount.residents(history) if each[0].node]
        for old, new in zip(self.engine.queues(), engine.queues(), strict=True):
            assert new.used.get(GPU, 0) == self.use(new.name, bound)[GPU]
            assert abs(new.past_share - old.past_share) < 1e-3
        self.seen["restarts"] += 1

    def check_it_settles(self):
        """Once nothing arrives and only time limits end jobs, evictions come to an end."""
        history, quiet = self.history, 0
        for _ in range(500):  # Jobs that run one after another take 29 rounds each.
            history.now += 70
            for fact in history.confirm(refusing=0) + history.obey(everyone=True):
                self.engine.learn(fact)
            decisions = self.check_pass()
            self.check_partial_gangs_end()
            quiet = 0 if any(isinstance(each, Evict | Stop) for each in decisions) else quiet + 1
            if quiet == 30:
                return
        raise AssertionError("pods are still being stopped")
