"""The manual's rules, written for clarity and answered by trying everything."""

import math
from collections import Counter
from itertools import combinations, product
from typing import NamedTuple

from tests.referee.cluster import RESOURCES


def guarantees(cluster, parent="", left=None):
    """Each queue's guarantee, cut down to what there is. One above the cluster's size goes last."""
    granted, left = {}, dict(left or {})

    def most(meter):
        return math.inf if cluster.by_flavor and ":" in meter else cluster.capacity(meter)

    def is_oversize(queue):
        return any(amount > most(meter) for meter, amount in queue.guarantee.items())

    children = [queue for queue in cluster.queues.values() if queue.parent == parent]
    for queue in sorted(children, key=is_oversize):
        own = {
            meter: min(amount, left.get(meter, most(meter)), queue.cap.get(meter, amount))
            for meter, amount in queue.guarantee.items()
        }
        below = guarantees(cluster, queue.name, left | own)
        direct = (below[name] for name in below if cluster.queues[name].parent == queue.name)
        whole = dict(sum(map(Counter, direct), Counter())) | own
        for meter, amount in whole.items():
            left[meter] = left.get(meter, most(meter)) - amount
        granted |= below | {queue.name: {meter: n for meter, n in whole.items() if n}}
    return granted


class Rights(NamedTuple):
    resources: frozenset = frozenset()
    models: frozenset = frozenset()
    is_within: bool = False


class Victim(NamedTuple):
    """One elastic pod, or all that is left of a job."""

    pods: tuple
    whole: bool


class Demand(NamedTuple):
    """Pods that want room together: a job's minimum, what it lacks of that, or elastic pods."""

    pods: tuple
    priority: int

    @property
    def job(self):
        return self.pods[0].job


def _gains(taker, holder, charge):
    """The resources of a charge that go from one side to the other. "place" is a pod's place."""
    return frozenset(
        resource
        for resource in (*charge.keys() & set(RESOURCES), "place")
        if (resource in taker.resources, taker.is_within)
        > (resource in holder.resources, holder.is_within)
    )


def demands(job):
    """What the job is next in line for. Each kind of elastic pod asks by itself."""
    waiting, running = job.waiting, job.running
    if not running or job.is_damaged:
        lacking = max(job.minimum - len(running), 1)
        return [Demand(tuple(waiting[:lacking]), job.priority)] if waiting else []
    firsts = {pod.priority: pod for pod in reversed(waiting)}
    return [Demand((pod,), pod.priority) for pod in firsts.values()]


class Referee:
    """Answers questions about a cluster as it is now."""

    def __init__(self, cluster, *, counts_models_whole=True):
        """By default a model's cap must have room for all of the pods, as any might go there."""
        self._counts_models_whole = counts_models_whole
        self.cluster, self.placed = cluster, cluster.placed()
        self.guarantees = guarantees(cluster)

    # Room.

    def model_choices(self, demand):
        """The sets of GPU models that the pods might keep to."""
        job, models = demand.job, self.cluster.models
        if job.model or not any("gpu" in pod.asks for pod in demand.pods):
            return [(job.model,)] if job.model else [tuple(models)]
        return list(dict.fromkeys([tuple(models), *((model,) for model in models)]))

    def fits(self, demand, models, gone=(), withheld=None):
        """Every pod's node, if the demand has nodes and quota without the `gone` pods.

        `withheld` gives the resources of each gone pod that stay taken.
        """
        cluster, withheld = self.cluster, withheld or {}
        staying = {
            pod: node for pod, node in self.placed.items() if pod not in gone or withheld.get(pod)
        }
        taken = {
            pod: {r: n for r, n in pod.asks.items() if pod not in gone or r in withheld[pod]}
            for pod in staying
        }
        free = {name: Counter(node.room) for name, node in cluster.nodes.items()}
        for pod, node in staying.items():
            free[node].subtract(taken[pod])
        models = [model for model in models if self._has_quota(demand, model, staying, taken)]
        return self._place(list(demand.pods), models, free, staying)

    def _has_quota(self, demand, model, staying, taken):
        asked = self._asked(demand, model if self._counts_models_whole else "any")
        for name in self.cluster.lineage(demand.job.queue):
            used, own = Counter(), Counter()
            for pod, node in staying.items():
                if name in self.cluster.lineage(pod.job.queue):
                    used.update(taken[pod])
                    own.update(taken[pod] if pod.job.user == demand.job.user else {})
                    used[f"gpu:{self.cluster.nodes[node].model}"] += taken[pod].get("gpu", 0)
            queue = self.cluster.queues[name]
            for use, caps in ((used, queue.cap), (own, queue.user_cap)):
                if any(asked[meter] and use[meter] + asked[meter] > caps[meter] for meter in caps):
                    return False
        return True

    def _place(self, pods, models, free, neighbours):
        if not (pods and models):
            return neighbours if models else None
        pod, *rest = pods
        for node in self.cluster.nodes.values():
            has_room = all(free[node.name][r] >= amount for r, amount in pod.asks.items())
            is_suitable = node.model in models or not ("gpu" in pod.asks or pod.job.model)
            is_suitable &= self.cluster.is_open(node, pod.job)
            if not (has_room and is_suitable) or self.repels(pod, node, neighbours):
                continue
            free[node.name].subtract(pod.asks)
            found = self._place(rest, models, free, neighbours | {pod: node.name})
            free[node.name].update(pod.asks)
            if found:
                return found
        return None

    def repels(self, pod, node, neighbours):
        for other, name in neighbours.items():
            for one, two in ((pod.job, other.job), (other.job, pod.job)):
                if other is not pod and one.shuns and one.shuns[0] == two.team:
                    by_zone = one.shuns[1] == "zone" and self.cluster.nodes[name].zone == node.zone
                    if by_zone or name == node.name:
                        return True
        return False

    @staticmethod
    def _asked(demand, model):
        asked = sum((Counter(pod.asks) for pod in demand.pods), Counter())
        return +(asked + Counter({f"gpu:{model}": asked["gpu"]}))

    # Entitlement.

    def rights(self, queues, charge, placed, extra=None, rival_models=()):
        """What these queues' guarantees give to a charge. `extra` is not in `placed` yet."""
        resources, models, is_within = set(), set(), False
        own_models = {meter for meter in charge if ":" in meter}
        for name in queues:
            guarantee, used = self.guarantees[name], self.cluster.use(name, placed) + Counter(extra)
            named = {meter for meter in charge if meter in guarantee}
            covered = {meter for meter in named if used[meter] <= guarantee[meter]}
            resources |= covered & set(RESOURCES)
            models |= covered & own_models
            if own_models and own_models <= covered:
                resources.add("gpu")
            is_within |= bool(named) and named == covered
        if "gpu" not in charge:
            return Rights(frozenset(resources), frozenset(), is_within)
        if "gpu" not in resources or own_models.intersection(rival_models) - models:
            return Rights()
        return Rights(frozenset(resources), frozenset(models), True)

    def rights_of(self, demand, models, queues=None):
        """What waiting pods are entitled to, on whichever of these models they land."""
        queues = self.cluster.lineage(demand.job.queue) if queues is None else queues
        charges = [self._asked(demand, model) for model in models]
        each = [self.rights(queues, charge, self.placed, charge) for charge in charges]
        return Rights(
            frozenset.intersection(*(rights.resources for rights in each)),
            frozenset.intersection(*(rights.models for rights in each)),
            all(rights.is_within for rights in each),
        )

    def is_within_guarantee(self, demand):
        if self.cluster.forfeit(demand.job) == "budget":
            return False
        return any(self.rights_of(demand, each).is_within for each in self.model_choices(demand))

    def permits(self, demand, models, victim, placed):
        """Each ground for evicting the victim, with the resources that it would not give."""
        job, cluster = victim.pods[0].job, self.cluster
        if job is demand.job or cluster.forfeit(demand.job) or cluster.is_refused(demand.job):
            return {}
        if demand.job.was_evicted_as_idle:
            return {}
        if ground := cluster.forfeit(job):
            return {ground: frozenset()}
        found, protection = self._grounds(demand, models, victim, placed), cluster.protection(job)
        claims_it = job.preemptible is False or any(pod.protected for pod in victim.pods)
        if not claims_it or protection == "None":
            return found
        if protection == "Any":
            return {}
        theirs = self._apart(demand.job, job)[1] or cluster.lineage(job.queue)
        charge = cluster.charge({pod: placed[pod] for pod in victim.pods})
        is_within = self.rights(theirs, charge, placed).is_within
        return {each: found[each] for each in found if each == "guarantee" or not is_within}

    def _grounds(self, demand, models, victim, placed):
        job, pods = victim.pods[0].job, victim.pods
        is_lower = (job.priority if victim.whole else pods[0].priority) < demand.priority
        if victim.whole and demand.job.running and not demand.job.is_damaged:
            # A minimum that was let go ahead of these elastic pods is not evicted for them.
            is_lower &= job.started < max(
                demand.job.started, *(p.created for p in demand.job.waiting)
            )
        if job.queue == demand.job.queue:
            return {"priority": frozenset()} if is_lower else {}
        ours, theirs = self._apart(demand.job, job)
        charge, found = self.cluster.charge({pod: placed[pod] for pod in pods}), {}
        claim = self.rights_of(demand, models, ours)
        defence = self.rights(theirs, charge, placed, rival_models=claim.models)
        if any(
            f"gpu:{m}" in defence.models - claim.models and f"gpu:{m}" in self._asked(demand, m)
            for m in models
        ):
            claim = Rights()  # It would borrow a model that is guaranteed to the victim.
        held = {*charge.keys() & set(RESOURCES), "place"}
        gained = _gains(claim, defence, charge)
        if gained == held or any(gained & pod.asks.keys() for pod in demand.pods):
            found["guarantee"] = frozenset(held - gained)
        if is_lower and (needed := self._needed(theirs, charge, placed)) is not None:
            found["priority"] = needed
        return found

    def _apart(self, one, other):
        """The queues of two jobs, up to where their paths in the tree meet."""
        ours, theirs = self.cluster.lineage(one.queue), self.cluster.lineage(other.queue)
        return [q for q in ours if q not in theirs], [q for q in theirs if q not in ours]

    def _could_reclaim(self, demand, models, victim, placed):
        """What a victim could take back after all the evictions. The demand must fit without it."""
        if self.cluster.forfeit(victim.pods[0].job):
            return frozenset()
        ours, theirs = self._apart(demand.job, victim.pods[0].job)
        charge = self.cluster.charge({pod: self.placed[pod] for pod in victim.pods})
        claim = self.rights_of(demand, models, ours)
        return _gains(self.rights(theirs, charge, placed, charge, claim.models), claim, charge)

    def _needed(self, queues, charge, placed):
        """What the queues need of a charge to keep their guarantees. None means all of it."""
        needed = set()
        for name in queues:
            guarantee, used = self.guarantees[name], self.cluster.use(name, placed)
            named = {meter for meter in charge if meter in guarantee}
            short = {meter for meter in named if used[meter] - charge[meter] < guarantee[meter]}
            if any(meter.startswith("gpu") for meter in short):
                return None
            if "gpu" not in charge:
                if named and short == named:
                    return None
                needed |= short
        return frozenset(needed)

    # Evictions.

    def justifies(self, demand, gone, quantifier=any):
        """Whether each of these pods has a ground, in some order, and the demand then fits.

        Which pods of a job count as its minimum is open. With `all`, that must not matter.
        """
        by_job = {}
        for pod in gone:
            by_job.setdefault(pod.job, []).append(pod)
        splits = product(*(self._as_victims(*each) for each in by_job.items()))
        splits = [frozenset(victim for part in parts for victim in part) for parts in splits]
        return bool(splits) and any(
            self.fits(demand, models, gone)
            and quantifier(
                self._evict_in_turn(demand, models, each, self.placed, frozenset(), set())
                for each in splits
            )
            for models in self.model_choices(demand)
        )

    @staticmethod
    def _as_victims(job, pods):
        """The ways to see a job's pods as victims. There is none if they would leave it damaged."""
        running = job.running
        spare = [pod for pod in pods if not (pod.leads or pod.protected)]
        most = max(0, min(len(running) - job.minimum, len(spare)))
        if len(pods) < len(running):
            return [[Victim((pod,), False) for pod in pods]] if len(pods) <= most else []
        lowest = sorted(pod.priority for pod in spare)[:most]
        return [
            [
                *(Victim((pod,), False) for pod in shed),
                Victim(tuple(p for p in pods if p not in shed), True),
            ]
            for shed in combinations(spare, most)
            if sorted(pod.priority for pod in shed) == lowest
        ]

    def _evict_in_turn(self, demand, models, victims, placed, withheld, seen):
        if not victims:
            for victim in {each for each, _ in withheld}:
                withheld = withheld | {
                    (victim, self._could_reclaim(demand, models, victim, placed))
                }
            kept = {pod: set() for victim, _ in withheld for pod in victim.pods}
            for victim, resources in withheld:
                for pod in victim.pods:
                    kept[pod] |= resources
            return self.fits(demand, models, kept.keys(), kept)
        if (state := (victims, withheld)) in seen:
            return False
        seen.add(state)
        for victim in victims:
            for kept in set(self.permits(demand, models, victim, placed).values()):
                after = {pod: node for pod, node in placed.items() if pod not in victim.pods}
                more = withheld | {(victim, kept)}
                if self._evict_in_turn(demand, models, victims - {victim}, after, more, seen):
                    return True
        return False

    def ways_to_lose(self, job, among=None):
        """The sets of pods that could be taken from a job: none, some elastic ones, or all."""
        running = job.running
        lowest = sorted(pod.priority for pod in running if not (pod.leads or pod.protected))
        lowest = Counter(lowest[: max(0, len(running) - job.minimum)])
        spare = [pod for pod in running if not (pod.leads or pod.protected)]
        sheds = (shed for count in range(lowest.total() + 1) for shed in combinations(spare, count))
        ways = [shed for shed in sheds if Counter(pod.priority for pod in shed) <= lowest]
        ways = {
            tuple(sorted((p.node, p.priority) for p in shed)): shed
            for shed in ways
            if among is None or among.issuperset(shed)
        }
        may_stop = running and (among is None or among.issuperset(running))
        return [*ways.values(), *([tuple(running)] if may_stop else [])]

    def evictions(self, demand, among=None, quantifier=any):
        """Every set of pods, of all or of those `among`, that may be evicted to make room."""
        models = self.model_choices(demand)
        jobs = [
            job
            for job in self.cluster.jobs.values()
            if any(
                self.permits(demand, each, Victim((pod,), False), self.placed)
                for pod in job.running
                for each in models
            )
        ]
        everything = {pod for job in jobs for pod in job.running}
        if not any(self.fits(demand, each, everything) for each in models):
            return
        for parts in product(*(self.ways_to_lose(job, among) for job in jobs)):
            if (gone := {pod for part in parts for pod in part}) and self.justifies(
                demand, gone, quantifier
            ):
                yield gone

    def has_quota(self, demand):
        taken = {pod: pod.asks for pod in self.placed}
        return all(
            self._has_quota(demand, each, self.placed, taken) for each in self.cluster.models
        )

    def can_start(self, demand):
        if self.cluster.is_refused(demand.job) and not demand.job.is_damaged:
            return False
        return any(self.fits(demand, each) for each in self.model_choices(demand))
