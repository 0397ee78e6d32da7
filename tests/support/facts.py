"""Short ways to tell the engine about nodes and gangs, and to play the cluster's part."""

from collections import Counter
from itertools import count

from msgspec.structs import replace

from gangline.engine import Engine
from gangline.model.decisions import Bind, Evict, Stop
from gangline.model.facts import Gang, GangKey, Node, Pod, PodGone, QueueGone, Stage, Terms
from gangline.model.policy import Policy, Queue
from gangline.model.quantity import CPU, GPU, PODS
from gangline.model.selectors import Operator, PodSelector, Requirement, Scope
from gangline.model.shape import NodeRules, PodTerm, Shape, resources


def node(name, gpus=8, cpus=64, labels=(), **fields):
    amounts = {GPU: gpus, CPU: 1000 * cpus, PODS: 110}
    return Node(name, amounts, {"host": name, **dict(labels)}, **{"shares_gpus": True} | fields)


def shape(gpus=0, cpus=0, on=None, **fields):
    if on:
        wanted = tuple(Requirement(key, Operator.IN, (value,)) for key, value in on.items())
        fields["nodes"] = NodeRules(selectors=((wanted,),))
    return Shape(resources({GPU: gpus, CPU: int(1000 * cpus), PODS: 1}), **fields)


def selecting(key, value, **fields):
    return PodSelector((Requirement(key, Operator.IN, (value,)),), (Scope(("ns",)),), **fields)


def near(job, key, **fields):
    return PodTerm(selecting("job", job), key, **fields)


def apart(job, key="host", **fields):
    return near(job, key, anti=True, **fields)


def queue(name, guarantee=(), cap=(), **fields):
    """A bound that is a number is in GPUs."""
    bounds = ({GPU: 1000 * n} if isinstance(n, int) else dict(n) for n in (guarantee, cap))
    return Queue(name, guarantee=next(bounds), cap=next(bounds), **fields)


def key(name):
    return GangKey("ns", name)


class Scene:
    """An engine whose binds are confirmed at once, unless a test says otherwise."""

    def __init__(self, *facts, **policy):
        self.engine = Engine(Policy(**policy))
        self.pods, self.gangs, self._others = {}, {}, []
        self.stopped = {}
        """The reason for each pod that was told to stop and has not yet obeyed."""
        self.evicted = []
        self._ages = count()
        self.learn(*facts)

    def learn(self, *facts):
        for fact in facts:
            self.engine.learn(fact)
            if isinstance(fact, Pod):
                self.pods[fact.uid] = fact
            elif isinstance(fact, Gang):
                self.gangs[fact.key] = fact
            elif isinstance(fact, QueueGone):
                self._others = [
                    old
                    for old in self._others
                    if not isinstance(old, Queue) or old.name != fact.name
                ]
            elif not isinstance(fact, PodGone):
                self._others.append(fact)

    def restart(self, now):
        memory = self.engine.memory(now)
        self.engine = Engine(self.engine.policy)
        self.engine.recall(memory)
        for fact in (*self.pods.values(), *self.gangs.values(), *self._others):
            self.engine.learn(fact)

    def gang(self, name, shapes, minimum=None, role="", **fields):
        terms = Terms(
            **{field: fields.pop(field) for field in {*fields} & {*Terms.__struct_fields__}}
        )
        created = next(self._ages) / 1000
        self.learn(Gang(key(name), minimum or len(shapes), created=created, terms=terms, **fields))
        for index, each in enumerate(shapes):
            self.pod(f"{name}-{index}", each, name, role=role)

    def change_terms(self, name, **fields):
        gang = self.gangs[key(name)]
        self.learn(replace(gang, terms=replace(gang.terms, **fields)))

    def terms(self, pod):
        return self.gangs[pod.gang].terms

    def pod(self, name, pod_shape, gang=None, **fields):
        fields.setdefault("labels", {"job": gang or name})
        self.learn(Pod(name, "ns", name, pod_shape, gang=gang and key(gang), **fields))

    def change(self, name, **fields):
        self.learn(replace(self.pods[name], **fields))

    def delete(self, *names):
        for name in names:
            self.learn(PodGone(self.pods.pop(name).uid))

    def finish(self, gang):
        for pod in list(self.pods.values()):
            if pod.gang == key(gang):
                self.change(pod.uid, stage=Stage.SUCCEEDED)

    def decide(self, now=0, confirm=True):
        """Returns the node of each pod that was bound."""
        bound = {}
        for decision in self.engine.decide(now):
            for stop in decision.stops if isinstance(decision, Evict) else [decision]:
                if isinstance(stop, Stop):
                    self.stopped |= {pod.name: stop.reason for pod in stop.pods}
            if not isinstance(decision, Bind):
                continue
            for each in decision.placements:
                bound[each.pod.name] = each.node
                if confirm:
                    marks = {"started": decision.started, "guest": decision.guest}
                    tenure = replace(self.pods[each.pod.uid].tenure, **marks)
                    self.change(each.pod.uid, node=each.node, devices=each.devices, tenure=tenure)
        return bound

    def obey(self, *names):
        """Stopped pods exit, and are made again."""
        for name in names:
            old = self.pods[name]
            self.evicted.append(name)
            del self.stopped[name]
            self.delete(name)
            self.pod(name, old.shape, old.gang.name, role=old.role)

    def settle(self, now):
        """Pass after pass, until 20 in a row change nothing. Returns all that was bound."""
        bound, quiet = {}, 0
        for _ in range(100):
            self.obey(*self.stopped)
            bound |= (more := self.decide(now))
            if (quiet := 0 if more or self.stopped else quiet + 1) == 20:
                return bound
        raise AssertionError("it does not settle")

    def status(self, name):
        return next(status for status in self.engine.queues() if status.name == name)

    def explain(self, gang):
        return next(self.engine.explain([key(gang)]))

    def decide_counts(self):
        return Counter(self.decide().values())

    def reason(self, gang):
        return self.engine.progress(key(gang)).reason

    def phase(self, gang):
        return self.engine.progress(key(gang)).phase
