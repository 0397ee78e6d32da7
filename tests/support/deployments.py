"""A model of the Deployment and ReplicaSet controllers, and a source that plays it in a simulation.

api = Deployment("api", replicas=2, gpus=4, queue="serving")
script = [(8 * 3600, lambda: api.scale(6)), (12 * 3600, api.roll)]
simulation.replay([SimulatedService(api, script, simulation.engine), *other_sources])
"""

import math
from collections import Counter
from itertools import count
from zlib import crc32

import msgspec

from gangline.dialects.core.apps import DEPLOYMENT
from gangline.dialects.core.objects import timestamp
from gangline.dialects.core.pod_objects import POD
from gangline.dialects.reader.deletion_cost import COST, patches
from gangline.dialects.reader.reader import Reader
from tests.support.manifests import pod_spec, resource

READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}


def is_ready(pod):
    return pod.get("status") == READY


def revision_of(pod):
    return pod["metadata"]["labels"]["pod-template-hash"]


def steer(reader, engine, deployment):
    """Set the deletion costs as `serve` does. Returns the pods that have changed."""
    costs = engine.removal_costs(f"deployments/default/{deployment.name}")
    changed = []
    for name, patch in patches(reader.services.members_of(min(costs, default="")), costs):
        if pod := deployment.pods.get(name):
            notes = pod["metadata"]["annotations"] | patch["metadata"]["annotations"]
            pod["metadata"]["annotations"] = {k: v for k, v in notes.items() if v is not None}
            changed.append(pod)
    return changed


class Deployment:
    """Its `pods` are manifests. The caller binds them, makes them ready and drops evicted ones."""

    def __init__(
        self,
        name,
        replicas,
        gpus=0,
        *,
        surge="25%",
        unavailable="25%",
        queue=None,
        notes=(),
        **spec,
    ):
        """`notes` and `spec` are the annotations and further fields of the pods."""
        self.name, self.replicas, self.pods = name, replicas, {}
        self._limits = {"maxSurge": surge, "maxUnavailable": unavailable}
        labels = {"app": name} | ({"gangline.dev/queue": queue} if queue else {})
        self._meta = {"labels": labels, "annotations": dict(notes)}
        self._spec = pod_spec(gpus, **{"terminationGracePeriodSeconds": 30, **spec})
        self._sizes = {"r0": replicas}
        """Each revision's ReplicaSet, the oldest first."""
        self.revision = self._previous = "r0"
        self._numbers = count()

    @property
    def manifest(self):
        spec = {
            "replicas": self.replicas,
            "selector": {"matchLabels": {"app": self.name}},
            "strategy": {"rollingUpdate": self._limits},
            "template": {"metadata": self._meta, "spec": self._spec},
        }
        made = resource("apps/v1", "Deployment", self.name, spec=spec)
        made["metadata"] |= {"namespace": "default", "uid": self.name}
        made["metadata"]["creationTimestamp"] = timestamp(0)
        return made

    @property
    def is_complete(self):
        good = [p for p in self.pods.values() if is_ready(p) and revision_of(p) == self.revision]
        return len(good) == len(self.pods) == self.replicas

    def roll(self):
        self._previous, self.revision = self.revision, f"r{len(self._sizes)}"
        self._sizes[self.revision] = 0

    def undo(self):
        self._previous, self.revision = self.revision, self._previous

    def scale(self, replicas):
        """During a rollout, the revisions share the change in proportion to their sizes."""
        self.replicas, sizes = replicas, self._sizes
        active = sorted(filter(sizes.get, sizes), key=sizes.get, reverse=True) or [self.revision]
        total = replicas + self._limit("maxSurge") * (len(active) > 1 and replicas > 0)
        before = max(sum(sizes.values()), 1)
        sizes |= {each: sizes[each] * total // before for each in active}
        sizes[active[0]] += total - sum(sizes.values())

    def sync(self, now):
        """One step of both controllers. Returns the pods to create, and those to delete."""
        self._advance_rollout()
        made, doomed = [], []
        on_node = Counter(pod["spec"].get("nodeName") for pod in self.pods.values())
        for revision, size in self._sizes.items():
            own = [pod for pod in self.pods.values() if revision_of(pod) == revision]
            own.sort(key=lambda pod: _worth(pod, on_node))
            doomed += own[: max(len(own) - size, 0)]
            made += [self._make(revision, now) for _ in range(size - len(own))]
        for pod in doomed:
            del self.pods[pod["metadata"]["name"]]
        self.pods |= {pod["metadata"]["name"]: pod for pod in made}
        return made, doomed

    def _advance_rollout(self):
        sizes, new, surge = self._sizes, self.revision, self._limit("maxSurge")
        ready = Counter(revision_of(pod) for pod in self.pods.values() if is_ready(pod))
        least = self.replicas - max(self._limit("maxUnavailable"), not surge)
        old = [each for each in sizes if each != new]
        for _ in range(2):  # Scaling the old ones down lets the new one grow.
            room = max(self.replicas + surge - sum(sizes.values()), 0)
            sizes[new] = min(sizes[new] + room, self.replicas)
            spare = sum(sizes[each] for each in old) + min(ready[new], sizes[new]) - least
            for keeps in (ready, Counter()):  # Pods that are not ready go first.
                for each in old:
                    fewer = max(min(sizes[each] - keeps[each], spare), 0)
                    sizes[each], spare = sizes[each] - fewer, spare - fewer

    def _limit(self, name):
        if isinstance(value := self._limits[name], int):
            return value
        rounded = math.ceil if name == "maxSurge" else math.floor
        return rounded(self.replicas * int(value.removesuffix("%")) / 100)

    def _make(self, revision, now):
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "controller": True}
        owner |= dict.fromkeys(("name", "uid"), f"{self.name}-{revision}")
        name = f"{owner['name']}-{crc32(str(next(self._numbers)).encode()):08x}"
        made = resource("v1", "Pod", name, spec=dict(self._spec))
        made["metadata"] |= {
            "namespace": "default",
            "uid": name,
            "creationTimestamp": timestamp(now),
            "labels": self._meta["labels"] | {"pod-template-hash": revision},
            "annotations": dict(self._meta["annotations"]),
            "ownerReferences": [owner],
        }
        return made


def _worth(pod, on_node):
    """A ReplicaSet deletes the lowest first. Its last rules are about age, taken here as chance."""
    node, meta = pod["spec"].get("nodeName"), pod["metadata"]
    cost = int(meta["annotations"].get(COST, 0))
    return bool(node), is_ready(pod), cost, -on_node[node], meta["name"]


class SimulatedService:
    """A `Source` for a simulation. The `script` has times, each with a function to call then.

    Deleted pods exit at once, as a simulation's victims do, and their runs end as `OUT_OF_TIME`.
    """

    submitted = 0.0
    checkpoint = None

    def __init__(self, deployment, script, engine, *, seconds_to_load=60):
        self._deployment, self._engine, self._loading = deployment, engine, seconds_to_load
        self._script = sorted(script, key=lambda step: step[0])
        self._ready_at = {}
        self._reader = Reader()
        self._put(DEPLOYMENT, deployment.manifest)
        self._sync(0.0)

    @property
    def deadline(self):
        return min([math.inf, *self._ready_at.values(), *(time for time, _ in self._script[:1])])

    def changes(self):
        return self._reader.take()

    def expire(self, now):
        self._put(POD, *steer(self._reader, self._engine, self._deployment))
        while self._script and self._script[0][0] <= now:
            self._script.pop(0)[1]()
            self._put(DEPLOYMENT, self._deployment.manifest)
        for name in [name for name, time in self._ready_at.items() if time <= now]:
            del self._ready_at[name]
            self._deployment.pods[name]["status"] = READY
            self._put(POD, self._deployment.pods[name])
        return self._sync(now)

    def start(self, placement, now):
        pod = self._deployment.pods[placement.pod.name]
        pod["spec"]["nodeName"], pod["status"] = placement.node, {"phase": "Running"}
        self._ready_at[placement.pod.name] = now + self._loading
        self._put(POD, pod)
        return math.inf

    def stop(self, stop, now):
        return []

    def end(self, pod, now, outcome):
        self._remove(pod.name)
        if self._deployment.pods.pop(pod.name, None):  # It was evicted, and is made again.
            self._script.insert(0, (now + 1, lambda: None))
        return []

    def idle_spells(self, pod):
        return ()

    def job_name(self, pod):
        return self._deployment.name

    def gang_name(self, gang):
        return gang.name

    def _sync(self, now):
        made, doomed = self._deployment.sync(now)
        self._put(POD, *made)
        for pod in doomed:
            self._remove(pod["metadata"]["name"])
        return [pod["metadata"]["uid"] for pod in doomed if "nodeName" in pod["spec"]]

    def _remove(self, name):
        self._ready_at.pop(name, None)
        self._reader.delete(POD, ("default", name), name)

    def _put(self, kind, *manifests):
        for each in manifests:
            self._reader.update(kind, msgspec.convert(each, kind.fields))
