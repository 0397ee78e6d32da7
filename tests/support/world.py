"""Manifests through the dialects into the engine, with no API server between."""

from copy import deepcopy
from itertools import count

import msgspec

from gangline.data import without_nulls
from gangline.dialects.core.objects import timestamp
from gangline.dialects.pods.pod import binding
from gangline.dialects.reader.reader import Reader
from gangline.dialects.registry import kind_of
from gangline.engine import Engine
from gangline.model.decisions import Admit, Bind, Evict, Stop
from tests.support.manifests import resource


class World:
    def __init__(self, *manifests, charges=False, names=("gangline",)):
        """With `charges`, a bound pod gets the annotations that a real bind gives it."""
        self.charges, self._names = charges, names
        self.objects, self.admitted, self.stopped = {}, {}, []
        self.stopped_pods = []
        self._ages = count(1)
        self.restart()
        self.apply(*manifests)

    def restart(self, memory=None):
        self.reader, self.engine = Reader(self._names), Engine()
        if memory:
            self.engine.recall(memory)
        for manifest in reversed(self.objects.values()):
            self._send(manifest)

    def apply(self, *manifests):
        for manifest in map(without_nulls, manifests):
            meta, age = manifest["metadata"], next(self._ages)
            meta.setdefault("uid", f"uid-{age}")
            meta.setdefault("creationTimestamp", timestamp(age))
            if _kind(manifest).namespaced:
                meta.setdefault("namespace", "default")
            self.objects[manifest["kind"], meta["name"]] = manifest
            self._send(manifest)

    def edit(self, kind, name, **parts):
        manifest = self.objects[kind, name]
        self.apply(manifest | {key: manifest.get(key, {}) | part for key, part in parts.items()})

    def delete(self, kind, name):
        manifest = self.objects.pop((kind, name))
        meta = manifest["metadata"]
        self.reader.delete(_kind(manifest), (meta.get("namespace", ""), name), meta["uid"])

    def owned(self, kind, name, manifest):
        owner = self.objects[kind, name]
        reference = {"apiVersion": owner["apiVersion"], "kind": kind, "controller": True}
        reference |= {"name": name, "uid": owner["metadata"]["uid"]}
        return manifest | {"metadata": manifest["metadata"] | {"ownerReferences": [reference]}}

    def add_job_pod(self, job, name):
        template = deepcopy(self.objects["Job", job]["spec"]["template"])
        made = resource("v1", "Pod", name, spec=template["spec"])
        made["metadata"] |= template.get("metadata", {})
        self.apply(self.owned("Job", job, made))

    def decide(self, now=0):
        """Returns the node of each pod that was bound."""
        for fact in self.reader.take():
            self.engine.learn(fact)
        bound = {}
        for decision in self.engine.decide(now):
            match decision:
                case Bind(_, placements):
                    bound |= {each.pod.name: each.node for each in placements}
                    for each in placements if self.charges else ():
                        self._annotate(each.pod.name, binding(each, decision))
                case Admit(gang, pods) if self.reader.quota_gate.admit(gang):
                    self.admitted[gang.name] = pods
                case Stop() | Evict():
                    stops = decision.stops if isinstance(decision, Evict) else [decision]
                    self.stopped += [each.gang.name for each in stops]
                    self.stopped_pods += [pod.name for each in stops for pod in each.pods]
        for name, node in bound.items():
            self.edit("Pod", name, spec={"nodeName": node}, status={"phase": "Running"})
        return bound

    def obey(self):
        """The pods that were told to stop go. Returns their names."""
        gone, self.stopped_pods = sorted(set(self.stopped_pods)), []
        for name in gone:
            self.delete("Pod", name)
        return gone

    def used(self, queue):
        return next(each.used for each in self.engine.queues() if each.name == queue)

    def reason(self, gang):
        return next((r for key, r in self.engine.reasons().items() if key.name == gang), None)

    def _annotate(self, pod, binding):
        meta = self.objects["Pod", pod]["metadata"]
        meta["annotations"] = meta.get("annotations", {}) | binding["metadata"]["annotations"]

    def _send(self, manifest):
        kind = _kind(manifest)
        self.reader.update(kind, msgspec.convert(manifest, kind.fields))


def _kind(manifest):
    return kind_of(manifest["apiVersion"], manifest["kind"], manifest["metadata"]["name"])
