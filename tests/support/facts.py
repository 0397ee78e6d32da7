"""Short ways to tell the engine about nodes and gangs, and to play the cluster's part."""

from collections import Counter
from itertools import count

from msgspec.structs import replace

from gangline.engine import Engine
from gangline.model.decisions import Bind, Release
from gangline.model.facts import Gang, GangKey, Node, Pod, PodGone, Stage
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


def key(name):
    return GangKey("ns", name)


class Scene:
    """An engine whose binds are confirmed at once, unless a test says otherwise."""

    def __init__(self, *nodes):
        self.engine = Engine()
        self.pods = {}
        self.released = []
        self._ages = count()
        self.learn(*nodes)

    def learn(self, *facts):
        for fact in facts:
            self.engine.learn(fact)
            if isinstance(fact, Pod):
                self.pods[fact.uid] = fact

    def gang(self, name, shapes, minimum=None, role="", **fields):
        self.learn(Gang(key(name), minimum or len(shapes), created=next(self._ages), **fields))
        for index, each in enumerate(shapes):
            self.pod(f"{name}-{index}", each, name, role=role)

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
            if isinstance(decision, Release):
                self.released += [pod.name for pod in decision.pods]
            for each in decision.placements if isinstance(decision, Bind) else ():
                bound[each.pod.name] = each.node
                if confirm:
                    self.change(each.pod.uid, node=each.node, devices=each.devices)
        return bound

    def decide_counts(self):
        return Counter(self.decide().values())

    def reason(self, gang):
        return self.engine.progress(key(gang)).reason

    def phase(self, gang):
        return self.engine.progress(key(gang)).phase
