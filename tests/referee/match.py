"""Plays a scenario on the engine, and holds every decision and every wait against the referee."""

import math
from collections import Counter
from copy import deepcopy

from gangline.model.policy import Order, Policy
from tests.referee import moves
from tests.referee.play import Play
from tests.referee.rules import Demand, Referee, demands

REPAIR_DEADLINE = 300


class Disagreement(AssertionError):
    """The engine has broken a rule. The message begins with the rule's name."""


class Match:
    def __init__(self, scenario, form, seen=None):
        self.scenario = scenario.copy()
        self.cluster, self.seen = self.scenario.cluster, Counter() if seen is None else seen
        order = Order.BACKFILL if scenario.backfills else Order.GREEDY
        policy = Policy(order=order, repair_deadline=REPAIR_DEADLINE, min_run_time=0)
        self.play = Play(self.cluster, form, policy)
        self.log, self.starts = [], []
        self._evictions, self._due = [], None

    def run(self):
        """Returns the pods that were bound after each event."""
        for name, *arguments in self.scenario.events:
            self.log.append(f"{name} {arguments}")
            self.play.now += 1
            getattr(self, name.replace(" ", "_"))(*arguments)
            self.settle()
            self.starts.append(Counter(pod.job.name for pod in self.cluster.placed()))
        while self._due:
            self.wait(100)
        return self.starts

    def fail(self, rule, detail):
        story = "\n".join(
            map(str, [*self.cluster.nodes.values(), *self.cluster.queues.values(), *self.log])
        )
        reasons = {key.name: str(reason) for key, reason in self.play.engine.reasons().items()}
        raise Disagreement(f"{rule}: {detail}\n{story}\nThe engine says: {reasons}")

    # Events.

    def submit(self, job):
        self.play.submit(job)

    def end(self, roll):
        if jobs := list(self.cluster.jobs.values()):
            self.play.end(_pick(jobs, roll))

    def restart(self):
        self.settle()
        before = self.cluster.placed(), len(self.cluster.jobs)
        self.play.restart()
        self.settle()
        if self.cluster.placed() != before[0] and len(self.cluster.jobs) == before[1]:
            self.fail("restart", "it has changed what runs")
        self.seen["restarts"] += 1

    def lose_pod(self, roll):
        """A node is cordoned and loses a pod, whose replacement must find room elsewhere."""
        if placed := list(self.cluster.placed()):
            pod = _pick(placed, roll)
            self._close(self.cluster.nodes[pod.node], cordoned=True)
            self.play.remake([pod])

    def cordon(self, roll):
        self._close(self._node(roll), cordoned=True)

    def drain(self, roll):
        self._close(self._node(roll), closes=self.play.now)
        self.seen["drains"] += 1

    def idle(self, roll):
        if running := [job for job in self.cluster.jobs.values() if job.running]:
            self.play.set_idle(_pick(running, roll))

    def reserve(self, queue):
        """One node's worth of GPUs is the queue's from now on, where all nodes are of one size."""
        sizes = {node.room["gpu"] for node in self.cluster.nodes.values()}
        if len(sizes) == 1 and self.play.form.name in ("whole GPUs", "claims", "another vendor"):
            self.play.reserve(queue, *sizes)
            self.seen["advance reservations"] += 1

    def fail_card(self, roll):
        """A card fails, and takes with it any pod that its node no longer has room for."""
        node = self._node(roll)
        if node.closed or node.room["gpu"] < 2:
            return
        there = [p for p, n in self.cluster.placed().items() if n == node.name and "gpu" in p.asks]
        node.room["gpu"] -= 1
        if self.play.form.name == "claims":
            self.play.remake(there)  # Any of them may have had that very device.
        elif sum(pod.asks["gpu"] for pod in there) > node.room["gpu"]:
            self.play.remake(there)
        self.play.set_node(node)
        self.seen["failed cards"] += 1

    def wait(self, seconds):
        """Time passes, and each job ends as its time limit comes."""
        until = self.play.now + seconds
        while (first := min(map(_end, self.cluster.jobs.values()), default=math.inf)) <= until:
            self.play.now = max(self.play.now, first)
            self.settle()
        self.play.now = until
        if self._due and until > self._due[1] + 30:
            self.fail("starvation", f"{self._due[0].name} could have started at {self._due[1]}")

    def _node(self, roll):
        return _pick(list(self.cluster.nodes.values()), roll)

    def _close(self, node, **how):
        node.closed = True
        self.play.set_node(node, **how)

    # Running the engine.

    def settle(self):
        self._evictions = []
        self._run_until_quiet()
        for _ in range(10):
            if not (damaged := list(filter(self._is_short, self.cluster.jobs.values()))):
                break
            self._see_out(damaged)
        self.check_arrivals()
        self.check_waits()

    def _is_short(self, job):
        return job.is_damaged or self.play.awaits_pods(job)

    def _see_out(self, damaged):
        """A damaged job must have no way to room, and is released on time despite a restart."""
        if len(damaged) == 1:
            self.check_wait(Referee(self.cluster), demands(damaged[0])[0], may_defer=False)
        first = {pod for job in damaged for pod in job.running}
        self.play.now += REPAIR_DEADLINE / 2
        self.play.restart()
        self._run_until_quiet()
        self.play.now += REPAIR_DEADLINE / 2 + 1
        self._evictions, released = [], self._run_until_quiet()
        for job in damaged:
            if self._is_short(job) and job not in released and first.issuperset(job.running):
                self.fail("deadline", f"{job.name} is still short of pods")
        self.seen["damaged jobs"] += 1

    def _run_until_quiet(self):
        """Returns the jobs that were stopped or evicted."""
        play, lingers, stopped, quiet = self.play, self.scenario.victims_linger, set(), 0
        for _ in range(1500):
            was_busy = False
            for job in [job for job in self.cluster.jobs.values() if _end(job) <= play.now]:
                self.log.append(f"  {job.name} ends at {play.now}")
                play.end(job)
            for kind, job, what in play.decide(math.inf if lingers else 1):
                self.log.append(f"  at {play.now}: {kind} {job.name} {_shown(what)}")
                was_busy = True
                getattr(self, f"check_{kind}")(job, what)
                stopped |= (
                    {pod.job for pod in what}
                    if kind in ("evict", "move")
                    else {job}
                    if kind == "stop"
                    else set()
                )
            leaving = [pod for pod in self.cluster.placed() if pod.leaving]
            if leaving and not (lingers and was_busy):
                if lingers and len(self.log) % 3 == 0:
                    self.log.append("  restart")
                    play.restart()
                    continue
                play.remake(leaving)
            elif not (was_busy or play.engine.unfinished or play.has_news):
                quiet += 1
                if (play.engine.next_alarm or math.inf) > play.now + 1 or quiet > 5:
                    return stopped
                play.now += 1
        return self.fail("cycle", "the engine does not come to rest")

    # The checks.

    def check_bind(self, job, placements):
        referee = Referee(self.cluster)
        after = referee.placed | placements
        self.seen["moves completed"] += job.is_moving
        job.is_moving = False
        for pod, name in placements.items():
            node = self.cluster.nodes[name]
            used = self.cluster.charge({p: n for p, n in after.items() if n == name})
            is_wrong = (
                not self.cluster.is_open(node, job)
                or job.model not in ("", node.model)
                or referee.repels(pod, node, after)
            )
            if is_wrong or any(used[each] > node.room[each] for each in pod.asks):
                self.fail("placement", f"{pod.name} does not belong on {name}")
        if not self._is_short(job):  # A replacement takes over what its job was charged already.
            for name in self.cluster.lineage(job.queue):
                used, caps = self.cluster.use(name, after), self.cluster.queues[name].cap
                if any(used[m] > caps[m] for m in self.cluster.charge(placements) if m in caps):
                    self.fail("cap", f"{job.name} takes {name} past it")
                own = self.cluster.use_by_user(name, job.user, after)
                caps = self.cluster.queues[name].user_cap
                if any(own[m] > caps[m] for m in self.cluster.charge(placements) if m in caps):
                    self.fail("user's cap", f"{job.name} takes {job.user} past it in {name}")
            if self.cluster.is_refused(job):
                self.fail("refusal", f"the budget or the priority of {job.name} forbids it")
        if len(job.running) + len(placements) < job.minimum:
            self.fail("gang", f"{job.name} is bound in part")
        lowest = min(pod.priority for pod in placements)
        if any(
            p.priority > lowest
            and p not in placements
            and any(p.asks == q.asks and q.priority == lowest and not q.leads for q in placements)
            for p in job.waiting
            if not p.leads
        ):
            self.fail("pod priority", f"{job.name} has passed over a pod of higher priority")
        if self._due and self._due[0].model != job.model and self.cluster.queues[job.queue].cap:
            self._due = None  # Quota is reserved only against jobs that could use the same nodes.
        elif self._due and self._due[0] is job:
            self._due = None
            self.seen["reservations kept"] += 1

    def check_move(self, job, pods):
        others = [each for each in self.cluster.jobs.values() if each is not job]
        # Held room is not in the referee's books, so it counts spare moves only without any.
        is_exact = not (self.scenario.victims_linger or self.scenario.backfills)
        is_exact &= not any(self._is_short(each) or each.is_moving for each in others)
        if fault := moves.fault(self.cluster, job, set(pods), is_exact=is_exact):
            self.fail("move", fault)
        for moved in {pod.job for pod in pods}:
            moved.moves, moved.is_moving = moved.moves + 1, True
        self.seen["moves"] += 1

    def check_arrivals(self):
        """Every moved job has started again, unless an eviction in the same pass undid that."""
        for job in [job for job in self.cluster.jobs.values() if job.is_moving]:
            is_outranked = any(each.priority > job.priority for each in self.cluster.jobs.values())
            if not (is_outranked or any(each.guarantee for each in self.cluster.queues.values())):
                self.fail("move", f"{job.name} has not started again")
            job.is_moving = False

    def check_stop(self, job, code):
        is_drained = any(self.cluster.nodes[pod.node].closed for pod in job.running)
        calls = {"Drained": is_drained, "Stopping": self._is_short(job)}
        if not (calls | {"Overran": self._overruns(job, has_gpus=False)}).get(code):
            self.fail("stop", f"nothing calls for {code} of {job.name}")

    def _overruns(self, job, *, has_gpus=True):
        nodes = [
            self.cluster.nodes[pod.node] for pod in job.running if "gpu" in pod.asks or not has_gpus
        ]
        return any(
            node.reserved_for not in ("", *self.cluster.lineage(job.queue)) for node in nodes
        )

    def check_evict(self, job, grounds):
        self.seen.update({f"evictions for {ground.value}" for ground in grounds.values()})
        for pod, ground in grounds.items():
            if ground.value == self.cluster.forfeit(pod.job):
                continue
            is_willing = pod.job.preemptible or ground.value in ("guarantee", "priority")
            claims_it = pod.protected or pod.job.preemptible is False
            if (claims_it and self.cluster.protection(pod.job) == "Any") or not is_willing:
                self.fail("protection", f"{pod.name} is evicted for {ground.value}")
        # Held room is not in the referee's books, so it judges only while nobody else has any.
        others = [each for each in self.cluster.jobs.values() if each is not job]
        is_unsettled = any(map(self._is_short, others))
        is_exact = {"fair-share", "reservation"}.isdisjoint(grounds.values())
        if self.scenario.victims_linger or is_unsettled or not is_exact:
            return
        referee, gone = Referee(self.cluster), set(grounds)
        lenient = Referee(self.cluster, counts_models_whole=False)
        wants = [want for want in _demands_of_any_size(job) if lenient.justifies(want, gone)]
        if not wants:
            self.fail("ground", f"{job.name} has none for {_shown(grounds)}")
        kind = (
            "a replacement" if job.is_damaged else "elastic pods" if job.running else "a new gang"
        )
        self.seen[f"judged for {kind}"] += 1
        if not (self.scenario.backfills and self._others_wait(job)) and not (
            job.is_damaged or self.play.is_in_cycle(job)
        ):
            if all(_has_fewer(referee, want, gone) for want in wants):
                self.fail("spared", f"{job.name} needs only some of {_shown(grounds)}")
            if not any(self.cluster.forfeit(pod.job) for pod in gone):
                self._check_chain(job, gone)
            self._evictions.append(
                (deepcopy((self.cluster, wants[-1], gone)), {p.job.name for p in gone})
            )

    def _check_chain(self, job, gone):
        """If a victim now evicts in turn, the first preemptor must have had no better choice."""
        for (cluster, want, first), victims in self._evictions:
            if job.name in victims:
                self.seen["chains"] += 1
                names = {pod.name for pod in gone}
                instead = {pod for pod in cluster.placed() if pod.name in names}
                instead |= {pod for pod in first if pod.job.name != job.name}
                for better in Referee(cluster).evictions(want, instead):
                    if _ends_there(*deepcopy((cluster, want, better))):
                        self.fail("chain", f"{want.job.name} could have evicted {_shown(better)}")

    def _others_wait(self, job):
        return any(each.waiting for each in self.cluster.jobs.values() if each is not job)

    def check_waits(self):
        for job in filter(self._overruns, self.cluster.jobs.values()):
            self.fail("overrun", f"{job.name} is still on a node that another queue has reserved")
        referee = Referee(self.cluster)
        wants = [want for job in self.cluster.jobs.values() for want in demands(job)]
        ranks = {
            want: (
                referee.is_within_guarantee(want),
                -1 if self.cluster.forfeit(want.job) else want.priority,
            )
            for want in wants
        }
        for want in wants:
            may_defer = any(ranks[other] >= ranks[want] for other in wants if other != want)
            self.check_wait(referee, want, may_defer=self.scenario.backfills and may_defer)
        if wants and wants[0].job.seconds:
            self._check_reservation(referee, wants)

    def check_wait(self, referee, want, *, may_defer):
        """`may_defer` says that another job could hold a reservation against this one."""
        if may_defer:
            return
        if referee.can_start(want):
            self.fail("start", f"{_shown(want.pods)} could")
        if gone := next(referee.evictions(want, quantifier=all), None):
            if self.play.is_in_cycle(want.job):
                self.seen["cycles broken"] += 1
                return
            self.fail("reclaim", f"{_shown(want.pods)} could evict {_shown(gone)}")
        if not self.scenario.backfills and (mover := moves.missed(self.cluster, want)):
            self.fail("move", f"{mover.name} could make room for {want.job.name}")
        self.seen["waits"] += 1

    def _check_reservation(self, referee, wants):
        """The first job in line starts as early as it could, and keeps no room in vain."""
        running = [job for job in self.cluster.jobs.values() if job.running]

        def gone_by(time):
            return {pod for job in running if _end(job) <= time for pod in job.pods}

        def earliest(want):
            times = (
                t
                for t in sorted(map(_end, running))
                if referee.fits(want, referee.model_choices(want)[0], gone_by(t))
            )
            return next(times, None)

        line = [want for want in wants if earliest(want)]
        if line and not self._due and referee.has_quota(line[0]):
            self._due = line[0].job, earliest(line[0])
        blocked = [want for want in line if not referee.can_start(want)]
        for want in line if len(blocked) == 1 and blocked[0] is line[0] else []:
            if referee.can_start(want) and self.play.now + want.job.seconds <= earliest(line[0]):
                self.fail("backfill", f"{want.job.name} would be gone in time")


def _demands_of_any_size(job):
    """A job may evict for several elastic pods at once."""
    if not job.running or job.is_damaged:
        return demands(job)
    groups = [
        [pod for pod in job.waiting if pod.priority == want.priority] for want in demands(job)
    ]
    return [
        Demand(tuple(pods[: n + 1]), pods[0].priority) for pods in groups for n in range(len(pods))
    ]


def _ends_there(cluster, want, gone):
    """Whether, after this eviction, none of its victims could evict in turn."""
    referee = Referee(cluster)
    nodes = next(filter(None, (referee.fits(want, m, gone) for m in referee.model_choices(want))))
    for pod in (*gone, *want.pods):
        pod.node = nodes.get(pod)
    want.job.started = want.job.started if len(want.job.running) > len(want.pods) else math.inf
    after = Referee(cluster)
    wants = [each for job in {pod.job for pod in gone} for each in demands(job)]
    return not any(not after.can_start(each) and any(after.evictions(each)) for each in wants)


def _has_fewer(referee, want, gone):
    return referee.can_start(want) or any(each < gone for each in referee.evictions(want, gone))


def _end(job):
    return job.started + job.seconds if job.seconds and job.running else math.inf


def _pick(choices, roll):
    return choices[int(roll * len(choices))]


def _shown(what):
    if isinstance(what, dict):
        return {pod.name: str(value) for pod, value in what.items()}
    return what if isinstance(what, str) else sorted(pod.name for pod in what)
