"""Plays Kubernetes for the engine: tells it of the referee's cluster, and obeys its decisions."""

from itertools import count

from gangline.engine import Engine
from gangline.model import facts, replace
from gangline.model.decisions import Admit, Bind, Evict, Stop
from gangline.model.devices import Claims
from gangline.model.facts import Admission, GangKey, Late, Role, Stage, Tenure, Terms
from gangline.model.flavors import Flavor, FlavorGroup, Menu
from gangline.model.policy import Ground, Queue
from gangline.model.quantity import GPU, PODS
from gangline.model.queue_rules import (
    ANY_USER,
    AdvanceReservation,
    AllowedProtection,
    GpuBudget,
    IdleAction,
    IdleRule,
    Period,
    UserLimits,
    WhenSpent,
)
from gangline.model.quota import flavor_meter, model_of
from gangline.model.selectors import Operator, PodSelector, Requirement, Scope
from gangline.model.shape import NodeRules, PodTerm, Shape, resources


def key_of(job):
    return GangKey("ns", job.name)


class Play:
    """An engine, and every fact that it has been told and that still holds."""

    def __init__(self, cluster, form, policy):
        self.cluster, self.form, self.now = cluster, form, 1000.0
        self.engine, self._facts, self._pods, self._uids = Engine(policy), {}, {}, count()
        self._reserved = None
        for node in cluster.nodes.values():
            self.set_node(node)
        for age, queue in enumerate(cluster.queues.values()):
            self._learn(queue.name, self._queue(queue, age))

    def restart(self):
        memory, self.engine = self.engine.memory(self.now), Engine(self.engine.policy)
        self.engine.recall(memory)
        # Idleness is told only of gangs that the engine knows.
        known = list(reversed(self._facts.values()))
        for fact in sorted(known, key=lambda fact: isinstance(fact, facts.GpusIdle)):
            self.engine.learn(fact)

    def set_node(self, node, **fields):
        labels = {"host": node.name, "zone": node.zone, "model": node.model}
        fields |= {"labels": labels, "gpu_model": node.model}
        self._learn(node.name, self.form.node(node.name, node.room, **fields))

    def submit(self, job):
        self.cluster.jobs[job.name] = job
        terms = Terms(
            job.queue, time_limit=job.seconds, preemptible=job.preemptible, submitter=job.user
        )
        terms = replace(terms, movable=job.movable or None)
        gang = facts.Gang(
            key_of(job), job.minimum, priority=job.priority, created=self.now, terms=terms
        )
        if job.suspended:
            late = Late(self._shape(job.pods[0]), labels={"team": job.team})
            gang = replace(gang, roles=(Role("", job.minimum, late),), admission=Admission.WANTED)
        elif job.pods[0].leads:
            gang = replace(gang, roles=(Role("leader", 1),))
        self._learn(job, gang)
        if not job.suspended:
            self._make(job.pods)

    def set_idle(self, job):
        job.is_idle = True
        self._learn(("idle", job), facts.GpusIdle(key_of(job), self.now))

    def reserve(self, name, gpus):
        """Reserve GPUs for a queue from now on. Which nodes they are on is the engine's choice."""
        self._reserved = name
        reservation = AdvanceReservation(self.now, self.now + 1e6, gpus)
        self._learn(name, replace(self._facts[name], reservations=(reservation,)))

    def _mark_reserved_nodes(self):
        (status,) = (each for each in self.engine.queues() if each.name == self._reserved)
        (reserved,) = status.reservations
        assert len(reserved.nodes) == (not reserved.problem), reserved
        for node in self.cluster.nodes.values():
            node.reserved_for = self._reserved if node.name in reserved.nodes else ""

    def end(self, job):
        self._delete(job.pods)
        del self.cluster.jobs[job.name], self._facts[job]
        self.engine.learn(facts.GangGone(key_of(job)))

    def remake(self, pods):
        """The pods go, and their controller makes them again unless their job is suspended."""
        self._delete(pods)
        self._make([pod for pod in pods if self._facts[pod.job].admission is not Admission.WANTED])

    def decide(self, turns):
        """Yields each bind and stop as (kind, job, what), before it is carried out."""
        self.has_news = False
        decisions = self.engine.decide(self.now, limit=turns)
        if self._reserved:
            self._mark_reserved_nodes()
        for decision in decisions:
            job = self.cluster.jobs[decision.gang.name]
            match decision:
                case Admit():
                    self._set_admission(job, Admission.GRANTED)
                    self.remake(job.pods)
                case Bind():
                    yield "bind", job, {self._pods[e.pod.uid]: e.node for e in decision.placements}
                    self._bind(job, decision)
                case Evict():
                    stops = decision.stops
                    if stops[0].reason.code == "Moved":
                        yield "move", job, [pod for stop in stops for pod in self._of(stop)]
                    else:
                        yield "evict", job, {p: s.reason.ground for s in stops for p in self._of(s)}
                    for stop in stops:
                        self._stop(stop, str(decision.gang))
                case Stop():
                    yield "stop", job, decision.reason.code
                    self._stop(decision, "")

    def is_in_cycle(self, job):
        """Whether the guard against cycles has cut down the job's right to evict."""
        preemptors = getattr(self.engine.memory(self.now), "preemptors", ())
        return any(each.gang == key_of(job) and each.rounds >= 3 for each in preemptors)

    def awaits_pods(self, job):
        """Whether the job is admitted, and has only holds so far."""
        return job.suspended and not job.running and self.engine.progress(key_of(job)).admitted > 0

    def _of(self, stop):
        return [self._pods[pod.uid] for pod in stop.pods]

    def _bind(self, job, bind):
        job.started, job.is_idle, job.was_evicted_as_idle = bind.started, False, False
        self._facts.pop(("idle", job), None)
        for each in bind.placements:
            pod, shape = self._pods[each.pod.uid], self._facts[self._pods[each.pod.uid]].shape
            pod.node = each.node
            tenure = Tenure(bind.started, guest=bind.guest, flavors=each.pod.shape.flavor_names)
            fields = {"node": each.node, "devices": each.devices, "tenure": tenure}
            if shape.claims:
                held = Claims(
                    held=tuple(grant.device for grant in each.grants), own=shape.claims.own
                )
                fields |= {"shape": replace(shape, claims=held), "heir": shape}
            self._learn(pod, replace(self._facts[pod], stage=Stage.READY, **fields))

    def _stop(self, stop, preemptor):
        job = self.cluster.jobs[stop.gang.name]
        if stop.whole and getattr(stop.reason, "ground", None) is Ground.IDLE:
            job.was_evicted_as_idle = True
        if job.suspended and stop.whole:
            self._set_admission(job, Admission.WANTED)
            self._delete([pod for pod in job.pods if not pod.node])
        for pod in self._of(stop):
            pod.leaving = True
            tenure = replace(self._facts[pod].tenure, evicted_for=preemptor, due_out=self.now)
            self._learn(pod, replace(self._facts[pod], terminating=True, tenure=tenure))

    def _set_admission(self, job, admission):
        self._learn(job, replace(self._facts[job], admission=admission))

    def _learn(self, subject, fact):
        self._facts[subject], self.has_news = fact, True
        self.engine.learn(fact)

    def _make(self, pods):
        for pod in pods:
            uid, job = f"uid-{next(self._uids)}", pod.job
            self._pods[uid], pod.created = pod, self.now
            fact = facts.Pod(uid, "ns", pod.name, self._shape(pod), {"team": job.team}, key_of(job))
            fact = replace(
                fact, role="leader" if pod.leads else "", priority=pod.priority, created=self.now
            )
            if pod.protected:
                fact = replace(fact, protection=facts.Protection.NEVER)
            self._learn(pod, fact)

    def _delete(self, pods):
        for pod in pods:
            pod.node, pod.leaving = None, False
            if fact := self._facts.pop(pod, None):
                self.engine.learn(facts.PodGone(fact.uid))

    def _shape(self, pod):
        requests, fields, choice = self.form.needs(pod.asks)
        job, rules = pod.job, NodeRules(gpus=choice)
        if job.model:
            rules = replace(
                rules, selectors=(((Requirement("model", Operator.IN, (job.model,)),),),)
            )
        if job.shuns:
            team = Requirement("team", Operator.IN, (job.shuns[0],))
            selector = PodSelector((team,), (Scope(("ns",)),))
            fields["terms"] = (PodTerm(selector, job.shuns[1], anti=True),)
        return Shape(resources(requests | {PODS: 1}), nodes=rules, **fields)

    def _queue(self, queue, age):
        bounds = [self.form.bounds(each) for each in (queue.guarantee, queue.cap)]
        menu = None
        if self.cluster.by_flavor:
            flavors = tuple(Flavor(model, (("model", model),)) for model in self.cluster.models)
            menu = Menu((FlavorGroup(frozenset({GPU}), flavors),), exhaustive=False)
            bounds = [{_as_flavor(meter): n for meter, n in each.items()} for each in bounds]
        user_cap, spent = self.form.bounds(queue.user_cap), queue.when_spent
        return Queue(
            queue.name,
            queue.parent,
            guarantee=bounds[0],
            cap=bounds[1],
            menu=menu,
            created=age,
            per_user={ANY_USER: UserLimits(user_cap)} if user_cap else {},
            budget=GpuBudget(0, Period.MONTH, WhenSpent(spent)) if spent else None,
            max_priority=queue.max_priority,
            protection=AllowedProtection(queue.protection),
            idle=IdleRule(0, IdleAction.EVICT) if queue.evicts_idle else None,
        )


def _as_flavor(meter):
    return flavor_meter(GPU, model) if (model := model_of(meter)) else meter
