"""A cluster that is unkind to caches: 500 shapes, four GPU models, fragmented nodes."""

import itertools
import random

from msgspec.structs import replace

from gangline.model.facts import Gang, GangKey, Node, Pod, Stage
from gangline.model.quantity import CPU, GPU, MEMORY, PODS
from gangline.model.selectors import Operator, PodSelector, Requirement, Scope
from gangline.model.shape import NodeRules, PodTerm, Shape, resources

GIB = 2**30
MODELS = ("H100", "A100", "L40S", "T4")
GANG_SIZES = (1, 1, 1, 1, 2, 2, 4, 4, 8, 8, 16, 32)
HOSTNAME = "kubernetes.io/hostname"


def shape(gpus, cpus=8, gib=64, model=None):
    selector = ((Requirement("model", Operator.IN, (model,)),),)
    amounts = {GPU: gpus, CPU: 1000 * cpus * max(gpus, 1), MEMORY: gib * GIB * max(gpus, 1)}
    return Shape(resources(amounts | {PODS: 1}), nodes=NodeRules((selector,) if model else ()))


SHAPES = [
    shape(*choice)
    for choice in itertools.product(
        (1, 2, 4, 8), (4, 6, 8, 10, 12), (16, 32, 64, 96, 120), (None, *MODELS)
    )
]


def apart(base, label, value, key=HOSTNAME):
    selector = PodSelector((Requirement(label, Operator.IN, (value,)),), (Scope(("bench",)),))
    return replace(base, terms=(PodTerm(selector, key, anti=True),))


class HardCluster:
    def __init__(self, nodes, seed=0):
        self.random = random.Random(seed)
        self._nodes = nodes
        self._numbers = itertools.count()

    def nodes(self):
        """A quarter are empty. The others run 1 to 7 one-GPU pods of another scheduler."""
        tenant = shape(1)
        for index in range(self._nodes):
            name, model = f"node-{index:05}", MODELS[index % 4]
            labels = {HOSTNAME: name, "model": model, "rack": f"rack-{index // 16}"}
            amounts = {GPU: 8, CPU: 96_000, MEMORY: 1024 * GIB, PODS: 110}
            yield Node(name, amounts, labels, gpu_model=model)
            for slot in range(0 if index // 4 % 4 == 0 else self.random.randint(1, 7)):
                uid = f"{name}-{slot}"
                yield Pod(uid, "other", uid, tenant, {"app": "other"}, node=name, stage=Stage.READY)

    def gang(self):
        """One in ten has anti-affinity: to itself by node or by rack, or to a team by node."""
        number, draw = next(self._numbers), self.random
        base, team = draw.choice(SHAPES), f"team-{draw.randrange(50)}"
        if number % 10 == 0:
            rules = [("job", f"job-{number}")] * 2 + [
                ("job", f"job-{number}", "rack"),
                ("team", team),
            ]
            base = apart(base, *draw.choice(rules))
        return self.gang_of([base] * draw.choice(GANG_SIZES), f"job-{number}", team, number)

    def gang_of(self, shapes, name, team="none", created=0):
        key = GangKey("bench", name)
        pods = [
            Pod(f"{name}-{i}", "bench", f"{name}-{i}", each, _labels(name, team, i), key)
            for i, each in enumerate(shapes)
        ]
        return [Gang(key, len(pods), created=created), *pods]


def _labels(job, team, index):
    return {"job": job, "team": team, "index": str(index)}
