"""Manifests through the dialects into the engine, with no API server between."""

from copy import deepcopy
from itertools import count

import msgspec

from gangline.dialects.catalog import kind_of
from gangline.dialects.objects import timestamp
from gangline.dialects.reader import Reader
from gangline.engine import Engine
from gangline.model.decisions import Bind


class World:
    def __init__(self, *manifests):
        self.objects = {}
        self._ages = count(1)
        self.restart()
        self.apply(*manifests)

    def restart(self):
        self.reader, self.engine = Reader({"gangline"}), Engine()
        for manifest in reversed(self.objects.values()):
            self._send(manifest)

    def apply(self, *manifests):
        for manifest in map(deepcopy, manifests):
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

    def add_job_pod(self, job, name):
        owner = self.objects["Job", job]
        reference = {"apiVersion": "batch/v1", "kind": "Job", "controller": True}
        reference |= {"name": job, "uid": owner["metadata"]["uid"]}
        meta = {"name": name, "ownerReferences": [reference]}
        spec = owner["spec"]["template"]["spec"]
        self.apply({"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec})

    def decide(self, now=0):
        """Returns the node of each pod that was bound."""
        for fact in self.reader.take():
            self.engine.learn(fact)
        binds = [each for each in self.engine.decide(now) if isinstance(each, Bind)]
        bound = {each.pod.name: each.node for bind in binds for each in bind.placements}
        for name, node in bound.items():
            self.edit("Pod", name, spec={"nodeName": node}, status={"phase": "Running"})
        return bound

    def reason(self, gang):
        return next((r for key, r in self.engine.reasons().items() if key.name == gang), None)

    def _send(self, manifest):
        kind = _kind(manifest)
        self.reader.update(kind, msgspec.convert(manifest, kind.fields))


def _kind(manifest):
    return kind_of(manifest["apiVersion"], manifest["kind"], manifest["metadata"]["name"])
