"""Random histories of a small, crowded cluster."""

import random
from itertools import count

from msgspec.structs import replace

from gangline.dialects.dra.selectors import Selectors
from gangline.model import facts
from gangline.model.blockers import Gated
from gangline.model.devices import Claim, Claims, Device, Want
from gangline.model.facts import Gang, Late, Locality, Pod, Role, Stage
from gangline.model.selectors import Effect, Taint, Toleration
from gangline.model.shape import HostPort, NodeRules, Share, Spread
from tests.support.facts import apart, key, near, node, selecting, shape

NODES = [f"n{index}" for index in range(7)]
CLAIMS = [
    Claims((Claim("c", ((Want("r", Selectors(()), number),),), alike),))
    for number, alike in [(1, ()), (2, ()), (2, (("d/side", ()),))]
]


class History:
    """The truth, as the API server would hold it. Each step returns the facts that it changed."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.now = 0
        self.nodes, self.gangs, self.pods = {}, {}, {}
        self.in_flight = {}
        self.doomed = set()
        self.granted, self.asked = {}, {}
        self._numbers = count()

    def everything(self):
        return [*self.nodes.values(), *self.gangs.values(), *self.pods.values()]

    def begin(self):
        return [self._node(name) for name in NODES[:5]]

    def step(self):
        events = self.events()
        return self.random.choices(list(events), list(events.values()))[0]()

    def events(self):
        return {
            self.submit: 8,
            self.confirm: 12,
            self.finish: 6,
            self.advance_pod: 6,
            self.delete_pod: 5,
            self.replace_pod: 5,
            self.foreign_pod: 1,
            self.change_node: 1,
            self.wait: 3,
        }

    def submit(self):
        draw, name = self.random, f"g{next(self._numbers)}"
        roles = {
            role: (self._shape(name), draw.randint(1, 3)) for role in "ab"[: draw.randint(1, 2)]
        }
        size = sum(pods for _, pods in roles.values())
        gang = Gang(key(name), size, priority=draw.choice([0, 0, 5]), created=self.now)
        if (kind := draw.random()) < 0.25:
            gang = replace(gang, minimum=draw.randint(1, size))
        elif kind < 0.5:
            declared = [Role(role, pods) for role, (_, pods) in roles.items()]
            late = [Role("late", 1, Late(shape(cpus=2), ("a",)))] * draw.randint(0, 1)
            gang = replace(gang, minimum=size + len(late), roles=(*declared, *late))
        if draw.random() < 0.2:
            own = draw.choice([(), (), ("a",)])
            gang = replace(gang, localities=(Locality("zone", draw.random() < 0.8, own),))
        self.gangs[gang.key] = gang
        pods = [self._pod(gang, role, each) for role, (each, n) in roles.items() for _ in range(n)]
        return [gang, *pods]

    def confirm(self, refusing=0.05):
        changed = []
        for uid in [uid for uid in self.in_flight if self.random.random() < 0.8]:
            placement = self.in_flight.pop(uid)
            if self.random.random() < refusing:
                changed.append(facts.BindFailed(uid, "refused", self.now))
            else:
                devices = placement.devices if placement.pod.shape.share else ()
                self._change(uid, node=placement.node, devices=devices)
                if held := tuple(each.device for each in placement.grants):
                    self.asked[uid] = self.pods[uid].shape
                    self._change(uid, shape=replace(self.asked[uid], claims=Claims(held=held)))
                changed.append(self.pods[uid])
        return changed

    def finish(self):
        """A running gang ends, or any gang is deleted."""
        running = sorted({pod.gang for pod in self.pods.values() if pod.gang and pod.node})
        if not (choices := running if self.random.random() < 0.6 else sorted(self.gangs)):
            return []
        gang = self.gangs.pop(self.random.choice(choices)).key
        members = [uid for uid, pod in self.pods.items() if pod.gang == gang]
        return [*map(self._remove, members), facts.GangGone(gang)]

    def advance_pod(self):
        if not (pod := self._pick(lambda pod: not pod.finished and (pod.node or pod.blocker))):
            return []
        if not pod.node:
            return [self._change(pod.uid, blocker=None)]
        stage = self.random.choice([Stage.READY] * 4 + [Stage.SUCCEEDED, Stage.FAILED])
        return [self._change(pod.uid, stage=stage)]

    def delete_pod(self):
        doomed = self._pick(lambda pod: pod.terminating or pod.uid in self.doomed)
        if not (pod := doomed or (self.random.random() < 0.5 and self._pick(lambda pod: True))):
            return []
        if pod.node and not pod.terminating:
            return [self._change(pod.uid, terminating=True)]
        return [self._remove(pod.uid)]

    def replace_pod(self):
        """A controller makes a late pod, or one more like an existing one."""
        if not (model := self._pick(lambda pod: pod.gang and pod.node)):
            return []
        gang = self.gangs[model.gang]
        if any(role.late for role in gang.roles) and self.random.random() < 0.7:
            return [self._pod(gang, "late", shape(cpus=self.random.choice([2, 2, 3])))]
        return [self._pod(gang, model.role, self.asked.get(model.uid, model.shape))]

    def foreign_pod(self):
        uid, where = f"f{next(self._numbers)}", self.random.choice(NODES)
        size = shape(self.random.randint(0, 2), 1, terms=self.random.choice([(), (apart("t0"),)]))
        self.pods[uid] = Pod(uid, "ns", uid, size, {"job": "t1"}, node=where)
        return [self.pods[uid]]

    def change_node(self):
        name = self.random.choice(NODES)
        if name in self.nodes and self.random.random() < 0.3:
            return [facts.NodeGone(self.nodes.pop(name).name)]
        return [self._node(name)]

    def wait(self):
        self.now += self.random.choice([1, 5, 60, 200])
        return []

    def _node(self, name):
        draw = self.random
        self.nodes[name] = node(
            name,
            draw.choice([2, 4, 8, 8]),
            draw.choice([8, 16, 32]),
            {"zone": draw.choice("xy")} if draw.random() < 0.9 else {},
            taints=(Taint("special", "", Effect.NO_SCHEDULE),) if draw.random() < 0.15 else (),
            cordoned=draw.random() < 0.1,
            gpu_mib=16000,
            devices=tuple(Device("d", name, str(i), (("d/side", i % 2),)) for i in range(3)),
        )
        return self.nodes[name]

    def _shape(self, gang):
        draw = self.random
        job = draw.choice([gang, gang, "t0", "t1"])
        rules = [
            {"on": {"zone": draw.choice("xy")}},
            {"nodes": NodeRules(tolerations=(Toleration(),))},
            {"ports": (HostPort(80),)},
            {"terms": (apart(job, draw.choice(["host", "host", "zone"])),)},
            {"terms": (near(job, "zone"),)},
            {"terms": (apart(job, weight=5),)},
            {"spreads": (Spread(selecting("job", job, counts_terminating=False), "zone"),)},
        ]
        rule = draw.choice(rules) if draw.random() < 0.5 else {}
        if draw.random() < 0.1:
            return shape(cpus=1, claims=draw.choice(CLAIMS), **rule)
        if draw.random() < 0.2:
            share = draw.choice(
                [Share(milli=300), Share(milli=500), Share(mib=10000), Share(400, cards=2)]
            )
            return shape(cpus=1, share=share, **rule)
        return shape(draw.choice([0, 1, 1, 2, 4]), draw.choice([1, 2, 4]), **rule)

    def _pod(self, gang, role, pod_shape):
        uid = f"p{next(self._numbers)}"
        labels = {"job": gang.key.name if int(gang.key.name[1:]) % 4 else "t0"}
        blocker = Gated(uid, ("gate",)) if self.random.random() < 0.03 else None
        pod = Pod(uid, "ns", uid, pod_shape, labels, gang.key, role, created=self.now)
        self.pods[uid] = replace(pod, blocker=blocker)
        return self.pods[uid]

    def _pick(self, wanted):
        pods = list(filter(wanted, self.pods.values()))
        return self.random.choice(pods) if pods else None

    def _change(self, uid, **fields):
        self.pods[uid] = replace(self.pods[uid], **fields)
        return self.pods[uid]

    def _remove(self, uid):
        self.in_flight.pop(uid, None)
        return facts.PodGone(self.pods.pop(uid).uid)
